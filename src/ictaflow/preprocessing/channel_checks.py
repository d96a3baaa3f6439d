"""Checks the unit, finds the reference electrode and compares duplicate labels, on one-second excerpts."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ictaflow.errors import UserError
from ictaflow.io.header import Channel, Header, count_samples, group_by_rate
from ictaflow.preprocessing.signal import FLAT_UV

_PLAUSIBLE_RANGE_UV = (0.5, 1500.0)

_INITIAL_EXCERPT_COUNT = 8  # enough to accept the unit of nearly every recording
_FULL_EXCERPT_COUNT = 256
_INVERSE_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
_EEG_BAND_HZ = (3, 30)  # above drift and below mains hum, either of which can reach millivolts
_EARS = ("A1", "A2", "M1", "M2")

Excerpts = dict[int, np.ndarray]  # microvolts (excerpts, samples), by the channel's position in the file


class CheckedChannels(NamedTuple):
    channels: list[Channel]  # one for each name, in the order of the names
    references: list[str]  # the channels that are flat because they are the reference itself
    notes: list[str]


def check_units_and_reference(header: Header) -> CheckedChannels:
    """Return the channels to read, or raise UserError if the amplitude is implausible for EEG."""
    ordered = sorted(header.channels, key=lambda channel: (channel.name, channel.is_reversed))
    if not ordered:
        return CheckedChannels([], [], [])
    excerpts = _read_excerpts(header, ordered, _INITIAL_EXCERPT_COUNT)
    if not _has_plausible_amplitude(excerpts):
        excerpts = _read_excerpts(header, ordered, _FULL_EXCERPT_COUNT)
        _check_unit(header, excerpts)
    notes = ["the unit is blank; read as microvolts"] if any(c.has_blank_unit for c in ordered) else []
    channels_by_name: dict[str, Channel] = {}
    for channel in ordered:
        first = channels_by_name.setdefault(channel.name, channel)
        if first is not channel and _are_signals_different(first, channel, excerpts):
            notes.append(
                f"two different signals are labelled {first.name}; signal {first.signal_index + 1} is used"
            )
    channels = list(channels_by_name.values())
    references = _find_references(channels, excerpts)
    notes += [
        f"{channels_by_name[name].label!r} is at zero, and is taken for the reference" for name in references
    ]
    return CheckedChannels(channels, references, list(dict.fromkeys(notes)))


def _read_excerpts(header: Header, channels: Sequence[Channel], count: int) -> Excerpts:
    """Return `count` excerpts of each channel. An excerpt with a dropout is zero."""
    lengths_s = np.diff(header.segments_s).ravel()
    excerpt_s = min(1.0, lengths_s.max())
    cumulative_s = np.cumsum(np.maximum(0, lengths_s - excerpt_s) + 1e-9 * (lengths_s >= excerpt_s))
    count = min(count, math.ceil(lengths_s.sum()))
    # Evenly spaced excerpts could all coincide with a periodic fault, such as a dropout every 4 s.
    fractions = np.sort((0.5 + _INVERSE_GOLDEN_RATIO * np.arange(count)) % 1)
    segments = np.searchsorted(cumulative_s, fractions * cumulative_s[-1])
    distances_to_end_s = cumulative_s[segments] - fractions * cumulative_s[-1]
    excerpts = {}
    for rate_hz, rows in group_by_rate(channels).items():
        group = [channels[row] for row in rows]
        length = max(1, int(excerpt_s * rate_hz))
        chunks = []
        for segment, distance_s in zip(segments.tolist(), distances_to_end_s, strict=True):
            last_start = count_samples(header.segments_s[segment], rate_hz) - length
            first = max(0, last_start - round(distance_s * rate_hz))
            chunks.append(header.source.read_samples(group, segment, first, first + length))
        samples = np.stack(chunks, axis=1)
        samples[~np.isfinite(samples).all(axis=2)] = 0
        for channel, values in zip(group, samples, strict=True):
            excerpts[channel.signal_index] = values * float(channel.gain_uv) + channel.offset_uv
    return excerpts


def _compute_deviations(excerpts: Excerpts) -> np.ndarray:
    """Return the standard deviations (channels, excerpts), exactly zero where a channel is flat."""
    by_rate = (np.array(list(group)) for _, group in groupby(excerpts.values(), key=np.shape))
    return np.concatenate([(values - values[:, :, :1]).std(axis=2) for values in by_rate])


def _compute_band_deviations(excerpts: Excerpts) -> np.ndarray:
    """Return the standard deviations (channels, excerpts) within the band of the EEG."""
    low_hz, high_hz = _EEG_BAND_HZ
    rows = []
    for values in excerpts.values():
        window = np.hanning(values.shape[1] + 2)[1:-1]
        spectrum = np.fft.rfft((values - values.mean(axis=1, keepdims=True)) * window)
        power = np.sum(np.abs(spectrum[:, low_hz : high_hz + 1]) ** 2, axis=1)
        rows.append(np.sqrt(2 * power / (len(window) * np.sum(window**2))))
    return np.array(rows)


def _compute_medians(amplitudes: np.ndarray, is_active: np.ndarray) -> np.ndarray:
    """Return the median amplitude of the non-flat channels, for each excerpt that has any."""
    counts = is_active.sum(axis=0)
    ordered = np.sort(np.where(is_active, amplitudes, np.inf), axis=0)
    return ordered[counts // 2, np.arange(len(counts))][counts > 0]


def _has_plausible_amplitude(excerpts: Excerpts) -> bool:
    """Return whether most excerpts have a plausible amplitude, estimated from every fifth sample."""
    deviations = _compute_deviations({position: values[:, ::5] for position, values in excerpts.items()})
    medians = _compute_medians(deviations, deviations > 0)
    plausible = (_PLAUSIBLE_RANGE_UV[0] <= medians) & (medians <= _PLAUSIBLE_RANGE_UV[1])
    return 2 * int(plausible.sum()) > deviations.shape[1]


def _check_unit(header: Header, excerpts: Excerpts) -> None:
    """Raise UserError if nearly all non-flat excerpts are too small or too large for EEG."""
    deviations = _compute_deviations(excerpts)
    is_active = deviations > 0
    if not is_active.any():
        return
    min_uv, max_uv = _PLAUSIBLE_RANGE_UV
    broadband = _compute_medians(deviations, is_active)
    in_band = _compute_medians(_compute_band_deviations(excerpts), is_active)
    if np.median(broadband) < min_uv and np.quantile(broadband, 0.9) < 2 * min_uv:
        amplitude_uv = float(np.median(broadband))
        likely_unit = "volts" if amplitude_uv < min_uv / 1000 else "millivolts"
        cause = f"the numbers may be {likely_unit} taken for microvolts"
    elif np.quantile(in_band, 0.1) > max_uv:
        amplitude_uv = float(np.median(in_band))
        cause = "the numbers may be microvolts taken for millivolts or volts"
    else:
        return
    if any(channel.has_blank_unit for channel in header.channels):
        cause = f"the unit is blank, and {cause}"
    raise UserError(
        f"{header.path}: an amplitude of {amplitude_uv:.3g} µV is implausible for EEG "
        f"({min_uv:g} to {max_uv:g}); {cause}, so correct the unit"
    )


def _are_signals_different(channel: Channel, other: Channel, excerpts: Excerpts) -> bool:
    if channel.rate_hz != other.rate_hz:
        return True
    difference = excerpts[channel.signal_index] - excerpts[other.signal_index]
    return bool(difference.std(axis=1).max() > abs(channel.gain_uv) + abs(other.gain_uv))


def _find_references(channels: Sequence[Channel], excerpts: Excerpts) -> list[str]:
    """Return the channels of a referential recording that are at zero because they are its reference.

    A reference is on the midline or at the ears. Any other electrode at zero is disconnected.
    """
    is_referential = 2 * len({channel.name.split("-")[1] for channel in channels}) < len(channels)
    if not is_referential:
        return []
    at_zero = {c.name.split("-")[0]: c.name for c in channels if _is_at_zero(c, excerpts[c.signal_index])}
    on_scalp = [electrode for electrode in at_zero if electrode not in _EARS]
    if 2 * len(on_scalp) >= len(channels):
        return []
    on_midline = [electrode for electrode in on_scalp if electrode.endswith("Z")]
    if len(on_midline) > 1:  # the others are more often inputs that were never plugged in
        on_midline = [electrode for electrode in on_midline if electrode in ("FZ", "CZ", "PZ")]
    if len(on_midline) == 1:
        return [at_zero[on_midline[0]]]
    return [at_zero[electrode] for electrode in _EARS if electrode in at_zero]


def _is_at_zero(channel: Channel, microvolts: np.ndarray) -> bool:
    return bool(np.abs(microvolts).max() <= abs(channel.gain_uv) + FLAT_UV)
