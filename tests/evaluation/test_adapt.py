"""`adapt`, on a simulated patient."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support.recordings import make_sine, simulate_scalp_eeg, write_edf
from support.stays import write_part
from support.workflows import ROOT, read_directory_files, write_cohort
from typer.testing import CliRunner

import ictaflow
from ictaflow import UserError
from ictaflow.cli import app
from ictaflow.datasets.cohort import read_corpus
from ictaflow.evaluation import adapt
from ictaflow.evaluation.excerpts import choose_excerpts
from ictaflow.inference.manifest import read_manifest

HEADER = "file,person,onset_s,offset_s\n"
SUBTLE_DURATION_S = 30

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def reduce_runtime(monkeypatch):
    monkeypatch.setattr("ictaflow.report.builder.save_figure", lambda *_: False)
    monkeypatch.setattr("ictaflow.detectors.channelwise.adaptation._SAMPLE_COUNT", 30)


def simulate_patient(seconds, subtle_onsets_s=(), generalised=(), seed=0):
    """Return EEG with low-amplitude 19 Hz seizures at `subtle_onsets_s`, which `builtin` misses."""
    eeg = simulate_scalp_eeg(seconds, generalised, "ida", seed)
    for onset_s in subtle_onsets_s:
        for label, microvolts in (("T7", 40), ("F7", 20), ("P7", 20)):
            eeg[label][256 * onset_s :][: 256 * SUBTLE_DURATION_S] += make_sine(
                19, SUBTLE_DURATION_S, microvolts=microvolts
            )
    return eeg


def write_corpus(directory, eeg, seizures=()):
    write_edf(directory / "a.edf", eeg)
    times = [f"{onset_s},{offset_s}" for onset_s, offset_s in seizures] or [","]
    (directory / "seizures.csv").write_text(HEADER + "".join(f"a.edf,ida,{interval}\n" for interval in times))
    return directory


def write_reviewed_table(directory, *rows):
    (directory / "seizures.csv").write_text("\n".join(["file,person,onset_s,offset_s,type,reviewer", *rows]))


def check_alarms(model, eeg, *times_s):
    """Return whether the model is in alarm at each time."""
    events = (
        ictaflow.load_model(model).detect(np.array([*eeg.values()]), channels=list(eeg), rate_hz=256).events
    )
    return [any(event.onset_s <= time_s <= event.offset_s for event in events) for time_s in times_s]


@pytest.fixture(scope="module")
def training_corpus(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data") / "first"
    return write_corpus(
        directory, simulate_patient(420, subtle_onsets_s=(120, 300)), [(120, 150), (300, 330)]
    )


@pytest.fixture(scope="module")
def adapted_model(training_corpus, tmp_path_factory):
    return ictaflow.adapt("builtin", training_corpus, out=tmp_path_factory.mktemp("models") / "ida")


def test_adapted_model_detects_later_seizure_and_unseen_seizure_type(adapted_model):
    later_eeg = simulate_patient(420, subtle_onsets_s=[120], generalised=[(300, 340)], seed=1)
    assert check_alarms("builtin", later_eeg, 60, 140, 240, 320) == [False, False, False, True]
    assert check_alarms(adapted_model, later_eeg, 60, 140, 240, 320) == [False, True, False, True]


def test_rejected_false_event_is_suppressed_without_losing_seizures(adapted_model, tmp_path):
    # `adapted_model` detects the subtle rhythm, which these labels reject.
    rejected_corpus = write_corpus(
        tmp_path / "rejected", simulate_patient(420, subtle_onsets_s=(100, 280), seed=2)
    )
    write_reviewed_table(rejected_corpus, "a.edf,ida,,,,Kim")
    readapted_model = ictaflow.adapt(adapted_model, rejected_corpus, out=tmp_path / "again")
    later_eeg = simulate_patient(420, subtle_onsets_s=[120], generalised=[(300, 340)], seed=1)
    assert check_alarms(readapted_model, later_eeg, 140, 320) == [False, True]
    assert "In that time false events went from 2 to 0" in str(ictaflow.load_model(readapted_model))
    assert [step["kind"] for step in read_manifest(readapted_model)["derived_from"]] == ["adapt", "adapt"]


def test_suppression_is_skipped_if_it_loses_labelled_seizures(adapted_model, tmp_path, monkeypatch):
    # The same EEG is labelled as seizure and as background. The larger margin makes background win.
    monkeypatch.setattr("ictaflow.detectors.channelwise.adaptation._BACKGROUND_MARGIN", 8)
    eeg = simulate_patient(200, subtle_onsets_s=[120])
    corpus_directory = write_corpus(tmp_path / "half", eeg, [(120, 150)])
    write_edf(corpus_directory / "b.edf", eeg)
    write_reviewed_table(corpus_directory, "a.edf,ida,120,150,,Kim", "b.edf,ida,,,,Kim")
    model_directory = ictaflow.adapt(adapted_model, corpus_directory, out=tmp_path / "copy")
    assert check_alarms(model_directory, eeg, 140) == [True]
    description = str(ictaflow.load_model(model_directory))
    assert "seizures found went from 1 to 1 of 1" in description
    assert "False-positive suppression skipped: detected seizures would fall from 1 to 0" in description


@pytest.mark.parametrize("row", ["a.edf,ida,,,,", "a.edf,ida,10,20,,", "a.edf,ida,0,180,bckg,"])
def test_unreviewed_confident_detection_raises_error(row, tmp_path):
    directory = write_corpus(tmp_path / "data", simulate_patient(180, generalised=[(120, 160)]))
    write_reviewed_table(directory, row)
    with pytest.raises(
        UserError, match=r"1 probable seizure .*\n  a.edf: 1[12]\d to 1[567]\d s \(no row .* names a reviewer"
    ):
        ictaflow.adapt("builtin", directory, out=tmp_path / "copy")
    assert not (tmp_path / "copy").exists()


def test_unfinished_review_rejects_no_detection(tmp_path):
    directory = write_corpus(tmp_path / "data", simulate_patient(180, generalised=[(120, 160)]))
    write_reviewed_table(directory, "a.edf,ida,20,30,sz,Kim", "a.edf,ida,,,review unfinished,")
    with pytest.raises(UserError, match="its review has undecided events"):
        ictaflow.adapt("builtin", directory, out=tmp_path / "copy")


def test_review_applies_only_to_its_unmodified_file(tmp_path):
    eeg = simulate_patient(240, generalised=[(160, 200)])
    write_part(tmp_path / "data/a.edf", eeg, 0, 120)
    write_part(tmp_path / "data/b.edf", eeg, 120, 240)
    write_reviewed_table(tmp_path / "data", "a.edf,ida,,,,Kim", "b.edf,ida,,,,")
    with pytest.raises(UserError, match=r"b.edf: [34]\d to"):
        ictaflow.adapt("builtin", tmp_path / "data", out=tmp_path / "copy")
    write_reviewed_table(tmp_path / "data", "a.edf,ida,,,,", "b.edf,ida,,,,Kim")
    model = ictaflow.load_model(ictaflow.adapt("builtin", tmp_path / "data", out=tmp_path / "copy"))
    assert "false events went from 1 to" in str(model)
    modified_s = (tmp_path / "data/seizures.csv").stat().st_mtime + 60
    os.utime(tmp_path / "data/b.edf", (modified_s, modified_s))
    with pytest.raises(UserError, match=r"b.edf: .*modified after seizures.csv"):
        ictaflow.adapt("builtin", tmp_path / "data", out=tmp_path / "other-copy")


def test_background_without_alarms_leaves_model_unchanged(tmp_path):
    model_directory = ictaflow.adapt(
        "builtin", write_corpus(tmp_path / "quiet", simulate_patient(120)), out=tmp_path / "copy"
    )
    source = ictaflow.load_model("builtin").manifest
    assert all(read_manifest(model_directory)[key] == source[key] for key in ("files", "operating_point"))
    assert "the copy scores as its source does" in str(ictaflow.load_model(model_directory))


def test_description_states_origin_and_omits_source_figures(adapted_model):
    description = str(ictaflow.load_model(adapted_model))
    assert "Adapted to one patient (excerpt), on 7.0 min with 2 seizures" in description
    assert "seizures found went from 0 to 2 of 2" in description
    assert "its false events per day are unknown" in description
    assert "rests on" not in description
    point = read_manifest(adapted_model)["operating_point"]
    assert not point["measures"]
    assert not any(point["unsmoothed"].values())


def test_cli_reproduces_model_without_torch(adapted_model, training_corpus, tmp_path):
    before = read_directory_files(training_corpus)
    (tmp_path / "torch.py").write_text("raise ImportError")  # shadows torch in the working directory
    command = [
        sys.executable,
        "-m",
        "ictaflow",
        "adapt",
        "builtin",
        training_corpus,
        "--out",
        tmp_path / "copy",
    ]
    stdout = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert read_directory_files(tmp_path / "copy") == read_directory_files(adapted_model)
    assert str(ictaflow.load_model(adapted_model)) in stdout
    assert read_directory_files(training_corpus) == before


def test_evaluate_rejects_adaptation_recordings_and_accepts_later_ones(
    adapted_model, training_corpus, tmp_path
):
    renamed = shutil.copytree(training_corpus, tmp_path / "renamed")
    (renamed / "a.edf").rename(renamed / "b.edf")
    (renamed / "seizures.csv").write_text(HEADER + "b.edf,someone,120,150\n")
    calibrated = ictaflow.calibrate(adapted_model, training_corpus, out=tmp_path / "calibrated")
    assert "adapted on some of these hours" in str(ictaflow.load_model(calibrated))
    assert "rests on 0.10 h of background" in str(ictaflow.load_model(calibrated))
    for model in (adapted_model, calibrated):
        with pytest.raises(UserError, match=r"adapted on: renamed/someone has b.edf"):
            ictaflow.evaluate(model, renamed, out=tmp_path / "tested")
    later_corpus = write_corpus(
        tmp_path / "first", simulate_patient(240, subtle_onsets_s=[120], seed=1), [(120, 150)]
    )
    metrics = ictaflow.evaluate(adapted_model, later_corpus, out=tmp_path / "tested")
    assert [metrics["found"], metrics["false_events"]] == [1, 0]
    assert any("adapted to a patient" in caution for caution in metrics["cautions"])


def test_long_stay_is_sampled_with_its_seizure(tmp_path, monkeypatch):
    eeg = simulate_scalp_eeg(3600, [(1790, 1830)], labels=["C3", "P3", "C4", "P4"])
    for name, part, clock in (
        ("a", slice(256 * 1800), "22.00.00"),
        ("b", slice(256 * 1800, None), "22.30.00"),
    ):
        write_edf(tmp_path / f"long/{name}.edf", {label: eeg[label][part] for label in eeg}, time=clock)
    (tmp_path / "long/seizures.csv").write_text(HEADER + "a.edf,ida,1790,1800\nb.edf,ida,0,30\n")
    corpus = read_corpus(tmp_path / "long")
    assert [excerpt.interval_s for excerpt in choose_excerpts(corpus, corpus.recordings, 3600)] == [(0, 3600)]
    for excerpt in choose_excerpts(corpus, corpus.recordings, 1800):
        first = int(256 * excerpt.interval_s[0])
        microvolts, _ = excerpt.open_signal().read(["C3-P3"], 0, 0, 2)
        assert microvolts[0] == pytest.approx((eeg["C3"] - eeg["P3"])[first : first + 256], abs=0.01)
    monkeypatch.setattr(adapt, "_MAX_DURATION_S", 1800)
    description = str(ictaflow.load_model(ictaflow.adapt("builtin", corpus.root, out=tmp_path / "copy")))
    assert "on a sample of 30.0 min from 1.0 h with 1 seizure." in description
    assert "to 1 of 1," in description


def test_unusable_data_is_rejected(tmp_path):
    write_edf(tmp_path / "unlabelled/a.edf", simulate_patient(30))
    expected_errors = {
        write_cohort(tmp_path / "two", ["ann", "ben"]): r"holds 2 persons \(ann, ben\)",
        tmp_path / "unlabelled": "never taken for seizure-free",
        tmp_path / "unlabelled/a.edf": "a file; give the directory",
        write_corpus(
            tmp_path / "flat", {label: np.zeros(256 * 60) for label in simulate_patient(1)}
        ): "no background",
        write_corpus(tmp_path / "seizure", simulate_patient(30), [(0, 30)]): "no background",
        write_corpus(tmp_path / "few", simulate_scalp_eeg(30, labels=["C3"])): "too few channels",
    }
    for directory, message in expected_errors.items():
        with pytest.raises(UserError, match=message):
            ictaflow.adapt("builtin", directory, out=tmp_path / "copy")
    assert not (tmp_path / "copy").exists()


def test_output_cannot_replace_model_or_lie_in_corpus(adapted_model, training_corpus):
    for out, message in (
        (adapted_model, "exists already"),
        (training_corpus / "model", "which is only read"),
    ):
        with pytest.raises(UserError, match=message):
            ictaflow.adapt("builtin", training_corpus, out=out)


@pytest.mark.parametrize("model", ["format-3/channelwise", "format-2/vae-trees", "format-2/cnn-merged"])
def test_unadaptable_model_error_suggests_calibrate(model, training_corpus, tmp_path):
    arguments = ["adapt", ROOT / "tests/data" / model, training_corpus, "--out", tmp_path / "copy"]
    with pytest.raises(UserError, match=r"cannot be adapted.*ictaflow calibrate"):
        CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
