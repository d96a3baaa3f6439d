"""Valid BIDS beyond the public corpora's own."""

import json

import mne
import numpy as np
import pytest
from support.labelled import read_problems, read_seizures, write_annotated_edf, write_text_file

import ictaflow
from ictaflow.datasets.cohort import read_corpus

PLAIN = "onset\tduration\ttrial_type\n"
RUN = "sub-01_task-rest_run-1"


def write_run(root, rows=None, header=PLAIN, name=RUN, **options):
    write_annotated_edf(root / f"sub-01/eeg/{name}_eeg.edf", **options)
    if rows is not None:
        write_text_file(root / f"sub-01/eeg/{name}_events.tsv", header + rows)
    return root


def read_times(root, **labels):
    return [
        [seizure[:2] for seizure in file_seizures] for file_seizures in read_seizures(root, **labels).values()
    ]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("60\t0.004\tsz_onset\n99\tn/a\tsz_offset", [(60, 99)]),
        ("10\t10\tabsence\n60\t30\tGTCS", [(10, 20), (60, 90)]),
        ("1\t0\tsleep onset\n5\tn/a\tstimulus_onset\n9\t1\tinterictal spike\n60\t30\tseizure", [(60, 90)]),
        ("-50\t10\tseizure\n-5\t20\tseizure\n-3\t0\tcue", [(0, 15)]),
    ],
)
def test_events_are_read_by_their_meaning(tmp_path, rows, expected):
    assert read_times(write_run(tmp_path, rows)) == [expected]


@pytest.mark.parametrize(
    ("header", "row", "cause"),
    [
        (PLAIN, "3\t0\tseizure onset", "onset with no end"),
        (PLAIN, "3\tn/a\tseizure", "onset with no end"),
        (PLAIN, "3\t1\tseizure", "onset with no end"),
        (PLAIN, "3\t4\tSZ end", "end with no onset"),
        (PLAIN, "3\t4\tpossible seizure", "may or may not be"),
        (PLAIN, "90\t40\tseizure", "lies outside"),
        (PLAIN, "30\t-4\tseizure", "the duration is negative"),
        ("onset\tduration\ttrial_type\tremark\n", "3\t4\tnote\tseizure", "'seizure' may or may not be"),
        ("onset\tduration\ttrial_type\tstatus\n", "3\t4\tseizure\trejected", "its status is 'rejected'"),
    ],
)
def test_doubtful_event_is_problem(tmp_path, header, row, cause):
    messages = read_problems(write_run(tmp_path, row, header))
    assert "line 2" in messages
    assert cause in messages


def test_labels_pair_across_runs_except_in_szcore(tmp_path):
    second = {"name": "sub-01_task-rest_run-2", "after_s": 100}
    write_run(write_run(tmp_path, "90\t0\tsz_onset"), "20\t0\tsz_end", **second)
    assert (read_times(tmp_path), ictaflow.check(tmp_path)["seizures"]) == ([[(90, 100)], [(0, 20)]], 1)
    szcore = "onset\tduration\teventType\trecordingDuration\n"
    write_run(write_run(tmp_path, "90\t10\tsz\t100", szcore), "0\t20\tsz\t100", szcore, **second)
    assert ictaflow.check(tmp_path)["seizures"] == 2


def test_szcore_row_of_one_second_is_seizure(tmp_path):
    assert read_times(write_run(tmp_path, "3\t1\tsz", "onset\tduration\teventType\n")) == [[(3, 4)]]


@pytest.mark.parametrize(
    "name", ["task-rest_events.tsv", "sub-01/sub-01_events.tsv", "sub-01/eeg/sub-01_events.tsv"]
)
def test_run_without_its_own_events_inherits_them(tmp_path, name):
    write_run(write_run(tmp_path), "5\t5\tseizure", name="sub-01_task-rest_run-2")
    write_text_file(tmp_path / name, f"{PLAIN}60\t30\tseizure")
    assert read_times(tmp_path) == read_times(tmp_path / "sub-01") == [[(60, 90)], [(5, 10)]]


def test_events_that_fit_no_run_are_problem_beside_unlabelled_one(tmp_path):
    write_text_file(write_run(tmp_path) / "task-Rest_events.tsv", f"{PLAIN}60\t30\tseizure")
    assert "no recording has this name" in read_problems(tmp_path)


