"""Simulated seizures, normal states and artefacts at 64 Hz, which training adds to real EEG.

Each `simulate_*` function returns (channels, samples), in units of the background's amplitude. Reordering the
random draws changes every seeded fit.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ictaflow.detectors.channelwise.descriptors import DECIMATED_RATE_HZ, MontageGeometry

MIN_FOCUS_CHANNELS = 8  # fewer channels cannot distinguish a focus from its surroundings
_MAX_HARMONIC_HZ = 30
_TEMPLATE_POINTS = 256
_TEMPLE_POSITIONS = np.array([(-4.5, 1), (4.5, 1)])


class SimulationContext(NamedTuple):
    """The montage, length and random generator of a simulation, with the primitives that simulators share."""

    geometry: MontageGeometry
    sample_count: int
    rng: np.random.Generator

    @property
    def time_s(self) -> np.ndarray:
        return np.arange(self.sample_count, dtype=np.float32) / DECIMATED_RATE_HZ

    @property
    def electrode_positions(self) -> np.ndarray:
        return self.geometry.electrode_positions

    @property
    def electrode_count(self) -> int:
        return len(self.electrode_positions)

    @property
    def channel_count(self) -> int:
        return len(self.geometry.montage)

    def draw_bernoulli(self, probability: float) -> bool:
        return self.rng.random() < probability

    def draw_log_uniform(self, low: float, high: float) -> float:
        """Return a draw from the log-uniform distribution between `low` and `high`."""
        return float(low * (high / low) ** self.rng.random())

    def generate_noise(self, row_count: int, low_hz: float, high_hz: float, slope: float = 0) -> np.ndarray:
        """Return band-limited noise (rows, samples) of unit variance, with amplitude spectrum f**slope."""
        bins_hz = np.fft.rfftfreq(self.sample_count, 1 / DECIMATED_RATE_HZ)[1:].astype(np.float32)
        response = bins_hz**slope / np.sqrt((1 + (low_hz / bins_hz) ** 6) * (1 + (bins_hz / high_hz) ** 6))
        white = (self.rng.random((row_count, 2 * len(bins_hz)), np.float32) - 0.5).view(np.complex64)
        spectrum = np.pad(white * response, ((0, 0), (1, 0)))
        return standardise(np.fft.irfft(spectrum, self.sample_count))

    def generate_drift(self, interval_s: float) -> np.ndarray:
        """Return (samples,), interpolated between standard normal draws every `interval_s`."""
        knots = self.rng.standard_normal(int(self.sample_count / DECIMATED_RATE_HZ / interval_s) + 2)
        return np.interp(self.time_s / interval_s, np.arange(len(knots)), knots).astype(np.float32)

    def generate_phase(self, first_hz: float, last_hz: float, jitter: float = 0) -> np.ndarray:
        """Return the phase (samples,), in cycles, of an exponential chirp with relative frequency `jitter`."""
        drift = np.exp(jitter * self.generate_drift(0.5))
        frequency_hz = np.geomspace(first_hz, last_hz, self.sample_count) * drift
        return (np.cumsum(frequency_hz) / DECIMATED_RATE_HZ + self.rng.random()).astype(np.float32)

    def sum_harmonics(self, cycles: np.ndarray, gains: np.ndarray, phases: np.ndarray) -> np.ndarray:
        """Return a periodic wave (samples,) of unit variance, without harmonics over `_MAX_HARMONIC_HZ`."""
        frequency_hz = (cycles[-1] - cycles[0]) * DECIMATED_RATE_HZ / self.sample_count
        orders = np.arange(1, len(gains) + 1)[: max(1, int(_MAX_HARMONIC_HZ / frequency_hz)), None]
        angles = (2 * np.pi * orders * (cycles % 1) + phases[: len(orders), None]).astype(np.float32)
        return standardise(gains[: len(orders)].astype(np.float32) @ np.sin(angles))

    def generate_bursts(self, interval_s: float, length_s: float) -> np.ndarray:
        """Return an envelope (samples,) of Gaussian pulses, on average `interval_s` apart."""
        duration_s = self.sample_count / DECIMATED_RATE_HZ
        centres_s = self.rng.uniform(0, duration_s, (1 + self.rng.poisson(duration_s / interval_s), 1))
        return gaussian(self.time_s - centres_s.astype(np.float32), length_s / 4).max(axis=0)

    def project_source(self, centre: np.ndarray | tuple[float, float], radius: float) -> np.ndarray:
        """Return the channel weights (channels, 1) of a Gaussian potential around `centre`, scaled to peak 1."""
        distance = np.linalg.norm(self.electrode_positions - centre, axis=1)
        gain_jitter = np.exp(0.15 * self.rng.standard_normal(len(distance)))
        return self.project_potentials(gaussian(distance, radius) * gain_jitter)

    def project_potentials(self, potentials: np.ndarray) -> np.ndarray:
        """Return the channel weights (channels, 1) of `potentials` (electrodes,), scaled to peak 1."""
        weights = self.geometry.derivation @ potentials
        return (weights / max(np.abs(weights).max(), 1e-9)).astype(np.float32)[:, None]

    def derive_channels(self, gains: np.ndarray, waves: np.ndarray) -> np.ndarray:
        """Return (channels, samples) from `gains` (electrodes,) and `waves` (electrodes, samples)."""
        return (self.geometry.derivation * gains).astype(np.float32) @ waves

    def draw_position(self) -> np.ndarray:
        """Return a grid position (2,) near a random electrode."""
        return self.rng.choice(self.electrode_positions) + 0.5 * self.rng.standard_normal(2)

    def draw_derivation_columns(self, count: int) -> np.ndarray:
        """Return the derivation matrix's columns (channels, count) for `count` random electrodes."""
        return self.geometry.derivation[:, self.rng.permutation(self.electrode_count)[:count]]


