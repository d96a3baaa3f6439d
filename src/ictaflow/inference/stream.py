"""`Model.stream`: samples in pieces of any size, through the blocks, spans and rules that a file goes through."""

from __future__ import annotations  # lets `help` show types that are imported only for checking

import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from ictaflow.detectors.scoring import ScoreTable, concatenate_tables, make_empty_table
from ictaflow.errors import UserError
from ictaflow.inference.coverage import check_required_channels, find_unused_labels
from ictaflow.inference.events import Event, EventExtractor
from ictaflow.inference.online import OnlineEventDetector
from ictaflow.inference.result import Detection
from ictaflow.io.arrays import make_array_header, to_microvolts, validate_labels
from ictaflow.io.header import Annotation, Channel
from ictaflow.preprocessing.blocks import BlockReader
from ictaflow.preprocessing.channel_checks import CheckedChannels, check_units_and_reference
from ictaflow.preprocessing.signal import BLOCK_S, BLOCK_TICKS, RATE_HZ, Block, Segment, Signal
from ictaflow.preprocessing.stay import Stay
from ictaflow.preprocessing.stay_signal import StaySignal

_NAME = Path("the stream")
_MAX_CHUNK_S = 300  # a longer push is processed in parts
_MAX_LOOKBACK_S = 600  # into the samples; a longer history belongs in the detector's memory
_CHANNEL_CHECK_S = 6  # of signal decide the unit and the reference


class Stream:
    def __init__(self, extractor: EventExtractor, channels: Sequence[str], rate_hz: float) -> None:
        labels = validate_labels(channels)
        header = make_array_header(np.zeros((len(labels), 1)), labels, rate_hz)
        self._header = replace(header, path=_NAME)
        self._masked_notes = check_required_channels(extractor.scorer.fitted.layout, self._header)
        self._extractor = extractor
        self._rate_hz = float(header.channels[0].rate_hz)
        detector = extractor.scorer.detector
        lookback_s = min(detector.history_s, _MAX_LOOKBACK_S)
        retained_s = lookback_s + detector.window_s + detector.hop_s + 2 * detector.margin_s + 2 * BLOCK_S
        self._samples = _SampleBuffer(
            len(labels), round(retained_s * self._rate_hz), self._count_samples(_MAX_CHUNK_S)
        )
        self._starts_s = [0.0]  # of each segment
        self._closed_segments: list[Segment] = []
        self._spilled_rows = _SpilledRows()
        self._detector = OnlineEventDetector(
            extractor,
            self._rate_hz != RATE_HZ,
            make_empty_table([extractor.point.candidate]),
            self._spilled_rows.append,
        )
        self._checked_channels: CheckedChannels | None = None
        self._complete_blocks: dict[tuple[int, int], Block] = {}
        self._scored_tick_count = 0
        self._result: Detection | None = None
        self._is_closed = False

    @property
    def time_s(self) -> float:
        """Return the time from the first sample to the end of the latest, gaps included."""
        return self._starts_s[-1] + self._samples.segment_sample_count / self._rate_hz

    @property
    def delay_s(self) -> float:
        """Return the longest time from an event's onset to the `push` that returns it."""
        return self._detector.delay_s

    @property
    def is_blind(self) -> bool:
        """Return whether none of the last ten seconds could be analysed, so that no alarm is possible."""
        return self._detector.is_blind(self._starts_s[-1])

    def push(self, microvolts: Any) -> list[Event]:
        """Take the next samples (channels, samples), NaN where one is missing. Return the new events.

        Each event is returned once, while it may still go on: `close` has its true end.
        """
        self._check_open()
        samples = self._validate_samples(microvolts)
        events = []
        step = self._count_samples(_MAX_CHUNK_S)
        for first in range(0, samples.shape[1], step):
            self._samples.append(to_microvolts(samples[:, first : first + step]))
            events += self._detect_new_events()
        return events

    def gap(self, seconds: float) -> list[Event]:
        """Record that nothing was recorded for `seconds`. Return the events that ending the segment makes certain."""
        self._check_open()
        if not isinstance(seconds, Real) or not 0 < float(seconds) < math.inf:
            raise UserError(f"{_NAME}: a gap lasts a positive number of seconds, not {seconds!r}")
        events = []
        resume_s = self.time_s + float(seconds)
        if self._samples.segment_sample_count:
            events = self._detect_new_events(is_final=True)
            self._closed_segments.append(Segment(self._starts_s[-1], self.time_s))
            self._samples.start_segment()
            self._scored_tick_count = 0
            self._starts_s.append(resume_s)
        self._starts_s[-1] = resume_s
        return events

    def close(self) -> Detection:
        """End the stream, and return what `Model.detect` would for all of it."""
        if self._result is None:
            self._check_open()
            if not self._list_segments():
                raise UserError(f"{_NAME}: no samples were pushed")
            self._detect_new_events(is_final=True)
            self._is_closed = True
            header = replace(self._header, segments_s=list(self._list_segments()))
            table = concatenate_tables([*self._spilled_rows.read_and_close(), self._detector.table])
            unused = find_unused_labels(self._extractor.scorer.fitted.layout, header)
            (result,) = self._extractor.extract_file_results(Stay([header]), table, [unused])
            notes = [
                *header.notes,
                *(self._checked_channels.notes if self._checked_channels else []),
                *self._masked_notes,
            ]
            self._result = Detection(
                header, result, notes, self._extractor.point.threshold, has_samples=False
            )
        return self._result

    def _check_open(self) -> None:
        if self._is_closed:
            raise UserError(f"{_NAME}: it is closed; start another with model.stream")

    def _count_samples(self, seconds: float) -> int:
        return math.ceil(seconds * self._rate_hz)

    def _validate_samples(self, microvolts: Any) -> np.ndarray:
        rows = len(self._header.labels)
        is_plain = isinstance(microvolts, np.ndarray) and microvolts.dtype.kind in "iuf"
        if is_plain and microvolts.ndim == 2 and len(microvolts) == rows:
            return microvolts
        make_array_header(microvolts, self._header.labels, self._rate_hz)  # says what is wrong, if anything
        return np.asarray(microvolts)

    def _list_segments(self) -> list[Segment]:
        current = [Segment(self._starts_s[-1], self.time_s)] if self._samples.segment_sample_count else []
        return self._closed_segments + current

    def _detect_new_events(self, is_final: bool = False) -> list[Event]:
        ticks = Segment(self._starts_s[-1], self.time_s).tick_count
        is_early = (
            self._checked_channels is None
            and self._samples.segment_sample_count < self._count_samples(_CHANNEL_CHECK_S)
        )
        if not self._samples.segment_sample_count or (
            not is_final and (is_early or ticks == self._scored_tick_count)
        ):
            return []
        self._scored_tick_count = ticks
        segments = self._list_segments()
        return self._detector.detect_new_events(
            StaySignal.from_signal(Signal(self._header.channel_names, segments, self._read_block)), is_final
        )

    def _check_channels(self) -> CheckedChannels:
        """Return the channel check of the first seconds in which the signal varied, or else of the latest."""
        if self._checked_channels:
            return self._checked_channels
        latest_samples = self._samples.get_latest_samples(self._count_samples(_CHANNEL_CHECK_S))
        result = check_units_and_reference(
            replace(make_array_header(latest_samples, self._header.labels, self._rate_hz), path=_NAME)
        )
        eeg = latest_samples[[channel.signal_index for channel in self._header.channels]]
        if (np.abs(np.diff(eeg)) > 0).any(axis=0).mean() > 0.5:
            self._checked_channels = result
        return result

    def _read_block(self, segment: int, index: int) -> Block:
        if (segment, index) in self._complete_blocks:
            return self._complete_blocks[segment, index]
        segments = self._list_segments()
        channels, references, _ = self._check_channels()
        header = replace(self._header, segments_s=list(segments), source=self._samples)
        block = BlockReader(header, channels, references).read_block(segment, index)
        if (
            segments[segment].tick_count >= (index + 1) * BLOCK_TICKS + 2
        ):  # the resampler's margin is there too
            self._complete_blocks = dict([*self._complete_blocks.items(), ((segment, index), block)][-2:])
        return block


