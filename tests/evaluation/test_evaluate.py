"""`evaluate` and `calibrate`, on recordings."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from support.experiments import make_scored_file
from support.recordings import simulate_scalp_eeg, write_edf
from support.stays import write_part
from support.workflows import read_directory_files, write_cohort
from typer.testing import CliRunner

import ictaflow
from ictaflow import UserError
from ictaflow.cli import app
from ictaflow.datasets.settings import PersonSettings
from ictaflow.evaluation import leakage
from ictaflow.files import hash_file
from ictaflow.inference.manifest import read_manifest
from ictaflow.inference.pseudonyms import pseudonymise
from ictaflow.io.bids import get_events_path
from ictaflow.output_ledger import LEDGER_NAME

HEADER = "file,person,onset_s,offset_s\n"
COUNTS = ("seizures", "found", "false_events", "hours")


@pytest.fixture(autouse=True)
def skip_figures(monkeypatch):
    """Drawing would take most of these tests' time."""
    monkeypatch.setattr("ictaflow.report.builder.save_figure", lambda *_: False)


@pytest.fixture(scope="module")
def model(models):
    return models["channelwise"]


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    """One person in three files, cut twice within a seizure; another with an unlabelled discharge."""
    directory = tmp_path_factory.mktemp("data") / "ward"
    stay = simulate_scalp_eeg(240, [(100, 150)], "eve")
    for name, start_s, end_s, clock in (
        ("a", 0, 120, "00.00"),
        ("b", 120, 121, "02.00"),
        ("c", 121, 240, "02.01"),
    ):
        piece = {label: values[256 * start_s : 256 * end_s] for label, values in stay.items()}
        write_edf(directory / f"eve/{name}.edf", piece, time=f"22.{clock}")
    write_edf(directory / "fay/a.edf", simulate_scalp_eeg(240, [(20, 60)], "fay"))
    rows = "eve/a.edf,eve,100,120\neve/b.edf,eve,0,1\neve/c.edf,eve,0,29\nfay/a.edf,fay,200,210\n"
    (directory / "seizures.csv").write_text(HEADER + rows)
    return directory


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_evaluate_matches_detect_followed_by_score(model, ward, tmp_path):
    before = read_directory_files(ward)
    result = json.loads(run_command("evaluate", model, ward, "--out", tmp_path / "tested", "--json"))
    ictaflow.detect(model, ward, out=tmp_path / "found")
    for detections in ("found", "tested/tables/detections/ward"):
        score_result = ictaflow.score(ward, tmp_path / detections)
        assert [result[key] for key in COUNTS] == pytest.approx([score_result[key] for key in COUNTS])
    assert [result[key] for key in COUNTS] == pytest.approx([2, 1, 1, 480 / 3600])
    assert result["false_events_per_day"] == pytest.approx(180)
    for name in ("eve/a", "eve/b", "eve/c", "fay/a"):
        evaluated, detected = (
            pd.read_csv(tmp_path / directory / f"{name}_events.tsv", sep="\t")[
                ["onset", "duration", "eventType"]
            ]
            for directory in ("tested/tables/detections/ward", "found")
        )
        assert evaluated.equals(detected)
    assert read_directory_files(ward) == before
    page = (tmp_path / "tested/report.html").read_text()
    assert "channelwise found 1 of 2 seizures" in page
    assert str(ward.parent) not in page
    assert ictaflow.review(ward, tmp_path / "tested/tables/review/ward", out=tmp_path / "looked").exists()


@pytest.mark.parametrize("detector", ["vae-trees", "cnn-merged", "channelwise"])
def test_evaluate_matches_fold_metrics(finished, detector, tmp_path):
    fold = min((finished.results / detector / "folds").iterdir())
    fold_metrics = json.loads((fold / "metrics.json").read_text())
    files = [recording["recording"] for recording in fold_metrics["recordings"]]
    rows = (finished.directory / "clinic/seizures.csv").read_text().splitlines(keepends=True)
    (tmp_path / "clinic").mkdir()
    for file in files:
        shutil.copy(finished.directory / "clinic" / file, tmp_path / "clinic")
    (tmp_path / "clinic/seizures.csv").write_text(
        HEADER + "".join(r for r in rows if r.split(",")[0] in files)
    )
    ictaflow.evaluate(fold / "model", tmp_path / "clinic", out=tmp_path / "tested")
    evaluated = json.loads((tmp_path / "tested/metrics.json").read_text())
    for key in ("persons", "events", "inputs", "unsmoothed"):
        assert evaluated[key] == fold_metrics[key]


def test_renamed_training_recording_is_refused(model, clinic, tmp_path):
    (tmp_path / "other").mkdir()
    shutil.copy(clinic / "ben.edf", tmp_path / "other/x.edf")
    (tmp_path / "other/seizures.csv").write_text(HEADER + "x.edf,nobody,40,80\n")
    with pytest.raises(UserError, match=r"other/nobody has x.edf, whose samples the model has seen"):
        ictaflow.evaluate(model, tmp_path / "other", out=tmp_path / "tested", strangers=True)
    assert not (tmp_path / "tested").exists()