def gaussian(offset: np.ndarray, width: float) -> np.ndarray:
    return np.exp(-np.minimum(np.square(offset / width) / 2, 20))


def standardise(waves: np.ndarray) -> np.ndarray:
    """Return `waves` with zero mean and unit variance along the last axis."""
    waves = waves - waves.mean(axis=-1, keepdims=True)
    return waves / np.sqrt(np.vecdot(waves, waves)[..., None] / waves.shape[-1] + 1e-12)


def _draw_spike_wave_template(ctx: SimulationContext, frequency_hz: float) -> np.ndarray:
    """Return one cycle: a spike, sometimes doubled or followed by a trough, and a slow wave."""
    rng = ctx.rng
    phase = np.arange(_TEMPLATE_POINTS) / _TEMPLATE_POINTS

    def make_pulse(centre: float, width: float) -> np.ndarray:
        return gaussian((phase - centre + 0.5) % 1 - 0.5, width)

    width = ctx.draw_log_uniform(0.008, 0.025) * frequency_hz
    spike = make_pulse(0, width) - rng.uniform(0, 0.6) * ctx.draw_bernoulli(0.4) * make_pulse(
        0.1, 1.5 * width
    )
    if ctx.draw_bernoulli(0.15):
        spike += make_pulse(-0.17, width)
    if ctx.draw_bernoulli(0.5):
        slow_wave = rng.choice([-1, 1]) * make_pulse(rng.uniform(0.3, 0.6), rng.uniform(0.1, 0.22))
    else:
        slow_wave = np.sin(2 * np.pi * (phase + rng.random())) / 2
    return standardise(ctx.draw_log_uniform(0.6, 2.2) * spike + slow_wave).astype(np.float32)


def _repeat_template(template: np.ndarray, cycles: np.ndarray) -> np.ndarray:
    return template[(cycles * _TEMPLATE_POINTS).astype(int) % _TEMPLATE_POINTS]


def simulate_absence(ctx: SimulationContext) -> np.ndarray:
    """Return generalised spike-and-wave at about 3 Hz with a frontal maximum, which may slow down."""
    rng = ctx.rng
    first_hz = rng.uniform(2.5, 4.2)
    last_hz = first_hz * (1 if ctx.draw_bernoulli(0.25) else rng.uniform(0.6, 1))
    cycles = ctx.generate_phase(first_hz, last_hz, jitter=rng.choice([0, 0.03, 0.08]))
    template = _draw_spike_wave_template(ctx, first_hz)
    envelope = np.exp(rng.choice([0, 0.1, 0.2]) * ctx.generate_drift(1))
    rows = ctx.electrode_positions[:, 1]
    if ctx.draw_bernoulli(0.2):  # the same polarity in every channel
        gains = rng.uniform(rng.uniform(0.3, 1), 1, (ctx.channel_count, 1))
        waves = gains * _repeat_template(template, cycles)
    else:
        distance = np.linalg.norm(ctx.electrode_positions - (0, rng.uniform(1.5, 4)), axis=1)
        gains = (
            gaussian(distance, rng.uniform(2.5, 6)) if ctx.draw_bernoulli(0.7) else np.minimum(rows, 3) + 6
        )
        gains = gains * np.exp(rng.uniform(0, 0.2) * rng.standard_normal(len(rows)))
        lags = rng.uniform(0, 0.05) * ctx.draw_bernoulli(0.5) * rows + 1  # front-to-back propagation
        waves = ctx.derive_channels(gains, _repeat_template(template, cycles + lags[:, None]))
    return ctx.draw_log_uniform(1.3, 16) * waves / (waves.std(axis=1).max() + 1e-9) * envelope


