"""A recording as every detector sees it, at 256 Hz, and its units of time.

- A segment is a run of recorded time without a gap. Ticks, blocks and spans count from its start.
- A tick is half a second (128 samples): the resolution of signal quality flags and of windows.
- A block is up to a minute of the recorded channels as int16: the unit of reading and storing. Files,
  arrays and shards yield identical blocks, so `detect` reproduces a fold's scores exactly.
- A span is a run of consecutive windows, up to five minutes: the unit of scoring.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ictaflow.channels.montage import compute_derivation_matrix

RATE_HZ = 256
TICK_SAMPLES = 128
TICK_S = TICK_SAMPLES / RATE_HZ
BLOCK_S = 60
BLOCK_TICKS = BLOCK_S * RATE_HZ // TICK_SAMPLES
FLAT_UV = 0.05
FLOAT16_MAX_UV = 60_000  # below float16's maximum


class Segment(NamedTuple):
    start_s: float
    end_s: float

    @property
    def tick_count(self) -> int:
        return int((self.end_s - self.start_s) / TICK_S + 1e-6)

    @property
    def block_count(self) -> int:
        return -(-self.tick_count // BLOCK_TICKS)


class Block(NamedTuple):
    digital: np.ndarray  # (channels, samples), int16
    scale: np.ndarray  # (2, channels): microvolts are digital * scale[0] + scale[1]
    faulty: np.ndarray  # (channels, ticks): flat, saturated, missing or only mains hum

    def get_samples(self, channels: np.ndarray | slice, part: slice) -> np.ndarray:
        """Return `digital[channels, part]`. A shard's block overrides this, since it splits the bytes."""
        return self.digital[channels, part]


