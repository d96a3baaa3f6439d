"""The declared stages of a fit: their dependencies, and the out-of-fold scores."""

from datetime import timedelta

import numpy as np
import pytest
from support.recordings import simulate_scalp_eeg
from support.stays import LATE_EVENING, write_part
from support.workflows import QUICK_CONFIG

import ictaflow
from ictaflow import fitting
from ictaflow.config import merge_settings
from ictaflow.detectors.registry import BUILTIN_DETECTORS, import_detector_class
from ictaflow.detectors.vae_trees.detector import VaeTreesDetector
from ictaflow.detectors.vae_trees.settings import VaeTreesSettings
from ictaflow.metrics.scored_stay import read_labelled_scores


@pytest.mark.parametrize("name", BUILTIN_DETECTORS)
def test_stage_depends_on_earlier_stages_and_all_their_settings(name):
    detector = import_detector_class(name)()
    settings_by_stage = {}
    for stage in (*detector.fit_stages, detector.out_of_fold_stage):
        selected = stage.select_settings(detector.settings)
        assert detector.Settings(**selected) == detector.settings
        for upstream in stage.upstream:
            assert merge_settings(selected, settings_by_stage[upstream]) == selected
        settings_by_stage[stage.name] = selected


@pytest.mark.parametrize(
    ("change", "expected_stages"),
    [
        ({"boosters": {"trees": 7}}, ["boosters"]),
        ({"boosters": {"max_seizure_weight": 2}}, ["selection", "boosters"]),
        ({"descriptors": {"mains_hz": [50]}}, ["features", "selection", "boosters"]),
        ({"vae": {"beta": 2}}, ["vae", "features", "selection", "boosters"]),
    ],
)
def test_changed_setting_invalidates_only_dependent_stages(change, expected_stages):
    before, after = VaeTreesSettings(), VaeTreesSettings(**change)
    stages = VaeTreesDetector.fit_stages
    changed = [
        stage.name for stage in stages if stage.select_settings(before) != stage.select_settings(after)
    ]
    assert changed == expected_stages


@pytest.mark.slow
def test_vae_trees_out_of_fold_windows_continue_across_consecutive_files(tmp_path, monkeypatch):
    rows = ["file,person,onset_s,offset_s"]
    for day, person in enumerate(("ann", "ben", "cho", "dee")):
        eeg, start = simulate_scalp_eeg(90, [(10, 30)], person), LATE_EVENING + timedelta(days=day)
        write_part(tmp_path / f"data/{person}_1.edf", eeg, 0, 51, start=start)
        write_part(tmp_path / f"data/{person}_2.edf", eeg, 51, start=start)
        rows += [f"{person}_1.edf,{person},10,30", f"{person}_2.edf,{person},,"]
    (tmp_path / "data/seizures.csv").write_text("\n".join(rows))
    tables, original = {}, fitting.choose_operating_point

    def choose_operating_point(detector, scores_path, recordings, *arguments):
        tables.update(
            {recording.name: table for recording, table in read_labelled_scores(scores_path, recordings)}
        )
        return original(detector, scores_path, recordings, *arguments)

    monkeypatch.setattr(fitting, "choose_operating_point", choose_operating_point)
    config = merge_settings(QUICK_CONFIG, {"vae_trees": {"boosters": {"names": ["lightgbm"]}}})
    ictaflow.fit(tmp_path / "data", out=tmp_path / "model", detector="vae-trees", config=config)
    assert len(tables) == 8
    first, second = tables["ben_1.edf"], tables["ben_2.edf"]
    np.testing.assert_array_equal([*first["start_s"], *(second["start_s"] + 51)], np.arange(0, 86, 2.5))
    assert all(np.isfinite(table["lightgbm"]).all() for table in tables.values())
