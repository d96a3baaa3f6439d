"""EDF files for tests, written field by field so that any field can be invalid."""

from pathlib import Path

import numpy as np

from ictaflow.datasets.recording import Recording, Seizure
from ictaflow.datasets.simulation import EegSimulator
from ictaflow.io.arrays import make_array_header, make_raw_header
from ictaflow.io.reader import read_header
from ictaflow.preprocessing.blocks import open_signal

ELECTRODES = ["Fp1", "Fp2", "F3", "F4", "C3", "C4", "P3", "P4", "O1", "O2"]
ELECTRODES += ["F7", "F8", "T7", "T8", "P7", "P8", "Fz", "Cz", "Pz"]
PATIENT = "X F 01-JAN-1980 Zebulon_Quixote"


def write_edf(path, signals, /, rate_hz=256, *, record_s=1, bdf=False, stamps=None, fields=None, **header):
    """Write (label, microvolts) pairs at 0.1 µV a step. `fields` replaces a field in every signal's header."""
    signals = list(signals.items() if isinstance(signals, dict) else signals)
    rates = np.broadcast_to(rate_hz, len(signals))
    counts = [round(rate * record_s) for rate in rates]
    records = len(signals[0][1]) // counts[0]
    columns = {"label": [label for label, _ in signals], "transducer": "", "unit": "uV"}
    columns |= {"low": -3000, "high": 3000, "digital_low": -30000, "digital_high": 30000}
    columns |= {"filter": "", "count": counts, "rest": ""} | (fields or {})
    columns = {k: list(v) if isinstance(v, list) else [v] * len(signals) for k, v in columns.items()}
    width = 3 if bdf else 2
    parts = []
    for (_, microvolts), count in zip(signals, counts, strict=True):
        digital = np.rint(10 * np.clip(microvolts[: records * count], -3000, 3000)).astype("<i4")
        parts.append(digital.view(np.uint8).reshape(-1, 4)[:, :width].reshape(records, -1))
    if stamps is not None:
        for key, value in zip(
            columns, ("EDF Annotations", "", "", -1, 1, -32768, 32767, "", 10, ""), strict=True
        ):
            columns[key].append(value)
        text = b"".join(f"+{stamp}\x14\x14".encode().ljust(10 * width, b"\0") for stamp in stamps)
        parts.append(np.frombuffer(text, np.uint8).reshape(records, -1))
    signal_count = len(columns["label"])
    fixed = {
        "version": "\xffBIOSEMI" if bdf else "0",
        "patient": PATIENT,
        "recording": "",
        "date": "02.03.21",
    }
    fixed |= {
        "time": "22.00.00",
        "size": 256 * (signal_count + 1),
        "reserved": "" if stamps is None else "EDF+D",
    }
    fixed |= {"records": records, "duration": record_s, "signals": signal_count} | header
    cells = list(zip(fixed.values(), (8, 80, 80, 8, 8, 8, 44, 8, 8, 4), strict=True))
    for values, size in zip(columns.values(), (16, 80, 8, 8, 8, 8, 8, 80, 8, 32), strict=True):
        cells += [(value, size) for value in values]
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    header_bytes = "".join(str(value).ljust(size)[:size] for value, size in cells).encode("latin-1")
    path.write_bytes(header_bytes + np.hstack(parts).tobytes())
    return path


def make_noise(seconds=10, seed=0, rate_hz=256):
    return np.round(np.random.default_rng(seed).normal(0, 30, round(seconds * rate_hz)), 1)


def make_sine(hertz, seconds=10, rate_hz=256, microvolts=100):
    return microvolts * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate_hz)) / rate_hz)


def write_blank_edf(path, seconds=100, **header):
    """A small file for tests of annotations."""
    return write_edf(path, {"C3-P3": np.zeros(64 * seconds)}, 64, **header)


def simulate_scalp_eeg(seconds, seizures=(), person="someone", seed=0, labels=ELECTRODES, rate_hz=256):
    """Return simulated microvolts by label, on the grid of 0.1 µV."""
    events = tuple(Seizure(*seizure, "sz_gen") for seizure in seizures)
    recording = Recording("", f"{person}{seed}", person, person, ((0, seconds),), (), (rate_hz,), events)
    return dict(
        zip(
            labels,
            EegSimulator(recording, seed, list(labels)).generate_chunk(seconds).astype(float).round(1),
            strict=True,
        )
    )


def open_file_signal(path):
    return open_signal(read_header(Path(path)))[0]


def open_array_signal(microvolts, labels, rate_hz):
    return open_signal(make_array_header(microvolts, labels, rate_hz))[0]


def open_raw_signal(raw):
    header = make_raw_header(raw)
    return header, open_signal(header)[0]


def read_segment(path, montage, segment=0):
    """Return a whole segment's microvolts and usable ticks."""
    signal = open_file_signal(path)
    return signal.read(montage, segment, 0, signal.segments[segment].tick_count)
