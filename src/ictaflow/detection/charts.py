"""The geometry of the summary's charts, and its counts by day and hour."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime, time, timedelta
from typing import NamedTuple

import numpy as np

from ictaflow.detection.records import read_scores
from ictaflow.detection.stay_results import StayResult
from ictaflow.intervals import (
    DAY_S,
    Interval,
    clip_intervals,
    complement_intervals,
    merge_intervals,
    sum_durations,
)

WIDTH = 720  # of a strip, in its own units: two minutes each in a day
HEIGHT = 44
HOUR_S = 3600
_MAX_SINGLE_STRIP_S = 6 * HOUR_S
_TICK_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, HOUR_S, 2 * HOUR_S)

Box = tuple[float, float]  # left edge and width


class Strip(NamedTuple):
    """The score over a day, or over all of a short stay."""

    label: str
    outline: str  # an SVG path
    thresholds: list[tuple[Box, float]]  # each with its y
    events: list[Box]
    unanalysed: list[Box]
    stay: Box
    ticks: list[tuple[float, str]]


class Day(NamedTuple):
    label: str
    hours: list[tuple[int, float | None]]  # events that began, and the analysed share; None outside the stay
    events: int
    event_s: float
    analysed_s: float


def is_long(stay: StayResult) -> bool:
    return stay.duration_s > _MAX_SINGLE_STRIP_S


def build_strips(stay: StayResult) -> list[Strip]:
    times_s, scores = _read_stay_scores(stay)
    if not is_long(stay):
        label = _format_day_label(stay, 0, 0)
        return [_build_strip(stay, label if stay.start else "", (0, stay.duration_s), times_s, scores)]
    return [_build_strip(stay, label, day, times_s, scores) for label, day in _list_days(stay)]


def count_by_day(stay: StayResult) -> list[Day]:
    onsets_s = np.array([event.onset_s for event in stay.events])
    events = [(event.onset_s, event.offset_s) for event in stay.events]
    results = []
    for label, (start_s, end_s) in _list_days(stay):
        counts = np.histogram(onsets_s[onsets_s < end_s], 24, (start_s, end_s))[0].tolist()
        analysed = clip_intervals(stay.analysed, start_s, end_s)
        shares = [_compute_analysed_share(stay, analysed, start_s + hour * HOUR_S) for hour in range(24)]
        event_s = sum_durations(clip_intervals(events, start_s, end_s))
        results.append(
            Day(label, list(zip(counts, shares, strict=True)), sum(counts), event_s, sum_durations(analysed))
        )
    return results


def format_elapsed(seconds: float, with_seconds: bool = True) -> str:
    minutes, second = divmod(int(seconds), 60)
    text = f"{minutes // 60:02}:{minutes % 60:02}"
    return f"{text}:{second:02}" if with_seconds else text


def _compute_analysed_share(
    stay: StayResult, analysed: Sequence[Interval], hour_start_s: float
) -> float | None:
    """Return the share that was analysed of the stay's part of an hour; None if it has no part of it."""
    in_stay_s = sum_durations(clip_intervals([(0, stay.duration_s)], hour_start_s, hour_start_s + HOUR_S))
    return (
        sum_durations(clip_intervals(analysed, hour_start_s, hour_start_s + HOUR_S)) / in_stay_s
        if in_stay_s
        else None
    )


def _get_start_of_day_offset_s(stay: StayResult) -> float:
    """Return the clock time of the stay's start. Without a clock, its days count from its start."""
    return (stay.start - datetime.combine(stay.start, time())).total_seconds() if stay.start else 0.0


def _list_days(stay: StayResult) -> list[tuple[str, Interval]]:
    """Return each day's label, and its start and end in the stay's time."""
    lead_s = _get_start_of_day_offset_s(stay)
    starts_s = [day * DAY_S - lead_s for day in range(math.ceil((lead_s + stay.duration_s) / DAY_S))]
    return [(_format_day_label(stay, day, at_s), (at_s, at_s + DAY_S)) for day, at_s in enumerate(starts_s)]


def _format_day_label(stay: StayResult, day_index: int, time_s: float) -> str:
    date = stay.start and stay.start + timedelta(seconds=time_s)
    return f"{date:%a} {date.day} {date:%b}" if date else f"Day {day_index + 1}"


