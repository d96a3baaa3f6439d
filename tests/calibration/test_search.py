"""The choice of an operating point."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from ictaflow.calibration.search import (
    ValidationScores,
    choose_best_point,
    measure_operating_points,
    search_operating_point,
)
from ictaflow.calibration.settings import CalibrationSettings
from ictaflow.datasets.recording import Recording, Seizure
from ictaflow.errors import UserError
from ictaflow.inference.manifest import get_calibration_warning
from ictaflow.intervals import clip_intervals
from ictaflow.metrics.scored_stay import read_labelled_scores, write_labelled_scores
from ictaflow.preprocessing.signal import label_windows
from ictaflow.preprocessing.stay import Stay


def make_scored_recording(person, seconds, seizures, **levels):
    """Return a recording and its table. Each column is 0.01 outside its (start, end, score) intervals."""
    recording = Recording(
        "c", person, person, person, ((0, seconds),), (), (), tuple(Seizure(*s) for s in seizures)
    )
    table = pd.DataFrame({"start_s": np.arange(seconds, dtype=float), "end_s": np.arange(seconds) + 1.0})
    table["seizure"] = label_windows(table["start_s"], table["end_s"], seizures)
    for name, intervals in levels.items():
        table[name] = np.float32(0.01)
        for start, end, score in intervals:
            table.loc[start : end - 1, name] = np.float32(score)
    return recording, table


def run_search(files, candidates=("a",), **options):
    settings = CalibrationSettings(
        **{"smoothing_s": [0], "min_run_s": [0], "objective": "window-f1", **options}
    )
    settings = settings.fill_defaults({}, little_background=False)
    return choose_best_point(
        measure_operating_points(ValidationScores(files, 1), candidates, settings), settings
    )


def test_search_selects_classifier_and_minimum_run():
    short_peaks = [(start, start + 2, 0.9) for start in range(200, 3000, 100)]
    file = make_scored_recording(
        "p", 3600, [(100, 140)], a=[(500, 540, 0.9)], b=[(100, 140, 0.8), *short_peaks]
    )
    point, metadata = run_search([file], ["a", "b"], min_run_s=[0, 5])
    assert (
        point.candidate,
        point.min_run_s,
        metadata["false_alarm_cap_per_h"],
        metadata["measures"]["f1"],
    ) == (
        "b",
        5,
        2,
        1,
    )
    assert 0.1 < point.threshold < 0.7


@pytest.mark.parametrize("objective", ["window-f1", "specificity", "event-f1"])
def test_point_records_pooled_counts_for_every_objective(objective):
    small, table = make_scored_recording("p", 1000, [(100, 140)], a=[(100, 140, 0.8), (500, 510, 0.9)])
    large = make_scored_recording(
        "q", 9000, [(100, 140), (900, 901)], a=[(100, 140, 0.8), (7200, 9000, np.nan)]
    )
    validation = ValidationScores([(small._replace(corpus="other"), table), large], 1)
    settings = CalibrationSettings(smoothing_s=[0], min_run_s=[0], objective=objective).fill_defaults(
        {}, False
    )
    measures = search_operating_point(validation, ["a"], settings, annotated_only=False)["measures"]
    assert [measures[f"{kind}_events"] for kind in ("true", "detected", "false")] == [3, 2, 1]
    assert measures["analysed_h"] == pytest.approx(8200 / 3600)
    assert measures["pooled_background_in_alarm"] == pytest.approx(10 / 8119)


def test_lowest_cap_with_minimum_sensitivity_is_used():
    file = make_scored_recording(
        "p",
        3600,
        [(0, 100)],
        a=[(0, 20, 0.9), (20, 60, 0.7), (60, 100, 0.5), (900, 904, 0.7), (990, 999, 0.5)],
    )
    point, metadata = run_search([file])
    assert (metadata["false_alarm_cap_per_h"], metadata["measures"]["sensitivity"]) == (5, 0.6)
    assert 0.5 < point.threshold <= 0.7


def test_guardrail_limits_rate_of_seizure_free_person():
    files = [make_scored_recording("p", 36_000, [(0, 100)], a=[(0, 60, 0.9), (60, 100, 0.6)])]
    files.append(make_scored_recording("free", 3600, [], a=[(0, 11, 0.6)]))
    assert run_search(files)[0].threshold > 0.6 > run_search(files, guardrail_per_h=11.5)[0].threshold


def test_event_objectives_trade_weak_seizure_against_false_events():
    false = [(start, start + 9, 0.5) for start in (9000, 10_000, 11_000)]
    file = make_scored_recording(
        "p", 86_400, [(100, 140), (5000, 5040)], a=[(100, 140, 0.9), (5000, 5040, 0.5), *false]
    )
    assert run_search([file], objective="event-f1")[1]["measures"]["event_f1"] == pytest.approx(2 / 3)
    for budget, sensitivity in ((3, 0.5), (6, 1)):
        measures = run_search([file], objective="event-budget", false_events_per_day=budget)[1]["measures"]
        assert measures["event_sensitivity"] == sensitivity


def make_random_peaks(person, hours, per_day, seed, seizures=()):
    """Return a recording in which `per_day` x exp(-logit) false events a day reach each logit."""
    recording, table = make_scored_recording(
        person, hours * 3600, seizures, a=[(*s, 0.9999) for s in seizures]
    )
    starts = np.arange(1000, hours * 3600 - 10, 432)  # 200 a day
    logits = np.random.default_rng(seed).exponential(size=len(starts)) + np.log(per_day / 200)
    table.loc[starts, "a"] = np.float32(1 / (1 + np.exp(-logits)))
    return recording, table


def compute_true_rate(files, per_day, **options):
    threshold = run_search(files, objective="event-budget", false_events_per_day=2, **options)[0].threshold
    return per_day * (1 - threshold) / threshold


@pytest.mark.slow
def test_budget_usually_holds_on_new_hours():
    rates = [
        compute_true_rate([make_random_peaks("p", 14, 10, seed, [(100, 140)])], 10) for seed in range(20)
    ]
    assert np.mean(np.array(rates) <= 2) >= 0.7
    assert np.median(rates) > 0.5  # a larger margin would lose seizures


def test_tail_logit_limits_influence_of_outlier():
    usual = make_random_peaks("p", 14, 10, 0, [(100, 140)])
    outlier = make_scored_recording("p", 3600, [], a=[(0, 1, 0.99999)])
    files = [usual, (outlier[0]._replace(name="odd"), outlier[1])]
    assert compute_true_rate(files, 10, tail_logit=1) > 0.6 * compute_true_rate([usual], 10, tail_logit=1)
    assert compute_true_rate(files, 10) < 0.5 * compute_true_rate([usual], 10)


def test_seizure_free_hours_do_not_dilute_patient_rate():
    patient = make_random_peaks("p", 24, 50, 0, [(100, 140)])
    seizure_free = [make_scored_recording(f"free{n}", 86_400, [], a=[]) for n in range(5)]
    assert compute_true_rate([patient, *seizure_free], 50) == pytest.approx(compute_true_rate([patient], 50))


def test_budget_limits_background_in_alarm_near_seizures():
    seizures = [(start, start + 30) for start in range(100, 3000, 300)]
    postictal = [(offset, offset + 55, 0.6) for _, offset in seizures]
    patient = make_scored_recording("p", 3000, seizures, a=[*((*s, 0.9) for s in seizures), *postictal])
    files = [patient, *(make_scored_recording(f"free{n}", 3600, [], a=[]) for n in range(12))]
    assert run_search(files, objective="event-budget")[0].threshold > 0.6
    assert run_search(files, objective="event-budget", background_in_alarm=0.5)[0].threshold < 0.6


def test_guardrail_can_exclude_seizure_free_stays_of_patients():
    files = [make_scored_recording("p", 36_000, [(0, 100)], a=[(0, 60, 0.9), (60, 100, 0.6)])]
    recording, table = make_scored_recording("p", 3600, [], a=[(0, 11, 0.6)])
    files.append((recording._replace(name="another"), table))
    assert run_search(files)[0].threshold > 0.6 > run_search(files, guard_recordings=False)[0].threshold


def test_permanent_alarm_does_not_win_event_f1():
    file = make_scored_recording("p", 200, [(20, 40), (150, 170)], a=[(20, 40, 0.9)])
    assert run_search([file], objective="event-f1")[1]["measures"]["mean_specificity"] == 1


def test_specificity_objective_averages_over_persons():
    files = [make_scored_recording("long", 10_000, [(0, 100)], a=[(0, 50, 0.9), (50, 100, 0.5)])]
    files.append(make_scored_recording("short", 100, [], a=[(0, 20, 0.5)]))
    assert run_search(files, objective="specificity")[1]["measures"]["mean_sensitivity"] == 0.5


@pytest.mark.parametrize(("person", "sensitivity"), [("stranger", 0.5), ("p0", 1)])
def test_corpus_specificity_uses_all_background_of_its_persons(person, sensitivity):
    files = [
        make_scored_recording(f"p{n}", 1000, [(0, 100)], a=[(0, 50, 0.9), (50, 100, 0.5)]) for n in range(9)
    ]
    recording, table = make_scored_recording(person, 100, [], a=[(0, 20, 0.5)])
    files.append((recording._replace(corpus="small"), table))
    assert run_search(files, objective="specificity")[1]["measures"]["mean_sensitivity"] == sensitivity


def test_guardrail_is_dropped_if_it_prevents_detection():
    seizures = [(start, start + 60) for start in range(1000, 100_000, 20_000)]
    files = [make_scored_recording("p", 100_000, seizures, a=[(*seizure, 0.9) for seizure in seizures])]
    files.append(make_scored_recording("free", 1800, [], a=[(0, 30, 0.99)]))
    _, metadata = run_search(files)
    assert (metadata["measures"]["sensitivity"], metadata["constraints_met"]) == (1, False)
    assert "no threshold both found seizures" in get_calibration_warning(metadata)


@pytest.mark.parametrize("objective", ["window-f1", "event-f1", "event-budget", "specificity"])
def test_point_without_alarms_meets_no_constraint(objective):
    false = [(start, start + 100, 0.95) for start in range(400, 3400, 300)]
    file = make_scored_recording("p", 3600, [(100, 140)], a=[(100, 140, 0.9), *false])
    _, metadata = run_search([file], objective=objective)
    assert (metadata["measures"]["sensitivity"], metadata["constraints_met"]) == (1, False)


def test_model_without_detections_gets_warning():
    recording, table = make_scored_recording("p", 600, [(100, 140)], a=[])
    assert "found no seizure" in get_calibration_warning(run_search([(recording, table.assign(a=0.0))])[1])


def test_explicit_objective_is_never_replaced():
    settings, defaults = CalibrationSettings(objective="event-budget"), {"objective": "event-f1"}
    with pytest.raises(UserError, match=r"event-budget needs 10 h of background .* 9\.50 h"):
        settings.check_background_hours(9.5, 10)
    assert settings.fill_defaults(defaults, little_background=False).objective == "event-budget"
    assert CalibrationSettings().fill_defaults(defaults, little_background=True).objective == "specificity"


def search_stored_scores(path, files, objective):
    """Return the operating point of `files`, after a round trip through a scores file."""
    write_labelled_scores(path, files, ["a"])
    validation = ValidationScores(read_labelled_scores(path, [recording for recording, _ in files]), 2)
    settings = CalibrationSettings(
        objective=objective, smoothing_s=[6, 10], min_run_s=[6, 10], hold=2, false_events_per_day=100
    )
    return search_operating_point(validation, ["a"], settings.fill_defaults({}, False), annotated_only=True)


def make_noisy_stay(cuts_s, seed=0):
    """Return the files of a two-hour stay with 4 s windows every 2 s, whose scores are independent of `cuts_s`."""
    seizures = [(1000, 1040), (3000, 3030), (5000, 5020)]
    start_s = np.arange(0, 7197, 2.0)
    logits = np.convolve(np.random.default_rng(seed).normal(size=len(start_s)), np.ones(5), "same") - 5
    logits += 7 * label_windows(start_s, start_s + 4, [*seizures, (1060, 1080), (1990, 2010)])
    recordings = []
    for index, (first_s, last_s) in enumerate(pairwise([0, *cuts_s, 7200])):
        pieces = tuple(
            Seizure(a - first_s, b - first_s) for a, b in clip_intervals(seizures, first_s, last_s)
        )
        segments_s = ((0, last_s - first_s),)
        recordings.append(
            Recording("c", f"{index}", "p", "p", segments_s, (), (), pieces, predecessor=f"{index - 1}")
        )
    table = {"start_s": start_s, "end_s": start_s + 4, "a": 1 / (1 + np.exp(-logits))}
    return list(zip(recordings, Stay(recordings).split_table(table), strict=True))


@pytest.mark.parametrize("objective", ["window-f1", "event-f1", "event-budget", "specificity"])
def test_cut_corpus_gives_uncut_operating_point(tmp_path, objective):
    """The cuts lie in seizures, just after one, and in a false event. One file holds no window's centre."""
    uncut, cut = (
        search_stored_scores(tmp_path / "scores.parquet", make_noisy_stay(cuts_s), objective)
        for cuts_s in ([], [1021, 1022, 1051, 2001, 3005, 4991])
    )
    assert uncut["measures"]["true_events"] == 3
    assert cut == uncut


def test_dropouts_do_not_dilute_false_event_rate(tmp_path):
    ((recording, table),) = make_noisy_stay([])
    clean = [(recording, table | {"is_intact": np.ones(len(table["a"]), bool)})]
    broken = table | {"a": np.zeros(len(table["a"])), "is_intact": np.arange(len(table["a"])) % 2 == 0}
    expected, actual = (
        search_stored_scores(tmp_path / "scores.parquet", files, "event-budget")
        for files in (clean, [*clean, (recording._replace(name="dropouts", seizures=()), broken)])
    )
    assert actual["threshold"] == expected["threshold"]
    assert actual["measures"] == pytest.approx(expected["measures"])