def test_training_id_in_other_corpus_is_refused_unless_strangers(model, tmp_path):
    later = write_cohort(tmp_path / "later", ["ann"], seed=5)
    with pytest.raises(UserError, match=r"(?s)later/ann has the id of a training person.*--strangers"):
        ictaflow.evaluate(model, later, out=tmp_path / "tested")
    assert ictaflow.evaluate(model, later, out=tmp_path / "tested", strangers=True)["seizures"] == 1


@pytest.mark.parametrize(
    ("corpus", "person", "has_overlap"),
    [("mine", "chb01", True), ("Lab", "P01", True), ("lab", "p02", True), ("mine", "p01", False)],
)
def test_builtin_ids_overlap_only_if_public_or_in_same_corpus(monkeypatch, corpus, person, has_overlap):
    trained_on = [
        {"corpus": "chbmit", "persons": ["chb01"]},
        {"corpus": pseudonymise("lab"), "persons": [pseudonymise("p01"), pseudonymise("lab-p02")]},
    ]
    monkeypatch.setattr(leakage, "_read_builtin_corpora", lambda: trained_on)
    recordings = [make_scored_file(person, 10, corpus=corpus).recording]
    assert (
        bool(leakage.find_overlap_by_id({"trained_on": trained_on}, recordings, PersonSettings()))
        == has_overlap
    )


@pytest.mark.slow
def test_builtin_accepts_private_ids_and_refuses_public_training_person(tmp_path):
    ward = write_cohort(tmp_path / "ward", ["h01"])
    assert ictaflow.evaluate("builtin", ward, out=tmp_path / "tested")["seizures"] == 1
    with pytest.raises(UserError, match="ward/chb01 is among the training persons"):
        ictaflow.evaluate("builtin", write_cohort(ward, ["chb21"]), out=tmp_path / "tested")


def test_evaluate_replaces_only_unedited_outputs(model, ward, tmp_path):
    for input_directory in (ward, ward / "eve/results", model):
        with pytest.raises(UserError, match="which is only read"):
            ictaflow.evaluate(model, ward, out=input_directory)
    (tmp_path / "notes.txt").write_text("mine")
    assert ictaflow.evaluate(model, ward, out=tmp_path) == ictaflow.evaluate(model, ward, out=tmp_path)
    for name in ("tables/mine.tsv", "metrics.tsv"):
        (tmp_path / name).write_text("mine")
        before = read_directory_files(tmp_path)
        with pytest.raises(UserError, match=f"{name}: not written by ictaflow"):
            ictaflow.evaluate(model, ward, out=tmp_path)
        assert read_directory_files(tmp_path) == before
        (tmp_path / name).unlink()
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_unreadable_recording_counts_seizures_as_missed(model, ward, tmp_path):
    write_edf(tmp_path / "few/a.edf", simulate_scalp_eeg(60, labels=["C3"]))
    (tmp_path / "few/seizures.csv").write_text(HEADER + "a.edf,gus,10,20\n")
    with pytest.raises(UserError, match=r"can read none of the recordings.*too few channels"):
        ictaflow.evaluate(model, tmp_path / "few", out=tmp_path / "tested")
    result = ictaflow.evaluate(model, [ward, tmp_path / "few"], out=tmp_path / "tested")
    assert [result[key] for key in COUNTS] == pytest.approx([3, 1, 1, 480 / 3600])
    assert result["unreadable"] == ["few/a.edf"]


def test_calibrate_saves_copy_within_budget_with_provenance(model, ward, tmp_path):
    before = read_directory_files(model)
    with pytest.raises(UserError, match="no threshold finds a labelled seizure"):
        ictaflow.calibrate(model, ward, out=tmp_path / "copy", false_per_day=4)
    assert not (tmp_path / "copy").exists()
    ward = shutil.copytree(ward, tmp_path / "ward")
    with (ward / "seizures.csv").open("a") as table:
        table.write("fay/a.edf,fay,20,60\n")
    printed = run_command("calibrate", model, ward, "--out", tmp_path / "copy", "--false-per-day", 4)
    assert read_directory_files(model) == before
    assert read_directory_files(tmp_path / "copy") | {"model.json": b""} == before | {"model.json": b""}
    assert str(ictaflow.load_model(tmp_path / "copy")) in printed
    assert "Calibrated on 2 persons (excerpt) for 4 false events a day" in printed
    assert "too few to show 4 false events a day: that takes at least 22.1 h" in printed
    result = ictaflow.evaluate(tmp_path / "copy", ward, out=tmp_path / "tested")
    assert result["false_events"] == 0
    assert any("tuned on recordings of ward/eve, ward/fay" in caution for caution in result["cautions"])
    ictaflow.calibrate(tmp_path / "copy", ward, out=tmp_path / "again", false_per_day=1000)
    steps = read_manifest(tmp_path / "again")["derived_from"]
    assert [step["false_events_per_day"] for step in steps] == [4, 1000]
    assert steps[1]["source_threshold"] == result["threshold"]
    with pytest.raises(UserError, match="exists already"):
        ictaflow.calibrate(model, ward, out=tmp_path / "copy")