def _read_stay_scores(stay: StayResult) -> tuple[np.ndarray, np.ndarray]:
    """Return the centres of the analysed windows in the stay's time, and their scores."""
    times_s = [np.empty(0)]
    scores = [np.empty(0)]
    for file, offset_s in zip(stay.files, stay.offsets_s, strict=True):
        if not file.record.error:
            table = read_scores(file.scores_path)
            is_scored = ~np.isnan(table["score"])
            times_s.append(offset_s + (table["start_s"] + table["end_s"])[is_scored] / 2)
            scores.append(table["score"][is_scored])
    return np.concatenate(times_s), np.concatenate(scores)


def _build_strip(
    stay: StayResult, label: str, shown: Interval, times_s: np.ndarray, scores: np.ndarray
) -> Strip:
    from_s, to_s = shown
    scale = WIDTH / (to_s - from_s)

    def make_boxes(intervals: Iterable[Sequence[float]], min_width: float = 0.6) -> list[Box]:
        return [
            (round((start_s - from_s) * scale, 1), round(max(min_width, (end_s - start_s) * scale), 1))
            for start_s, end_s in clip_intervals(intervals, from_s, to_s)
        ]

    steps = max(1, min(WIDTH, int((to_s - from_s) / max(file.record.hop_s for file in stay.files))))
    inside = (from_s <= times_s) & (times_s < to_s)
    peaks = np.zeros(steps)
    np.maximum.at(peaks, ((times_s[inside] - from_s) * steps / (to_s - from_s)).astype(int), scores[inside])
    thresholds = [
        (box, round(HEIGHT * (1 - threshold), 1))
        for threshold, interval in _list_thresholds(stay)
        for box in make_boxes([interval])
    ]
    return Strip(
        label=label,
        outline=_build_outline(peaks),
        thresholds=thresholds,
        events=make_boxes(((event.onset_s, event.offset_s) for event in stay.events), min_width=2),
        unanalysed=_merge_boxes(
            make_boxes(i for i in complement_intervals(stay.analysed, stay.duration_s) if i[1] - i[0] >= 1)
        ),
        stay=make_boxes([(0, stay.duration_s)])[0],
        ticks=_build_axis_ticks(stay, shown),
    )


def _list_thresholds(stay: StayResult) -> list[tuple[float, Interval]]:
    """Return each threshold that was applied, with the time through which it was."""
    results: list[tuple[float, Interval]] = []
    for file, offset_s in zip(stay.files, stay.offsets_s, strict=True):
        start_s = results.pop()[1][0] if results and results[-1][0] == file.record.threshold else offset_s
        results.append((file.record.threshold, (start_s, offset_s + file.record.duration_s)))
    return results


def _merge_boxes(boxes: Sequence[Box]) -> list[Box]:
    """Return the union of `boxes`, so that a day of dropouts is not thousands of them."""
    return [
        (left, round(right - left, 1))
        for left, right in merge_intervals((x, x + width) for x, width in boxes)
    ]


def _build_outline(peaks: np.ndarray) -> str:
    """Return the path of a staircase, with one step for each run of equal heights."""
    heights = np.round(HEIGHT * (1 - peaks), 1)
    ends = np.flatnonzero(np.append(np.diff(heights) != 0, True))
    steps = (f"V{heights[end]:g}H{WIDTH * (end + 1) / len(peaks):.4g}" for end in ends)
    return f"M0 {HEIGHT}{''.join(steps)}V{HEIGHT}Z"


def _build_axis_ticks(stay: StayResult, shown: Interval) -> list[tuple[float, str]]:
    """Return x and label at round clock times."""
    from_s, to_s = shown
    step_s = next(step for step in _TICK_STEPS_S if (to_s - from_s) / step <= 12.01)
    on_clock_s = round(from_s + _get_start_of_day_offset_s(stay), 3)
    times_s = range(math.ceil(on_clock_s / step_s) * step_s, math.ceil(on_clock_s + to_s - from_s), step_s)
    return [
        (round((at_s - on_clock_s) * WIDTH / (to_s - from_s), 1), format_elapsed(at_s % DAY_S, step_s < 600))
        for at_s in times_s
    ]
