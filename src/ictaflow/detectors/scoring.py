"""The one loop from signal to scores, used by fitting, testing, `detect`, streams and `--follow`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from ictaflow.datasets.recording import Recording, group_stays
from ictaflow.datasets.shards import CachedRecording
from ictaflow.detectors.base import Arrays, Detector, Fitted, Piece, PieceScorer, ScoredRecording
from ictaflow.errors import UserError
from ictaflow.preprocessing.electrode_loss import measure_electrode_loss
from ictaflow.preprocessing.signal import Signal, Span, make_spans, sum_span_durations
from ictaflow.preprocessing.stay import Stay
from ictaflow.preprocessing.stay_signal import StaySignal
from ictaflow.progress import track_progress

# One row for each window: `start_s`, `end_s`, the detector's columns, and those of `measure_electrode_loss`.
# It is not a DataFrame, since importing pandas takes longer than scoring an hour.
ScoreTable = dict[str, np.ndarray]
# Returns the cached result of `Detector.prepare` for a span in some channels, or None.
PreparedReader = Callable[[tuple[str, ...], Span], Arrays | None]


class Scorer:
    """A detector with its fitted files loaded."""

    def __init__(self, detector: Detector, fitted: Fitted, score_piece: PieceScorer | None = None) -> None:
        """`score_piece` replaces `detector.load(fitted)` for a fit that exists only in memory."""
        self.detector = detector
        self.fitted = fitted
        self.score_piece = score_piece or detector.load(fitted)
        self._blas = ThreadpoolController().select(user_api="blas")

    def make_spans(self, segments: Sequence[Sequence[float]]) -> list[Span]:
        return make_spans(segments, self.detector.window_s, self.detector.hop_s)

    def score_span(
        self, signal: Signal, span: Span, memory: dict[str, Any], prepared: Arrays | None = None
    ) -> Arrays:
        """Return the detector's columns for `span`. Pass a recording's spans in order, with one `memory`."""
        with self._blas.limit(limits=self.fitted.hardware.threads):  # rounding depends on the thread count
            if prepared is None:
                prepared = self.detector.prepare(signal, span)
            scores = self.score_piece(Piece(signal, span, prepared, memory))
        columns = scores if isinstance(scores, Mapping) else {self.fitted.candidates[0]: scores}
        for name in self.fitted.candidates:
            values = np.asarray(columns.get(name, ()))
            if values.shape != (span.windows,) or ((values < 0) | (values > 1)).any():
                raise UserError(
                    f"{self.detector.name}: {name!r} must hold a probability or NaN for each of {span.windows} "
                    f"windows, but has the shape {values.shape} or values outside 0 to 1"
                )
        return columns

    def score_stay(self, signal: StaySignal, read_prepared: PreparedReader | None = None) -> ScoreTable:
        """Return the table of a whole stay, with a row without scores for each segment shorter than a window."""
        segments = signal.stay.segments
        spans = self.make_spans(segments)
        table = ScoringLoop(self, read_prepared).score_spans(signal, spans)
        scored = {span.segment_index for span in spans}
        return insert_unscored_rows(table, [s for index, s in enumerate(segments) if index not in scored])


class ScoringLoop:
    """Scores consecutive spans of one stay, and carries the detector's memory from each to the next."""

    def __init__(self, scorer: Scorer, read_prepared: PreparedReader | None = None) -> None:
        self._scorer = scorer
        self._read_prepared = read_prepared or (lambda channels, span: None)
        self._channels: tuple[str, ...] | None = None  # those that the memory was built on
        self._memory: dict[str, Any] = {}

    def score_spans(
        self, signal: StaySignal, spans: Iterable[Span], report_seconds: Callable[[float], None] | None = None
    ) -> ScoreTable:
        """Return the rows of `spans`, which continue those of the previous call. The first may lie anywhere."""
        tables = [make_empty_table(self._scorer.fitted.candidates)]
        for span in spans:
            tables += [self._score_span(signal, *part) for part in signal.split_by_montage(span)]
            if report_seconds:
                report_seconds(sum_span_durations([span]))
        return concatenate_tables(tables)

    def _score_span(self, stay_signal: StaySignal, channels: tuple[str, ...], span: Span) -> ScoreTable:
        layout = self._scorer.fitted.layout
        table = {"start_s": span.start_s, "end_s": span.end_s}
        if not layout.can_read(channels):
            self._channels = None
            return table
        signal = stay_signal.get_signal(channels)
        if channels != self._channels:
            self._channels, self._memory = channels, {}
            for earlier in self._list_history(signal, span):
                self._scorer.score_span(signal, earlier, self._memory, self._read_prepared(channels, earlier))
        columns = self._scorer.score_span(signal, span, self._memory, self._read_prepared(channels, span))
        table |= {name: np.array(values, np.float32) for name, values in columns.items()}
        return table | measure_electrode_loss(signal, span, layout)

    def _list_history(self, signal: Signal, span: Span) -> list[Span]:
        """Return the spans before `span` that cover the detector's `history_s`."""
        history: list[Span] = []
        for earlier in reversed(self._scorer.make_spans(signal.segments[: span.segment_index + 1])):
            if sum_span_durations(history) >= self._scorer.detector.history_s:
                break
            if count := int((earlier.start_s < span.start_s[0]).sum()):
                history.append(earlier.slice_windows(0, count))
        return history[::-1]


