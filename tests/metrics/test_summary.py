"""Means, intervals and comparisons over persons."""

import math

import numpy as np
import pytest
from scipy import stats
from support.experiments import make_file_with_events, make_results, make_scored_file

from ictaflow.metrics.result_tables import build_aggregate_table
from ictaflow.metrics.summary import (
    compute_binomial_interval,
    compute_daily_rate_interval,
    compute_paired_differences,
    compute_permutation_p_value,
)


def summarise_files(files):
    return make_results("x", files).build_summary_table()[0]


def compute_differences(first, second):
    return {
        row["metric"]: row
        for row in compute_paired_differences(make_results("one", first), make_results("other", second))
    }


def test_unreadable_person_is_counted_but_not_averaged():
    readable = [make_file_with_events(name, found=1, missed=1, false=1) for name in "abc"]
    expected = summarise_files(readable)
    row = summarise_files([*readable, make_scored_file("d", 3600, [(100, 120)], readable=False)])
    keys = ("roc_auc", "specificity", "false_alarms_per_h", "pooled_false_events_per_day")
    assert [row[key] for key in keys] == [expected[key] for key in keys]
    assert (row["persons"], row["unanalysed_persons"], row["roc_auc_persons"]) == (4, 1, 3)


def test_each_mean_reports_its_person_count():
    row = summarise_files(
        [
            make_file_with_events("a", found=1),
            make_file_with_events("b", 0),
            make_file_with_events("c", 0, false=1),
        ]
    )
    assert [row[f"{key}_persons"] for key in ("roc_auc", "event_f1", "specificity")] == [1, 2, 3]


def test_perfect_sensitivity_has_binomial_interval():
    row = summarise_files([make_file_with_events(name, found=3) for name in "abcdef"])
    for key in ("event_sensitivity", "pooled_event_sensitivity", "event_precision"):
        assert (row[key], row[f"{key}_low"], row[f"{key}_high"]) == pytest.approx((1, 0.025 ** (1 / 18), 1))
    assert math.isnan(row["roc_auc_low"]) and math.isnan(row["event_f1_low"])


@pytest.mark.parametrize(("hits", "count"), [(0, 7), (3, 7), (40, 41)])
def test_binomial_interval_matches_scipy(hits, count):
    exact = stats.binomtest(hits, count).proportion_ci()
    assert compute_binomial_interval(hits / count, count) == pytest.approx(tuple(exact))


def test_daily_rate_and_limits_use_same_hours():
    row = summarise_files([make_scored_file(name, 3600, [(0, 1800)], [(3000, 3010, 0.9)]) for name in "abcd"])
    poisson = stats.chi2.ppf([0.025, 0.975], [8, 10]) / 2
    rates = [row[f"pooled_false_events_per_day{end}"] for end in ("", "_low", "_high")]
    assert rates == pytest.approx(np.array([4, *poisson]) * 24 / 4)


def test_minutes_without_false_events_give_wide_interval():
    low, high = compute_daily_rate_interval(np.array([[0, 0.1]] * 5))
    assert (low, round(high)) == (0, 177)


def test_paired_event_f1_keeps_person_with_one_undefined_value():
    perfect = [make_file_with_events("a", found=1), make_file_with_events("b", 0)]
    second = [make_file_with_events("a", found=1), make_file_with_events("b", 0, false=1)]
    row = compute_differences(perfect, second)["event_f1"]
    assert (row["persons"], row["difference"]) == (2, 0.5)


def test_paired_comparison_uses_persons_analysed_by_both():
    first = [make_file_with_events(name, found=4) for name in "abcde"]
    second = [
        make_file_with_events(name, found, 4 - found) for name, found in zip("abc", (3, 2, 1), strict=True)
    ]
    row = compute_differences(first, [*second, make_scored_file("d", 3600, [(100, 120)], readable=False)])[
        "pooled_event_sensitivity"
    ]
    keys = ("persons", "difference", "difference_low", "difference_high")
    assert [row[key] for key in keys] == pytest.approx([3, 0.5, 0.25, 0.75])


@pytest.mark.parametrize("persons", [2, 4, 6])
def test_permutation_p_value_matches_sign_test(persons):
    better = np.array([[2.0, 2]] * persons)
    worse = np.array([[1.0, 2]] * persons)
    assert compute_permutation_p_value(better, worse) == pytest.approx(2 / 2**persons, rel=0.1)
    assert compute_permutation_p_value(better, better) == 1


def test_table_2_uses_specificity_as_balanced_accuracy_of_seizure_free_case():
    positive = make_scored_file("a", 1000, [(0, 100)], [(0, 50, 0.9)])
    seizure_free = make_scored_file("b", 1000, [], [(0, 100, 0.9)])
    row = build_aggregate_table(make_results("x", [positive, seizure_free]))[0]
    assert row["balanced_accuracy"] == pytest.approx((0.75 + 0.9) / 2)
    assert (row["sensitivity"], row["f1"]) == pytest.approx((0.5, 2 / 3))
    assert (row["cases"], row["seizure_positive_cases"], row["seizure_free_cases"]) == (2, 1, 1)
