"""Descriptors of each bipolar channel in each window: spectrum, rhythmicity, waveform and correlation.

They are computed from slopes: first differences in microvolts at 64 Hz, which remove offset and drift. The `plain`
spectrum is that of the EEG, dominated by slow waves. The `sharp` spectrum is that of the slopes, dominated by
spikes and fast rhythms. Only the log powers depend on the gain.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ictaflow.channels.montage import get_grid_position
from ictaflow.detectors.channelwise.settings import HOP_S, WINDOW_S
from ictaflow.preprocessing.signal import RATE_HZ, TICK_SAMPLES, Signal

DECIMATED_RATE_HZ = 64
_DECIMATION = RATE_HZ // DECIMATED_RATE_HZ
DECIMATED_TICK_SAMPLES = TICK_SAMPLES // _DECIMATION
WINDOW_SAMPLES = WINDOW_S * DECIMATED_RATE_HZ
HOP_SAMPLES = HOP_S * DECIMATED_RATE_HZ
_INPUT_FRAME = 64  # samples; an output frame depends on its input frame and the previous one
_OUTPUT_FRAME = _INPUT_FRAME // _DECIMATION
_CUTOFF_HZ = 31
_KAISER_BETA = 6.5

# The descriptors' names are stored in a model's importance.json.
_BAND_EDGES_HZ = (0.75, 1.75, 2.75, 3.75, 5, 6.5, 8, 10, 12.5, 15.5, 20, 26)  # labs' filters differ above 26
BAND_NAMES = tuple(f"power_{low:g}_{high:g}_hz" for low, high in pairwise(_BAND_EDGES_HZ))
POWER_NAMES = (*BAND_NAMES, "plain_power", "sharp_power")
_SPECTRAL_SHAPE_NAMES = ("peak_share", "peak_hz", "concentration", "slow_rhythm", "fast_rhythm", "flux")
SHAPE_NAMES = (
    *(f"{spectrum}_{name}" for spectrum in ("plain", "sharp") for name in _SPECTRAL_SHAPE_NAMES),
    *("spike_share", "spike_hz", "kurtosis", "skewness", "pointedness"),
    *("envelope_low", "envelope_high", "envelope_spread"),
)
CORRELATION_NAMES = ("common_electrode", "closest_likeness", "mean_likeness")
DESCRIPTOR_NAMES = (*POWER_NAMES, *SHAPE_NAMES, *CORRELATION_NAMES)


class MontageGeometry(NamedTuple):
    """Positions on the 10-10 grid, as column (left is negative) and row (front is positive)."""

    montage: tuple[str, ...]
    electrode_positions: np.ndarray  # (electrodes, 2)
    derivation: np.ndarray  # (channels, electrodes): 1 at a channel's first electrode and -1 at its second
    channel_positions: np.ndarray  # (channels, 2): midway between a channel's electrodes
    # (channels, channels): the sign of the correlation caused by a common electrode.
    shared_electrode_signs: np.ndarray
    contralateral: np.ndarray  # (channels,): the index of the channel nearest to the mirrored position


def find_nearest_indices(candidates: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the index of the nearest of `candidates` (m, 2) for each of `positions` (n, 2)."""
    return np.square(positions[:, None] - candidates).sum(axis=2).argmin(axis=1)


@lru_cache(maxsize=1024)
def compute_geometry(montage: tuple[str, ...]) -> MontageGeometry:
    """Return the geometry of bipolar channels. A reference that is not on the grid is placed at the vertex."""
    pairs = [name.split("-") for name in montage]
    names = sorted({name for pair in pairs for name in pair})
    electrode_positions = np.array([get_grid_position(name) or (0, 0) for name in names], np.float32)
    derivation = _to_float32([[(name == plus) - (name == minus) for name in names] for plus, minus in pairs])
    positions = np.abs(derivation) @ electrode_positions / 2
    common_signs = np.sign(derivation @ derivation.T)
    np.fill_diagonal(common_signs, 0)
    contralateral = find_nearest_indices(positions, positions * (-1, 1))
    return MontageGeometry(montage, electrode_positions, derivation, positions, common_signs, contralateral)


def _to_float32(values: np.ndarray | list) -> np.ndarray:
    return np.ascontiguousarray(values, np.float32)


