"""Slopes at 64 Hz, each channel's descriptors, and their quantiles and spatial gradients over channels."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.fft import rfft

from ictaflow.channels.montage import choose_bipolar_montage, get_grid_position
from ictaflow.io.array_store import Arrays
from ictaflow.preprocessing.blocks import get_resampler
from ictaflow.preprocessing.signal import RATE_HZ, TICK_SAMPLES, Signal, Span

_RIDGE_PENALTY = 8


def compute_channel_positions(montage: Sequence[str]) -> np.ndarray:
    """Return (channels, 3): each channel's lateral distance, row and column on the 10-10 grid."""
    pairs = [filter(None, map(get_grid_position, name.split("-"))) for name in montage]
    return np.array([np.mean([(abs(x), y, x) for x, y in pair], axis=0) for pair in pairs], np.float32)


def compute_spatial_weights(positions: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return (windows, 3, channels): ridge regression weights for a value's change over two grid steps."""
    coordinates, usable = positions.T, mask[:, None].astype(np.float32)
    centre = np.vecdot(coordinates, usable) / usable.sum(axis=2).clip(1)
    offsets = (coordinates - centre[..., None]) * usable
    return 2 * offsets / (np.vecdot(offsets, offsets)[..., None] + _RIDGE_PENALTY)


WINDOW_S = 4
_DECIMATED_RATE_HZ = 64
DECIMATED_TICK_SAMPLES = TICK_SAMPLES * _DECIMATED_RATE_HZ // RATE_HZ
_WINDOW_SAMPLES = WINDOW_S * _DECIMATED_RATE_HZ
_MAX_MAINS_UV = 250
_MAINS_ANGLES = 2 * np.pi * np.outer(np.arange(TICK_SAMPLES), [50, 60]) / RATE_HZ
_MAINS_BASIS = np.hstack([np.cos(_MAINS_ANGLES), np.sin(_MAINS_ANGLES)], dtype=np.float32) * 2 / TICK_SAMPLES

_BANDS_HZ = list(pairwise((0.75, 2, 3, 4.5, 6, 8, 10, 13, 17, 22, 28)))
_SHAPE_NAMES = ("log_power", "peak_share", "peak_hz", "concentration", "rhythm_slow", "rhythm_fast")
DESCRIPTOR_NAMES = (
    *(f"{kind}_{low:g}-{high:g}Hz" for kind in ("log_power", "relative") for low, high in _BANDS_HZ),
    *(prefix + name for prefix in ("", "sharp_") for name in _SHAPE_NAMES),
    *("spike_peak_share", "spike_peak_hz", "kurtosis", "skewness"),
    *("envelope_min", "envelope_max", "envelope_deviation"),
)
QUANTILES = (0.0, 0.25, 0.5, 0.75, 0.9, 1.0)
_EPSILON = np.float32(1e-3)
_CHUNK_WINDOWS = 512  # fits in the CPU cache
_BINS = slice(3, 112)
_BINS_HZ = np.arange(_WINDOW_SAMPLES)[_BINS] / WINDOW_S
_SAMPLES = np.arange(_WINDOW_SAMPLES)
_TAPER = (np.sin(np.pi * (_SAMPLES + 0.5) / _WINDOW_SAMPLES) / np.sqrt(_WINDOW_SAMPLES)).astype(np.float32)
_SPIKE_ANGLES = 2 * np.pi * np.outer(_BINS_HZ[_BINS_HZ <= 8], _SAMPLES) / _DECIMATED_RATE_HZ
_SPIKE_BASIS = np.vstack([np.cos(_SPIKE_ANGLES), np.sin(_SPIKE_ANGLES)]) * _TAPER
_SPIKE_BASIS = (_SPIKE_BASIS - _SPIKE_BASIS.mean(axis=1, keepdims=True)).astype(np.float32)
_SHARP_TO_PLAIN = (1 / (2 * np.sin(np.pi * _BINS_HZ / _DECIMATED_RATE_HZ)) ** 2).astype(np.float32)[:, None]
_BAND_MASKS = np.array([(low <= _BINS_HZ) & (high > _BINS_HZ) for low, high in _BANDS_HZ], np.float32)
_LAG_BASIS = np.cos(2 * np.pi * np.outer(np.arange(6, 66), _BINS_HZ) / _DECIMATED_RATE_HZ).astype(np.float32)


def prepare_span(signal: Signal, span: Span) -> Arrays:
    """Return `slopes` (channels, samples) in microvolts, `positions`, and the usable `mask` (windows, channels)."""
    before, after = (
        min(span.first_tick, 1),
        min(signal.segments[span.segment_index].tick_count - span.stop_tick, 2),
    )
    montage = choose_bipolar_montage(signal.channels)
    microvolts, usable = signal.read(
        montage, span.segment_index, span.first_tick - before, span.stop_tick + after
    )
    mains = np.square(microvolts.reshape(-1, TICK_SAMPLES) @ _MAINS_BASIS).sum(axis=1).reshape(usable.shape)
    usable = (usable & (mains < _MAX_MAINS_UV**2))[:, before : usable.shape[1] - after]
    padding = ((1 - before) * TICK_SAMPLES, (2 - after) * TICK_SAMPLES)
    microvolts = np.pad(microvolts, ((0, 0), padding), mode="reflect") if any(padding) else microvolts
    resampler = get_resampler(RATE_HZ, _DECIMATED_RATE_HZ)
    start, count = (
        TICK_SAMPLES - resampler.margin,
        (span.stop_tick - span.first_tick) * DECIMATED_TICK_SAMPLES + 1,
    )
    slopes = np.diff(resampler(microvolts[:, start : start + resampler.count_input_samples(count)], count))
    return {
        "slopes": slopes,
        "positions": compute_channel_positions(montage),
        "mask": span.split_into_windows(usable).min(axis=2).T,
    }


def extract_descriptors(slopes: np.ndarray) -> np.ndarray:
    """Return (..., descriptors) from windows of `slopes` (..., samples)."""
    windows = slopes.reshape(-1, _WINDOW_SAMPLES)
    chunks = np.split(windows, range(_CHUNK_WINDOWS, len(windows), _CHUNK_WINDOWS))
    descriptors = np.ascontiguousarray(np.hstack([_extract_chunk(chunk) for chunk in chunks]).T, np.float32)
    return descriptors.reshape(*slopes.shape[:-1], len(DESCRIPTOR_NAMES))


def _extract_chunk(slopes: np.ndarray) -> np.ndarray:
    """Return (descriptors, windows) from `slopes` (windows, samples)."""
    spectrum = rfft((slopes * _TAPER).T, axis=0)[_BINS]
    sharp = _compute_power(spectrum.real, spectrum.imag)
    plain = sharp * _SHARP_TO_PLAIN
    bands = np.log(_BAND_MASKS @ plain)
    shapes = [*_compute_spectral_shape(plain), *_compute_spectral_shape(sharp)]
    squares = slopes * slopes
    tick_sums = squares.reshape(-1, DECIMATED_TICK_SAMPLES) @ np.ones(DECIMATED_TICK_SAMPLES, np.float32)
    tick_powers = tick_sums.reshape(len(slopes), -1).T / DECIMATED_TICK_SAMPLES + _EPSILON
    variance, envelope = tick_powers.mean(axis=0), np.log(np.ascontiguousarray(tick_powers))
    kurtosis = np.log(np.vecdot(squares, squares) / _WINDOW_SAMPLES / variance**2 + _EPSILON)
    skewness = np.abs(np.vecdot(squares, slopes)) / _WINDOW_SAMPLES / variance**1.5
    spike_peak = _find_peak(_compute_power(*np.split(_SPIKE_BASIS @ np.abs(slopes).T, 2)) / variance)
    waveform = [kurtosis, skewness, envelope.min(axis=0), envelope.max(axis=0), envelope.std(axis=0)]
    return np.vstack([bands, bands - shapes[0], *shapes, *spike_peak, *waveform])


def _compute_power(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    return np.square(real) + np.square(imaginary) + _EPSILON


def _find_peak(power: np.ndarray) -> list[np.ndarray]:
    """Return the log of the highest sum of three adjacent bins, and the log frequency weighted by those sums**4."""
    sums = power[:-2] + power[1:-1] + power[2:]
    peak = sums.max(axis=0)
    weights = np.square(np.square(sums / peak))
    log_bins = np.log(_BINS_HZ[1 : len(power) - 1]).astype(np.float32)
    return [np.log(peak), log_bins @ weights / weights.sum(axis=0)]


def _compute_spectral_shape(power: np.ndarray) -> list[np.ndarray]:
    """Return the `_SHAPE_NAMES` of `power` (bins, windows)."""
    total = power.sum(axis=0)
    fractions = power / total
    autocorrelation = _LAG_BASIS @ fractions
    rhythmicity = [autocorrelation[14:].max(axis=0), autocorrelation[:14].max(axis=0)]
    return [np.log(total), *_find_peak(fractions), np.log(np.square(fractions).sum(axis=0)), *rhythmicity]


def pool_channels(descriptors: np.ndarray, mask: np.ndarray, spatial_weights: np.ndarray) -> np.ndarray:
    """Return (windows, features): quantiles and spatial gradients of `descriptors` (windows, channels, n)."""
    ordered = np.sort(np.where(mask[:, None], descriptors.transpose(0, 2, 1), np.float32(1e9)), axis=2)
    ranks = np.outer(np.maximum(0, mask.sum(axis=1) - 1), QUANTILES)[..., None]
    weights = np.maximum(0, 1 - np.abs(ranks - np.arange(mask.shape[1]))).astype(np.float32)
    gradients = spatial_weights @ descriptors
    gradients[:, -1] = np.abs(gradients[:, -1])  # left and right are equivalent
    quantiles = ordered @ weights.transpose(0, 2, 1)
    return np.hstack([quantiles.reshape(len(mask), -1), gradients.reshape(len(mask), -1)])