def simulate_focal_seizure(ctx: SimulationContext) -> np.ndarray:
    """Return a smooth or spiky focal rhythm whose frequency changes and whose amplitude grows."""
    rng = ctx.rng
    is_spiky = ctx.draw_bernoulli(0.3)
    fast_hz = ctx.draw_log_uniform(3, 6 if is_spiky else 12)
    slow_hz = fast_hz * ctx.draw_log_uniform(0.35, 0.75)
    first_hz, last_hz = (slow_hz, fast_hz) if ctx.draw_bernoulli(0.15) else (fast_hz, slow_hz)
    cycles = ctx.generate_phase(first_hz, last_hz, jitter=rng.uniform(0.02, 0.08))
    template = _draw_spike_wave_template(ctx, fast_hz)
    gains = ctx.draw_log_uniform(0.1, 0.6) ** np.arange(5)
    phases = rng.uniform(0, 2 * np.pi, 5)
    centre = ctx.draw_position()
    waves = np.zeros((ctx.channel_count, ctx.sample_count), np.float32)
    for gain in (1, 0.6, 0.4):  # phase-lagged sources model propagation
        lagged = cycles + rng.uniform(0, 0.3) + 0.05 * ctx.generate_drift(0.7)
        wave = _repeat_template(template, lagged) if is_spiky else ctx.sum_harmonics(lagged, gains, phases)
        topography = ctx.project_source(centre + rng.standard_normal(2), rng.uniform(2, 3.5))
        waves += gain * topography * (wave * np.exp(0.25 * ctx.generate_drift(1)))
    growth = np.geomspace(rng.uniform(0.5, 1), 1, ctx.sample_count, dtype=np.float32)
    return ctx.draw_log_uniform(2, 6) * waves / (waves.std(axis=1).max() + 1e-9) * growth


def _mix_sources(ctx: SimulationContext, waves: np.ndarray, row: float, row_std: float) -> np.ndarray:
    """Return (channels, samples) from `waves` (sources, samples), on alternating sides near the grid's `row`."""
    sides = np.resize([-1, 1], len(waves))
    centres = [(side * ctx.rng.uniform(0, 3), ctx.rng.normal(row, row_std)) for side in sides]
    mixed = np.hstack([ctx.project_source(centre, ctx.rng.uniform(2, 4)) for centre in centres]) @ waves
    return mixed / (mixed.std(axis=1).max() + 1e-9)


def simulate_alpha(ctx: SimulationContext) -> np.ndarray:
    """Return an amplitude-modulated occipital alpha rhythm or central mu rhythm."""
    frequency_hz = ctx.rng.uniform(7.5, 12.5)
    waves = []
    for _ in range(4):
        cycles = ctx.generate_phase(frequency_hz, frequency_hz, jitter=ctx.rng.uniform(0.02, 0.07))
        waves.append(np.sin(2 * np.pi * cycles) * np.abs(1 + 0.6 * ctx.generate_drift(0.7)))
    return ctx.draw_log_uniform(1, 5) * _mix_sources(
        ctx, np.array(waves), -3.5 if ctx.draw_bernoulli(0.8) else 0, 0.7
    )


def simulate_drowsiness(ctx: SimulationContext) -> np.ndarray:
    """Return intermittent, bilateral theta activity."""
    frequency_hz = ctx.rng.uniform(3.5, 7)
    waves = ctx.generate_noise(6, frequency_hz * 0.8, frequency_hz * 1.1)
    waves *= np.exp(ctx.rng.uniform(0.3, 0.8) * ctx.generate_drift(1.5))
    return ctx.draw_log_uniform(0.8, 3) * _mix_sources(ctx, waves, 0, 2)


