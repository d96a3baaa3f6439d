"""The features of a window: handcrafted descriptors, which are cached for all folds, and the VAE's outputs.

Descriptors are accumulated from chunks and one-second frames that overlapping windows share. Band powers equal
Welch's estimate with a Hann taper of one second.
"""

import math
from collections.abc import Iterable
from functools import lru_cache, reduce
from typing import TYPE_CHECKING

import numpy as np
from scipy.fft import rfft

from ictaflow.channels.montage import Layout
from ictaflow.detectors.vae_trees.settings import DescriptorSettings, VaeTreesSettings, find_layout_channels
from ictaflow.io.array_store import Arrays
from ictaflow.preprocessing.signal import RATE_HZ, TICK_SAMPLES, Signal, Span, compute_window_mask

if TYPE_CHECKING:
    from ictaflow.detectors.vae_trees.vae import VaeEncoder  # imports torch


AMPLITUDE_NAMES = ("log_deviation", "log_range", "log_line_length", "log_slope_rms")
SUMMARY_NAMES = ("mean", "deviation", "min", "median", "max")
_DESCRIPTOR_FLOOR = 1e-3
_HANN = np.hanning(RATE_HZ + 1)[:-1].astype(np.float32)


def prepare_descriptors(signal: Signal, span: Span, layout_kind: str, settings: DescriptorSettings) -> Arrays:
    """Return `descriptors` (windows, channels, descriptors), NaN where a channel is unusable."""
    channels = find_layout_channels(signal.channels, layout_kind)
    microvolts, usable = signal.read(channels, span.segment_index, span.first_tick, span.stop_tick)
    values = compute_descriptors(microvolts, span, settings)
    values[~compute_window_mask(span, usable)] = np.nan
    return {"descriptors": values}