def score_cached_recordings(
    score_stay: Callable[[StaySignal, PreparedReader], ScoreTable],
    sources: Sequence[CachedRecording],
    detector: Detector,
) -> Iterator[ScoredRecording]:
    """Yield each recording's table in its own time. Consecutive recordings are scored as one stay."""
    by_recording = {(source.recording.corpus, source.recording.name): source for source in sources}
    for stay in track_progress(group_stays(source.recording for source in sources), "stays"):
        stay_sources = [by_recording[recording.corpus, recording.name] for recording in stay.files]
        table = score_stay(*_open_cached_stay(stay, stay_sources, detector))
        yield from zip(stay.files, stay.split_table(table), strict=True)


def _open_cached_stay(
    stay: Stay[Recording], sources: Sequence[CachedRecording], detector: Detector
) -> tuple[StaySignal, PreparedReader]:
    span_indices = {
        (file_index, span.segment_index, span.first_tick, span.windows): span_index
        for file_index, recording in enumerate(stay.files)
        for span_index, span in enumerate(make_spans(recording.segments_s, detector.window_s, detector.hop_s))
    }

    def read_prepared(channels: tuple[str, ...], span: Span) -> Arrays | None:
        # Inputs were prepared for each file alone, so they do not apply where one file runs into the next.
        part, *other_parts = stay.segment_parts[span.segment_index]
        span_index = span_indices.get((part.file_index, part.segment_index, span.first_tick, span.windows))
        if other_parts or span_index is None or channels != stay.files[part.file_index].channels:
            return None
        return sources[part.file_index].read_prepared(span_index)

    channels_by_file = [recording.channels for recording in stay.files]
    return StaySignal(stay, channels_by_file, lambda index: sources[index].open_signal()), read_prepared


def make_empty_table(score_columns: Iterable[str]) -> ScoreTable:
    times = {"start_s": np.empty(0), "end_s": np.empty(0)}
    return (
        times | {name: np.empty(0, np.float32) for name in score_columns} | {"is_intact": np.empty(0, bool)}
    )


def concatenate_tables(tables: Sequence[ScoreTable]) -> ScoreTable:
    """Return the rows end to end. Where a table lacks a column, that is NaN or False."""
    dtypes = {name: values.dtype for table in reversed(tables) for name, values in table.items()}

    def get_column(table: ScoreTable, name: str) -> np.ndarray:
        if name in table:
            return table[name]
        return np.full(len(table["start_s"]), False if dtypes[name].kind == "b" else np.nan, dtypes[name])

    names = dict.fromkeys(name for table in tables for name in table)
    return {name: np.concatenate([get_column(table, name) for table in tables]) for name in names}


def select_rows(table: ScoreTable, rows: slice | np.ndarray) -> ScoreTable:
    return {name: values[rows] for name, values in table.items()}


def insert_unscored_rows(table: ScoreTable, intervals: Sequence[Sequence[float]]) -> ScoreTable:
    """Return `table` with a row without scores for each interval, in order of time."""
    if not intervals:
        return table
    start_s, end_s = np.array(intervals, float).T
    table = concatenate_tables([table, {"start_s": start_s, "end_s": end_s}])
    return select_rows(table, np.argsort(table["start_s"], kind="stable"))