def simulate_sleep(ctx: SimulationContext) -> np.ndarray:
    """Return irregular slow activity, optionally with spindles and K-complexes."""
    rng = ctx.rng
    spectrum = (ctx.draw_log_uniform(0.4, 1.3), ctx.draw_log_uniform(2.5, 16), rng.uniform(-1.3, -0.5))
    widespread = _mix_sources(ctx, ctx.generate_noise(8, *spectrum), 1, 2.5)
    local = ctx.geometry.derivation @ ctx.generate_noise(ctx.electrode_count, *spectrum)
    modulation = np.exp(rng.uniform(0.1, 0.4) * ctx.generate_drift(2))
    waves = ctx.draw_log_uniform(0.7, 5) * (widespread + rng.uniform(0.1, 0.5) * local) * modulation
    if ctx.draw_bernoulli(0.6):
        frequency_hz = rng.uniform(11, 15)
        envelope = ctx.generate_bursts(ctx.draw_log_uniform(3, 10), rng.uniform(1, 2.5))
        cycles = np.array([ctx.generate_phase(frequency_hz, frequency_hz, 0.03) for _ in range(3)])
        waves += ctx.draw_log_uniform(0.3, 1.8) * _mix_sources(
            ctx, np.sin(2 * np.pi * cycles) * envelope, 0, 1.5
        )
    if ctx.draw_bernoulli(0.4):
        complexes = np.gradient(ctx.generate_bursts(ctx.draw_log_uniform(4, 15), rng.uniform(0.5, 1.2)))
        waves += ctx.draw_log_uniform(1, 3) * _mix_sources(ctx, complexes[None], 1.5, 1)
    return waves


def _draw_electrode_count(ctx: SimulationContext) -> int:
    """Return a log-uniform count from one to all electrodes."""
    return int(ctx.draw_log_uniform(1, ctx.electrode_count + 1))


def _draw_topography(ctx: SimulationContext) -> np.ndarray:
    """Return the channel weights (channels, 1) of an external source that affects some or all electrodes."""
    rng = ctx.rng
    variant = rng.random()
    if variant < 0.3:
        return ctx.project_potentials(rng.standard_normal(ctx.electrode_count))
    if variant < 0.5:
        return rng.uniform(rng.uniform(-1, 1), 1, (ctx.channel_count, 1))
    if variant < 0.75:
        return ctx.project_source(ctx.draw_position(), rng.uniform(1, 4))
    derivation = ctx.draw_derivation_columns(_draw_electrode_count(ctx))
    return derivation @ rng.uniform(0.4, 1, (derivation.shape[1], 1))


def _draw_local_topography(ctx: SimulationContext) -> np.ndarray:
    """Return the channel weights (channels, 1) of an external source that affects neighbouring electrodes."""
    if ctx.draw_bernoulli(0.4):
        return ctx.project_source(ctx.draw_position(), ctx.rng.uniform(1, 3))
    distance = np.linalg.norm(ctx.electrode_positions - ctx.draw_position(), axis=1)
    is_affected = distance.argsort().argsort() < ctx.rng.integers(2, 7)
    return ctx.project_potentials(is_affected * ctx.rng.uniform(ctx.rng.random(), 1, len(distance)))


def simulate_open_lead(ctx: SimulationContext) -> np.ndarray:
    """Return broadband noise on some or all electrodes."""
    count = _draw_electrode_count(ctx) if ctx.draw_bernoulli(0.7) else ctx.electrode_count
    derivation = ctx.draw_derivation_columns(count)
    slope = 0 if ctx.draw_bernoulli(0.5) else ctx.rng.uniform(-1, 0.5)
    return ctx.draw_log_uniform(1, 40) * derivation @ ctx.generate_noise(derivation.shape[1], 0.3, 40, slope)


def simulate_electrode_movement(ctx: SimulationContext) -> np.ndarray:
    """Return large, irregular low-frequency deflections, continuous or in bursts."""
    source_count = int(ctx.draw_log_uniform(1, 12))
    high_hz = ctx.draw_log_uniform(0.6, 6)
    low_hz = high_hz * ctx.draw_log_uniform(0.05, 0.6)
    waves = ctx.generate_noise(source_count, low_hz, high_hz, ctx.rng.uniform(-1, 0))
    if ctx.draw_bernoulli(0.3):
        waves = ctx.generate_noise(source_count, 0.1, 40, slope=-1)
    if ctx.draw_bernoulli(0.5):
        waves *= np.exp(ctx.rng.uniform(0.3, 1) * ctx.generate_drift(ctx.draw_log_uniform(0.5, 3)))
    derivation = ctx.draw_derivation_columns(source_count)
    if ctx.draw_bernoulli(0.5):
        potentials = ctx.rng.standard_normal((ctx.electrode_count, source_count))
        derivation = ctx.geometry.derivation @ potentials / 2
    return ctx.draw_log_uniform(2, 50) * derivation @ waves[: derivation.shape[1]]


