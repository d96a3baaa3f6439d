"""A channel's baseline, and the network's inputs: descriptors relative to it, to the past and to other channels.

Powers enter only as ratios, so no input depends on the gain.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from ictaflow.detectors.channelwise.descriptors import (
    BAND_NAMES,
    CORRELATION_NAMES,
    DESCRIPTOR_NAMES,
    POWER_NAMES,
    SHAPE_NAMES,
    MontageGeometry,
)

WINDOWS_PER_BLOCK = 10
BLOCK_COUNT_CAP = 3  # the input that counts a baseline's blocks saturates here
RECENT_WINDOW_COUNT = 8  # must be a power of two

# A block's summary holds the means of `_BASELINE_NAMES`, then the standard deviations of the leading powers.
_EXCLUDED_SUFFIXES = ("flux", "_low", "_high", "peak_share")
_BASELINE_NAMES = (*POWER_NAMES, *(name for name in SHAPE_NAMES if not name.endswith(_EXCLUDED_SUFFIXES)))
SUMMARY_SIZE = len(_BASELINE_NAMES) + len(POWER_NAMES)
_MISSING = np.float32(np.inf)  # sorts last
_SPECTRA = ("plain", "sharp")
_TOTAL_POWERS = ("plain_power", "sharp_power")
_RECENT_POWERS = (*_TOTAL_POWERS, *BAND_NAMES[1::2])
_RECENT_SHAPES = (
    *(f"{kind}_{name}" for name in ("peak_hz", "concentration", "slow_rhythm", "flux") for kind in _SPECTRA),
    *("spike_share", "pointedness", "envelope_spread"),
)
_RECENT_NAMES = (*_RECENT_POWERS, *_RECENT_SHAPES)
_RECENT_VARIANCES = (*_TOTAL_POWERS, "plain_peak_hz", "sharp_peak_hz")
_CONCENTRATIONS = ("plain_concentration", "sharp_concentration")
_ASYMMETRIES = (*_TOTAL_POWERS, "power_2.75_3.75_hz", "power_5_6.5_hz", *_CONCENTRATIONS)
_RANKED_NAMES = (*_TOTAL_POWERS, "plain_change", "sharp_change", "greatest_change")
# The inputs' names are stored in a model's importance.json.
_INPUT_GROUPS = {
    "share": BAND_NAMES,  # relative power
    "shape": (*SHAPE_NAMES, *CORRELATION_NAMES),
    "change": _BASELINE_NAMES,  # difference from the baseline
    "surprise": POWER_NAMES,  # that difference over the baseline's standard deviation
    "usual_spread": _TOTAL_POWERS,  # the baseline's standard deviation
    "recent_change": _RECENT_POWERS,
    "recent": _RECENT_SHAPES,
    "wavering": _RECENT_VARIANCES,
    "over_other_side": _ASYMMETRIES,
    "over_third_channel": _RANKED_NAMES,
    "over_median_channel": _RANKED_NAMES,
    "place": ("outward", "forward"),
    "known": ("baseline", "much_baseline", "past", "channels"),  # how much context is available
}
INPUT_NAMES = tuple(f"{group}:{name}" for group, names in _INPUT_GROUPS.items() for name in names)


class Baseline(NamedTuple):
    """Medians of block summaries. A window axis of length 1 applies to all windows."""

    means: np.ndarray  # (_BASELINE_NAMES, windows, channels)
    deviations: np.ndarray  # (POWER_NAMES, windows, channels)
    block_counts: np.ndarray  # (windows, channels); where this is 0, the other fields are 0

    def select_windows(self, indices: np.ndarray) -> Baseline:
        return Baseline(*(field.take(indices, axis=-2) for field in self))


@cache
def _get_descriptor_indices(names: tuple[str, ...]) -> np.ndarray:
    """Return the rows of `names` in the descriptors. A power has the same row in a baseline's fields."""
    return np.array([DESCRIPTOR_NAMES.index(name) for name in names])