def _build_slope_filters() -> np.ndarray:
    """Return (2, input frame, output frame): a frame's contribution to the next output frame and to its own."""
    lag = np.arange(_INPUT_FRAME) - (_INPUT_FRAME - 1) / 2
    low_pass = np.sinc(2 * _CUTOFF_HZ * lag / RATE_HZ) * np.kaiser(_INPUT_FRAME, _KAISER_BETA)
    low_pass /= low_pass.sum()
    kernel = np.pad(low_pass, (_DECIMATION, 0)) - np.pad(low_pass, (0, _DECIMATION))
    matrix = np.zeros((2 * _INPUT_FRAME, _OUTPUT_FRAME), np.float32)
    for output in range(_OUTPUT_FRAME):
        matrix[output * _DECIMATION :, output][: len(kernel)] = kernel
    return matrix.reshape(2, _INPUT_FRAME, _OUTPUT_FRAME)


_SLOPE_FILTERS = _build_slope_filters()
_BINS_HZ = np.arange(_BAND_EDGES_HZ[0], _BAND_EDGES_HZ[-1], 1 / WINDOW_S)
_CENTROID_WEIGHTS = _to_float32([np.log(_BINS_HZ), np.ones_like(_BINS_HZ)])
_EPSILON = np.float32(1e-6)
_TAPER = _to_float32(np.sin(np.pi * (np.arange(WINDOW_SAMPLES) + 0.5) / WINDOW_SAMPLES))
_ANGLES = 2 * np.pi * np.outer(_BINS_HZ, np.arange(HOP_SAMPLES) + 0.5) / DECIMATED_RATE_HZ  # from the centre
_COSINES = _to_float32(np.cos(_ANGLES) * _TAPER[HOP_SAMPLES:] / np.sqrt(WINDOW_SAMPLES))
_SINES = _to_float32(np.sin(_ANGLES) * _TAPER[HOP_SAMPLES:] / np.sqrt(WINDOW_SAMPLES))
_SHARP_TO_PLAIN = _to_float32(1 / (2 * np.sin(np.pi * _BINS_HZ / DECIMATED_RATE_HZ)) ** 2)[:, None]
_BAND_MASKS = np.array([(low <= _BINS_HZ) & (high > _BINS_HZ) for low, high in pairwise(_BAND_EDGES_HZ)])
_POWER_WEIGHTS = _to_float32([*_BAND_MASKS * _SHARP_TO_PLAIN.T, *_SHARP_TO_PLAIN.T, np.ones_like(_BINS_HZ)])
_FAST_LAGS = range(6, 20)  # in samples
_LAGS = [*_FAST_LAGS, *range(20, 32), *range(32, 66, 2)]
_AUTOCORRELATION_BASIS = _to_float32(np.cos(2 * np.pi * np.outer(_LAGS, _BINS_HZ) / DECIMATED_RATE_HZ))
_ONES = np.ones(HOP_SAMPLES, np.float32)
_POOL_SAMPLES = 4  # spike rates up to 7 Hz are measured, so the rectified slopes are pooled to 16 Hz
_POOLING = _to_float32(np.repeat(np.eye(DECIMATED_TICK_SAMPLES // _POOL_SAMPLES), _POOL_SAMPLES, axis=0))
_POOL_STARTS = np.arange(0, WINDOW_SAMPLES, _POOL_SAMPLES)
_SPIKE_ANGLES = 2 * np.pi * np.outer(_BINS_HZ[_BINS_HZ <= 7], _POOL_STARTS) / DECIMATED_RATE_HZ
_SPIKE_BASIS = np.hstack([np.cos(_SPIKE_ANGLES), np.sin(_SPIKE_ANGLES)]).reshape(-1, len(_POOL_STARTS))
_SPIKE_BASIS *= _TAPER[_POOL_STARTS + _POOL_SAMPLES // 2]
_SPIKE_BASIS = _to_float32(_SPIKE_BASIS - _SPIKE_BASIS.mean(axis=1, keepdims=True))
_CORRELATION_BIN_COUNT = int(np.sum(_BINS_HZ < 14))
# The geometric mean of the plain and the sharp spectrum's weights.
_CORRELATION_WEIGHTS = np.repeat(np.sqrt(_SHARP_TO_PLAIN[:_CORRELATION_BIN_COUNT]), 2).reshape(-1, 1, 1)


def read_slopes(
    signal: Signal, montage: Sequence[str], segment: int, first: int, stop: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the slopes (channels, samples) of ticks `first` to `stop`, and the usable mask (channels, ticks).

    The filter is causal, so a live stream gives the same values as a file.
    """
    lead_ticks = min(first, 1)
    (carry, slopes), usable = signal.read_filtered(montage, segment, first - lead_ticks, stop, _SLOPE_FILTERS)
    slopes[:, _OUTPUT_FRAME:] += carry[:, :-_OUTPUT_FRAME]
    if not lead_ticks:  # pad the segment's start by odd reflection, which avoids a step response
        microvolts, _ = signal.read(montage, segment, 0, 1)
        padding = 2 * microvolts[:, :1] - microvolts[:, _INPUT_FRAME:0:-1]
        slopes[:, :_OUTPUT_FRAME] += padding @ _SLOPE_FILTERS[0]
    return slopes[:, lead_ticks * DECIMATED_TICK_SAMPLES :], usable[:, lead_ticks:]


def compute_channel_descriptors(
    slopes: np.ndarray, geometry: MontageGeometry, usable: np.ndarray | None = None
) -> np.ndarray:
    """Return (DESCRIPTOR_NAMES, windows, channels) from `slopes` and the mask `usable` (windows, channels).

    Spectral flux compares a window with the previous one, and is zero in the first.
    """
    channel_count = len(slopes)
    hops = np.ascontiguousarray(slopes.reshape(channel_count, -1, HOP_SAMPLES).transpose(1, 0, 2))
    usable = np.ones((len(hops) - 1, channel_count), bool) if usable is None else usable
    spectrum = _compute_spectrum(hops)
    sharp = np.einsum("bpw,bpw->bw", spectrum, spectrum)
    sharp += _EPSILON
    powers = _POWER_WEIGHTS @ sharp
    plain = sharp * _SHARP_TO_PLAIN
    plain /= powers[POWER_NAMES.index("plain_power")]
    sharp /= powers[POWER_NAMES.index("sharp_power")]
    rows = [
        *np.log(powers),
        *_compute_spectral_shape(plain, channel_count),
        *_compute_spectral_shape(sharp, channel_count),
        *_compute_waveform_shape(hops),
        *_compute_channel_correlation(spectrum, geometry.shared_electrode_signs, usable),
    ]
    return np.array(rows).reshape(len(DESCRIPTOR_NAMES), -1, channel_count)


def _compute_spectrum(hops: np.ndarray) -> np.ndarray:
    """Return the tapered Fourier transform (bins, cosine and sine, windows x channels) of pairs of hops.

    Two matrix products with a window's even and odd parts are faster than an FFT. They also leave windows on the
    last axis, so that reductions over frequency are vectorised.
    """
    second_half = hops[1:].reshape(-1, HOP_SAMPLES)
    reversed_first_half = hops[:-1].reshape(-1, HOP_SAMPLES)[:, ::-1]
    spectrum = np.empty((len(_BINS_HZ), 2, len(second_half)), np.float32)
    np.matmul(_COSINES, (second_half + reversed_first_half).T, out=spectrum[:, 0])
    np.matmul(_SINES, (second_half - reversed_first_half).T, out=spectrum[:, 1])
    return spectrum


def _compute_spectral_shape(power: np.ndarray, channel_count: int) -> list[np.ndarray]:
    """Return the `_SPECTRAL_SHAPE_NAMES` of `power` (bins, windows x channels), whose columns sum to one."""
    current, previous = slice(channel_count, None), slice(-channel_count)
    peak, log_peak_hz = _find_peak(power)
    concentration = np.einsum("ij,ij->j", power, power)
    autocorrelation = _AUTOCORRELATION_BASIS @ power
    overlap = np.einsum("ij,ij->j", power[:, current], power[:, previous])
    flux = np.zeros_like(peak)
    flux[current] = np.log(1.002 - 2 * overlap / (concentration[current] + concentration[previous]))
    slow_rhythm = -np.log(1.02 - autocorrelation[len(_FAST_LAGS) :].max(axis=0))
    fast_rhythm = -np.log(1.02 - autocorrelation[: len(_FAST_LAGS)].max(axis=0))
    return [np.log(peak / (1.01 - peak)), log_peak_hz, np.log(concentration), slow_rhythm, fast_rhythm, flux]


def _find_peak(power: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the highest sum of three adjacent bins, and the mean log frequency weighted by those sums**4."""
    sums = power[:-2] + power[1:-1]
    sums += power[2:]
    peak = sums.max(axis=0)
    sums /= peak
    sums += 1e-4  # keeps the fourth power out of the slow subnormal range
    sums *= sums
    sums *= sums
    weighted, total = _CENTROID_WEIGHTS[:, 1 : len(power) - 1] @ sums
    return peak, weighted / total


def _compute_waveform_shape(hops: np.ndarray) -> list[np.ndarray]:
    """Return the spike, moment and envelope descriptors of `hops` (hops, channels, HOP_SAMPLES)."""
    channel_count = hops.shape[1]
    slopes = hops.reshape(-1, HOP_SAMPLES)

    def average_windows(hop_sums: np.ndarray) -> np.ndarray:
        return (hop_sums[:-channel_count] + hop_sums[channel_count:]) / WINDOW_SAMPLES

    def group_by_window(values: np.ndarray) -> np.ndarray:
        """Return (values per window, windows x channels) from `values` in the order of `slopes`."""
        by_hop = values.reshape(len(slopes), -1)
        return np.hstack([by_hop[:-channel_count], by_hop[channel_count:]]).T

    def compute_skewness(values: np.ndarray, squares: np.ndarray) -> np.ndarray:
        mean_square = average_windows(squares @ _ONES) + _EPSILON
        return np.abs(average_windows(np.vecdot(squares, values))) / (mean_square * np.sqrt(mean_square))

    squares = slopes * slopes
    tick_sums = group_by_window(squares.reshape(-1, DECIMATED_TICK_SAMPLES) @ _ONES[:DECIMATED_TICK_SAMPLES])
    tick_powers = np.ascontiguousarray(tick_sums) / DECIMATED_TICK_SAMPLES + _EPSILON
    variance = tick_powers.mean(axis=0)
    envelope = np.log(tick_powers / variance)
    spikes = _SPIKE_BASIS @ group_by_window(np.abs(slopes).reshape(-1, DECIMATED_TICK_SAMPLES) @ _POOLING)
    spikes *= spikes
    spike_peak, log_spike_hz = _find_peak(spikes[::2] + spikes[1::2] + _EPSILON)
    curvature = np.empty_like(slopes)  # skewed for spikes, but not for sawtooth or square waves
    np.subtract(slopes.ravel()[1:], slopes.ravel()[:-1], out=curvature.ravel()[1:])
    curvature[:, 0] = 0
    return [
        np.log(spike_peak / variance),
        log_spike_hz,
        np.log(average_windows(np.vecdot(squares, squares)) / variance**2 + 1),
        compute_skewness(slopes, squares),
        compute_skewness(curvature, curvature * curvature),
        envelope.min(axis=0),
        envelope.max(axis=0),
        np.log(envelope.std(axis=0) + 0.03),
    ]


def _compute_channel_correlation(
    spectrum: np.ndarray, common_signs: np.ndarray, usable: np.ndarray
) -> list[np.ndarray]:
    """Return the highest correlation through a common electrode, and the highest and mean r**2 without one.

    An electrode artefact makes the first nearly 1, and interference from a machine the other two.
    """
    coefficients = spectrum[:_CORRELATION_BIN_COUNT].reshape(-1, *usable.shape)
    weighted = coefficients * _CORRELATION_WEIGHTS
    products = weighted.transpose(1, 2, 0) @ coefficients.transpose(1, 0, 2)  # (windows, channels, channels)
    scale = usable / np.sqrt(products.diagonal(axis1=1, axis2=2) + _EPSILON)
    correlation = np.multiply(products.transpose(1, 0, 2), scale.T[..., None], order="C")
    correlation *= scale  # (other channel, windows, channel)
    is_disjoint = _to_float32((common_signs == 0) & ~np.eye(len(common_signs), dtype=bool))
    r_squared = np.square(correlation) * is_disjoint[:, None]
    return [
        -np.log(1.01 - (correlation * common_signs[:, None]).max(axis=0)).ravel(),
        -np.log(1.01 - r_squared.max(axis=0)).ravel(),
        (r_squared.sum(axis=0) / np.maximum(1, usable @ is_disjoint)).ravel(),
    ]
