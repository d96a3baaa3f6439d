"""What is measured on held-out persons, and the lists and files of their events."""

import math

import pandas as pd
import pytest
from support.experiments import make_file_with_events, make_results, make_scored_file

from ictaflow.datasets.bids import read_events
from ictaflow.files import write_tsv
from ictaflow.metrics.fold_metrics import compute_fold_metrics
from ictaflow.metrics.result_tables import write_tables

NAN = math.nan


def measure_person(*files):
    (row,) = compute_fold_metrics(files, 0.5)["persons"]
    return row


def test_seizure_in_unanalysed_time_is_missed():
    file = make_scored_file(
        "p", 3600, [(100, 120), (1000, 1020)], [(105, 120, 0.9), (900, 1100, NAN), (2000, 2010, 0.7)]
    )
    row = measure_person(file)
    assert [row[key] for key in ("tp", "fp", "fn", "tn")] == [15, 10, 25, 3370]
    assert [row[key] for key in ("event_sensitivity", "event_f1", "onset_delay_s")] == [0.5, 0.5, 5]
    assert row["unanalysed_h"] == pytest.approx(200 / 3600)
    auroc = (15 * 3380 + 5 * 3370 / 2) / (40 * 3380)
    assert row["roc_auc"] == row["roc_auc_1s"] == pytest.approx(auroc)
    (always_on,) = compute_fold_metrics([file], 0.5)["always_on"]
    assert (always_on["roc_auc"], always_on["specificity"], always_on["share_in_alarm"]) == (0.5, 0, 1)


def test_seizure_metrics_are_undefined_without_seizures():
    row = measure_person(make_scored_file("p", 100, [], [(0, 10, 0.9)]))
    keys = ("roc_auc", "sensitivity", "f1", "balanced_accuracy", "event_sensitivity")
    assert all(math.isnan(row[key]) for key in keys)
    assert row["specificity"] == 0.9


def test_unreadable_person_has_missed_seizures_and_no_rates():
    row = measure_person(make_scored_file("p", 3600, [(100, 120)], readable=False))
    undefined = ("roc_auc", "roc_auc_1s", "specificity", "false_alarms_per_h", "false_events_per_day")
    assert [key for key in undefined if not math.isnan(row[key])] == []
    assert (row["true_events"], row["detected_events"], row["unanalysed_h"]) == (1, 0, 1)


@pytest.mark.parametrize(
    "cause", [{"readable": False}, {"stretches": [(0, 36_000, NAN)]}], ids=["channels", "flat"]
)
def test_unanalysed_recording_does_not_change_person_metrics(cause):
    readable = make_file_with_events("p", found=1, missed=1, false=2)
    expected = measure_person(readable)
    actual = measure_person(readable, make_scored_file("p", 36_000, name="other.edf", **cause))
    keys = (
        "roc_auc",
        "roc_auc_1s",
        "specificity",
        "false_alarms_per_h",
        "false_events_per_day",
        "share_in_alarm",
    )
    assert [actual[key] for key in keys] == [expected[key] for key in keys]
    assert (actual["hours"], actual["read_h"]) == (11, 1)


def test_unanalysed_time_enters_no_rate():
    score_intervals = [(100, 120, 0.9), (500, 520, 0.9)]
    short = make_scored_file("p", 900, [(100, 120)], score_intervals)
    padded = make_scored_file("p", 3600, [(100, 120)], [*score_intervals, (900, 3600, NAN)])
    expected, actual = (compute_fold_metrics([file], 0.5) for file in (short, padded))
    assert actual["persons"][0]["false_events_per_day"] == 96
    recorded = {"hours": 1, "background_h": 3580 / 3600, "unanalysed_h": 0.75}
    assert actual["persons"] == [expected["persons"][0] | recorded]
    seconds = {counts.scored_duration_s for counts in actual["plots"][0]["events_by_threshold"]}
    assert seconds == {900}


def test_alarm_across_unanalysed_time_counts_only_analysed_time():
    file = make_scored_file("p", 100, [], [(0, 100, 0.9), (40, 45, NAN)])
    assert measure_person(file._replace(point=file.point._replace(join_s=10)))["share_in_alarm"] == 1


def test_sensitivity_by_type_uses_75_percent_specificity():
    score_intervals = [(0, 10, 0.9), (20, 25, 0.4), (40, 60, 0.6), (60, 90, 0.3)]
    file = make_scored_file("p", 120, [(0, 10, "absz"), (20, 30, "cpsz")], score_intervals)
    assert compute_fold_metrics([file], 0.5)["sensitivity_at_75"] == {
        "overall": 0.75,
        "focal": 0.5,
        "generalised": 1,
    }


def make_cut_stay(gap_s=0):
    return [
        make_scored_file("p", 1000, [(980, 1000)], [(990, 1000, 0.9)], name="a.edf"),
        make_scored_file(
            "p",
            1000,
            [(0, 20)],
            [(0, 10, 0.9), (990, 1000, 0.7)],
            name="b.edf",
            predecessor="a.edf",
            gap_s=gap_s,
        ),
        make_scored_file("p", 1000, [], [(0, 10, 0.8)], name="c.edf", predecessor="b.edf", gap_s=gap_s),
    ]


