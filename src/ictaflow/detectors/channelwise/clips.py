"""Clips: a bounded sample of the training persons' real EEG, which augmentation resamples and mixes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ictaflow.channels.montage import choose_bipolar_montage
from ictaflow.datasets.recording import Recording
from ictaflow.detectors.base import Arrays
from ictaflow.detectors.channelwise.descriptors import (
    DECIMATED_RATE_HZ,
    DECIMATED_TICK_SAMPLES,
    MontageGeometry,
    compute_geometry,
    find_nearest_indices,
    read_slopes,
)
from ictaflow.preprocessing.signal import TICK_S, Segment, Signal

_MAX_CLIP_S = 150
_MIN_CLIP_S = 4
_MIN_USABLE_FRACTION = 0.9  # of a clip's ticks, for a channel to be included
_FRAME_SAMPLES = 32  # interpolated by one matrix product
_LANCZOS_RADIUS = 8  # in samples
_PERSON_EXPONENT = 0.4  # a person is drawn with a probability proportional to their clip count to this power


class RecordingSource(Protocol):
    """A labelled recording with its signal and cached descriptors, such as a `CachedRecording`."""

    @property
    def recording(self) -> Recording: ...
    def open_signal(self) -> Signal: ...
    def read_prepared(self, span_index: int, /) -> Arrays: ...


class Clip(NamedTuple):
    """EEG that is either all seizure or all background."""

    slopes: np.ndarray  # (channels, samples)
    geometry: MontageGeometry
    person: str
    amplitude_uv: float  # the median standard deviation over channels and seconds
    power_ratios: np.ndarray  # (EEG and slopes, seconds): power over its median, in the highest channel

    def flip_front_to_back(self) -> Clip:
        positions = self.geometry.channel_positions * (1, -1)
        return self._replace(geometry=self.geometry._replace(channel_positions=positions))

    def resample(self, geometry: MontageGeometry, start: int, length: int, speed: float) -> np.ndarray:
        """Return slopes (channels of `geometry`, length) from sample `start`, time-compressed by about `speed`.

        Each channel is taken from the clip's nearest channel. A clip that is too short is repeated.
        """
        channels = find_nearest_indices(self.geometry.channel_positions, geometry.channel_positions)
        stride = int(_FRAME_SAMPLES * speed)
        stop = start + -(-length // _FRAME_SAMPLES) * stride + 2 * _LANCZOS_RADIUS
        if stop <= self.slopes.shape[1]:
            slopes = self.slopes[channels, start:stop]
        else:
            slopes = self.slopes[channels].take(np.arange(start, stop), axis=1, mode="wrap")
        frames = sliding_window_view(slopes, stride + 2 * _LANCZOS_RADIUS, axis=1)[:, ::stride]
        resampled = frames.reshape(-1, frames.shape[2]) @ _build_lanczos_matrix(stride)
        return resampled.reshape(len(channels), -1)[:, :length]


@cache
def _build_lanczos_matrix(stride: int) -> np.ndarray:
    """Return the matrix that interpolates `stride` samples, with a margin on each side, to one frame."""
    output_times = np.arange(_FRAME_SAMPLES) * stride / _FRAME_SAMPLES
    lag = np.arange(-_LANCZOS_RADIUS, stride + _LANCZOS_RADIUS)[:, None] - output_times
    kernel = np.sinc(lag) * np.sinc(lag / _LANCZOS_RADIUS)
    return (kernel * (np.abs(lag) < _LANCZOS_RADIUS)).astype(np.float32)


class ClipSampler:
    """Draws clips of one class, with weights that partly balance the persons."""

    def __init__(self, clips: Sequence[Clip]) -> None:
        self.clips = clips
        counts = Counter(clip.person for clip in clips)
        self._cumulative_weights = np.cumsum([counts[c.person] ** (_PERSON_EXPONENT - 1) for c in clips])

    def draw_clip(self, rng: np.random.Generator) -> Clip:
        return self.clips[draw_weighted_index(self._cumulative_weights, rng)]

    def find_clips(self, person: str, geometry: MontageGeometry) -> list[Clip]:
        """Return the clips of `person` that have every channel of `geometry`."""
        required = set(geometry.montage)
        return [c for c in self.clips if c.person == person and required.issubset(c.geometry.montage)]


class ClipLibrary:
    def __init__(self, background: Sequence[Clip], seizures: Sequence[Clip]) -> None:
        self.background = ClipSampler(background)
        self.seizures = ClipSampler(seizures)
        max_channels = max((len(clip.slopes) for clip in seizures), default=0)
        # Only these cover enough of the scalp to be mapped onto another person's montage.
        self.transferable_seizures = ClipSampler([c for c in seizures if 2 * len(c.slopes) >= max_channels])


def draw_weighted_index(cumulative_weights: np.ndarray, rng: np.random.Generator) -> int:
    return int(np.searchsorted(cumulative_weights, rng.random() * cumulative_weights[-1]))


def find_background_intervals(
    recording: Recording, before_s: float = 2, after_s: float = 5
) -> list[tuple[float, float]]:
    """Return the intervals that are at least `before_s` before and `after_s` after every seizure."""
    starts_s = [0, *(seizure[1] + after_s for seizure in recording.seizures)]
    ends_s = [*(seizure[0] - before_s for seizure in recording.seizures), recording.duration_s]
    return [(start_s, end_s) for start_s, end_s in zip(starts_s, ends_s, strict=True) if start_s < end_s]


def sample_clips(
    sources: Sequence[RecordingSource], max_count: int, rng: np.random.Generator, *, ictal: bool
) -> list[Clip]:
    """Return up to `max_count` seizure or background clips, divided as evenly as possible among persons."""
    locations_by_person: dict[str, list] = defaultdict(list)
    for index, source in enumerate(sources):
        recording = source.recording
        intervals = recording.seizures if ictal else find_background_intervals(recording)
        if len(choose_bipolar_montage(recording.channels)) >= 2:
            clip_ticks = _split_intervals(recording, intervals)
            locations_by_person[recording.person] += [(index, *ticks) for ticks in clip_ticks]
    ranked: list[tuple[float, tuple[int, ...]]] = []
    for locations in locations_by_person.values():
        ranks = rng.permutation(len(locations)) + rng.random(len(locations))
        ranked += zip(ranks.tolist(), locations, strict=True)
    selected = sorted(location for _, location in sorted(ranked)[:max_count])
    clips = (_read_clip(sources[index], *ticks) for index, *ticks in selected)
    return [clip for clip in clips if clip is not None]


def _split_intervals(recording: Recording, intervals: Sequence[Sequence]) -> Iterator[tuple[int, int, int]]:
    """Yield the segment index, first tick and stop tick of each clip within `intervals`."""
    for index, segment in enumerate(Segment(*times_s) for times_s in recording.segments_s):
        for start_s, end_s, *_ in intervals:
            first = max(0, int(np.ceil((start_s - segment.start_s) / TICK_S)))
            stop = min(segment.tick_count, int((end_s - segment.start_s) / TICK_S))
            length_s = (stop - first) * TICK_S
            if length_s >= _MIN_CLIP_S:
                edges = np.linspace(first, stop, int(np.ceil(length_s / _MAX_CLIP_S)) + 1).astype(int)
                yield from ((index, *ticks) for ticks in pairwise(edges.tolist()))


def _read_clip(source: RecordingSource, segment: int, first: int, stop: int) -> Clip | None:
    """Return ticks `first` to `stop` of a segment, or None if fewer than two channels are usable."""
    montage = choose_bipolar_montage(source.recording.channels)
    slopes, usable = read_slopes(source.open_signal(), montage, segment, first, stop)
    channels = np.flatnonzero(usable.mean(axis=1) >= _MIN_USABLE_FRACTION)
    if len(channels) < 2:
        return None
    is_usable_sample = np.repeat(usable[channels].any(axis=0), DECIMATED_TICK_SAMPLES)
    slopes = np.ascontiguousarray(slopes[channels][:, is_usable_sample])
    sample_count = slopes.shape[1] // DECIMATED_RATE_HZ * DECIMATED_RATE_HZ
    by_second = slopes[:, :sample_count].reshape(len(slopes), -1, DECIMATED_RATE_HZ)
    variances = np.cumsum(by_second - by_second.mean(axis=2, keepdims=True), axis=2).var(axis=2)
    powers = np.array([variances, by_second.var(axis=2)])
    return Clip(
        slopes=slopes,
        geometry=compute_geometry(tuple(montage[index] for index in channels)),
        person=source.recording.person,
        amplitude_uv=float(np.sqrt(np.median(variances))) + 1e-3,
        power_ratios=(powers / (np.median(powers, axis=2, keepdims=True) + 1e-6)).max(axis=1),
    )