def test_codes_are_read_by_their_definitions(tmp_path):
    write_run(tmp_path, "5\t5\t1\n20\t9\t2\n40\t9\t3\n60\t9\t4", "onset\tduration\tvalue\n")
    levels = {
        "1": "Eyes closed",
        "2": "Epileptic seizure",
        "3": {"Description": "Absence, as marked by a reader"},
    }
    write_text_file(tmp_path / "task-rest_events.json", json.dumps({"value": {"Levels": levels}}))
    assert read_times(tmp_path) == [[(20, 29), (40, 49)]]
    assert read_times(tmp_path, seizure=[4], not_seizure=[2]) == [[(40, 49), (60, 69)]]


@pytest.mark.parametrize(
    ("age", "unit", "years"), [("34.6", "years", 34), ("89+", "", 89), ("30", "months", 2), ("n/a", "", None)]
)
def test_age_comes_from_table_of_participants(tmp_path, age, unit, years):
    write_text_file(write_run(tmp_path) / "participants.tsv", f"participant_id\tage\nsub-01\t{age}\n")
    write_text_file(tmp_path / "participants.json", json.dumps({"age": {"Units": unit}}))
    assert read_corpus(tmp_path).recordings[0].age_years == years


def test_sourcedata_and_derivatives_are_named_but_not_read(tmp_path):
    write_run(tmp_path, "60\t30\tseizure")
    write_run(tmp_path / "derivatives/clean", "5\t5\tseizure")
    write_text_file(write_annotated_edf(tmp_path / "sourcedata/a_s001_t000.edf").with_suffix(".csv_bi"), "")
    write_text_file(tmp_path / "sourcedata/original.trc", "EEG")
    assert read_times(tmp_path) == [[(60, 90)]]
    assert all(name in " ".join(read_corpus(tmp_path).notes) for name in ("derivatives", "sourcedata"))


def test_run_without_events_must_not_mark_seizures_itself(tmp_path):
    assert "is marked in the recording" in read_problems(
        write_run(tmp_path, annotations=[(10, 20, "seizure")])
    )


@pytest.mark.parametrize("suffix", [".vhdr", ".set"])
@pytest.mark.slow
def test_brainvision_and_eeglab_runs_are_recordings(tmp_path, suffix):
    table = write_text_file(tmp_path / f"sub-01/eeg/{RUN}_events.tsv", f"{PLAIN}2\t5\tseizure")
    raw = mne.io.RawArray(np.zeros((2, 1000)), mne.create_info(["C3", "P3"], 100, "eeg"), verbose="error")
    raw.export(table.with_name(f"{RUN}_eeg{suffix}"), verbose="error")
    sidecars = read_corpus(tmp_path).recordings[0].sidecars
    assert (f"sub-01/eeg/{RUN}_eeg.eeg" in sidecars) == (suffix == ".vhdr")
    assert read_times(tmp_path) == [[(2, 7)]]


def test_seizure_in_later_column_is_not_hidden_by_first(tmp_path):
    header = "onset\tduration\ttrial_type\tvalue\n"
    assert read_times(write_run(tmp_path, "10\t20\tsleep\tseizure\n", header)) == [[(10, 30)]]
    assert "may or may not be" in read_problems(write_run(tmp_path, "10\t20\tartifact\tseizure\n", header))


def test_later_column_can_make_seizure_edge_or_doubtful(tmp_path):
    header = "onset\tduration\ttrial_type\tvalue\n"
    assert read_times(write_run(tmp_path, "10\t1\tseizure\tonset\n50\t1\tseizure\toffset\n", header)) == [
        [(10, 50)]
    ]
    assert read_times(write_run(tmp_path, "10\t20\tseizure\tsleep\n40\t9\tseizure\t2\n", header)) == [
        [(10, 30), (40, 49)]
    ]
    assert "may or may not be" in read_problems(write_run(tmp_path, "10\t20\tseizure\tartifact\n", header))


@pytest.mark.parametrize("ending", ["events.csv", "events.tsv.txt", "event.tsv"])
def test_events_saved_under_another_ending_do_not_leave_run_seizure_free(tmp_path, ending):
    write_text_file(write_run(tmp_path) / f"sub-01/eeg/{RUN}_{ending}", f"{PLAIN}60\t30\tseizure")
    assert f"{ending}: not read" in read_problems(tmp_path)
