"""From a stay's table of scores to each file's events and coverage."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ictaflow.detectors.scoring import Scorer, ScoreTable, insert_unscored_rows
from ictaflow.formatting import format_duration
from ictaflow.inference.coverage import Coverage
from ictaflow.intervals import complement_intervals, sum_durations
from ictaflow.postprocessing import OperatingPoint, Timeline, compute_min_intact_run_s
from ictaflow.preprocessing.electrode_loss import LOST_PREFIX
from ictaflow.preprocessing.stay import Stay

CHANNEL_PREFIX = "channel:"  # of a detector's column that gives a channel's contribution to the score
_MAX_EVENT_CHANNELS = 4
_MIN_ANALYSED_SHARE = 0.1  # of the recorded time, for a result without events to mean anything
_MIN_REPORTED_LOSS_S = 5  # a blink or a knock can saturate an electrode for less


class Event(NamedTuple):
    onset_s: float
    offset_s: float
    confidence: float  # the highest smoothed score
    channels: tuple[str, ...]  # those that drove it, strongest first; empty if the detector cannot tell


class FileResult(NamedTuple):
    """One file's part of a stay, in the file's own time."""

    events: list[Event]
    scores: ScoreTable  # `start_s`, `end_s` and the smoothed `score`, which is NaN where nothing was scored
    coverage: Coverage
    error_message: str | None  # set if too little was analysed for the absence of events to mean anything


class EventExtractor(NamedTuple):
    """Applies an operating point to a scorer's tables."""

    scorer: Scorer
    point: OperatingPoint

    def make_timeline(self, table: ScoreTable) -> Timeline:
        is_scored = ~np.isnan(table[self.point.candidate])
        return Timeline(table["start_s"], table["end_s"], is_scored, self.scorer.detector.hop_s)

    def smooth_scores(self, table: ScoreTable) -> np.ndarray:
        """Return the scores that the threshold is applied to."""
        if not len(table["start_s"]):
            return table[self.point.candidate]
        return self.make_timeline(table).smooth_scores(table[self.point.candidate], self.point.smoothing_s)

    def extract_events(
        self, table: ScoreTable, scores: np.ndarray, after_s: float = -math.inf
    ) -> list[Event]:
        """Return the runs of alarms in the smoothed `scores` that end after `after_s`."""
        timeline = self.make_timeline(table)
        names = [name for name in table if name.startswith(CHANNEL_PREFIX)]
        events = []
        for first, last in zip(*timeline.find_runs(timeline.find_alarms(scores, self.point)), strict=True):
            if timeline.covered_end_s[last] <= after_s:
                continue
            rows = slice(first, last + 1)
            contributions = np.array([table[name][rows] for name in names]).reshape(
                len(names), last + 1 - first
            )
            strengths = np.nan_to_num(contributions).mean(axis=1)
            channels = tuple(
                names[index].removeprefix(CHANNEL_PREFIX)
                for index in np.argsort(-strengths, kind="stable")[:_MAX_EVENT_CHANNELS]
                if strengths[index] >= strengths.max() / 2
            )
            onset_s, offset_s = float(timeline.covered_start_s[first]), float(timeline.covered_end_s[last])
            events.append(Event(onset_s, offset_s, float(np.nanmax(scores[rows])), channels))
        return events

    def find_analysed_windows(self, table: ScoreTable) -> np.ndarray:
        """Return which windows were scored, in a run without a dropout that is long enough to show a seizure."""
        return self.make_timeline(table).find_analysed_windows(table["is_intact"], self.point.min_run_s)

    def extract_file_results(
        self, stay: Stay, table: ScoreTable, unused_by_file: Sequence[list[str]]
    ) -> list[FileResult]:
        """Return each file's result from the whole stay's `table`. `unused_by_file` goes into its coverage."""
        if not len(table["start_s"]):
            table = insert_unscored_rows(table, stay.segments)
        timeline = self.make_timeline(table)
        scores = self.smooth_scores(table)
        events_by_file = split_events(stay, self.extract_events(table, scores))
        is_in_event = timeline.find_alarms(scores, self.point) & ~np.isnan(scores)
        analysed = stay.split_intervals(
            timeline.find_intervals(self.find_analysed_windows(table) | is_in_event)
        )
        clean_timeline = Timeline(
            table["start_s"], table["end_s"], np.ones(len(scores), bool), timeline.hop_s
        )
        is_analysable = clean_timeline.find_analysed_windows(True, self.point.min_run_s)
        analysable = stay.split_intervals(timeline.find_intervals(is_analysable))
        file_tables = stay.split_table(
            {**table, "score": scores, "length_s": timeline.covered_end_s - timeline.covered_start_s}
        )
        results = []
        for index, (file, file_table) in enumerate(zip(stay.files, file_tables, strict=True)):
            unanalysed = complement_intervals(analysed[index], stay.durations_s[index])
            coverage = Coverage(unanalysed, _sum_lost_seconds(file_table), unused_by_file[index])
            error_message = None
            if not events_by_file[index]:
                error_message = self._describe_low_coverage(
                    file.segments_s, analysed[index], analysable[index], coverage
                )
            public_table = _make_public_table(file.segments_s, file_table)
            results.append(FileResult(events_by_file[index], public_table, coverage, error_message))
        return results

    def _describe_low_coverage(
        self, recorded: Sequence, analysed: Sequence, analysable: Sequence, coverage: Coverage
    ) -> str | None:
        """Return an error message if too little was analysed. `analysable` is the time that whole windows cover."""
        recorded_s, analysed_s = sum_durations(recorded), sum_durations(analysed)
        if analysed_s >= _MIN_ANALYSED_SHARE * recorded_s:
            return None
        if sum_durations(analysable) < _MIN_ANALYSED_SHARE * recorded_s:
            detector = self.scorer.detector
            required_s = compute_min_intact_run_s(detector.window_s, detector.hop_s, self.point.min_run_s)
            cause = f"it is too short for this model, which needs {required_s:g} s without a gap"
        else:
            cause = "the signal is flat, saturated, out of range, only mains hum, or broken up by dropouts"
        amount = f"only {format_duration(analysed_s)}" if analysed_s else "nothing"
        message = f"{amount} of its {format_duration(recorded_s)} could be analysed: {cause}"
        return "; ".join([message, *coverage._replace(unused=[]).format_notes()])


