"""Converts a source's samples to int16 blocks at 256 Hz, and flags the ticks that hold no EEG."""

import math
from collections.abc import Collection, Iterable, Sequence
from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ictaflow.io.header import Channel, Header, count_samples, group_by_rate
from ictaflow.preprocessing.channel_checks import check_units_and_reference
from ictaflow.preprocessing.signal import (
    BLOCK_S,
    BLOCK_TICKS,
    RATE_HZ,
    TICK_S,
    TICK_SAMPLES,
    Block,
    Segment,
    Signal,
)

_MIN_STEP_UV = 2.0**-10
_MAX_STEP_UV = 4.0
_FLOAT32_RELATIVE_ERROR = 1e-6  # of the largest value, after a few roundings
_QUANTIZATION_PROBES = 2048
_INT16_STEPS = 65_000
_MIN_PROBES_PER_TICK = 32
_SATURATED_FRACTION = 0.4
_MIN_SATURATED_STEPS = 16
_MIN_EEG_UV = 2
_MIN_HUM_UV = 20


def open_signal(header: Header) -> tuple[Signal, list[str]]:
    """Return the recording's signal, and the notes from its header and from the channel checks."""
    channels, references, notes = check_units_and_reference(header)
    reader = BlockReader(header, channels, references)
    return Signal(header.channel_names, header.segments_s, reader.read_block), [*header.notes, *notes]


