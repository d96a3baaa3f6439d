import json

import numpy as np
import pytest
from support.labelled import write_annotated_edf, write_text_file
from typer.testing import CliRunner

import ictaflow
from ictaflow.cli import app


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def write_events(path, events, duration_s):
    rows = [f"{a:.2f}\t{b - a:.2f}\tsz" for a, b in events] or [f"0\t{duration_s}\tbckg"]
    path.parent.mkdir(parents=True, exist_ok=True)
    header = "onset\tduration\teventType\tconfidence\tchannels\tdateTime\trecordingDuration\n"
    path.write_text(header + "".join(f"{row}\tn/a\tn/a\tn/a\t{duration_s}\n" for row in rows))


def score_counts(*paths, **options):
    scores = ictaflow.score(*paths, **options)
    return [scores[key] for key in ("seizures", "found", "false_events")]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(25))
def test_scores_match_szcore_evaluation(tmp_path, seed):
    oracle = pytest.importorskip("szcore_evaluation.evaluate")
    rng = np.random.default_rng(seed)
    for run in range(rng.integers(1, 9)):
        duration_s, name = (
            rng.choice([30, 400.5, 3600]),
            f"sub-{rng.integers(3)}/ses-1/eeg/run-{run}_events.tsv",
        )
        for tree in ("reference", "found"):  # unsorted, nested, instant, long, and past the end
            onsets = rng.choice([0, *rng.uniform(0, duration_s, 5)], rng.choice([0, 0, 1, 3, 9]))
            write_events(
                tmp_path / tree / name,
                [(a, a + rng.choice([0, 0.4, 20, 90, 301, 900])) for a in onsets],
                duration_s,
            )
    expected = oracle.evaluate_dataset(tmp_path / "reference", tmp_path / "found", tmp_path / "oracle.json")
    detections = ictaflow.score(tmp_path / "reference", tmp_path / "found")
    for kind, values in expected.items():
        assert detections[kind] == pytest.approx(values, nan_ok=True)


def test_command_prints_szcore_keys(tmp_path):
    write_events(tmp_path / "a.tsv", [(100, 120)], 43_200)
    write_events(tmp_path / "b.tsv", [(150, 160), (900, 910)], 43_200)
    detections = json.loads(run_command("score", tmp_path / "a.tsv", tmp_path / "b.tsv", "--json").stdout)[
        "event_results"
    ]
    assert [detections[key] for key in ("sensitivity", "precision", "fpRate")] == [1, 0.5, 2]
    assert "0.667" in run_command("score", tmp_path / "a.tsv", tmp_path / "b.tsv").stdout


def test_missing_extra_and_mismatched_files_are_errors(tmp_path):
    for name, duration_s in (("a/sub-1/x", 60), ("a/sub-1/y", 60), ("b/sub-1/y", 61), ("b/sub-1/z", 60)):
        write_events(tmp_path / f"{name}_events.tsv", [], duration_s)
    with pytest.raises(ictaflow.UserError) as error:
        ictaflow.score(tmp_path / "a", tmp_path / "b")
    assert all(
        cause in str(error.value)
        for cause in ("x_events.tsv: missing", "is 61 s, but 60 s", "z_events.tsv: the reference has no")
    )


def test_seizure_type_labels_are_scored(tmp_path):
    rows = [
        (100, "absence"),
        (1000, "GTCS"),
        (2000, "seizure"),
        (3000, "sleep onset"),
        (3300, "zwischenfall"),
    ]
    header = "onset\tduration\ttrial_type\trecordingDuration\n"
    write_text_file(
        tmp_path / "a.tsv", header + "".join(f"{onset}\t20\t{text}\t3600\n" for onset, text in rows)
    )
    write_events(tmp_path / "b.tsv", [(2000, 2020)], 3600)
    assert score_counts(tmp_path / "a.tsv", tmp_path / "b.tsv") == [3, 1, 0]
    assert (
        "not taken as seizures: 'zwischenfall'."
        in run_command("score", tmp_path / "a.tsv", tmp_path / "b.tsv").stdout
    )
    config = {"labels": {"seizure": ["zwischenfall"]}}
    assert score_counts(tmp_path / "a.tsv", tmp_path / "b.tsv", config=config) == [4, 1, 0]


def test_corpus_is_scored_by_person_across_consecutive_files(tmp_path):
    data = tmp_path / "data"
    detections = data / "found"
    for name, after_s, events in (("a", 0, [(390, 400)]), ("b", 400, [(0, 5)]), ("c", 5000, [(300, 310)])):
        write_annotated_edf(data / f"{name}.edf", after_s=after_s, seconds=400)
        write_events(detections / f"{name}_events.tsv", events, 400)
    rows = "a.edf,p1,380,400\nb.edf,p1,0,20\nc.edf,p2,10,20\n"
    write_text_file(data / "seizures.csv", f"file,person,onset_s,offset_s\n{rows}")
    assert score_counts(data, detections) == [2, 1, 1]
    persons = ictaflow.score(data, detections)["persons"]
    assert {name: metrics["event_results"]["sensitivity"] for name, metrics in persons.items()} == {
        "p1": 1,
        "p2": 0,
    }
    write_text_file(
        data / "seizures.csv", "file,person,onset_s,offset_s\na.edf,p1,,\nb.edf,p1,,\nc.edf,p2,,\n"
    )
    assert score_counts(data, detections) == [0, 0, 2]
    with pytest.raises(ictaflow.UserError, match="give the directory that holds it"):
        ictaflow.score(data / "seizures.csv", detections)


def test_invalid_corpus_or_missing_detections_raise(tmp_path):
    write_annotated_edf(tmp_path / "data/p1/a.edf", [(10, 20, "Seizure")])
    write_annotated_edf(tmp_path / "data/p1/b.edf", after_s=100)
    write_events(tmp_path / "found/p1/a_events.tsv", [], 60)
    with pytest.raises(ictaflow.UserError, match=r"(?s)b_events.tsv: missing.*is 60 s, but 100 s"):
        ictaflow.score(tmp_path / "data", tmp_path / "found")
    write_annotated_edf(tmp_path / "data/p1/a.edf", [(10, None, "Sz onset")])
    with pytest.raises(ictaflow.UserError, match="onset with no end"):
        ictaflow.score(tmp_path / "data", tmp_path / "found")


def test_detections_beside_recordings_are_not_the_reference(tmp_path):
    write_annotated_edf(tmp_path / "data/p1/a.edf", [(10, 20, "Seizure")])
    write_text_file(tmp_path / "data/p1/a_scores.parquet", "")
    for directory in ("data", "data/found"):
        write_events(tmp_path / directory / "p1/a_events.tsv", [], 100)
    assert score_counts(tmp_path / "data", tmp_path / "data/found") == [1, 0, 0]


def test_detection_without_duration_raises(tmp_path):
    write_events(tmp_path / "true_events.tsv", [(10, 30)], 100)
    write_text_file(
        tmp_path / "found_events.tsv", (tmp_path / "true_events.tsv").read_text().replace("20.00", "n/a")
    )
    with pytest.raises(ictaflow.UserError, match=r"line 2: .* with no end"):
        score_counts(tmp_path / "true_events.tsv", tmp_path / "found_events.tsv")


def test_recording_as_reference_raises(tmp_path):
    write_events(tmp_path / "a_events.tsv", [], 100)
    with pytest.raises(ictaflow.UserError, match="give the directory that holds it"):
        score_counts(write_annotated_edf(tmp_path / "a.edf"), tmp_path / "a_events.tsv")
