"""Recordings with loud bursts, cut into the files of a stay."""

import csv
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from support.recordings import make_noise, make_sine, write_edf

LATE_EVENING = datetime(2021, 3, 2, 23, 50)
LABELS = ["F3", "C3", "P3", "F4", "C4", "P4"]


def make_burst_eeg(seconds, events=(), seed=0, rate_hz=256):
    """Return noise by label, with a loud rhythm on C3 from each onset to each offset."""
    eeg = {label: make_noise(seconds, 10 * seed + row, rate_hz) for row, label in enumerate(LABELS)}
    time_s = np.arange(len(eeg["C3"])) / rate_hz
    for onset_s, offset_s in events:
        eeg["C3"] += np.round(make_sine(3, seconds, rate_hz, 300), 1) * (
            (onset_s <= time_s) & (time_s < offset_s)
        )
    return eeg


def write_part(path, eeg, from_s=0, to_s=None, rate_hz=256, start=LATE_EVENING, **header):
    """Write some of the EEG, under the clock time at which that part starts."""
    part = slice(round(from_s * rate_hz), to_s and round(to_s * rate_hz))
    moment = start + timedelta(seconds=from_s)
    header = {"date": f"{moment:%d.%m.%y}", "time": f"{moment:%H.%M.%S}"} | header
    return write_edf(path, {name: values[part] for name, values in eeg.items()}, rate_hz, **header)


def read_event_rows(out):
    with (Path(out) / "events.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