def compute_descriptors(microvolts: np.ndarray, span: Span, settings: DescriptorSettings) -> np.ndarray:
    """Return (windows, channels, descriptors) from the span's microvolts (channels, samples)."""
    band_matrix = _build_band_matrix(tuple(settings.bands_hz), tuple(settings.mains_hz))
    chunk_ticks = math.gcd(span.hop_ticks, span.window_ticks)
    tick_count = span.stop_tick - span.first_tick
    statistics = np.empty((7, len(microvolts), tick_count // chunk_ticks))
    frame_powers = np.empty((len(microvolts), len(band_matrix), tick_count - 1), np.float32)
    for index, channel in enumerate(microvolts):  # one channel fits in the CPU cache
        statistics[:, index] = _compute_chunk_statistics(channel, chunk_ticks * TICK_SAMPLES)
        frame_powers[index] = _compute_frame_powers(channel, band_matrix)

    chunks = span._replace(
        window_ticks=span.window_ticks // chunk_ticks, hop_ticks=span.hop_ticks // chunk_ticks
    )
    means, mean_squares, line_length, slope_energy = _reduce_windows(np.add, statistics[:4], chunks)
    peak_to_peak = _reduce_windows(np.maximum, statistics[4:6], chunks).sum(axis=0)
    variance = mean_squares / chunks.window_ticks - (means / chunks.window_ticks) ** 2
    # The difference between a window's first sample and the one before it is not part of the window.
    first_difference = statistics[6, :, :: chunks.hop_ticks][:, : span.windows]
    difference_count = span.window_ticks * TICK_SAMPLES - 1
    line_length = (line_length - first_difference) / difference_count
    slope_energy = (slope_energy - first_difference**2) / difference_count
    amplitudes = [np.sqrt(variance.clip(0)), peak_to_peak, line_length, np.sqrt(slope_energy.clip(0))]
    log_amplitudes = np.log(np.stack(amplitudes, axis=1).clip(_DESCRIPTOR_FLOOR))
    power = _reduce_windows(np.add, frame_powers, span._replace(window_ticks=span.window_ticks - 1))
    relative_power = power / (power.sum(axis=1, keepdims=True) + _DESCRIPTOR_FLOOR)
    values = np.hstack([log_amplitudes, relative_power], dtype=np.float32)
    return np.ascontiguousarray(values.transpose(2, 0, 1))


def _compute_chunk_statistics(channel: np.ndarray, chunk_samples: int) -> list[np.ndarray]:
    """Return for each chunk: mean, mean square, sum of |diff|, sum of diff², max, -min and first |diff|."""
    chunks, ones = channel.reshape(-1, chunk_samples), np.ones(chunk_samples, np.float32)
    means, starts = chunks @ ones / chunk_samples, np.arange(0, len(channel), chunk_samples)
    centred = chunks - means[:, None]
    mean_squares = np.vecdot(centred, centred) / chunk_samples + means.astype(float) ** 2
    diffs = centred.ravel()  # reuses the buffer
    np.subtract(channel[1:], channel[:-1], out=diffs[1:])
    diffs[0] = 0
    diffs = np.abs(diffs, out=diffs).reshape(chunks.shape)
    extremes = np.maximum.reduceat(channel, starts), -np.minimum.reduceat(channel, starts)
    return [means, mean_squares, diffs @ ones, np.vecdot(diffs, diffs), *extremes, diffs[:, 0]]


def _compute_frame_powers(channel: np.ndarray, band_matrix: np.ndarray) -> np.ndarray:
    """Return (bands, frames) for half-overlapping frames of one second, each with its mean removed."""
    ticks = channel.reshape(-1, TICK_SAMPLES)
    sums, tapered = ticks @ np.ones(TICK_SAMPLES, np.float32), np.empty((len(ticks) - 1, RATE_HZ), np.float32)
    np.multiply(ticks[:-1], _HANN[:TICK_SAMPLES], out=tapered[:, :TICK_SAMPLES])
    np.multiply(ticks[1:], _HANN[TICK_SAMPLES:], out=tapered[:, TICK_SAMPLES:])
    spectra = rfft(tapered).view(np.float32)
    spectra[:, :2] = 0
    spectra[:, 2] += (sums[:-1] + sums[1:]) / 4  # cancels the leakage of the frame's mean into 1 Hz
    return band_matrix @ np.square(spectra, out=spectra)[:, : band_matrix.shape[1]].T


def _reduce_windows(operation: np.ufunc, values: np.ndarray, span: Span) -> np.ndarray:
    """Return (..., windows): `operation` reduced over each window of `values` (..., time)."""
    stop = (span.windows - 1) * span.hop_ticks + 1
    return reduce(
        operation,
        (values[..., offset : offset + stop : span.hop_ticks] for offset in range(span.window_ticks)),
    )


@lru_cache(maxsize=8)
def _build_band_matrix(bands_hz: tuple, mains_hz: tuple) -> np.ndarray:
    """Return (bands, 2 * frequencies), 1 where a frequency's real or imaginary part belongs to the band."""
    hertz = np.arange(min(RATE_HZ // 2 + 1, math.ceil(max(high for _, _, high in bands_hz)))).repeat(2)
    band_matrix = np.array([(hertz >= low) & (hertz < high) for _, low, high in bands_hz], np.float32)
    for mains in mains_hz:
        band_matrix[:, np.abs(hertz - mains) <= 1] = 0
    return band_matrix


def summarise_channels(values: np.ndarray) -> np.ndarray:
    """Return (windows, SUMMARY_NAMES, descriptors) over the channels of `values` that are not NaN."""
    is_present = ~np.isnan(values)
    count = np.maximum(1, is_present.sum(axis=1, keepdims=True, dtype=np.int16))
    mean = np.where(is_present, values, 0).sum(axis=1, keepdims=True) / count
    deviation = np.sqrt(np.where(is_present, (values - mean) ** 2, 0).sum(axis=1, keepdims=True) / count)
    ordered = np.sort(values, axis=1)
    lower, upper, maximum = (
        np.take_along_axis(ordered, index, 1) for index in ((count - 1) // 2, count // 2, count - 1)
    )
    return np.concatenate([mean, deviation, ordered[:, :1], (lower + upper) / 2, maximum], axis=1)


RECONSTRUCTION_ERROR = "vae:reconstruction_error"
_POWER_FLOOR = 1e-6


class FeatureExtractor:
    """Computes the feature matrix, whose columns are `names`.

    `unexplained` is the reconstruction error divided by the signal's power. The error alone follows amplitude,
    which differs more between persons than between seizure and background.
    """

    def __init__(self, encoder: VaeEncoder, layout: Layout, settings: VaeTreesSettings) -> None:
        self._encoder, self._layout = encoder, layout
        windows = settings.windows
        self._as_halves = settings.encode == "halves" and windows.window_s == 2 * windows.hop_s
        units = range(encoder.latent_size)
        band_names = [f"relative_{band}" for band, _, _ in settings.descriptors.bands_hz]
        self.names = [f"vae:{kind}_{unit}" for kind in ("mean", "log_variance") for unit in units]
        self.names += [RECONSTRUCTION_ERROR, "vae:unexplained"]
        for prefix in (*layout.channels, *SUMMARY_NAMES):
            self.names += [f"{prefix}:{name}" for name in (*AMPLITUDE_NAMES, *band_names)]
            self.names.append(f"vae:unexplained_{prefix}")
        self.names += [f"{channel}:present" for channel in layout.channels]

    def __call__(
        self, signal: Signal, spans: Iterable[Span], descriptors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the matrix (windows, names) of `spans`, and whether each window has enough channels."""
        layout = self._layout
        *latents, errors, powers, mask = self._encoder.encode_windows(signal, spans, layout, self._as_halves)
        channels = find_layout_channels(signal.channels, layout.kind)
        values = descriptors[:, [channels.index(name) if name in channels else 0 for name in layout.channels]]
        values = np.dstack([values, errors / (powers + _POWER_FLOOR)])
        values[~mask] = np.nan
        values = np.concatenate([values, summarise_channels(values)], axis=1).reshape(len(mask), -1)
        total_error, channel_count = errors.sum(axis=1), mask.sum(axis=1)
        mean_error = total_error / channel_count.clip(1)
        unexplained = total_error / (powers.sum(axis=1) + _POWER_FLOOR)
        matrix = np.hstack(
            [*latents, mean_error[:, None], unexplained[:, None], values, mask], dtype=np.float32
        )
        return matrix, channel_count >= layout.minimum
