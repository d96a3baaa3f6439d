"""The format-independent metadata of a recording, and the interface through which its samples are read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from ictaflow.channels.montage import compute_derivation_matrix
from ictaflow.errors import UserError
from ictaflow.files import hash_json
from ictaflow.io.patient import Patient

MAX_SIGNALS = 1024
MIN_RATE_HZ = 50
MAX_RATE_HZ = 32_768
MAX_DURATION_S = 31 * 86_400
MAX_AGE_YEARS = 120
SIMULATION_TAG = "ictaflow-simulated"
UNKNOWN_DATE = date(1985, 1, 1)  # EDF's date for an unknown or anonymised start
_ANONYMISED_DATES = (UNKNOWN_DATE, date(1970, 1, 1))


class Channel(NamedTuple):
    """A signal that is read. Its microvolts are `sample * gain_uv + offset_uv`."""

    name: str
    label: str  # as in the file
    is_reversed: bool  # `label` names the electrodes in the opposite order; `gain_uv` compensates
    signal_index: int  # index among the file's signals
    rate_hz: Fraction
    gain_uv: float
    offset_uv: float
    has_blank_unit: bool


class Annotation(NamedTuple):
    onset_s: float  # from the recording's first sample, gaps included
    duration_s: float  # 0 for an instant
    text: str


class RawOrigin(NamedTuple):
    """The time base of an `mne.io.Raw`'s annotations."""

    meas_date: datetime | None
    first_time_s: float  # of the first sample; non-zero after cropping


class SampleSource(Protocol):
    """The operations that each format implements."""

    def read_samples(self, channels: Sequence[Channel], segment: int, first: int, stop: int) -> np.ndarray:
        """Return (channels, samples) for `channels` of one rate. `first` and `stop` index the segment.

        The values are the converter's integers, or float32 microvolts in which NaN is a dropout.
        """

    def read_annotations(self) -> list[Annotation]: ...

    def iter_sample_chunks(self, fraction: float) -> Iterator[np.ndarray]:
        """Yield the samples of the first `fraction` of the recorded time in contiguous chunks, for hashing."""


@dataclass(frozen=True)
class Header:
    path: Path
    files: tuple[Path, ...]  # all that determine the signal: `path`, its sidecars and the channel name map
    labels: tuple[str, ...]
    channels: tuple[Channel, ...]  # the EEG; a name can occur twice
    ecg: Channel | None
    unused_labels: tuple[str, ...]  # signals that may be EEG, but are not read
    segments_s: list[tuple[float, float]] = field(hash=False)  # start and end of each segment
    notes: tuple[str, ...]
    source: SampleSource = field(compare=False, repr=False)
    start: datetime | None = None
    time_of_day: time | None = None  # of the first sample; anonymised files often keep it without the date
    age_years: int | None = None
    simulated: bool = False
    patient: Patient = field(default_factory=Patient)
    raw_origin: RawOrigin | None = None  # only for a Raw in memory

    @property
    def patient_key(self) -> str:
        """Return `patient.key`, which must never be written to an output."""
        return self.patient.key

    @property
    def channel_names(self) -> tuple[str, ...]:
        return tuple(sorted({channel.name for channel in self.channels}))

    @property
    def rates_hz(self) -> tuple[float, ...]:
        """Return the distinct sampling rates of the EEG channels, in ascending order."""
        return tuple(sorted({float(channel.rate_hz) for channel in self.channels}))

    @property
    def duration_s(self) -> float:
        """Return the time from the first sample to the last, gaps included."""
        return self.segments_s[-1][1]

    @property
    def decoding_hash(self) -> str:
        """Return a digest of the channels' names and scales, which changes if a unit or name is corrected."""
        return hash_json([[c.name, c.signal_index, c.gain_uv, c.offset_uv] for c in self.channels])

    def find_unused_labels(self, montage: Sequence[str]) -> tuple[str, ...]:
        """Return `unused_labels`, and the labels of the EEG channels that `montage` is not derived from."""
        names = self.channel_names
        weights = np.abs(compute_derivation_matrix(names, tuple(montage))).sum(axis=0)
        unweighted = [channel.label for channel in self.channels if not weights[names.index(channel.name)]]
        return tuple(dict.fromkeys([*self.unused_labels, *unweighted]))


def is_placeholder_start(start: datetime) -> bool:
    """Return whether `start` is midnight on an anonymised date, so that neither date nor time is real."""
    return start.date() in _ANONYMISED_DATES and start.time() == time()


def get_clock_start(header: Header) -> datetime | None:
    """Return the recording's start, or None if its date is unknown or anonymised."""
    return None if header.start is None or header.start.date() in _ANONYMISED_DATES else header.start


def check_duration(path: Path, duration_s: float | Fraction) -> None:
    if duration_s > MAX_DURATION_S:
        raise UserError(f"{path}: longer than the limit of {MAX_DURATION_S // 86_400} days")


def decode_text(content: bytes) -> str:
    """Return `content` as UTF-8. Other bytes become surrogates, so that `labels.encoding` can decode them."""
    return content.strip().decode(errors="surrogateescape")


def count_samples(segment_s: tuple[float, float], rate_hz: Fraction) -> int:
    return round((segment_s[1] - segment_s[0]) * float(rate_hz))


def group_by_rate(channels: Sequence[Channel]) -> dict[Fraction, list[int]]:
    """Return the indices of `channels` by sampling rate."""
    rows_by_ratio = defaultdict(list)
    for row, channel in enumerate(channels):
        rows_by_ratio[channel.rate_hz.as_integer_ratio()].append(row)  # a Fraction is slow to hash
    return {Fraction(*ratio): rows for ratio, rows in rows_by_ratio.items()}
