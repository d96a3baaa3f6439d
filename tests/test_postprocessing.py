"""Smoothing, minimum runs, hysteresis, and joining alarms across unscored time."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ictaflow.postprocessing import OperatingPoint, Timeline

NAN = np.nan


def find_alarm_runs(scores, start_s=None, **rules):
    scores = np.array(scores, np.float32)
    start_s = 2.0 * np.arange(len(scores)) if start_s is None else np.array(start_s)
    timeline = Timeline(start_s, start_s + 4, ~np.isnan(scores), 2)
    first, last = timeline.find_runs(timeline.find_alarms(scores, OperatingPoint("", 0.5, 0, 0, **rules)))
    return list(zip(first.tolist(), last.tolist(), strict=True))


def test_stored_point_without_hold_or_join_applies_neither():
    saved = {"candidate": "", "threshold": 0.5, "smoothing_s": 0, "min_run_s": 0, "measures": {}}
    assert OperatingPoint.from_json(saved) == OperatingPoint("", 0.5, 0, 0)
    assert find_alarm_runs([0.9, 0.49, 0.9, NAN, 0.9]) == [(0, 0), (2, 2), (4, 4)]


def test_hysteresis_extends_forward_and_stops_at_gap():
    scores = [0.3, 0.9, 0.3, 0.21, 0.19, 0.3]
    assert find_alarm_runs(scores, hold=4) == [(1, 3)]
    assert find_alarm_runs(scores, [0, 2, 4, 100, 102, 104], hold=4) == [(1, 2)]


def test_hysteresis_lasts_under_five_minutes():
    assert find_alarm_runs([0.9] + [0.4] * 200, hold=4) == [(0, 127)]


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0.9, NAN, NAN, NAN, 0.9], [(0, 4)]),
        ([0.9, NAN, NAN, NAN, 0.3], [(0, 4)]),
        ([0.9, NAN, NAN, NAN, NAN, 0.9], [(0, 0), (5, 5)]),
        ([NAN, 0.9, NAN, 0.1, NAN], [(1, 1)]),
    ],
)
def test_short_unscored_run_is_joined_only_within_alarm(scores, expected):
    assert find_alarm_runs(scores, hold=4, join_s=6) == expected


@given(st.lists(st.sampled_from([0.05, 0.3, 0.9]), min_size=1, max_size=40))
def test_hysteresis_matches_two_threshold_state_machine(scores):
    is_on = False
    expected = []
    for score in scores:
        is_on = score >= (0.2 if is_on else 0.5)
        expected.append(is_on)
    alarm_rows = {row for first, last in find_alarm_runs(scores, hold=4) for row in range(first, last + 1)}
    assert alarm_rows == set(np.flatnonzero(expected))


def make_timeline(scores, start_s=None):
    start_s = np.arange(len(scores), dtype=float) if start_s is None else np.array(start_s, float)
    return Timeline(start_s, start_s + 3, ~np.isnan(scores), 1)


def test_smoothing_stops_at_gaps_and_unscored_windows():
    scores = np.array([0, 0.3, 0.6, NAN, 1, 1, 0, 0])
    smoothed = make_timeline(scores, [0, 1, 2, 3, 4, 5, 20, 21]).smooth_scores(scores, 3)
    np.testing.assert_allclose(smoothed, [0.15, 0.3, 0.45, NAN, 1, 1, 0, 0], atol=1e-6)


@given(
    st.lists(st.sampled_from([0.1, 0.5, 0.9, NAN]), min_size=1, max_size=20),
    st.integers(0, 6),
    st.sampled_from([0.3, 0.5, 0.7]),
)
def test_alarms_are_runs_of_minimum_length(scores, min_run_s, threshold):
    runs = [list(run) for _, run in itertools.groupby(score >= threshold for score in scores)]
    expected = [above and len(run) >= min_run_s for run in runs for above in run]
    assert (
        make_timeline(scores).find_alarms(scores, OperatingPoint("", threshold, 0, min_run_s)).tolist()
        == expected
    )


def test_event_covers_window_centres_and_segment_edges():
    assert make_timeline(np.zeros(8)).find_intervals(np.array([1, 0, 0, 1, 1, 0, 0, 1], bool)) == [
        (0, 2),
        (4, 6),
        (8, 10),
    ]


def test_unscored_window_splits_event():
    scores = np.array([1, 1, NAN, 1])
    assert make_timeline(scores).find_intervals(scores > 0) == [(0, 3), (4, 6)]