def split_events(stay: Stay, events: Sequence[Event]) -> list[list[Event]]:
    """Return each file's pieces of the stay's `events`, in its own time."""
    pieces: list[list[Event]] = [[] for _ in stay.files]
    for event in events:
        for index, (onset_s, offset_s) in stay.split_interval(event.onset_s, event.offset_s):
            pieces[index].append(event._replace(onset_s=onset_s, offset_s=offset_s))
    return pieces


def _sum_lost_seconds(table: ScoreTable) -> dict[str, float]:
    """Return how long each electrode, and then each channel, was lost."""
    names = [name for name in table if name.startswith(LOST_PREFIX)]
    lost_s = {
        name.removeprefix(LOST_PREFIX): round(float(np.nansum(table[name] * table["length_s"])), 1)
        for name in sorted(names, key=lambda name: ("-" in name, name))
    }
    return {name: seconds for name, seconds in lost_s.items() if seconds >= _MIN_REPORTED_LOSS_S}


def _make_public_table(segments_s: Sequence[Sequence[float]], table: ScoreTable) -> ScoreTable:
    """Return times and `score`, with a row without a score for each gap and each segment without a window."""
    segments = np.array(segments_s)
    gaps = np.column_stack([segments[:-1, 1], segments[1:, 0]])
    window_counts = np.diff(np.searchsorted((table["start_s"] + table["end_s"]) / 2, segments))[:, 0]
    unscored = np.vstack([gaps, segments[window_counts == 0]]).tolist()
    return insert_unscored_rows({name: table[name] for name in ("start_s", "end_s", "score")}, unscored)
