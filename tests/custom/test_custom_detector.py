"""User-defined detectors: the two examples, and errors in names, options and scores."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from support.workflows import ROOT
from support.workflows import run_cli as run_command

import ictaflow
from ictaflow.detectors import registry

EXAMPLES = ROOT / "examples"
BAND_POWERS = "band_powers:BandPowers"


@pytest.fixture(autouse=True)
def add_examples_to_path(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


@pytest.fixture(scope="module")
def band_powers(clinic, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        return ictaflow.fit(clinic, out=tmp_path_factory.mktemp("custom") / "model", detector=BAND_POWERS)


def detects_seizure(model, clinic):
    return [
        30 < event.onset_s < event.offset_s < 90 for event in model.detect(clinic / "ben.edf").events
    ] == [True]


def test_examples_are_under_60_lines():
    assert [len(path.read_text().splitlines()) < 60 for path in EXAMPLES.glob("*.py")] == [True, True]


@pytest.mark.slow
def test_run_writes_metrics_report_and_model_for_custom_detector(clinic, tmp_path):
    (tmp_path / "custom.yaml").write_text("split: {kind: holdout, inner_folds: 2}\noptions: {alpha: 0.5}")
    run = ["run", clinic, "--out", tmp_path / "run", "--config", tmp_path / "custom.yaml"]
    run_command(*run, "--detector", BAND_POWERS, cwd=EXAMPLES)
    assert pd.read_csv(tmp_path / "run/BandPowers/metrics.tsv", sep="\t")["roc_auc"][0] > 0.8
    assert "BandPowers" in (tmp_path / "run/report.html").read_text()
    model = tmp_path / "run/BandPowers/model"
    assert json.loads((model / "model.json").read_text())["settings"] == {"alpha": 0.5}
    run_command(
        "detect", model, clinic / "ann.edf", "--out", tmp_path, "--detector", BAND_POWERS, cwd=EXAMPLES
    )
    assert "\tsz\t" in (tmp_path / "ann_events.tsv").read_text()


@pytest.mark.slow
def test_torch_example_trains_and_detects_seizure(clinic, tmp_path):
    options = {"options": {"epochs": 25, "patience": None, "batch_size": 16, "learning_rate": 0.01}}
    directory = ictaflow.fit(clinic, out=tmp_path / "model", detector="small_cnn:SmallCnn", config=options)
    model = ictaflow.load_model(directory, detector="small_cnn:SmallCnn")
    assert len(model.manifest["training"]["history"]) == 25
    assert detects_seizure(model, clinic)


@pytest.mark.slow
def test_load_model_does_not_import_detector_named_only_by_manifest(band_powers, clinic, monkeypatch):
    monkeypatch.delitem(sys.modules, "band_powers", raising=False)
    with pytest.raises(ictaflow.UserError, match="name it with --detector"):
        ictaflow.load_model(band_powers)
    with pytest.raises(ictaflow.UserError, match="not of small_cnn:SmallCnn"):
        ictaflow.load_model(band_powers, detector="small_cnn:SmallCnn")
    assert "band_powers" not in sys.modules
    assert detects_seizure(ictaflow.load_model(band_powers, detector=BAND_POWERS), clinic)


@pytest.mark.slow
def test_entry_point_names_detector_and_loads_its_models(band_powers, clinic, tmp_path, monkeypatch):
    (tmp_path / "lab-1.dist-info").mkdir()
    (tmp_path / "lab-1.dist-info/METADATA").write_text("Name: lab\nVersion: 1\n")
    (tmp_path / "lab-1.dist-info/entry_points.txt").write_text(
        f"[{registry.ENTRY_POINT_GROUP}]\nbands = {BAND_POWERS}"
    )
    monkeypatch.syspath_prepend(tmp_path)
    for directory in (band_powers, ictaflow.fit(clinic, out=tmp_path / "model", detector="bands")):
        assert detects_seizure(ictaflow.load_model(directory), clinic)


@pytest.mark.parametrize(
    ("detector", "options", "cause"),
    [
        ("nowhere:Thing", {}, "No module named 'nowhere'"),
        ("examples/band_powers.py:BandPowers", {}, "not a file's path"),
        ("band_powers:BandPower", {}, "no subclass of ictaflow.custom.Detector called BandPower"),
        ("band_powers:Detector", {}, "must define fit and load and prepare"),
        ("band_powers", {}, "or package.module:Name"),
        (BAND_POWERS, {"alfa": 1}, "options.alfa is not a setting; did you mean alpha?"),
    ],
)
def test_invalid_detector_name_or_option_raises_user_error(clinic, tmp_path, detector, options, cause):
    with pytest.raises(ictaflow.UserError) as error:
        ictaflow.fit(clinic, out=tmp_path / "model", detector=detector, config={"options": options})
    assert cause in str(error.value)


@pytest.mark.parametrize(
    "scores", [lambda piece: np.zeros(3), lambda piece: np.full(piece.span.windows, 4.0)]
)
@pytest.mark.slow
def test_scores_with_invalid_shape_or_range_are_rejected(band_powers, clinic, scores):
    class InvalidDetector(registry.import_detector_class(BAND_POWERS)):
        def load(self, fitted):
            return scores

    with pytest.raises(ictaflow.UserError, match="must hold a probability"):
        ictaflow.load_model(band_powers, detector=InvalidDetector).detect(clinic / "ann.edf")
