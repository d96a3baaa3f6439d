"""Scores a signal that is still growing, and emits each event as soon as no later sample can undo it."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator

import numpy as np

from ictaflow.detectors.scoring import ScoreTable, ScoringLoop, concatenate_tables, select_rows
from ictaflow.inference.events import Event, EventExtractor, split_events
from ictaflow.intervals import TOLERANCE_S
from ictaflow.preprocessing.signal import SPAN_TICKS, TICK_S, Span
from ictaflow.preprocessing.stay import MAX_GAP_S, MAX_JOIN_DISTANCE_S, Stay
from ictaflow.preprocessing.stay_signal import StaySignal

_RETAINED_S = 1200  # of the latest rows stay in `table`, at least
_ALARM_LOOKBACK_S = 600  # no alarm rule depends on older scores
_BLIND_AFTER_S = 10


class OnlineEventDetector:
    def __init__(
        self,
        extractor: EventExtractor,
        is_resampled: bool,
        table: ScoreTable,
        store_old_rows: Callable[[ScoreTable], None],
    ) -> None:
        """Continue after the rows in `table`. `store_old_rows` receives rows that are dropped from it."""
        detector = extractor.scorer.detector
        self.table = table
        self._extractor = extractor
        self._loop = ScoringLoop(extractor.scorer)
        self._store_old_rows = store_old_rows
        self._hop_s = detector.hop_s
        self._window_ticks = round(detector.window_s / TICK_S)
        # The resampler needs one.
        self._lookahead_ticks = math.ceil(detector.margin_s / TICK_S) + is_resampled
        self.emitted_until_s = -math.inf  # every event that starts before this has been emitted
        self._has_unexamined_rows = len(table["start_s"]) > 0

    @property
    def delay_s(self) -> float:
        """Return the longest time from an event's onset to its emission, if it reaches the threshold at once."""
        point = self._extractor.point
        return (self._window_ticks + self._lookahead_ticks) * TICK_S + point.smoothing_s / 2 + point.min_run_s

    @property
    def is_in_event(self) -> bool:
        """Return whether the last emitted event ends so close to the last window that it may still grow."""
        return bool(self.table["end_s"].max(initial=0) - self.emitted_until_s <= self.delay_s)

    def is_blind(self, segment_start_s: float) -> bool:
        """Return whether none of the last ten seconds could be analysed. A gap ends at `segment_start_s`."""
        ends_s = self.table["end_s"]
        if not len(ends_s):
            return segment_start_s >= _BLIND_AFTER_S
        analysed_until_s = ends_s[self._extractor.find_analysed_windows(self.table)].max(initial=0)
        return bool(max(ends_s[-1], segment_start_s) - analysed_until_s >= _BLIND_AFTER_S)

    def detect_new_events(self, signal: StaySignal, is_final: bool = False) -> list[Event]:
        """Score the windows that have become complete, and return the new events as far as they are known.

        With `is_final`, the last segment will not grow.
        """
        events = self._emit_events(signal.stay, is_final=False) if self._has_unexamined_rows else []
        self._has_unexamined_rows = False
        for span in self._iterate_new_spans(signal.stay, is_final):
            self.table = concatenate_tables([self.table, self._loop.score_spans(signal, [span])])
            events += self._emit_events(signal.stay, is_final=False)
        if is_final and len(self.table["start_s"]):
            events += self._emit_events(signal.stay, is_final=True)
        return events

    def _iterate_new_spans(self, stay: Stay, is_final: bool) -> Iterator[Span]:
        """Yield the unscored windows, in spans that end where those of a whole file would."""
        hop = round(self._hop_s / TICK_S)
        windows_per_span = max(1, SPAN_TICKS // hop)
        first_segment, first_window = 0, 0
        if len(self.table["start_s"]):
            last_start_s = self.table["start_s"][-1]
            first_segment = (
                bisect_right(stay.segments, last_start_s + TOLERANCE_S, key=lambda s: s.start_s) - 1
            )
            first_window = round((last_start_s - stay.segments[first_segment].start_s) / self._hop_s) + 1
        for index, segment in enumerate(stay.segments[first_segment:], first_segment):
            is_growing = index == len(stay.segments) - 1 and not is_final
            tick_count = segment.tick_count - self._lookahead_ticks * is_growing
            window_count = (tick_count - self._window_ticks) // hop + 1
            while first_window < window_count:
                count = min(window_count - first_window, windows_per_span - first_window % windows_per_span)
                yield Span(index, segment.start_s, first_window * hop, count, self._window_ticks, hop)
                first_window += count
            first_window = 0

    def _emit_events(self, stay: Stay, is_final: bool) -> list[Event]:
        scores = self._extractor.smooth_scores(self.table) if is_final else self._compute_lower_bounds()
        # The last emitted event is extracted again, so that its continuation after a gap joins it.
        pieces = self._extractor.extract_events(
            self.table, scores, self.emitted_until_s - MAX_GAP_S - MAX_JOIN_DISTANCE_S
        )
        events = []
        for event in stay.join_events(split_events(stay, pieces)) if pieces else []:
            if event.onset_s >= self.emitted_until_s:
                strongest = max((piece for _, piece in event.pieces), key=lambda piece: piece.confidence)
                events.append(strongest._replace(onset_s=event.onset_s, offset_s=event.offset_s))
            self.emitted_until_s = max(self.emitted_until_s, event.offset_s)
        self._drop_old_rows()
        return events

    def _compute_lower_bounds(self) -> np.ndarray:
        """Return the smoothed scores as they would be if all coming windows scored 0."""
        point = self._extractor.point
        shifts_s = self._hop_s * np.arange(1, math.ceil(point.smoothing_s / self._hop_s) + 1)
        padded = {
            name: np.append(self.table[name], self.table[name][-1] + shifts_s)
            for name in ("start_s", "end_s")
        }
        padded[point.candidate] = np.append(self.table[point.candidate], np.zeros(len(shifts_s), np.float32))
        return self._extractor.smooth_scores(padded)[: len(self.table["start_s"])]

    def _drop_old_rows(self) -> None:
        retained_count = round(_RETAINED_S / self._hop_s)
        if len(self.table["start_s"]) < retained_count * 3 // 2:
            return
        self._store_old_rows(select_rows(self.table, slice(-retained_count)))
        self.table = select_rows(self.table, slice(-retained_count, None))
        # The oldest retained rows lack their predecessors, so no event may be emitted from them.
        settled_s = float(self.table["start_s"][round(_ALARM_LOOKBACK_S / self._hop_s)])
        self.emitted_until_s = max(self.emitted_until_s, settled_s)
