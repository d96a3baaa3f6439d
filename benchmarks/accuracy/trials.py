"""Simulated absences and artefacts for testing, in microvolts on referential electrodes at 256 Hz.

They share no code with the simulators that training uses, whose shapes and fields differ. Each function takes the
electrodes' names, the times, a generator, an amplitude and a frequency, and returns (electrodes, samples).
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.signal import butter, sawtooth, sosfilt, square

RATE_HZ = 256

_ABSENCE_GAINS = {"FP": 0.8, "AF": 0.9, "F": 1.0, "FC": 0.85, "C": 0.7, "T": 0.4, "P": 0.4, "O": 0.2}
_NEIGHBOURHOODS = (("T7", "P7", "O1"), ("P8", "O2", "P4"), ("F7", "T7"), ("O1", "O2", "P7", "P8"))


def _band_pass(noise: np.ndarray, low_hz: float, high_hz: float) -> np.ndarray:
    filtered = sosfilt(butter(3, (low_hz, high_hz), "band", fs=RATE_HZ, output="sos"), noise)
    return filtered / filtered.std(axis=-1, keepdims=True)


def _draw_gains(names: Sequence[str], selected: Sequence[str], rng: np.random.Generator) -> np.ndarray:
    return np.array([[rng.uniform(0.4, 1) * (name in selected)] for name in names])


def generate_absence(names, time_s, rng, amplitude_uv, frequency_hz):
    phase = (
        np.cumsum(np.linspace(frequency_hz, frequency_hz * rng.uniform(0.8, 1), len(time_s))) / RATE_HZ % 1
    )
    spike = np.maximum(0, 1 - np.abs(phase - 0.12) / 0.1)
    wave = np.where(phase > 0.3, np.sin(np.pi * (phase - 0.3) / 0.7), 0)
    gains = [
        _ABSENCE_GAINS.get(name.rstrip("Z0123456789"), 0.1) * (0.7 if name[-1] in "78" else 1)
        for name in names
    ]
    return -amplitude_uv * np.outer(
        gains * rng.uniform(0.9, 1.1, len(names)), spike + rng.uniform(0.5, 1) * wave - 0.4
    )


def generate_open_lead(names, time_s, rng, amplitude_uv, frequency_hz):
    selected = rng.choice(names, rng.choice([1, 2, len(names)]), replace=False)
    return amplitude_uv * _draw_gains(names, selected, rng) * rng.standard_normal((len(names), len(time_s)))


def generate_electrode_movement(names, time_s, rng, amplitude_uv, frequency_hz):
    selected = rng.choice(names, rng.choice([3, 6, len(names)]), replace=False)
    noise = _band_pass(rng.standard_normal((len(names), len(time_s))), frequency_hz / 5, frequency_hz)
    return amplitude_uv * _draw_gains(names, selected, rng) * noise


def generate_machine_rhythm(names, time_s, rng, amplitude_uv, frequency_hz):
    shape = rng.choice(
        [np.sin, np.sin, square, sawtooth, lambda angle: np.sin(angle) + 0.4 * np.cos(2 * angle)]
    )
    return amplitude_uv * np.outer(rng.uniform(-1, 1, len(names)), shape(2 * np.pi * frequency_hz * time_s))


def generate_patting(names, time_s, rng, amplitude_uv, frequency_hz):
    impulses = np.zeros(len(time_s))
    times = np.cumsum(rng.normal(1, 0.04, int(time_s[-1] * frequency_hz * 1.2))) / frequency_hz * RATE_HZ
    impulses[times[times < len(time_s)].astype(int)] = 1
    pulse = np.hanning(int(0.45 * RATE_HZ / frequency_hz))
    pulse = pulse if rng.random() < 0.5 else np.gradient(pulse) / np.gradient(pulse).max()
    selected = _NEIGHBOURHOODS[rng.integers(len(_NEIGHBOURHOODS))]
    return amplitude_uv * _draw_gains(names, selected, rng) * np.convolve(impulses, pulse, "same")


def generate_chewing(names, time_s, rng, amplitude_uv, frequency_hz):
    jaw = np.sin(2 * np.pi * frequency_hz * time_s)
    muscle = _band_pass(rng.standard_normal((len(names), len(time_s))), 15, 100) * np.maximum(0, jaw) ** 2
    gains = _draw_gains(names, ("T7", "T8", "F7", "F8"), rng) + 0.15
    return amplitude_uv * gains * (muscle + rng.uniform(0, 0.8) * jaw)


def generate_electrode_rhythm(names, time_s, rng, amplitude_uv, frequency_hz):
    angle = (
        2
        * np.pi
        * np.cumsum(np.linspace(frequency_hz, frequency_hz * rng.choice([1, 0.8]), len(time_s)))
        / RATE_HZ
    )
    wave = (np.sin(angle) + rng.uniform(0, 0.4) * np.sin(2 * angle)) * (1 + 0.2 * np.sin(0.9 * time_s))
    return amplitude_uv * _draw_gains(names, [rng.choice(names)], rng) * wave


class Trial(NamedTuple):
    generate_waves: Callable[..., np.ndarray]
    amplitudes_uv: tuple[float, float]
    frequencies_hz: tuple[float, float]
    duration_s: int = 40


# These ranges overlap those of training.
TYPICAL_TRIALS = {
    "Absence of 10 s": Trial(generate_absence, (150, 400), (2.7, 3.6), 10),
    "Open lead": Trial(generate_open_lead, (30, 500), (1, 1)),
    "Moving electrodes": Trial(generate_electrode_movement, (50, 800), (0.8, 5)),
    "Machine rhythm": Trial(generate_machine_rhythm, (20, 300), (1.5, 14)),
    "Patting": Trial(generate_patting, (50, 500), (1.2, 4)),
    "Chewing": Trial(generate_chewing, (40, 300), (1, 2.2)),
    "Rhythm on one electrode": Trial(generate_electrode_rhythm, (40, 400), (2, 11)),
}
# These frequencies and amplitudes lie outside training's ranges, whose amplitudes are relative to the background.
OUT_OF_RANGE_TRIALS = {
    "Absence of 10 s": Trial(generate_absence, (900, 1500), (4.3, 4.8), 10),
    "Open lead": Trial(generate_open_lead, (1500, 3000), (1, 1)),
    "Moving electrodes": Trial(generate_electrode_movement, (1500, 3000), (6.2, 8)),
    "Machine rhythm": Trial(generate_machine_rhythm, (800, 2000), (0.7, 0.98)),
    "Patting": Trial(generate_patting, (1500, 3000), (5.1, 6.5)),
    "Chewing": Trial(generate_chewing, (1000, 2000), (2.9, 3.5)),
    "Rhythm on one electrode": Trial(generate_electrode_rhythm, (800, 2000), (14.5, 19)),
}