def summarise_blocks(descriptors: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Return (SUMMARY_SIZE, blocks, channels) for whole blocks; infinite where under half of one is usable."""
    shape = (len(usable) // WINDOWS_PER_BLOCK, WINDOWS_PER_BLOCK, usable.shape[1])
    weights = usable.reshape(shape).astype(np.float32)
    counts = weights.sum(axis=1, keepdims=True)
    weights /= np.maximum(counts, 1)
    values = descriptors[_get_descriptor_indices(_BASELINE_NAMES)].reshape(len(_BASELINE_NAMES), *shape)
    means = np.einsum("dbwc,bwc->dbc", values, weights)
    residuals = values[: len(POWER_NAMES)] - means[: len(POWER_NAMES), :, None]
    deviations = np.sqrt(np.einsum("dbwc,bwc->dbc", np.square(residuals), weights))
    return np.where(2 * counts[:, 0] >= WINDOWS_PER_BLOCK, np.vstack([means, deviations]), _MISSING)


def compute_baselines(summaries: np.ndarray, block_indices: np.ndarray) -> Baseline:
    """Return a baseline for each row of `block_indices`, which indexes `summaries` and is padded with -1."""
    padded = np.hstack([summaries, np.full((SUMMARY_SIZE, 1, summaries.shape[2]), _MISSING)])
    ordered = padded.transpose(0, 2, 1).take(block_indices, axis=2)  # (summary, channels, rows, blocks)
    ordered.sort()
    counts = np.isfinite(ordered[0]).sum(axis=-1).T
    rows, channels = np.indices(counts.shape, sparse=True)
    lower = ordered[:, channels, rows, np.maximum(0, counts - 1) // 2]
    medians = np.where(counts > 0, (lower + ordered[:, channels, rows, counts // 2]) / 2, 0)
    return Baseline(medians[: len(_BASELINE_NAMES)], medians[len(_BASELINE_NAMES) :], counts)


def build_network_inputs(
    descriptors: np.ndarray, usable: np.ndarray, baseline: Baseline, geometry: MontageGeometry
) -> np.ndarray:
    """Return (INPUT_NAMES, windows, channels).

    `descriptors` and `usable` start `RECENT_WINDOWS - 1` windows before the first window of the result.
    """
    recent_means, recent_log_variances, recent_counts = _compute_recent_statistics(descriptors, usable)
    descriptors = descriptors[:, RECENT_WINDOW_COUNT - 1 :]
    usable = usable[RECENT_WINDOW_COUNT - 1 :]
    has_baseline = (baseline.block_counts > 0).astype(np.float32)
    change = (descriptors[_get_descriptor_indices(_BASELINE_NAMES)] - baseline.means) * has_baseline
    totals = _get_descriptor_indices(_TOTAL_POWERS)
    lateral = descriptors[_get_descriptor_indices(_ASYMMETRIES)]
    ranked = np.array([*descriptors[totals], *change[totals], change[: len(BAND_NAMES)].max(axis=0)])
    groups = [
        descriptors[: len(BAND_NAMES)] - descriptors[DESCRIPTOR_NAMES.index("plain_power")],
        descriptors[len(POWER_NAMES) :],
        change,
        np.tanh(change[: len(POWER_NAMES)] / (4 * baseline.deviations + 0.2)),
        baseline.deviations[totals],
        (recent_means[: len(_RECENT_POWERS)] - baseline.means[_get_descriptor_indices(_RECENT_POWERS)])
        * has_baseline,
        recent_means[len(_RECENT_POWERS) :],
        recent_log_variances,
        (lateral - lateral.take(geometry.contralateral, axis=2)) * usable[:, geometry.contralateral],
        *_subtract_ranked_channels(ranked, usable),
        [[np.abs(geometry.channel_positions[:, 0])], [geometry.channel_positions[:, 1]]],
        [has_baseline],
        [np.minimum(baseline.block_counts, BLOCK_COUNT_CAP)],
        [np.log(recent_counts)],
        [np.log(np.clip(usable.sum(axis=1, keepdims=True), 2, 12))],
    ]
    inputs = np.empty((len(INPUT_NAMES), *usable.shape), np.float32)
    first = 0
    for group in groups:
        inputs[first : first + len(group)] = group
        first += len(group)
    return inputs


def _compute_recent_statistics(descriptors: np.ndarray, usable: np.ndarray) -> list[np.ndarray]:
    """Return moving means, moving log variances, and the number of usable windows in each."""
    weights = usable.astype(np.float32)
    counts = np.maximum(1, _compute_moving_sums(weights[None])[0])
    means = _compute_moving_sums(descriptors[_get_descriptor_indices(_RECENT_NAMES)] * weights) / counts
    # Against cancellation below.
    values = descriptors[_get_descriptor_indices(_RECENT_VARIANCES)].astype(np.float64)
    moments = _compute_moving_sums(np.vstack([values, np.square(values)]) * weights) / counts
    variances = moments[len(values) :] - np.square(moments[: len(values)])
    return [means, np.log(variances.astype(np.float32) + 1e-4) * (counts > 1), counts]


def _compute_moving_sums(values: np.ndarray) -> np.ndarray:
    """Return the sums over every `RECENT_WINDOWS` consecutive windows of `values` (n, windows, channels)."""
    length = 1
    while length < RECENT_WINDOW_COUNT:
        values = values[:, length:] + values[:, :-length]
        length *= 2
    return values


def _subtract_ranked_channels(values: np.ndarray, usable: np.ndarray) -> list[np.ndarray]:
    """Return `values` (n, windows, channels) minus the third-highest channel's, and minus the median channel's.

    An electrode artefact affects two channels, so the third shows whether there is a field.
    """
    descending = -np.sort(np.where(usable, -values, np.inf))
    counts = usable.sum(axis=1)
    windows = np.arange(len(usable))
    ranks = [np.clip(counts - 1, 0, 2), counts // 2]
    return [np.where(usable, values - descending[:, windows, rank, None], 0) for rank in ranks]
