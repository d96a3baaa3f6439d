"""From window scores to alarms and events. No smoothing or alarm crosses a gap or the end of a stay."""

from typing import Any, NamedTuple

import numpy as np

_MAX_HOLD_S = 256  # hysteresis ends this long after the last score that reached the threshold
_MIN_INTACT_RUN_S = 5  # a shorter run between two dropouts cannot show a seizure


class OperatingPoint(NamedTuple):
    candidate: str  # which of the detector's classifiers
    threshold: float
    smoothing_s: float
    min_run_s: float
    hold: float = 1  # hysteresis: an alarm ends when odds(score) < odds(threshold) / `hold`
    join_s: float = 0  # an alarm continues across at most this much time without a score

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> OperatingPoint:
        return cls(**{key: values[key] for key in cls._fields if key in values})


def compute_min_intact_run_s(window_s: Any, hop_s: float, min_run_s: float) -> Any:
    """Return the length of the fewest whole windows that can show a seizure."""
    return window_s + np.ceil(np.maximum(0, max(_MIN_INTACT_RUN_S, min_run_s) - window_s) / hop_s) * hop_s


class Timeline:
    """The windows of one stay, or of several told apart by `stay_indices`. Arrays have a row for each window."""

    def __init__(
        self, start_s: Any, end_s: Any, is_scored: Any, hop_s: float, stay_indices: Any = None
    ) -> None:
        self.start_s = np.asarray(start_s)
        self.end_s = np.asarray(end_s)
        self.hop_s = hop_s
        self.is_scored = np.asarray(is_scored)
        is_adjacent = np.abs(np.diff(self.start_s) - hop_s) < 1e-3
        if stay_indices is not None:
            is_adjacent &= np.diff(stay_indices) == 0
        self._starts_segment = np.append(True, ~is_adjacent)
        self._ends_segment = np.append(~is_adjacent, True)
        # The first and the stop row of the run of adjacent scored windows that holds each window.
        is_boundary = ~(is_adjacent & self.is_scored[1:] & self.is_scored[:-1])
        run_indices = np.append(0, np.cumsum(is_boundary))
        self._run_first = np.flatnonzero(np.append(True, is_boundary))[run_indices]
        self._run_stop = np.flatnonzero(np.append(is_boundary, True))[run_indices] + 1
        # A window covers the hop around its centre. A segment's first and last windows extend to their own edges.
        centre_s = (self.start_s + self.end_s) / 2
        self.covered_start_s = np.where(self._starts_segment, self.start_s, centre_s - hop_s / 2)
        self.covered_end_s = np.where(self._ends_segment, self.end_s, centre_s + hop_s / 2)

    def smooth_scores(self, scores: Any, smoothing_s: float) -> np.ndarray:
        """Return the centred mean over the largest odd number of hops that fits in `smoothing_s`."""
        scores = np.asarray(scores)
        half_width = max(0, int((smoothing_s / self.hop_s - 1) / 2 + 1e-9))
        rows = np.arange(len(scores))
        cumulative = np.append(0, np.cumsum(np.nan_to_num(scores), dtype=np.float64))
        low = np.maximum(rows - half_width, self._run_first)
        high = np.minimum(rows + half_width + 1, self._run_stop)
        means = (cumulative[high] - cumulative[low]) / (high - low)
        return np.where(np.isnan(scores), np.nan, means).astype(np.float32)

    def compute_min_run_levels(self, scores: Any, min_run_s: float) -> np.ndarray:
        """Return the highest threshold at which each window is in a run of `min_run_s`; -1 if there is none."""
        window_count = max(1, int(np.ceil(min_run_s / self.hop_s - 1e-9)))
        values = np.nan_to_num(np.asarray(scores), nan=-1)
        lowest = values.copy()
        for shift in range(1, min(window_count, len(values))):
            np.minimum(lowest[:-shift], values[shift:], out=lowest[:-shift])
        lowest[np.arange(len(values)) + window_count > self._run_stop] = -1
        highest = lowest.copy()
        for shift in range(1, min(window_count, len(values))):
            np.maximum(highest[shift:], lowest[:-shift], out=highest[shift:])
        return highest

    def compute_alarm_levels(self, smoothed: Any, point: OperatingPoint) -> np.ndarray:
        """Return the highest threshold at which each window is in alarm, under the point's other rules.

        Comparing this with any threshold gives the alarms, so a search needs it only once.
        """
        levels = self.compute_min_run_levels(smoothed, point.min_run_s)
        if point.join_s and not self.is_scored.all():
            levels = self._join_across_unscored(levels, point.join_s)
        return self._apply_hysteresis(levels, point.hold) if point.hold > 1 else levels

    def find_alarms(self, smoothed: Any, point: OperatingPoint) -> np.ndarray:
        return self.compute_alarm_levels(smoothed, point) >= np.float32(point.threshold)

    def _join_across_unscored(self, levels: np.ndarray, join_s: float) -> np.ndarray:
        """Give each unscored run of up to `join_s` the lower of the levels before and after it."""
        first, last = self.find_runs(~self.is_scored)
        is_inside = ~self._starts_segment[first] & ~self._ends_segment[last]
        is_short = (last + 1 - first) * self.hop_s <= join_s
        for start, end in np.column_stack([first, last])[is_inside & is_short]:
            levels[start : end + 1] = min(levels[start - 1], levels[end + 1])
        return levels

    def _apply_hysteresis(self, levels: np.ndarray, hold: float) -> np.ndarray:
        """Extend each level forward while the odds of the following levels stay above its odds / `hold`."""
        scores = levels.clip(0)
        hold_levels = np.where(
            self._starts_segment | (levels < 0), -1, scores * hold / (1 + scores * (hold - 1))
        )
        shift = 1
        while 2 * shift * self.hop_s <= _MAX_HOLD_S:  # each iteration doubles the distance
            carried = np.minimum(levels[:-shift], hold_levels[shift:])
            levels[shift:] = np.maximum(levels[shift:], carried)
            hold_levels[shift:] = np.minimum(hold_levels[shift:], hold_levels[:-shift])
            shift *= 2
        return levels

    def find_runs(self, flags: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and the last row of each run of flagged windows."""
        flags = np.asarray(flags)
        first = flags & (self._starts_segment | ~np.roll(flags, 1))
        return np.flatnonzero(first), np.flatnonzero(flags & (self._ends_segment | ~np.roll(flags, -1)))

    def find_analysed_windows(self, is_intact: Any, min_run_s: float) -> np.ndarray:
        """Return which scored windows lie in a run without a dropout that is long enough to show a seizure."""
        is_clean = self.is_scored & is_intact
        first, last = self.find_runs(is_clean)
        window_s = (self.end_s[first] - self.start_s[first]).round(6)
        is_long = (
            self.covered_end_s[last] - self.covered_start_s[first]
            >= compute_min_intact_run_s(window_s, self.hop_s, min_run_s) - 1e-6
        )
        is_clean[np.flatnonzero(is_clean)] = np.repeat(is_long, last + 1 - first)
        return is_clean

    def measure_duration_s(self, flags: Any) -> float:
        return sum(end_s - start_s for start_s, end_s in self.find_intervals(flags))

    def find_intervals(self, flags: Any) -> list[tuple[float, float]]:
        """Return the start and end in seconds of each run of flagged windows."""
        first, last = self.find_runs(flags)
        return list(zip(self.covered_start_s[first].tolist(), self.covered_end_s[last].tolist(), strict=True))