class _SampleBuffer:
    """The latest samples, as the source of a recording."""

    def __init__(self, channels: int, retained_count: int, max_chunk_count: int) -> None:
        self._values = np.empty((channels, 2 * retained_count + max_chunk_count), np.float32)
        self._retained_count = retained_count
        self._dropped_count = 0  # samples before the first that is held
        self._held_count = 0
        self._segment_starts = [0]  # the number of each segment's first sample

    @property
    def segment_sample_count(self) -> int:
        """Return the number of samples since the last gap."""
        return self._dropped_count + self._held_count - self._segment_starts[-1]

    def append(self, microvolts: np.ndarray) -> None:
        if self._held_count > 2 * self._retained_count:
            self._values[:, : self._retained_count] = self._values[
                :, self._held_count - self._retained_count : self._held_count
            ]
            self._dropped_count += self._held_count - self._retained_count
            self._held_count = self._retained_count
        self._values[:, self._held_count : self._held_count + microvolts.shape[1]] = microvolts
        self._held_count += microvolts.shape[1]

    def start_segment(self) -> None:
        self._segment_starts.append(self._dropped_count + self._held_count)

    def get_latest_samples(self, count: int) -> np.ndarray:
        return self._values[:, max(0, self._held_count - count) : self._held_count]

    def read_samples(self, channels: Sequence[Channel], segment: int, first: int, stop: int) -> np.ndarray:
        origin = self._segment_starts[segment] - self._dropped_count
        if origin + first < 0:
            raise UserError(
                f"{_NAME}: the detector reads samples from before its history_s, or from over "
                f"{_MAX_LOOKBACK_S} s ago; keep what it needs of those in piece.memory"
            )
        return self._values[[channel.signal_index for channel in channels], origin + first : origin + stop]

    def read_annotations(self) -> list[Annotation]:
        return []

    def iter_sample_chunks(self, fraction: float) -> Iterator[np.ndarray]:
        yield np.ascontiguousarray(self.get_latest_samples(self._held_count))


class _SpilledRows:
    """Old rows, kept in a temporary file until `close` so that memory does not grow."""

    def __init__(self) -> None:
        self._file: Any = None
        self._columns: list[list[str]] = []  # of each part

    def append(self, rows: ScoreTable) -> None:
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        for values in rows.values():
            np.save(self._file, values)
        self._columns.append(list(rows))

    def read_and_close(self) -> list[ScoreTable]:
        if not self._file:
            return []
        with self._file as file:
            file.seek(0)
            return [{name: np.load(file) for name in names} for names in self._columns]
