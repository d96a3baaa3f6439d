"""Operations on intervals. An interval is any sequence that begins with its start and end in seconds."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

Interval = tuple[float, float]
TOLERANCE_S = 1e-3  # times closer than this are equal

DAY_S = 86_400


def sum_durations(intervals: Iterable[Sequence]) -> float:
    return round(float(sum(interval[1] - interval[0] for interval in intervals)), 6)


def merge_intervals(intervals: Iterable[Sequence]) -> list[tuple[Any, Any]]:
    """Return the union as sorted intervals that neither overlap nor touch."""
    merged: list[tuple[Any, Any]] = []
    for start, end in sorted((interval[0], interval[1]) for interval in intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def clip_intervals(intervals: Iterable[Sequence], start_s: float, end_s: float) -> list[Interval]:
    """Return the parts of `intervals` between `start_s` and `end_s`."""
    return [(max(i[0], start_s), min(i[1], end_s)) for i in intervals if i[1] > start_s and i[0] < end_s]


def complement_intervals(intervals: Iterable[Sequence], duration_s: float) -> list[Interval]:
    """Return the time from 0 to `duration_s` outside the sorted `intervals`."""
    complement = []
    covered_s = 0.0
    for start_s, end_s in [*intervals, (duration_s, duration_s)]:
        if start_s - covered_s > TOLERANCE_S:
            complement.append((covered_s, start_s))
        covered_s = max(covered_s, end_s)
    return complement


def find_true_runs(flags: np.ndarray) -> list[list[int]]:
    """Return the first index and the stop index of each run of true `flags`."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()