def simulate_cable_pull(ctx: SimulationContext) -> np.ndarray:
    """Return very large bursts on many electrodes, as when a cap is pulled or removed."""
    rng, count = ctx.rng, ctx.electrode_count
    waves = ctx.generate_noise(count, 0.5, ctx.draw_log_uniform(4, 40), rng.uniform(-1.2, -0.3))
    waves *= np.exp(rng.uniform(0, 1) * ctx.generate_noise(count, 0.2, 3))
    waves += rng.uniform(0, 1.5) * rng.standard_normal((count, 1), np.float32) * waves[0]
    gains = np.exp(rng.standard_normal(count, np.float32))
    envelope = ctx.generate_bursts(ctx.draw_log_uniform(3, 15), ctx.draw_log_uniform(1, 10))
    return ctx.draw_log_uniform(5, 150) * (ctx.geometry.derivation * gains) @ waves * envelope


def simulate_electrode_pops(ctx: SimulationContext) -> np.ndarray:
    """Return steps with exponential decay on some electrodes."""
    derivation = ctx.draw_derivation_columns(_draw_electrode_count(ctx))
    source_count = 1 if ctx.draw_bernoulli(0.3) else derivation.shape[1]
    rate = ctx.draw_log_uniform(0.2, 3) * ctx.time_s[1]
    shape = (source_count, ctx.sample_count)
    steps = (ctx.rng.random(shape) < rate) * ctx.rng.standard_normal(shape)
    decay = np.exp(-ctx.time_s / ctx.draw_log_uniform(0.05, 2))
    waves = np.fft.irfft(np.fft.rfft(steps) * np.fft.rfft(decay), ctx.sample_count)
    return (
        ctx.draw_log_uniform(5, 60) * derivation @ (waves * ctx.rng.uniform(0.2, 1, (derivation.shape[1], 1)))
    )


def simulate_machine_rhythm(ctx: SimulationContext) -> np.ndarray:
    """Return a constant rhythm: a sine, a square or sawtooth wave, or a few random harmonics."""
    rng = ctx.rng
    frequency_hz = ctx.draw_log_uniform(1, 25) if ctx.draw_bernoulli(0.5) else rng.uniform(2, 9)
    orders = np.arange(1, 16)
    phases = np.zeros(len(orders))
    variant = rng.random()
    if variant < 0.35:
        gains = (orders == 1).astype(float)
    elif variant < 0.5:
        gains = orders % 2 / orders ** rng.choice([1, 2])
    elif variant < 0.6:
        gains = 1 / orders
    else:
        gains = rng.uniform(0.1, 0.6) ** (orders - 1) * (orders <= rng.integers(2, 6))
        phases = rng.uniform(0, 2 * np.pi, len(orders)) * ctx.draw_bernoulli(0.6)
    cycles = ctx.generate_phase(frequency_hz, frequency_hz)
    waves = _draw_topography(ctx) * ctx.sum_harmonics(cycles, gains, phases)
    if ctx.draw_bernoulli(0.35):  # a quadrature component varies the phase between channels
        waves = waves + _draw_topography(ctx) * ctx.sum_harmonics(cycles + 0.25, gains, phases)
    return ctx.draw_log_uniform(0.8, 30) * waves