def test_calibrate_accepts_seizure_free_labels_and_refuses_unlabelled_data(model, tmp_path):
    write_edf(tmp_path / "night/a.edf", simulate_scalp_eeg(60, person="hal"))
    with pytest.raises(UserError, match="never taken for seizure-free"):
        ictaflow.calibrate(model, tmp_path / "night", out=tmp_path / "copy")
    (tmp_path / "night/seizures.csv").write_text(HEADER + "a.edf,hal,,\n")
    description = str(
        ictaflow.load_model(ictaflow.calibrate(model, tmp_path / "night", out=tmp_path / "copy"))
    )
    assert "for 2 false events a day" in description
    assert "how many it finds is unknown" in description
    assert "WARNING" not in description


@pytest.mark.parametrize("budget", [-1, float("nan"), float("inf"), "4"])
def test_invalid_budget_raises(budget, tmp_path):
    with pytest.raises(UserError, match="must be a number from 0"):
        ictaflow.calibrate("builtin", tmp_path, out=tmp_path / "copy", false_per_day=budget)


def test_szcore_tree_matches_detect_and_is_counted_per_file(model, tmp_path):
    eeg = simulate_scalp_eeg(240, [(100, 150)], "eve")
    for run, (start_s, end_s, onset_s, offset_s) in enumerate([(0, 121, 100, 121), (121, 240, 0, 29)]):
        file = write_part(tmp_path / f"tree/sub-01/eeg/sub-01_run-{run}_eeg.edf", eeg, start_s, end_s)
        row = f"{onset_s}\t{offset_s - onset_s}\tsz\t{end_s - start_s}"
        get_events_path(file).write_text(f"onset\tduration\teventType\trecordingDuration\n{row}\n")
    result = json.loads(
        run_command("evaluate", model, tmp_path / "tree", "--out", tmp_path / "tested", "--json")
    )
    outcomes = ictaflow.detect(model, tmp_path / "tree", out=tmp_path / "found")
    score_result = ictaflow.score(tmp_path / "tree", tmp_path / "found")
    assert [result[key] for key in COUNTS] == pytest.approx([score_result[key] for key in COUNTS])
    assert (result["seizures"], result["found"]) == (2, 2)
    for outcome in outcomes:
        (evaluated,) = (tmp_path / "tested").rglob(f"detections/**/{outcome.events_file.name}")
        columns = ["onset", "duration", "confidence"]
        tables = [pd.read_csv(file, sep="\t")[columns] for file in (evaluated, outcome.events_file)]
        pd.testing.assert_frame_equal(*tables, atol=0.006)


@pytest.mark.slow
def test_output_directory_of_release_0_4_is_replaced(tmp_path):
    output_directory = tmp_path / "tested"
    (output_directory / "tables").mkdir(parents=True)
    outputs = [output_directory / "metrics.tsv", output_directory / "tables/stale.tsv"]
    for path in outputs:
        path.write_text(path.name)
    (output_directory / ".ictaflow-evaluate.json").write_text(json.dumps(list(map(hash_file, outputs))))
    ictaflow.evaluate("builtin", write_cohort(tmp_path / "ward", ["h01"]), out=output_directory)
    assert outputs[0].read_text().startswith("person") and not outputs[1].exists()
    assert (output_directory / LEDGER_NAME).exists()


@pytest.mark.slow
def test_evaluate_and_calibrate_exclude_dropouts_as_detect_does(tmp_path):
    eeg = simulate_scalp_eeg(240, person="ida")
    time_s = np.arange(240 * 256) / 256
    for values in eeg.values():
        values[(time_s >= 120) & (time_s % 2 < 0.4)] = 0
    file = write_edf(tmp_path / "ward/a.edf", eeg)
    (tmp_path / "ward/seizures.csv").write_text(HEADER + "a.edf,ida,,\n")
    detection = ictaflow.load_model("builtin").detect(file)
    analysed_h = (240 - detection.unanalysed_s) / 3600
    assert analysed_h == pytest.approx(120 / 3600, rel=0.05)
    assert detection.scores["score"].notna().mean() > 0.6  # so the missing scores alone do not explain it
    result = ictaflow.evaluate("builtin", tmp_path / "ward", out=tmp_path / "tested")
    assert result["hours"] == pytest.approx(analysed_h)
    calibrated = read_manifest(ictaflow.calibrate("builtin", tmp_path / "ward", out=tmp_path / "copy"))
    assert calibrated["operating_point"]["background_h"] == pytest.approx(analysed_h)