def test_consecutive_files_give_uncut_metrics():
    uncut = make_scored_file(
        "p", 3000, [(980, 1020)], [(990, 1010, 0.9), (1990, 2000, 0.7), (2000, 2010, 0.8)]
    )
    assert measure_person(*make_cut_stay()) == measure_person(uncut)


@pytest.mark.parametrize(("gap_s", "events"), [(7, 1), (3600, 2)])
def test_only_long_gap_splits_event(gap_s, events):
    row = measure_person(*make_cut_stay(gap_s))
    assert [row[f"{kind}_events"] for kind in ("true", "detected", "false")] == [events] * 3


def test_minimum_run_applies_across_files():
    files = [file._replace(point=file.point._replace(min_run_s=15)) for file in make_cut_stay()]
    assert measure_person(*files)["detected_events"] == 1


def read_tsv(path):
    return pd.read_csv(path, sep="\t", keep_default_na=False)


def test_counted_events_are_listed_in_file_of_onset(tmp_path):
    close_and_long = make_scored_file(
        "q", 4000, [(100, 110), (150, 160), (3700, 3720), (1000, 1400)], [(3690, 3700, 0.6)]
    )
    write_tables(tmp_path, make_results("x", [*make_cut_stay(), close_and_long]))
    seizures = read_tsv(tmp_path / "seizure-list.tsv")
    assert seizures[["person", "file", "time", "duration_s", "found", "note"]].values.tolist() == [
        ["p", "a.edf", "0:16:20", 40, "yes", ""],
        ["q", "q/day.edf", "0:01:40", 60, "no", "2 seizures under 90 s apart"],
        ["q", "q/day.edf", "0:16:40", 300, "no", "part of an event over 300 s"],
        ["q", "q/day.edf", "0:21:40", 100, "no", "part of an event over 300 s"],
        ["q", "q/day.edf", "1:01:40", 20, "yes", ""],
    ]
    assert len(seizures) == read_tsv(tmp_path / "summary.tsv")["true_events"][0]
    false = read_tsv(tmp_path / "false-events.tsv")
    assert false[["file", "onset_s", "duration_s", "peak_score"]].values.tolist() == [["b.edf", 990, 20, 0.8]]


def test_review_files_include_missed_seizures(tmp_path):
    write_tables(
        tmp_path,
        make_results(
            "x", [make_file_with_events("p", found=1, missed=1, false=1), make_file_with_events("q", 0)]
        ),
    )
    detected = read_events(tmp_path / "detections/ward/p/day_events.tsv")
    assert [seizure[:2] for seizure in detected.seizures] == [(100, 120), (500, 520)]
    review_events = read_events(tmp_path / "review/ward/p/day_events.tsv")
    assert [row["note"] for row in review_events.rows] == ["found seizure", "missed seizure", "false event"]
    empty = read_events(tmp_path / "review/ward/q/day_events.tsv")
    assert (empty.seizures, empty.duration_s) == ([], 3600)


def test_empty_list_keeps_header_row(tmp_path):
    write_tables(tmp_path, make_results("x", [make_file_with_events("p", found=1)]))
    assert "onset_s" in read_tsv(tmp_path / "false-events.tsv")


def test_table_text_is_never_a_formula(tmp_path):
    write_tsv(tmp_path / "a.tsv", [{"person": "=1+1", "delay": -1.5, "auc": NAN}])
    assert (tmp_path / "a.tsv").read_text().splitlines()[1] == "'=1+1\t-1.5\t"


def test_per_file_counting_ignores_adjacent_file_detection():
    first = make_scored_file(
        "p", 1000, [(980, 1000)], [(990, 1000, 0.9)], name="a.edf", is_counted_per_file=True
    )
    second = make_scored_file(
        "p", 1000, [(0, 20)], name="b.edf", predecessor="a.edf", is_counted_per_file=True
    )
    metrics = compute_fold_metrics([first, second], 0.5)
    assert [(row["recording"], row["onset_s"], row["outcome"]) for row in metrics["events"]] == [
        ("a.edf", 980, "found seizure"),
        ("b.edf", 0, "missed seizure"),
    ]
    assert [row["onset_delay_s"] for row in metrics["seizures"]] == pytest.approx(
        [10, float("nan")], nan_ok=True
    )
    assert (metrics["persons"][0]["true_events"], metrics["persons"][0]["detected_events"]) == (2, 1)


def test_dropouts_count_as_analysed_only_while_in_alarm():
    clean = make_scored_file("p", 900, [(100, 120)], [(100, 120, 0.9), (880, 900, 0.9)])
    with_dropouts = make_scored_file("p", 3600, [(100, 120)], [(100, 120, 0.9), (880, 900, 0.9)])
    with_dropouts.table["analysed"] = with_dropouts.table["start_s"] < 880
    recorded = {"hours": 1, "background_h": 3580 / 3600, "unanalysed_h": 0.75}
    assert measure_person(with_dropouts) == measure_person(clean) | recorded