def read_ecg(header: Header, start_s: float, stop_s: float) -> np.ndarray | None:
    """Return the ECG lead's microvolts at 256 Hz, NaN where nothing was recorded; None without a lead."""
    if header.ecg is None:
        return None
    reader = BlockReader(header, [header.ecg])
    microvolts = np.full(max(0, round((stop_s - start_s) * RATE_HZ)), np.nan, np.float32)
    block_samples = BLOCK_TICKS * TICK_SAMPLES
    for segment, segment_s in enumerate(header.segments_s):
        offset = round((segment_s[0] - start_s) * RATE_HZ)  # of the segment's first sample in the result
        first = max(0, -offset)
        stop = min(Segment(*segment_s).tick_count * TICK_SAMPLES, len(microvolts) - offset)
        if first >= stop:
            continue
        indices = range(first // block_samples, math.ceil(stop / block_samples))
        blocks = [reader.read_block(segment, index) for index in indices]
        values = np.concatenate([block.digital[0] * block.scale[0] + block.scale[1] for block in blocks])
        microvolts[offset + first : offset + stop] = values[first % block_samples :][: stop - first]
    return microvolts


class BlockReader:
    def __init__(self, header: Header, channels: Sequence[Channel], references: Collection[str] = ()) -> None:
        """Read `channels`, one per row. Those named in `references` are not flagged for being flat."""
        self._header = header
        self._channels = channels
        self._is_reference = np.array([channel.name in references for channel in channels], bool)
        self._row_groups = list(group_by_rate(channels).values())
        self._scale = np.array([[c.gain_uv for c in channels], [c.offset_uv for c in channels]])

    def read_block(self, segment: int, index: int) -> Block:
        remaining_count = Segment(*self._header.segments_s[segment]).tick_count - index * BLOCK_TICKS
        tick_count = min(BLOCK_TICKS, remaining_count)
        blocks = [self._read_rows(rows, segment, index, tick_count) for rows in self._row_groups]
        digital, scale, faulty = blocks[0] if len(blocks) == 1 else self._merge_row_groups(blocks)
        return Block(digital, scale, faulty | _find_hum_only_ticks(digital, scale[0]))

    def _merge_row_groups(self, blocks: Sequence[Block]) -> Block:
        order = np.argsort(np.concatenate(self._row_groups))
        digital, scale, faulty = zip(*blocks, strict=True)
        return Block(np.vstack(digital)[order], np.hstack(scale)[:, order], np.vstack(faulty)[order])

    def _read_rows(self, rows: list[int], segment: int, index: int, tick_count: int) -> Block:
        """Return a block of the channels in `rows`, which share a sampling rate."""
        channels = [self._channels[row] for row in rows]
        rate_hz = channels[0].rate_hz
        resampler = None if rate_hz == RATE_HZ else get_resampler(rate_hz, RATE_HZ)
        output_count = tick_count * TICK_SAMPLES
        margin = resampler.margin if resampler else 0
        input_count = resampler.count_input_samples(output_count) if resampler else output_count
        first = round(index * BLOCK_S * rate_hz) - margin
        native = self._read_padded_samples(channels, segment, first, first + input_count)
        tick_samples = float(rate_hz) * TICK_S
        has_dropout = np.zeros((len(rows), tick_count), bool)
        if native.dtype.kind == "f" and (missing := ~np.isfinite(native)).any():
            native = _interpolate_dropouts(native, missing)
            has_dropout = _split_into_ticks(missing[:, margin:], tick_samples, tick_count).max(axis=2)
        origin, step = _estimate_quantization(native)
        ticks = _split_into_ticks(native[:, margin:], tick_samples, tick_count)
        is_flat, is_saturated = _find_flat_and_saturated_ticks(ticks, step)
        is_flat[self._is_reference[rows]] = False
        resampled = resampler(native, output_count) if resampler else native
        digital, origin, step = _quantize(resampled, origin, step)
        gain, offset = self._scale[:, rows]
        scale = np.array([gain * step, offset + gain * origin])
        return Block(np.ascontiguousarray(digital), scale, is_flat | is_saturated | has_dropout)

    def _read_padded_samples(
        self, channels: Sequence[Channel], segment: int, first: int, stop: int
    ) -> np.ndarray:
        """Return the source's samples, padded with the edge values outside the segment."""
        low = max(first, 0)
        high = min(stop, count_samples(self._header.segments_s[segment], channels[0].rate_hz))
        samples = self._header.source.read_samples(channels, segment, low, high)
        if (low, high) == (first, stop):
            return samples
        return np.pad(samples, ((0, 0), (low - first, stop - high)), mode="edge")


def _estimate_quantization(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each channel's `origin` and `step`, such that its samples are `origin + integer * step`.

    An array is thus rounded like the EDF that it came from, and gets the same scores. The step of samples
    that are not quantised is `_MIN_STEP_UV`.
    """
    if samples.dtype.kind == "i":
        return np.zeros(len(samples)), np.ones(len(samples))
    probes = np.sort(samples[:, :: max(1, samples.shape[1] // _QUANTIZATION_PROBES)], axis=1).astype(float)
    differences = np.diff(probes, axis=1)
    # Raising the zeros is six times as fast as `min(where=...)`.
    smallest = (differences + (differences == 0) * 1e100).min(axis=1, initial=1e100, keepdims=True)
    step_counts = np.rint(differences / smallest)
    step = differences.sum(axis=1) / np.maximum(1, step_counts.sum(axis=1))
    residual = np.abs(differences - step_counts * step[:, None]).max(axis=1, initial=0)
    tolerance = _FLOAT32_RELATIVE_ERROR * np.maximum(-probes[:, 0], probes[:, -1])
    is_quantized = (residual <= tolerance) & (step > _MIN_STEP_UV) & (step <= _MAX_STEP_UV)
    return probes[:, 0], np.where(is_quantized, step, _MIN_STEP_UV)


def _quantize(samples: np.ndarray, origin: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return int16 samples, their origin and their step. The step grows only if the range exceeds int16."""
    if samples.dtype == np.int16:
        return samples, origin, step
    high = samples.max(axis=1).astype(float)
    low = samples.min(axis=1).astype(float)
    origin = origin + step * np.rint(((high + low) / 2 - origin) / step)
    step = np.maximum(step, (high - low) / _INT16_STEPS)
    scaled = (samples - origin[:, None].astype(np.float32)) / step[:, None].astype(np.float32)
    return np.rint(scaled, dtype=np.float32).astype(np.int16), origin, step


def _interpolate_dropouts(samples: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Return a copy that is linear across each dropout, so that filters see no step there."""
    interpolated = np.where(missing, np.float32(0), samples)
    for row in np.flatnonzero(missing.any(axis=1) & ~missing.all(axis=1)):
        present = np.flatnonzero(~missing[row])
        interpolated[row] = np.interp(np.arange(samples.shape[1]), present, samples[row, present])
    return interpolated


def _split_into_ticks(samples: np.ndarray, tick_samples: float, tick_count: int) -> np.ndarray:
    """Return (channels, ticks, samples of a tick) from (channels, samples)."""
    length = int(tick_samples)
    if length == tick_samples and samples.shape[1] >= tick_count * length:
        return samples[:, : tick_count * length].reshape(len(samples), tick_count, length)
    indices = (np.arange(tick_count) * tick_samples).astype(int)[:, None] + np.arange(length)
    return samples.take(indices, axis=1, mode="clip")


def _find_flat_and_saturated_ticks(ticks: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two masks (channels, ticks). `step` is each channel's resolution, in the unit of `ticks`."""
    stride = max(1, ticks.shape[2] // _MIN_PROBES_PER_TICK)
    probes = np.ascontiguousarray(ticks[:, :, ::stride].transpose(2, 0, 1))
    high = probes.max(axis=0)
    low = probes.min(axis=0)
    extreme_count = ((probes == high) | (probes == low)).view(np.uint8).sum(axis=0, dtype=np.uint8)
    range_steps = np.rint((high.astype(float) - low) / step[:, None])
    # A low-amplitude signal with a coarse step also has many samples at its extremes.
    is_saturated = (extreme_count >= _SATURATED_FRACTION * len(probes)) & (
        range_steps >= _MIN_SATURATED_STEPS
    )
    return range_steps == 0, is_saturated


def _make_band_matrix(frequencies_hz: Iterable[int]) -> np.ndarray:
    """Return the matrix that maps a tick to a vector whose norm is its RMS amplitude at `frequencies_hz`."""
    window = np.hanning(TICK_SAMPLES + 1)[:-1, None]
    angles = 2 * np.pi * np.outer(np.arange(TICK_SAMPLES) / RATE_HZ, list(frequencies_hz))
    basis = np.hstack([np.cos(angles), np.sin(angles)]) * window
    return (basis * np.sqrt(2 / (TICK_SAMPLES * np.sum(window**2)))).astype(np.float32)


_EEG_BAND = _make_band_matrix(range(4, 31, 2))
_MAINS_BAND = _make_band_matrix((48, 50, 52, 58, 60, 62))


def _find_hum_only_ticks(digital: np.ndarray, gain_uv: np.ndarray) -> np.ndarray:
    """Return a mask of the ticks in which no channel has EEG and most have hum, as from an unplugged headbox."""
    ticks = digital.reshape(len(digital), -1, TICK_SAMPLES)
    gain_uv = np.abs(gain_uv)
    lacks_eeg = np.ones(ticks.shape[1], bool)
    for row, row_gain_uv in zip(ticks, gain_uv, strict=True):
        lacks_eeg[lacks_eeg] = row_gain_uv * _compute_band_rms(row[lacks_eeg], _EEG_BAND) < _MIN_EEG_UV
        if not lacks_eeg.any():  # usually after one or two channels
            return lacks_eeg
    return lacks_eeg & (
        np.median(gain_uv[:, None] * _compute_band_rms(ticks, _MAINS_BAND), axis=0) > _MIN_HUM_UV
    )


def _compute_band_rms(ticks: np.ndarray, band_matrix: np.ndarray) -> np.ndarray:
    return np.linalg.norm(ticks.astype(np.float32) @ band_matrix, axis=-1)


_ZERO_CROSSINGS = 16
_KAISER_BETA = 6.0


class Resampler:
    """A Kaiser-windowed sinc filter with its cut-off at the lower of the two Nyquist frequencies.

    It is applied as one matrix product, about ten times faster than a polyphase loop.
    """

    def __init__(self, ratio: Fraction) -> None:
        decimation = max(1.0, float(1 / ratio))
        repeats = math.ceil(32 / ratio.numerator)
        self._input_step = ratio.denominator * repeats
        self._output_step = ratio.numerator * repeats
        self.margin = math.ceil(_ZERO_CROSSINGS * decimation)
        input_indices = np.arange(-self.margin, self._input_step + self.margin)[:, None]
        lag = (input_indices - np.arange(self._output_step) / float(ratio)) / decimation
        taper = np.clip(1 - (lag / _ZERO_CROSSINGS) ** 2, 0, None)
        kernel = np.sinc(lag) * np.i0(_KAISER_BETA * np.sqrt(taper)) * (taper > 0)
        self._matrix = (kernel / kernel.sum(axis=0)).astype(np.float32)

    def count_input_samples(self, count: int) -> int:
        """Return how many input samples, both margins included, give `count` output samples."""
        return math.ceil(count / self._output_step) * self._input_step + 2 * self.margin

    def __call__(self, samples: np.ndarray, count: int) -> np.ndarray:
        """Return (channels, count) from the required input samples, starting at input sample `margin`."""
        frames = sliding_window_view(samples.astype(np.float32, copy=False), len(self._matrix), axis=1)
        frames = frames[:, :: self._input_step]
        frame_stride = math.ceil(len(self._matrix) / self._input_step)
        resampled = np.empty((*frames.shape[:2], self._output_step), np.float32)
        for first in range(frame_stride):  # frames that do not overlap are multiplied without being copied
            np.matmul(frames[:, first::frame_stride], self._matrix, out=resampled[:, first::frame_stride])
        return resampled.reshape(len(samples), -1)[:, :count]


@lru_cache(maxsize=16)
def get_resampler(from_hz: Fraction | int, to_hz: int) -> Resampler:
    ratio = Fraction(to_hz) / from_hz
    # Bounding the larger term bounds the matrix. The error is reset at every block.
    return Resampler(ratio.limit_denominator(2000) if ratio < 1 else 1 / (1 / ratio).limit_denominator(2000))
