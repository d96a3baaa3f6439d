"""The simulated cohort: its persons, seizures, signals and EDF files."""

import zlib
from datetime import datetime
from pathlib import Path

import numpy as np

from ictaflow.channels.montage import STANDARD_PAIRS, get_grid_position, parse_label
from ictaflow.datasets.corpus import Corpus
from ictaflow.datasets.recording import Recording, Seizure
from ictaflow.datasets.settings import SimulationSettings
from ictaflow.io.header import SIMULATION_TAG

_RANGE_UV = 2000
_ELECTRODES = tuple("FP1 FP2 F3 F4 C3 C4 P3 P4 O1 O2 F7 F8 T3 T4 T5 T6".split())  # noqa: SIM905
CHANNEL_LISTS = (
    [*STANDARD_PAIRS, "P7-T7", "T8-P8"],
    [f"EEG {name}-REF" for name in (*_ELECTRODES, "FZ", "CZ", "PZ")],
    [*STANDARD_PAIRS[::-1], "ECG"],
    [f"EEG {name}-LE" for name in (*_ELECTRODES, "CZ")],
)


def plan_simulated_corpus(settings: SimulationSettings, root: Path) -> Corpus:
    """Return the cohort as `read_corpus` will find it once written. The third person is seizure-free."""
    corpus = Corpus(root, "simulated", "simulated")
    duration_s = round(60 * settings.minutes)
    for person_index in range(settings.persons):
        person = f"sim{person_index + 1:02}"
        labels = CHANNEL_LISTS[person_index % len(CHANNEL_LISTS)]
        channels = tuple(sorted({pair[0] for pair in map(parse_label, labels) if pair}))
        for file_index in range(settings.recordings):
            rng = np.random.default_rng([settings.seed, person_index, file_index])
            mean = settings.seizures_per_hour * duration_s / 3600
            count = int(mean + rng.random()) if file_index else max(round(mean), int(mean > 0))
            kind = "sz_gen" if person_index % 3 == 1 else "sz_foc"
            seizures = _schedule_seizures(
                0 if person_index == 2 else min(count, duration_s // 60), duration_s, kind, rng
            )
            name = f"{person}/{person}_{file_index + 1:02}.edf"
            segments_s = ((0.0, float(duration_s)),)
            rates_hz = (float(settings.rate_hz),)
            recording = Recording(corpus.name, name, person, person, segments_s, channels, rates_hz, seizures)
            corpus.recordings.append(recording._replace(simulated=True))
    return corpus


def _schedule_seizures(
    count: int, duration_s: int, kind: str, rng: np.random.Generator
) -> tuple[Seizure, ...]:
    seizures = []
    for slot in range(count):
        slot_s = duration_s // count
        seizure_s = int(rng.integers(15, min(70, slot_s // 2)))
        onset_s = slot * slot_s + int(rng.integers(2, slot_s - seizure_s - 2))
        seizures.append(Seizure(float(onset_s), float(onset_s + seizure_s), kind))
    return tuple(seizures)


def format_seizure_table(recordings: list[Recording]) -> str:
    """Return the text of the cohort's `seizures.csv`."""
    lines = ["file,person,onset_s,offset_s,type"]
    for recording in recordings:
        times = [f"{s.onset_s:.0f},{s.offset_s:.0f},{s.kind}" for s in recording.seizures] or [",,"]
        lines += [f"{recording.name},{recording.person},{cells}" for cells in times]
    return "\n".join(lines) + "\n"


def write_recording(
    path: Path, recording: Recording, seed: int, labels: list[str] | None = None, faint_share: float = 0
) -> None:
    """Write one recording, a minute at a time, with the person's own channel list unless one is given."""
    import pyedflib

    person_index = int(recording.person.removeprefix("sim")) - 1
    rate_hz = int(recording.rates_hz[0])
    labels = labels or CHANNEL_LISTS[person_index % len(CHANNEL_LISTS)]
    simulator = EegSimulator(recording, seed, labels, faint_share)
    ranges = {
        "physical_min": -_RANGE_UV,
        "physical_max": _RANGE_UV,
        "digital_min": -8000,
        "digital_max": 8000,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with pyedflib.EdfWriter(str(path), len(labels)) as writer:
        writer.setEquipment(SIMULATION_TAG)
        writer.setStartdatetime(datetime(2020, 1, 1, 9))
        writer.setSignalHeaders(
            [{"label": label, "dimension": "uV", "sample_frequency": rate_hz, **ranges} for label in labels]
        )
        for start_s in range(0, int(recording.duration_s), 60):
            microvolts = simulator.generate_chunk(min(60, int(recording.duration_s) - start_s))
            digital = np.rint(4 * microvolts.clip(-_RANGE_UV, _RANGE_UV)).astype(np.int16)
            for record in digital.reshape(len(labels), -1, rate_hz).transpose(1, 0, 2):
                if writer.blockWriteDigitalShortSamples(record.ravel()) < 0:
                    raise OSError(f"{path}: could not be written; is the disk full?")


class EegSimulator:
    """Generates one recording's channels, in consecutive chunks."""

    def __init__(self, recording: Recording, seed: int, labels: list[str], faint_share: float = 0) -> None:
        self.seizures = recording.seizures
        self.rate_hz = int(recording.rates_hz[0])
        self.faint_share = faint_share
        pairs = [parse_label(label) for label in labels]
        electrodes = sorted(
            {
                electrode
                for pair in pairs
                if pair
                for electrode in pair[0].split("-")
                if get_grid_position(electrode)
            }
        )
        self.positions = np.array([get_grid_position(electrode) for electrode in electrodes], float)
        self.montage = np.zeros((len(labels), len(electrodes)), np.float32)
        for row, pair in enumerate(pairs):
            for electrode, sign in zip(pair[0].split("-") if pair else electrodes[:1], (1, -1), strict=False):
                if electrode in electrodes:
                    self.montage[row, electrodes.index(electrode)] = sign * (pair[1] if pair else 1)
        person_rng = np.random.default_rng([seed, zlib.crc32(recording.person.encode())])
        self.seed_key = [seed, zlib.crc32(recording.name.encode())]
        self.rng = np.random.default_rng(self.seed_key)
        self.amplitude_uv = person_rng.uniform(18, 34)
        self.alpha_hz = person_rng.uniform(8, 11.5)
        self.focus = np.array(
            [person_rng.choice([-1, 1]) * person_rng.uniform(2.5, 4.5), person_rng.uniform(-2, 2.5)]
        )
        self.onset_hz = person_rng.uniform(4, 9)
        self.ictal_uv = person_rng.uniform(60, 150)
        self.mains_hz = person_rng.choice([50, 60])
        self.mains_uv = person_rng.uniform(0, 4, len(electrodes))
        fields = np.array([self._compute_field(position, 1.6) for position in self.positions]).T
        self.mixing = (fields / np.linalg.norm(fields, axis=1, keepdims=True)).astype(np.float32)
        self.noise_state = np.zeros((len(electrodes), 1))
        self.alpha_state = np.zeros(2)
        self.elapsed_s = 0

    def _compute_field(
        self, centre: np.ndarray | tuple[float, float], width: float | np.ndarray
    ) -> np.ndarray:
        """Return each electrode's Gaussian gain for a source at `centre`, (electrodes, *width.shape)."""
        squared = ((self.positions - centre) ** 2).sum(axis=1)
        return np.exp(-np.divide.outer(squared, 2 * np.square(width)))

    def generate_chunk(self, seconds: int) -> np.ndarray:
        """Return the next `seconds` of signal in microvolts, (channels, samples)."""
        time_s = self.elapsed_s + np.arange(seconds * self.rate_hz) / self.rate_hz
        self.elapsed_s += seconds
        scalp = self._generate_background(time_s)
        for _ in range(self.rng.poisson(seconds / 7)):
            self._add_artefact(scalp)
        for index, seizure in enumerate(self.seizures):
            mask = (time_s >= seizure.onset_s) & (time_s < seizure.offset_s)
            if mask.any():
                scalp[:, mask] += self._generate_seizure(seizure, index, time_s[mask] - seizure.onset_s)
        return self.montage @ scalp

    def _generate_background(self, time_s: np.ndarray) -> np.ndarray:
        from scipy.signal import lfilter  # slow to import

        noise = self.rng.standard_normal((len(self.positions), len(time_s)), np.float32)
        pole = np.exp(-2 * np.pi * 1.5 / self.rate_hz)
        brown, self.noise_state = lfilter([np.sqrt(1 - pole**2)], [1, -pole], noise, zi=self.noise_state)
        radius, angle = np.exp(-np.pi / self.rate_hz), 2 * np.pi * self.alpha_hz / self.rate_hz
        gain = np.sqrt(2 * (1 - radius**2)) * np.sin(angle)
        resonator = [1, -2 * radius * np.cos(angle), radius**2]
        drive = self.rng.standard_normal(len(time_s))
        alpha, self.alpha_state = lfilter([gain], resonator, drive, zi=self.alpha_state)
        arousal = np.sin(2 * np.pi * time_s / 173 + self.seed_key[1] % 7)
        scalp = self.mixing @ brown.astype(np.float32) + 0.05 * noise
        scalp *= (self.amplitude_uv * (1 + 0.3 * arousal)).astype(np.float32)
        scalp += np.outer(
            self._compute_field((0, -4), 2.5), 0.7 * self.amplitude_uv * (1 - 0.8 * arousal) * alpha
        )
        scalp += np.outer(self.mains_uv, np.sin(2 * np.pi * self.mains_hz * time_s))
        return scalp

    def _add_artefact(self, scalp: np.ndarray) -> None:
        rng = self.rng
        kind = rng.choice(["blink", "muscle", "pop", "rhythm"], p=[0.6, 0.2, 0.1, 0.1])
        length_s = {"blink": 0.4, "muscle": rng.uniform(1, 8), "pop": 2, "rhythm": rng.uniform(3, 12)}[kind]
        count = min(int(length_s * self.rate_hz), scalp.shape[1])
        first, time_s = rng.integers(scalp.shape[1] - count + 1), np.arange(count) / self.rate_hz
        part, taper = scalp[:, first : first + count], np.hanning(count)
        if kind == "blink":
            part += np.outer(self._compute_field((0, 4.5), 1.8), rng.uniform(80, 220) * taper)
        elif kind == "muscle":
            field = self._compute_field((int(rng.choice([-4, 4])), 1), 2)[:, None]
            part += rng.uniform(8, 30) * field * taper * np.diff(rng.standard_normal((len(part), count + 1)))
        elif kind == "pop":
            part[rng.integers(len(part))] += rng.uniform(-400, 400) * np.exp(-time_s / 0.3)
        else:  # drowsy bursts and chewing: rhythmic like a seizure, but without its evolution
            wave = rng.uniform(30, 90) * taper**0.5 * np.sin(2 * np.pi * rng.uniform(1.5, 7) * time_s)
            part += np.outer(self._compute_field((rng.uniform(-4, 4), rng.uniform(-2, 3)), 2.5), wave)

    def _generate_seizure(self, seizure: Seizure, seizure_index: int, time_s: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng([*self.seed_key, seizure_index])
        length_s = seizure.offset_s - seizure.onset_s
        is_generalised = seizure.kind == "sz_gen"
        progress = time_s / length_s
        first_hz = rng.uniform(3, 4) if is_generalised else self.onset_hz * rng.uniform(0.85, 1.15)
        last_hz = rng.uniform(2, 2.8)
        phase = 2 * np.pi * time_s * (first_hz + (last_hz - first_hz) * progress / 2)
        phase += 0.9 * np.sin(time_s * rng.uniform(1, 2)) + 0.5 * np.sin(time_s * rng.uniform(2, 5))
        lagged = phase - 0.25 * self.positions[:, 1:]
        wave = np.sin(lagged) - (1.3 if is_generalised else 0.8 * progress) * np.exp(8 * (np.cos(lagged) - 1))
        rise = np.minimum(1, progress / (0.1 if is_generalised else 0.5) + 0.15)
        rise *= np.minimum(1, length_s - time_s)
        envelope = self.ictal_uv * rng.uniform(0.6, 1.3) * rise
        envelope *= 1 + 0.25 * np.sin(time_s * rng.uniform(0.5, 1))
        field = (
            self._compute_field((0, 2), np.array([4.0]))
            if is_generalised
            else self._compute_field(self.focus, 1.4 + 1.4 * progress)
        )
        if rng.random() < self.faint_share:  # barely above the background, as some real seizures are
            envelope *= rng.uniform(0.03, 0.25)
        return field * envelope * wave