def simulate_patting(ctx: SimulationContext) -> np.ndarray:
    """Return smooth or ringing pulses at a constant rate of 0.8 to 5 Hz."""
    rng = ctx.rng
    frequency_hz = ctx.draw_log_uniform(0.8, 5)
    cycles = ctx.generate_phase(frequency_hz, frequency_hz, jitter=rng.choice([0, 0.03, 0.08]))
    variant = rng.random()
    if variant < 0.35:
        pulses = gaussian(cycles % 1 - 0.5, max(0.03 * frequency_hz, rng.uniform(0.04, 0.25)))
    elif variant < 0.6:
        pulses = np.maximum(0, np.sin(2 * np.pi * cycles)) ** rng.integers(1, 5)
    else:
        elapsed_s = cycles % 1 / frequency_hz
        pulses = np.exp(-elapsed_s / ctx.draw_log_uniform(0.04, 0.25))
        if variant < 0.85:
            pulses *= np.sin(2 * np.pi * ctx.draw_log_uniform(2, 12) * elapsed_s)
    pulses = standardise(pulses * np.exp(rng.choice([0, 0.1, 0.3]) * ctx.generate_drift(1 / frequency_hz)))
    if ctx.draw_bernoulli(0.2):
        pulses = standardise(np.gradient(pulses))
    topography = _draw_local_topography(ctx) if ctx.draw_bernoulli(0.65) else _draw_topography(ctx)
    return ctx.draw_log_uniform(1.5, 30) * topography * pulses


def _generate_emg(ctx: SimulationContext, positions: np.ndarray) -> np.ndarray:
    distance = np.linalg.norm(ctx.electrode_positions[:, None] - positions, axis=2).min(axis=1)
    gains = gaussian(distance - distance.min(), ctx.draw_log_uniform(0.8, 5))
    low_hz = ctx.draw_log_uniform(5, 25) if ctx.draw_bernoulli(0.7) else 0.5
    if ctx.draw_bernoulli(0.2):
        return ctx.project_potentials(gains) * ctx.generate_noise(1, low_hz, 40)
    emg = ctx.generate_noise(len(gains), low_hz, 40)
    if ctx.draw_bernoulli(0.3):  # tremor or synchronised motor units
        frequency_hz = ctx.draw_log_uniform(5, 25)
        emg += ctx.rng.uniform(0.5, 2) * ctx.generate_noise(1, frequency_hz * 0.9, frequency_hz * 1.05)
    return ctx.derive_channels(gains, emg)


def simulate_chewing(ctx: SimulationContext) -> np.ndarray:
    """Return rhythmic temporal EMG bursts, optionally with a glossokinetic slow wave."""
    rng = ctx.rng
    frequency_hz = ctx.draw_log_uniform(0.7, 2.8)
    cycles = ctx.generate_phase(frequency_hz, frequency_hz, jitter=rng.choice([0, 0.05, 0.12]))
    bursts = gaussian(cycles % 1 - 0.5, rng.uniform(0.06, 0.22))
    if ctx.draw_bernoulli(0.3):
        bursts = (bursts > 0.5).astype(np.float32)
    waves = _generate_emg(ctx, _TEMPLE_POSITIONS) * bursts
    if ctx.draw_bernoulli(0.65):
        topography = ctx.project_source(_TEMPLE_POSITIONS[0], 2)
        topography = topography + rng.choice([-1, 1]) * ctx.project_source(_TEMPLE_POSITIONS[1], 2)
        slow_wave = (
            np.sin(2 * np.pi * (cycles + rng.random())) if ctx.draw_bernoulli(0.6) else standardise(bursts)
        )
        gains = ctx.draw_log_uniform(0.15, 2) * (
            topography if ctx.draw_bernoulli(0.7) else _draw_topography(ctx)
        )
        waves = waves + gains * slow_wave
    return ctx.draw_log_uniform(1, 20) * waves


def simulate_muscle_tension(ctx: SimulationContext) -> np.ndarray:
    envelope = np.exp(ctx.rng.uniform(0, 0.7) * ctx.generate_drift(ctx.draw_log_uniform(0.5, 4)))
    positions = _TEMPLE_POSITIONS if ctx.draw_bernoulli(0.4) else ctx.draw_position()[None]
    return ctx.draw_log_uniform(0.5, 10) * _generate_emg(ctx, positions) * envelope


def simulate_spike_trains(ctx: SimulationContext) -> np.ndarray:
    """Return trains of narrow spikes: motor units under single electrodes, or ECG on any."""
    if ctx.draw_bernoulli(0.2):
        frequency_hz = ctx.draw_log_uniform(0.8, 2.2)
        cycles = ctx.generate_phase(frequency_hz, frequency_hz, 0.03)
        beats = gaussian(cycles % 1 - 0.5, ctx.draw_log_uniform(0.008, 0.025) * frequency_hz)
        return ctx.draw_log_uniform(0.3, 3) * _draw_topography(ctx) * standardise(beats)
    return np.sum([_generate_motor_unit(ctx) for _ in range(ctx.rng.choice([1, 1, 2, 3]))], axis=0)


