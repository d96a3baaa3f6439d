"""Augmented training examples, mixed from real clips and simulated waves.

Each sample fixes one person, montage and baseline, and yields six augmented 28 s segments. Both classes get the
same baselines, artefacts and state changes, and seizures are added to every person's background. So the lab, the
position in a file and a missing baseline do not predict the label.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from ictaflow.detectors.channelwise import descriptors, inputs, simulators
from ictaflow.detectors.channelwise.clips import Clip, ClipLibrary, draw_weighted_index
from ictaflow.detectors.channelwise.descriptors import DECIMATED_RATE_HZ, HOP_SAMPLES, MontageGeometry
from ictaflow.detectors.channelwise.network import WindowBatch
from ictaflow.detectors.channelwise.settings import AugmentationSettings
from ictaflow.detectors.channelwise.simulators import (
    ARTEFACT_SIMULATORS,
    SEIZURE_SIMULATORS,
    STATE_SIMULATORS,
    SimulationContext,
)
from ictaflow.progress import track_progress

_SEGMENT_COUNT = 6
_SEGMENT_HOPS = 14
_SEGMENT_SAMPLES = _SEGMENT_HOPS * HOP_SAMPLES
_SIMULATED_SAMPLES = _SEGMENT_SAMPLES + HOP_SAMPLES  # a fast FFT length
_FADE_SAMPLES = DECIMATED_RATE_HZ // 2
_SELECTED_WINDOWS = 6  # per segment; more would be near duplicates
_FLUX_ROWS = [row for row, name in enumerate(descriptors.DESCRIPTOR_NAMES) if name.endswith("flux")]

IirFilter = tuple[np.ndarray, np.ndarray]  # numerator and denominator


class Examples(NamedTuple):
    batch: WindowBatch
    labels: np.ndarray  # (windows,): True for seizure, or a soft label from 0 to 1

    @classmethod
    def concatenate(cls, parts: Sequence[Examples]) -> Examples:
        rows = np.concatenate([np.ascontiguousarray(part.batch.rows) for part in parts])
        counts = np.concatenate([part.batch.channel_counts for part in parts])
        return cls(WindowBatch(rows, counts), np.concatenate([part.labels for part in parts]))

    def select_windows(self, indices: np.ndarray, first_rows: np.ndarray | None = None) -> Examples:
        return Examples(self.batch.select_windows(indices, first_rows), self.labels[indices])


def generate_examples(
    library: ClipLibrary, settings: AugmentationSettings, sample_count: int, rng: np.random.Generator
) -> Examples:
    """Return the labelled windows of `sample_count` augmented samples."""
    progress = track_progress(range(sample_count), "augmented samples")
    generators = (AugmentedSampleGenerator(library, settings, rng) for _ in progress)
    return Examples.concatenate([_extract_examples(generator, rng) for generator in generators])


class AugmentedSampleGenerator:
    """Generates the baseline blocks and the segments of one sample, as slopes (channels, samples)."""

    def __init__(
        self, library: ClipLibrary, settings: AugmentationSettings, rng: np.random.Generator
    ) -> None:
        self._library = library
        self._settings = settings
        self._rng = rng
        is_patient = bool(library.seizures.clips) and rng.random() < settings.patients
        anchor = (library.seizures if is_patient else library.background).draw_clip(rng)
        is_reduced = rng.random() < settings.few_channels
        self.geometry = _draw_channel_subset(anchor.geometry, rng) if is_reduced else anchor.geometry
        self._ctx = ctx = SimulationContext(self.geometry, _SIMULATED_SAMPLES, rng)
        self._seizures = library.seizures.find_clips(anchor.person, self.geometry)
        background = library.background.find_clips(anchor.person, self.geometry)
        self._background = background or [library.background.draw_clip(rng)]
        self._reference_clip = self._choose_clip(self._background) if is_patient else anchor
        self._speed = ctx.draw_log_uniform(0.92, 1.12)
        self._amplifier_filter = draw_amplifier_filter(ctx)
        self._person_filter = draw_person_filter(ctx) if ctx.draw_bernoulli(settings.dispositions) else None
        self._gains = np.exp(0.15 * rng.standard_normal((ctx.channel_count, 1), np.float32))
        self._persistent_slopes = np.zeros((ctx.channel_count, _SEGMENT_SAMPLES), np.float32)
        if ctx.draw_bernoulli(settings.lasting):
            self._persistent_slopes = self._simulate(
                ARTEFACT_SIMULATORS if ctx.draw_bernoulli(0.5) else STATE_SIMULATORS, max_ratio=3
            )

    def generate_baseline_blocks(self) -> list[np.ndarray]:
        """Return up to `SUFFICIENT_BLOCKS` blocks, of the person's background or of their seizures."""
        ctx = self._ctx
        if ctx.draw_bernoulli(self._settings.no_baseline):
            return []
        is_ictal = self._seizures and ctx.draw_bernoulli(self._settings.seizure_baseline)
        length = inputs.WINDOWS_PER_BLOCK * HOP_SAMPLES
        max_count = inputs.BLOCK_COUNT_CAP
        count = max_count if ctx.draw_bernoulli(0.7) else ctx.rng.integers(1, max_count)
        if is_ictal:
            blocks = [self._crop(self._choose_clip(self._seizures), length) for _ in range(count)]
        else:
            blocks = [self._draw_background(length) for _ in range(count)]
        return [self._apply_recording_effects(slopes) for slopes in blocks]

    def generate_segment(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a segment's slopes, and whether each of its samples is seizure."""
        ctx, settings = self._ctx, self._settings
        slopes = self._draw_background(_SEGMENT_SAMPLES, prefer_artefacts=ctx.draw_bernoulli(0.4))
        if ctx.draw_bernoulli(0.25):
            slopes *= ctx.draw_log_uniform(0.6, 1.8)
        is_ictal = self._add_seizure(slopes) > 0.5
        # Seizures get fewer and weaker disturbances, since a hidden seizure would not have been labelled.
        divisor, max_gain, max_ratio = (2.5, 1, 2) if is_ictal.any() else (1, 3, np.inf)
        if ctx.draw_bernoulli(settings.borrowed_background / divisor):
            clip = self._library.background.draw_clip(self._rng)
            clip = clip.flip_front_to_back() if ctx.draw_bernoulli(0.3) else clip
            gain = ctx.draw_log_uniform(0.4, max_gain) * self._reference_clip.amplitude_uv / clip.amplitude_uv
            added = gain * self._crop(clip, _SEGMENT_SAMPLES, prefer_artefacts=True)
            slopes += added * self._draw_envelope(_SEGMENT_SAMPLES)
        for weights, probability in (
            (ARTEFACT_SIMULATORS, settings.artefacts),
            (STATE_SIMULATORS, settings.states),
        ):
            if ctx.draw_bernoulli(probability / divisor):
                envelope = self._draw_envelope(ctx.draw_log_uniform(10, 100) * DECIMATED_RATE_HZ)
                slopes += self._simulate(weights, max_ratio) * envelope
        return self._apply_recording_effects(slopes), is_ictal

    def _add_seizure(self, slopes: np.ndarray) -> np.ndarray:
        """Add a real, a simulated or no seizure to `slopes` in place, and return its envelope (samples,)."""
        ctx, library = self._ctx, self._library
        if self._seizures and ctx.draw_bernoulli(self._settings.own_seizures):
            return self._crossfade(slopes, self._choose_clip(self._seizures), gain=1, depth=1)
        if library.transferable_seizures.clips and ctx.draw_bernoulli(self._settings.borrowed_seizures):
            clip = library.transferable_seizures.draw_clip(self._rng)
            background = library.background.find_clips(clip.person, clip.geometry)
            level_uv = self._choose_clip(background).amplitude_uv if background else clip.amplitude_uv / 2
            gain = self._reference_clip.amplitude_uv / min(level_uv, clip.amplitude_uv / 1.3)
            clip = clip.flip_front_to_back() if ctx.draw_bernoulli(0.3) else clip
            return self._crossfade(slopes, clip, gain, depth=0.8)
        if ctx.draw_bernoulli(self._settings.simulated_seizures):
            length = ctx.draw_log_uniform(6, 30) * DECIMATED_RATE_HZ
            envelope = self._draw_envelope(length, ongoing_probability=0.25)
            slopes += self._simulate(SEIZURE_SIMULATORS) * envelope
            return envelope
        return np.zeros(_SEGMENT_SAMPLES)

    def _crossfade(self, slopes: np.ndarray, clip: Clip, gain: float, depth: float) -> np.ndarray:
        """Replace the fraction `depth` of the power of `slopes` by a seizure `clip`; return its envelope."""
        ctx = self._ctx
        speed = self._speed * ctx.draw_log_uniform(0.72, 1.35)
        envelope = self._draw_envelope(clip.slopes.shape[1] / speed)
        indices = np.flatnonzero(envelope)
        active = slice(indices[0], indices[-1] + 1)
        if active.start > 0 and ctx.draw_bernoulli(0.6):  # include the seizure's real onset
            seizure = clip.resample(self.geometry, 0, len(indices), speed)
        else:
            seizure = self._crop(clip, len(indices), speed)
        seizure[:, 1:] += self._rng.uniform(-0.3, 0.5) * seizure[:, :-1]
        seizure *= gain * ctx.draw_log_uniform(0.6, 1.3)
        fraction = depth * envelope[active]
        if ctx.channel_count >= simulators.MIN_FOCUS_CHANNELS and ctx.draw_bernoulli(self._settings.focal):
            fraction = fraction * self._draw_focal_weights(seizure, slopes)
        slopes[:, active] = np.sqrt(1 - fraction) * slopes[:, active] + np.sqrt(fraction) * seizure
        return envelope

    def _draw_focal_weights(self, seizure: np.ndarray, background: np.ndarray) -> np.ndarray:
        """Return weights (channels, 1) that decay with distance from the channel where `seizure` is clearest.

        Most labelled seizures have spread, so without this a small focus would be learnt as background.
        """
        ratios = np.abs(seizure).mean(axis=1) / (np.abs(background).mean(axis=1) + 1e-6)
        amplitudes = np.abs(seizure[:, :-2] + seizure[:, 1:-1] + seizure[:, 2:]).mean(axis=1)  # without EMG
        positions = self.geometry.channel_positions
        distances = np.linalg.norm(positions - positions[np.argmax(ratios * amplitudes)], axis=1)
        return simulators.gaussian(distances, self._rng.uniform(1.3, 3))[:, None]

    def _draw_envelope(self, length: float, ongoing_probability: float = 0.45) -> np.ndarray:
        """Return a trapezoid (samples,) of `length` samples, which starts in the segment or is ongoing."""
        is_ongoing = self._ctx.draw_bernoulli(ongoing_probability)
        start = 0 if is_ongoing else int(self._rng.integers(HOP_SAMPLES, _SEGMENT_SAMPLES - 4 * HOP_SAMPLES))
        samples = np.arange(_SEGMENT_SAMPLES, dtype=np.float32)
        fade_in = (samples - start + 1) / _FADE_SAMPLES if start else 1
        return np.clip(np.minimum(fade_in, (start + length - samples) / _FADE_SAMPLES), 0, 1)

    def _draw_background(self, length: int, prefer_artefacts: bool = False) -> np.ndarray:
        """Return slopes from the reference clip or another of the person's, which may be in another state."""
        clip = self._reference_clip if self._ctx.draw_bernoulli(0.6) else self._choose_clip(self._background)
        slopes = self._crop(clip, length, prefer_artefacts=prefer_artefacts)
        return lfilter(*self._person_filter, slopes).astype(np.float32) if self._person_filter else slopes

    def _crop(
        self, clip: Clip, length: int, speed: float | None = None, prefer_artefacts: bool = False
    ) -> np.ndarray:
        """Return `length` samples from a random start. `prefer_artefacts` favours seconds of high power."""
        speed = speed or self._speed
        max_start = max(0, clip.slopes.shape[1] - length * speed)
        start = self._rng.random() * max_start
        if prefer_artefacts:
            ratios = clip.power_ratios[self._rng.integers(2)]
            peak_s = np.argmax(ratios * self._rng.exponential(size=len(ratios)))
            start = np.clip(peak_s * DECIMATED_RATE_HZ - self._rng.uniform(0.3, 0.8) * length, 0, max_start)
        return clip.resample(self.geometry, int(start), length, speed)

    def _simulate(self, weights: simulators.SimulatorWeights, max_ratio: float = np.inf) -> np.ndarray:
        """Return the slopes of a random simulator, at most `max_ratio` times the background's amplitude."""
        simulate = list(weights)[draw_weighted_index(np.cumsum(list(weights.values())), self._rng)]
        waves = simulate(self._ctx)[:, : _SEGMENT_SAMPLES + 1].astype(np.float32, copy=False)
        slopes = np.diff(waves) * self._reference_clip.amplitude_uv
        if max_ratio < np.inf:
            slope_ratio = slopes.std(axis=1).max() / self._reference_clip.slopes[:, :_SEGMENT_SAMPLES].std()
            slopes *= min(1, max_ratio / max(waves.std(axis=1).max(), slope_ratio, 1e-9))
        return slopes

    def _apply_recording_effects(self, slopes: np.ndarray) -> np.ndarray:
        """Return `slopes` with the sample's persistent disturbance, amplifier filter and channel gains."""
        slopes += self._persistent_slopes[:, : slopes.shape[1]]
        return lfilter(*self._amplifier_filter, slopes).astype(np.float32) * self._gains

    def _choose_clip(self, clips: Sequence[Clip]) -> Clip:
        return clips[int(self._rng.integers(len(clips)))]


def _draw_channel_subset(geometry: MontageGeometry, rng: np.random.Generator) -> MontageGeometry:
    """Return a subset of two or more channels; mostly a few symmetric pairs, as on wearables."""
    order = rng.permutation(len(geometry.montage))
    if rng.random() < 0.6:
        if rng.random() < 0.5:  # the most lateral channels first
            order = order[np.argsort(-np.abs(geometry.channel_positions[order, 0]), kind="stable")]
        indices = order[: rng.choice([1, 1, 2, 4])]
        indices = np.union1d(indices, geometry.contralateral[indices])
    else:
        indices = np.sort(order[: rng.integers(2, len(order) + 1)])
    montage = tuple(geometry.montage[index] for index in indices)
    return descriptors.compute_geometry(montage) if len(montage) >= 2 else geometry


def draw_amplifier_filter(ctx: SimulationContext) -> IirFilter:
    """Return a random spectral tilt and high-pass filter, to model differences between labs."""
    tilt = np.array([1, ctx.rng.uniform(-0.35, 0.35)])
    return _append_high_pass(tilt, np.ones(1), cutoff_hz=ctx.draw_log_uniform(0.1, 2.5))


def draw_person_filter(ctx: SimulationContext) -> IirFilter:
    """Return a random high-pass filter and a resonance about 1 Hz wide, to model differences between persons."""
    cutoff_hz, peak_hz, peak_gain = (
        ctx.draw_log_uniform(0.5, 4),
        ctx.rng.uniform(6, 13),
        ctx.draw_log_uniform(1, 4),
    )
    cosine = np.cos(2 * np.pi * peak_hz / DECIMATED_RATE_HZ)
    radii = (np.exp(-np.pi * width_hz / DECIMATED_RATE_HZ) for width_hz in (peak_gain, 1))
    numerator, denominator = (np.array([1, -2 * radius * cosine, radius**2]) for radius in radii)
    return _append_high_pass(numerator, denominator, cutoff_hz)


def _append_high_pass(numerator: np.ndarray, denominator: np.ndarray, cutoff_hz: float) -> IirFilter:
    pole = np.exp(-2 * np.pi * cutoff_hz / DECIMATED_RATE_HZ)
    return np.convolve(numerator, np.array([1, -1]) * (1 + pole) / 2), np.convolve(denominator, [1, -pole])


def _extract_examples(generator: AugmentedSampleGenerator, rng: np.random.Generator) -> Examples:
    """Return some windows of each of a sample's segments, with the inputs that they would have after a gap."""
    slopes, is_ictal = zip(*(generator.generate_segment() for _ in range(_SEGMENT_COUNT)), strict=True)
    features = descriptors.compute_channel_descriptors(np.hstack(slopes), generator.geometry)
    features[_FLUX_ROWS, ::_SEGMENT_HOPS] = 0
    # Unusable windows before each segment keep the previous segment out of its moving statistics.
    offsets = np.arange(1 - inputs.RECENT_WINDOW_COUNT, _SEGMENT_HOPS - 1)
    segments = np.arange(_SEGMENT_COUNT)[:, None]
    padded = features.take((_SEGMENT_HOPS * segments + offsets).ravel(), axis=1)
    usable = np.repeat(np.tile(offsets >= 0, _SEGMENT_COUNT)[:, None], features.shape[2], axis=1)
    all_inputs = inputs.build_network_inputs(padded, usable, _compute_baseline(generator), generator.geometry)
    hop_fractions = np.reshape(is_ictal, (_SEGMENT_COUNT, _SEGMENT_HOPS, HOP_SAMPLES)).mean(axis=2)
    ictal_fractions = (hop_fractions[:, :-1] + hop_fractions[:, 1:]) / 2
    # Prefer unambiguous windows, and late ones, whose moving statistics are complete as in a real recording.
    history = np.minimum(np.arange(_SEGMENT_HOPS - 1) + 2, inputs.RECENT_WINDOW_COUNT)
    weights = history * ((ictal_fractions == 0) + 2.5 * (ictal_fractions > 0.7)) + 1e-9
    indices = np.argsort(rng.exponential(size=weights.shape) / weights)[:, :_SELECTED_WINDOWS]
    selected = all_inputs.take((len(offsets) * segments + indices).ravel(), axis=1)
    batch = WindowBatch.from_dense(selected, np.ones(selected.shape[1:], bool))
    return Examples(batch, np.take_along_axis(ictal_fractions, indices, axis=1).ravel() > 0.5)


def _compute_baseline(generator: AugmentedSampleGenerator) -> inputs.Baseline:
    blocks = generator.generate_baseline_blocks()
    if not blocks:
        summaries = np.empty((inputs.SUMMARY_SIZE, 0, len(generator.geometry.montage)), np.float32)
        return inputs.compute_baselines(summaries, np.array([[-1]]))
    slopes = np.hstack([*blocks, blocks[0][:, :HOP_SAMPLES]])  # the last window needs one more hop
    features = descriptors.compute_channel_descriptors(slopes, generator.geometry)
    summaries = inputs.summarise_blocks(features, np.ones(features.shape[1:], bool))
    return inputs.compute_baselines(summaries, np.arange(len(blocks))[None])