class Signal:
    def __init__(
        self,
        channels: Sequence[str],
        segments_s: Sequence[Sequence[float]],
        read_block: Callable[[int, int], Block],
    ) -> None:
        """`read_block(segment, index)` returns one block; the last 8 are cached."""
        self.channels = tuple(channels)
        self.segments = [Segment(*segment_s) for segment_s in segments_s]
        self.read_block = lru_cache(maxsize=8)(read_block)
        self._cached_result: dict[tuple, tuple[np.ndarray, np.ndarray]] = {}

    @property
    def segments_s(self) -> list[Segment]:
        """Return `segments` under the name by which `Stay` reads them from its files."""
        return self.segments

    def read(
        self, montage: Sequence[str], segment: int, first: int, stop: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return ticks `first` to `stop` of a segment in `montage`.

        The results are microvolts (channels, samples) and whether each tick is usable (channels, ticks).
        A channel that cannot be derived is zero and unusable. The last result is cached, so do not modify it.
        """
        request = tuple(montage), segment, first, stop
        if request not in self._cached_result:
            self._cached_result = {request: self._derive_montage(*request)}
        return self._cached_result[request]

    def read_filtered(
        self, montage: Sequence[str], segment: int, first: int, stop: int, filters: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the result of `read`, with each frame of samples multiplied by `filters` (filters, frame, outputs).

        The first result is (filters, channels, outputs of all frames). A frame must divide a tick. Filtering comes
        before deriving, so the microvolts are never computed at the full rate.
        """
        filter_count, frame_length, output_count = filters.shape
        outputs_per_tick = TICK_SAMPLES // frame_length * output_count
        filtered = np.empty((filter_count, len(montage), (stop - first) * outputs_per_tick), np.float32)
        usable = np.empty((len(montage), stop - first), bool)
        for ticks, part in self._iter_block_slices(tuple(montage), segment, first, stop):
            frames = part.digital.reshape(-1, frame_length)
            recorded = (frames @ filters).reshape(filter_count, len(part.digital), -1)
            columns = slice(ticks.start * outputs_per_tick, ticks.stop * outputs_per_tick)
            np.matmul(part.weights, recorded, out=filtered[..., columns])
            usable[:, ticks] = part.usable
        return filtered, usable

    def _derive_montage(
        self, montage: tuple[str, ...], segment: int, first: int, stop: int
    ) -> tuple[np.ndarray, np.ndarray]:
        microvolts = np.empty((len(montage), (stop - first) * TICK_SAMPLES), np.float32)
        usable = np.empty((len(montage), stop - first), bool)
        for ticks, part in self._iter_block_slices(montage, segment, first, stop):
            columns = slice(ticks.start * TICK_SAMPLES, ticks.stop * TICK_SAMPLES)
            np.matmul(part.weights, part.digital, out=microvolts[:, columns])
            usable[:, ticks] = part.usable
        return microvolts, usable

    def _iter_block_slices(
        self, montage: tuple[str, ...], segment: int, first: int, stop: int
    ) -> Iterator[tuple[slice, _BlockSlice]]:
        """Yield, for each block that overlaps the ticks, its slice of the result and its samples."""
        matrix = compute_derivation_matrix(self.channels, montage)
        is_required = matrix.any(axis=0)
        rows = slice(None) if is_required.all() else np.flatnonzero(is_required)  # a slice copies no samples
        for index in range(first // BLOCK_TICKS, -(-stop // BLOCK_TICKS)):
            block_start = index * BLOCK_TICKS
            low = max(first, block_start)
            high = min(stop, block_start + BLOCK_TICKS)
            block = self.read_block(segment, index)
            part = _slice_block(block, rows, matrix[:, rows], low - block_start, high - block_start)
            yield slice(low - first, high - first), part


class _BlockSlice(NamedTuple):
    """Some ticks of a block. The montage's microvolts are `weights @ digital`."""

    digital: np.ndarray  # (recorded channels + 1, samples): the last row is 1, which carries the offsets
    weights: np.ndarray  # (montage channels, recorded channels + 1)
    usable: np.ndarray  # (montage channels, ticks)


def _slice_block(
    block: Block, rows: np.ndarray | slice, matrix: np.ndarray, first: int, stop: int
) -> _BlockSlice:
    """Return ticks `first` to `stop`. `matrix` derives the montage from the block's `rows`."""
    digital = np.empty((matrix.shape[1] + 1, (stop - first) * TICK_SAMPLES), np.float32)
    digital[:-1] = block.get_samples(rows, slice(first * TICK_SAMPLES, stop * TICK_SAMPLES))
    digital[-1] = 1
    gain, offset = block.scale[:, rows]
    weights = np.column_stack([matrix * gain, matrix @ offset]).astype(np.float32)
    is_intact = np.abs(matrix) @ block.faulty[rows, first:stop] == 0
    # Bridged electrodes each vary, but their difference is flat. Every 13th sample suffices to detect that.
    probes = np.ascontiguousarray(digital.reshape(len(digital), -1, TICK_SAMPLES).transpose(2, 0, 1)[::13])
    varies = np.ptp(weights @ probes, axis=0) > FLAT_UV
    return _BlockSlice(digital, weights, is_intact & varies)


SPAN_TICKS = 600


class Span(NamedTuple):
    """Consecutive windows of one segment."""

    segment_index: int
    segment_start_s: float
    first_tick: int  # counted from the segment's start
    windows: int  # the number of windows
    window_ticks: int
    hop_ticks: int

    @property
    def stop_tick(self) -> int:
        return self.first_tick + (self.windows - 1) * self.hop_ticks + self.window_ticks

    @property
    def start_s(self) -> np.ndarray:
        return self.segment_start_s + (self.first_tick + self.hop_ticks * np.arange(self.windows)) * TICK_S

    @property
    def end_s(self) -> np.ndarray:
        return self.start_s + self.window_ticks * TICK_S

    def slice_windows(self, first_window: int, windows: int) -> Span:
        return self._replace(first_tick=self.first_tick + first_window * self.hop_ticks, windows=windows)

    def split_into_windows(self, values: np.ndarray, values_per_tick: int = 1) -> np.ndarray:
        """Return a view (channels, windows, length) of the span's values (channels, time)."""
        windows = sliding_window_view(values, self.window_ticks * values_per_tick, axis=1)
        return windows[:, :: self.hop_ticks * values_per_tick]


def make_spans(segments_s: Sequence[Sequence[float]], window_s: float, hop_s: float) -> list[Span]:
    """Return the spans that hold every whole window of the segments. No window crosses a gap."""
    window_ticks = round(window_s / TICK_S)
    hop_ticks = round(hop_s / TICK_S)
    windows_per_span = max(1, SPAN_TICKS // hop_ticks)
    spans = []
    for segment, (start_s, end_s) in enumerate(segments_s):
        window_count = (Segment(start_s, end_s).tick_count - window_ticks) // hop_ticks + 1
        for first in range(0, window_count, windows_per_span):
            spans.append(
                Span(
                    segment,
                    start_s,
                    first * hop_ticks,
                    min(windows_per_span, window_count - first),
                    window_ticks,
                    hop_ticks,
                )
            )
    return spans


def sum_span_durations(spans: Iterable[Span]) -> float:
    """Return the total duration in seconds, counting one hop per window."""
    return TICK_S * sum(span.windows * span.hop_ticks for span in spans)


def compute_window_mask(span: Span, usable: np.ndarray) -> np.ndarray:
    """Return (windows, channels): a channel is usable in a window if over half of its ticks are usable."""
    if usable.all():  # the usual case, and for a single window a tenth of the cost
        return np.ones(((usable.shape[1] - span.window_ticks) // span.hop_ticks + 1, len(usable)), bool)
    return (2 * span.split_into_windows(usable).sum(axis=2) > span.window_ticks).T


def find_overlapping_windows(
    start_s: np.ndarray, end_s: np.ndarray, intervals: Sequence[Sequence]
) -> np.ndarray:
    """Return whether each window overlaps a closed (start, end, ...) interval."""
    onsets = np.sort([interval[0] for interval in intervals])
    offsets = np.sort([interval[1] for interval in intervals])
    return np.searchsorted(onsets, end_s, "right") > np.searchsorted(offsets, start_s, "left")


def label_windows(start_s: np.ndarray, end_s: np.ndarray, intervals: Sequence[Sequence]) -> np.ndarray:
    """Return whether each window's centre lies in an interval, both ends included."""
    centre_s = (np.asarray(start_s) + np.asarray(end_s)) / 2
    return find_overlapping_windows(centre_s, centre_s, intervals)