def _generate_motor_unit(ctx: SimulationContext) -> np.ndarray:
    frequency_hz = ctx.draw_log_uniform(2.5, 14)
    last_hz = frequency_hz * ctx.draw_log_uniform(0.7, 1.4)
    cycles = ctx.generate_phase(frequency_hz, last_hz, jitter=ctx.draw_log_uniform(0.03, 0.3))
    spikes = gaussian(cycles % 1 - 0.5, ctx.draw_log_uniform(0.008, 0.025) * frequency_hz)
    spikes *= np.exp(ctx.rng.uniform(0, 0.5) * ctx.generate_drift(1 / frequency_hz))
    if ctx.draw_bernoulli(0.5):  # exponential decay, as after a high-pass filter
        spikes = np.convolve(spikes, np.exp(-ctx.time_s[:16] / ctx.draw_log_uniform(0.02, 0.08)), "same")
    return ctx.draw_log_uniform(0.7, 15) * _draw_single_contact(ctx) * standardise(spikes)


def _draw_single_contact(ctx: SimulationContext) -> np.ndarray:
    """Return the channel weights (channels, 1) of one electrode, or of one channel as at the end of a chain."""
    one_channel = np.eye(ctx.channel_count, 1, -int(ctx.rng.integers(ctx.channel_count)))
    return ctx.draw_derivation_columns(1) if ctx.draw_bernoulli(0.75) else one_channel


def simulate_electrode_rhythm(ctx: SimulationContext) -> np.ndarray:
    """Return a rhythm on one electrode. Its frequency changes only with `MIN_FOCUS_CHANNELS` or more."""
    rng = ctx.rng
    is_dense = ctx.channel_count >= MIN_FOCUS_CHANNELS
    frequency_hz = ctx.draw_log_uniform(1.5, 14)
    last_hz = frequency_hz * (ctx.draw_log_uniform(0.4, 1.3) if is_dense and ctx.draw_bernoulli(0.5) else 1)
    cycles = ctx.generate_phase(frequency_hz, last_hz, jitter=rng.choice([0, 0.02, 0.06]) * is_dense)
    gains = (rng.uniform(0.1, 0.7) * ctx.draw_bernoulli(0.6)) ** np.arange(6)
    wave = ctx.sum_harmonics(cycles, gains, rng.uniform(0, 2 * np.pi, 6))
    wave *= np.exp(rng.choice([0, 0.2]) * is_dense * ctx.generate_drift(1.5))
    return ctx.draw_log_uniform(1.5, 30) * _draw_single_contact(ctx) * wave


def simulate_blinks(ctx: SimulationContext) -> np.ndarray:
    """Return single blinks or eyelid flutter."""
    if ctx.draw_bernoulli(0.6):
        wave = 4 * ctx.generate_bursts(ctx.draw_log_uniform(0.5, 4), ctx.draw_log_uniform(0.2, 0.6))
    else:
        frequency_hz = ctx.draw_log_uniform(1, 6)
        cycles = ctx.generate_phase(frequency_hz, frequency_hz, 0.15)
        wave = standardise(gaussian(cycles % 1 - 0.5, 0.17) * np.exp(0.4 * ctx.generate_drift(0.5)))
    rows = ctx.electrode_positions[:, 1]
    proximity = gaussian(4 - rows, 1.5).max()  # low if the montage has no frontal electrode
    return ctx.draw_log_uniform(1.5, 10) * proximity * ctx.project_potentials(np.exp(rows / 1.4)) * wave


# Simulators with their relative probabilities.
SimulatorWeights = Mapping[Callable[[SimulationContext], np.ndarray], float]
SEIZURE_SIMULATORS: SimulatorWeights = {simulate_absence: 3, simulate_focal_seizure: 1}
STATE_SIMULATORS: SimulatorWeights = {simulate_alpha: 1, simulate_drowsiness: 0.6, simulate_sleep: 2.2}
ARTEFACT_SIMULATORS: SimulatorWeights = {
    simulate_open_lead: 0.8,
    simulate_electrode_movement: 1.2,
    simulate_cable_pull: 0.8,
    simulate_electrode_pops: 0.6,
    simulate_machine_rhythm: 2.6,
    simulate_patting: 3.3,
    simulate_chewing: 1.2,
    simulate_muscle_tension: 1.6,
    simulate_electrode_rhythm: 1.2,
    simulate_spike_trains: 1.8,
    simulate_blinks: 0.8,
}
