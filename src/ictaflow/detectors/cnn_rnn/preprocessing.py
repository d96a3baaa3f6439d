"""The second paper's preprocessing: filters and montages of four behind-the-ear electrodes."""

from functools import lru_cache

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from ictaflow.channels.montage import BEHIND_THE_EAR_PAIRS, Layout
from ictaflow.detectors.cnn_rnn.settings import PreprocessingSettings
from ictaflow.io.array_store import Arrays
from ictaflow.preprocessing.signal import (
    FLOAT16_MAX_UV,
    RATE_HZ,
    TICK_SAMPLES,
    Signal,
    Span,
    compute_window_mask,
)

_MARGIN_TICKS = 20  # covers the impulse response of the slowest filter that the settings allow
# Matrices from P7-T7, P8-T8, P7-P8 and T7-T8 to each montage. `average` is P7, T7, P8 and T8 minus their mean.
_MONTAGES: dict[str, np.ndarray] = {
    "bipolar": np.eye(4, dtype=np.float32),
    "wearable": np.eye(4, dtype=np.float32)[[0, 1, 3]],
    "average": np.array([[2, 0, 1, 1], [-2, 0, 1, 1], [0, 2, -1, -1], [0, -2, -1, -1]], np.float32) / 4,
}
# The order and signs of the channels after exchanging left and right.
_FLIPS = {
    "bipolar": ([1, 0, 2, 3], [1, 1, -1, -1]),
    "wearable": ([1, 0, 2], [1, 1, -1]),
    "average": ([2, 3, 0, 1], [1, 1, 1, 1]),
}


@lru_cache(maxsize=8)
def _compute_gains(
    size: int, notches_hz: tuple, notch_q: float, highpass_hz: float, lowpass_hz: float
) -> np.ndarray:
    """Return the squared magnitude of the digital filters, at the frequencies of an FFT of length `size`."""
    angles = 2 * np.pi * np.arange(size // 2 + 1) / size
    warped = np.tan(angles / 2)
    low, high = np.tan(np.pi * np.array([highpass_hz, lowpass_hz]) / RATE_HZ)
    gains = warped**2 / (warped**2 + low**2) / (1 + (warped / high) ** 8)
    for centre in 2 * np.pi * np.array(notches_hz) / RATE_HZ:
        distance = (np.cos(angles) - np.cos(centre)) ** 2
        gains *= distance / (distance + (np.tan(centre / notch_q / 2) * np.sin(angles)) ** 2)
    return gains.astype(np.float32)


def apply_filters(microvolts: np.ndarray, settings: PreprocessingSettings) -> np.ndarray:
    """Return (channels, samples) notched and band-passed forwards and backwards, mirrored at both ends.

    The filters are one product in the frequency domain, which is twice as fast as the recursion. Two passes double
    each filter's slope; with `slopes: stated` the response is that of one pass, still with zero phase.
    """
    margin = _MARGIN_TICKS * TICK_SAMPLES
    sample_count = microvolts.shape[1]
    size = TICK_SAMPLES * next_fast_len(-(-sample_count // TICK_SAMPLES) + 2 * _MARGIN_TICKS, real=True)
    spectrum = rfft(np.pad(microvolts, ((0, 0), (margin, size - sample_count - margin)), mode="reflect"))
    gains = _compute_gains(
        size, tuple(settings.notches_hz), settings.notch_q, settings.highpass_hz, settings.lowpass_hz
    )
    spectrum *= gains if settings.slopes == "doubled" else np.sqrt(gains)
    return irfft(spectrum, size)[:, margin : margin + sample_count]


def prepare_filtered_signal(signal: Signal, span: Span, settings: PreprocessingSettings) -> Arrays:
    """Return the span's four bipolar channels: filtered `microvolts` (4, samples) and `usable` (4, ticks)."""
    first = max(0, span.first_tick - _MARGIN_TICKS)
    stop = min(signal.segments[span.segment_index].tick_count, span.stop_tick + _MARGIN_TICKS)
    microvolts, usable = signal.read(BEHIND_THE_EAR_PAIRS, span.segment_index, first, stop)
    ticks = slice(span.first_tick - first, span.stop_tick - first)
    filtered = apply_filters(microvolts, settings)[:, ticks.start * TICK_SAMPLES : ticks.stop * TICK_SAMPLES]
    clipped = filtered.clip(-FLOAT16_MAX_UV, FLOAT16_MAX_UV)
    return {"microvolts": clipped.astype(np.float16), "usable": usable[:, ticks]}


def extract_windows(
    prepared: Arrays, span: Span, layout: Layout, plausible_uv: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray]:
    """Return microvolts (windows, channels, samples) in the layout's montage, and which are plausible."""
    montage = _MONTAGES[layout.kind]
    microvolts = montage @ prepared["microvolts"].astype(np.float32)
    windows = span.split_into_windows(microvolts, TICK_SAMPLES)[:, : span.windows].transpose(1, 0, 2)
    deviation_uv = windows.std(axis=2)
    mask = compute_window_mask(span, prepared["usable"])[: span.windows, montage.any(axis=0)]
    min_uv, max_uv = plausible_uv
    return windows, mask.any(axis=1) & (deviation_uv > min_uv).any(axis=1) & (deviation_uv <= max_uv).all(
        axis=1
    )


def flip_hemispheres(windows: np.ndarray, montage: str) -> np.ndarray:
    """Return (windows, channels, samples) as if left and right had been exchanged."""
    order, signs = _FLIPS[montage]
    return windows[:, order] * np.array(signs, windows.dtype)[:, None]
