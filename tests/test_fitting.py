"""Fitting as a library call."""

import os
import shutil

import pytest
from support.loudness import Loudness
from support.workflows import QUICK_CONFIG, ROOT, read_directory_files

import ictaflow
from ictaflow.calibration.settings import CalibrationSettings
from ictaflow.channels.montage import ANY_MONTAGE, DOUBLE_BANANA
from ictaflow.config import merge_settings, read_yaml
from ictaflow.datasets import splits
from ictaflow.datasets.recording import Recording, Seizure
from ictaflow.datasets.settings import SplitSettings
from ictaflow.detectors.vae_trees.detector import VaeTreesDetector
from ictaflow.files import encode_utf8
from ictaflow.fitting import FitConfig, build_model_metadata, plan_fit


def test_existing_output_directory_is_not_overwritten(clinic, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ictaflow.UserError, match="exists already, so it is kept"):
        ictaflow.fit(clinic, out=tmp_path)
    assert read_directory_files(tmp_path) == {"notes.txt": b"mine"}


def test_objective_without_enough_background_raises(clinic, tmp_path):
    config = merge_settings(QUICK_CONFIG, {"calibration": {"objective": "event-budget"}})
    with pytest.raises(ictaflow.UserError, match="event-budget needs 10 h of background"):
        ictaflow.fit(clinic, out=tmp_path / "model", detector="cnn-ft", config=config)
    assert not list(tmp_path.iterdir())


def test_plan_counts_background_of_calibration_persons():
    """One of six persons validates, with 7 h; out-of-fold, all 42 h count."""
    segments_s = ((0, 7 * 3600),)
    recordings = [Recording("c", n, n, n, segments_s, DOUBLE_BANANA, (), (Seizure(0, 60),)) for n in "abcdef"]
    plan = plan_fit(
        VaeTreesDetector(), recordings, splits.make_final_fold(recordings, SplitSettings()), SplitSettings()
    )
    assert (len(plan.validation), plan.calibration) == (1, list("abcdef"))
    assert plan.background_h == pytest.approx(41.9)
    CalibrationSettings(objective="event-budget").check_background_hours(
        plan.background_h, SplitSettings().little_background_h
    )


@pytest.mark.slow
def test_first_paper_config_fits(clinic, tmp_path):
    paper = merge_settings(QUICK_CONFIG, read_yaml(ROOT / "workflow/configs/chbmit.yaml"))
    model = ictaflow.load_model(ictaflow.fit(clinic, out=tmp_path / "model", config=paper))
    point = model.manifest["operating_point"]
    assert (point["objective"], point["scores"], model.layout.kind) == ("window-f1", "validation", "by-name")
    assert point["measures"]["sensitivity"] > 0
    assert "unexplained" not in (tmp_path / "model/selection.json").read_text()


def test_latin_1_file_name_and_colon_in_output_path_are_supported(clinic, models, tmp_path, monkeypatch):
    data = shutil.copytree(clinic, tmp_path / "clinic")
    name = os.fsdecode("ann é.edf".encode("latin-1"))
    (data / "ann.edf").rename(data / name)
    (data / "seizures.csv").write_bytes(
        encode_utf8((clinic / "seizures.csv").read_text().replace("ann.edf", name))
    )
    monkeypatch.chdir(tmp_path)
    directory = ictaflow.fit(data, out="ward:1/model", detector="vae-trees", config=QUICK_CONFIG)
    assert read_directory_files(directory / "boosters") == read_directory_files(
        models["vae-trees"] / "boosters"
    )


def test_metadata_counts_seizure_across_files_once():
    first = Recording("c", "a", "p", "p", ((0, 100),), DOUBLE_BANANA, (), (Seizure(80, 100),))
    second = first._replace(name="b", predecessor="a", seizures=(Seizure(0, 20),))
    metadata = build_model_metadata(
        Loudness(), FitConfig(), ANY_MONTAGE, {"settings": {}}, [first, second], {"c": "excerpt"}
    )
    assert metadata["trained_on"][0]["seizures"] == 1
