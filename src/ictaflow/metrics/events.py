"""SzCORE's event and sample scoring, through timescoring, of one file or of consecutive files."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from timescoring.annotations import Annotation
from timescoring.scoring import EventScoring, SampleScoring

from ictaflow.intervals import DAY_S, merge_intervals
from ictaflow.preprocessing.stay import Stay

SZCORE_RULES = EventScoring.Parameters()

GridInterval = tuple[int, int]  # onset and offset in whole seconds


class EventCounts(NamedTuple):
    """Counts of events, or of one-second samples."""

    reference_count: int = 0
    true_positive_count: int = 0
    false_positive_count: int = 0
    scored_duration_s: float = 0

    @classmethod
    def sum_counts(cls, counts: Iterable[EventCounts]) -> EventCounts:
        return cls(*map(sum, zip(*counts, strict=True)))

    def compute_rates(self) -> dict[str, float]:
        """Return szcore-evaluation's four metrics; NaN where one is undefined."""
        return {
            "sensitivity": divide_or_nan(self.true_positive_count, self.reference_count),
            "precision": divide_or_nan(
                self.true_positive_count, self.true_positive_count + self.false_positive_count
            ),
            "f1": divide_or_nan(
                2 * self.true_positive_count,
                self.true_positive_count + self.reference_count + self.false_positive_count,
            ),
            "fpRate": divide_or_nan(self.false_positive_count * DAY_S, self.scored_duration_s),
        }


class FileEvents(NamedTuple):
    """A file's labelled seizures and detections. Each begins with its onset and offset in seconds."""

    seizures: Sequence[Sequence]
    detections: Sequence[Sequence]
    duration_s: float

    @property
    def segments_s(self) -> list[GridInterval]:
        """The file's extent on SzCORE's grid, so that a `Stay` of such files is their common grid."""
        return [(0, int(self.duration_s))]


class EventOutcomes(NamedTuple):
    """The events that `count_events` counts."""

    detected: list[GridInterval]
    missed: list[GridInterval]
    false: list[GridInterval]


def divide_or_nan(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else math.nan


def snap_to_grid(intervals: Iterable[Sequence], duration_s: float) -> list[GridInterval]:
    """Return the intervals in whole seconds, sorted and merged, since timescoring miscounts any others."""
    truncated = ((int(interval[0]), min(int(interval[1]), int(duration_s))) for interval in intervals)
    return merge_intervals((start, end) for start, end in truncated if start < end)


def join_file_events(files: Sequence[FileEvents]) -> FileEvents:
    """Return consecutive files as one, on SzCORE's grid. An event across two files becomes one event."""
    grid = Stay(files)
    seizures = grid.join_intervals(snap_to_grid(file.seizures, file.duration_s) for file in files)
    detections = grid.join_intervals(snap_to_grid(file.detections, file.duration_s) for file in files)
    duration_s = int(grid.duration_s)
    return FileEvents(snap_to_grid(seizures, duration_s), snap_to_grid(detections, duration_s), duration_s)


def count_events(
    seizures: Iterable[Sequence], detections: Iterable[Sequence], duration_s: float
) -> EventCounts:
    return _get_counts(_run_timescoring(EventScoring, seizures, detections, duration_s), duration_s)


def count_samples(
    seizures: Iterable[Sequence], detections: Iterable[Sequence], duration_s: float
) -> EventCounts:
    return _get_counts(_run_timescoring(SampleScoring, seizures, detections, duration_s), duration_s)


def classify_events(
    seizures: Iterable[Sequence], detections: Iterable[Sequence], duration_s: float
) -> EventOutcomes:
    """Return the events that `count_events` counts, after close ones are merged and long ones split."""
    outcomes = EventOutcomes([], [], [])
    scoring = _run_timescoring(EventScoring, seizures, detections, duration_s)
    if scoring is None:
        return outcomes

    def overlaps_mask(mask: Any, start_s: float, end_s: float) -> bool:
        return bool(mask[max(0, round(start_s * scoring.fs)) : round(end_s * scoring.fs)].any())

    for onset_s, offset_s in scoring.ref.events:
        tolerated_s = onset_s - SZCORE_RULES.toleranceStart, offset_s + SZCORE_RULES.toleranceEnd
        is_detected = overlaps_mask(scoring.hyp.mask, *tolerated_s)
        (outcomes.detected if is_detected else outcomes.missed).append((onset_s, offset_s))
    outcomes.false.extend(event for event in scoring.hyp.events if not overlaps_mask(scoring.tpMask, *event))
    return outcomes


def compute_onset_delay_s(seizure: Sequence, detections: Sequence[Sequence]) -> float:
    """Return the seconds from onset to the first alarm within SzCORE's tolerance; NaN if there is none."""
    earliest_s = seizure[0] - SZCORE_RULES.toleranceStart
    latest_s = seizure[1] + SZCORE_RULES.toleranceEnd
    starts_s = [max(start, earliest_s) for start, end in detections if end > earliest_s and start < latest_s]
    return min(starts_s, default=math.nan) - seizure[0]


def _run_timescoring(
    scoring_class: Any, seizures: Iterable[Sequence], detections: Iterable[Sequence], duration_s: float
) -> Any:
    """Return timescoring's result, or None if there is neither a seizure nor a detection."""
    event_lists = [snap_to_grid(events, duration_s) for events in (seizures, detections)]
    if not any(event_lists):
        return None
    return scoring_class(*(Annotation(events, 1, int(duration_s)) for events in event_lists))


def _get_counts(scoring: Any, duration_s: float) -> EventCounts:
    if scoring is None:
        return EventCounts(scored_duration_s=int(duration_s))
    return EventCounts(int(scoring.refTrue), int(scoring.tp), int(scoring.fp), int(duration_s))
