"""Recordings in memory: an array of microvolts, or an `mne.io.Raw`."""

import math
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from fractions import Fraction
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from ictaflow.errors import UserError
from ictaflow.io.channel_selection import SignalInfo, build_header
from ictaflow.io.header import (
    MAX_RATE_HZ,
    MAX_SIGNALS,
    MIN_RATE_HZ,
    Annotation,
    Channel,
    Header,
    RawOrigin,
    check_duration,
    is_placeholder_start,
)
from ictaflow.io.patient import Patient

_ARRAY_NAME = Path("the array")


@dataclass(frozen=True)
class MatrixSource:
    """The `SampleSource` of signals that share one sampling rate."""

    read_rows: Callable[[Sequence[int], int, int], np.ndarray]  # (rows, first, stop) to microvolts
    shape: tuple[int, int]  # signals, samples
    all_annotations: Sequence[Annotation] = ()
    first_samples: Sequence[int] = (0,)  # of each segment
    samples_path: Path | None = None  # a file of samples and no text, which is hashed as bytes

    def read_samples(self, channels: Sequence[Channel], segment: int, first: int, stop: int) -> np.ndarray:
        offset = self.first_samples[segment]
        return self.read_rows([channel.signal_index for channel in channels], offset + first, offset + stop)

    def read_annotations(self) -> list[Annotation]:
        return list(self.all_annotations)

    def iter_sample_chunks(self, fraction: float) -> Iterator[np.ndarray]:
        # Stored recording hashes depend on both chunk sizes.
        path = self.samples_path
        length, chunk_size = (path.stat().st_size, 1 << 20) if path else (self.shape[1], 1 << 14)
        end = round(fraction * length)
        for first in range(0, end, chunk_size):
            stop = min(first + chunk_size, end)
            if path:
                yield np.fromfile(path, np.uint8, stop - first, offset=first)
            else:
                yield self.read_rows(range(self.shape[0]), first, stop)


def make_array_header(microvolts: Any, channel_labels: Any, rate_hz: Any) -> Header:
    """Return the header of `microvolts` (channels, samples), which are not copied."""
    labels = validate_labels(channel_labels)
    values = _validate_array(microvolts, len(labels))
    rate_hz = validate_rate(_ARRAY_NAME, rate_hz)
    source = MatrixSource(partial(_read_array_rows, values), (len(labels), values.shape[1]))
    segments_s = [(0.0, compute_duration_s(_ARRAY_NAME, source.shape, rate_hz))]
    return build_header(_ARRAY_NAME, [], [SignalInfo(label, rate_hz) for label in labels], segments_s, source)


def to_microvolts(values: np.ndarray) -> np.ndarray:
    """Return contiguous float32, with NaN for values that are masked or beyond any amplifier's range."""
    with np.errstate(over="ignore"):
        samples = np.ascontiguousarray(np.ma.filled(values.astype(np.float32), np.nan))
    samples[np.abs(samples) > 1e15] = np.nan
    return samples


def validate_labels(channel_labels: Any) -> list[str]:
    is_list = np.iterable(channel_labels) and not isinstance(channel_labels, str | set | frozenset)
    labels = list(channel_labels) if is_list else []
    if not labels or not all(isinstance(label, str) for label in labels):
        raise UserError("channels must be a list with a name for each row, such as ['Fp1', 'Fp2']")
    return [str(label) for label in labels]


def validate_rate(path: Path, rate_hz: Any) -> Fraction:
    """Return `rate_hz` as an exact fraction, or raise UserError if it is outside the limits."""
    if not isinstance(rate_hz, Real) or not math.isfinite(rate_hz):
        raise UserError(f"{path}: rate_hz must be the number of samples a second, not {rate_hz!r}")
    value = float(rate_hz)
    if not MIN_RATE_HZ <= value <= MAX_RATE_HZ:
        raise UserError(f"{path}: sampled at {value:g} Hz; the limits are {MIN_RATE_HZ} and {MAX_RATE_HZ}")
    # A format that stores the sampling interval, or a float32, gives an integer rate with a rounding error.
    if math.isclose(value, round(value), rel_tol=2e-7):
        return Fraction(round(value))
    return Fraction(value).limit_denominator(10**6)


def compute_duration_s(path: Path, shape: tuple[int, int], rate_hz: Fraction) -> float:
    """Return the duration of (signals, samples), or raise UserError if `shape` is outside the limits."""
    signal_count, sample_count = shape
    if signal_count > MAX_SIGNALS:
        raise UserError(f"{path}: {signal_count} signals are past the limit of {MAX_SIGNALS}")
    if sample_count == 0:
        raise UserError(f"{path}: holds no samples")
    check_duration(path, sample_count / rate_hz)
    return float(sample_count / rate_hz)


def _read_array_rows(microvolts: np.ndarray, rows: Sequence[int], first: int, stop: int) -> np.ndarray:
    return to_microvolts(microvolts[list(rows), first:stop])


def _validate_array(microvolts: Any, row_count: int) -> np.ndarray:
    try:
        values = microvolts if np.ma.isMaskedArray(microvolts) else np.asarray(microvolts)
    except ValueError, TypeError, RuntimeError:
        raise UserError(f"{_ARRAY_NAME}: must be numbers in rows of equal length, one per channel") from None
    if values.dtype.kind not in "iuf":
        raise UserError(f"{_ARRAY_NAME}: must hold real numbers in microvolts, not {values.dtype.name}")
    if values.ndim != 2 or len(values) != row_count:
        advice = "; transpose it" if values.ndim == 2 and values.shape[1] == row_count else ""
        raise UserError(
            f"{_ARRAY_NAME}: its shape is {values.shape}, "
            f"but {row_count} channel names need ({row_count}, samples){advice}"
        )
    return values


_RAW_NAME = Path("the Raw")
_PATIENT_FIELDS = ("his_id", "first_name", "middle_name", "last_name", "birthday")
_MNE_ANONYMISED_START = datetime(2000, 1, 1)  # the default of `Raw.anonymize`
_MNE_LOCK = threading.RLock()  # MNE's log level and Python's warning filters are shared by all threads


def is_raw(value: object) -> bool:
    """Return whether `value` is an `mne.io.Raw`, without importing MNE."""
    return "mne" in sys.modules and isinstance(value, sys.modules["mne"].io.BaseRaw)


def make_raw_header(raw: Any) -> Header:
    """Return the header of a Raw, without its bad channels and those whose type is not EEG."""
    if not is_raw(raw):
        raise UserError(f"expected an mne.io.Raw, not {type(raw).__name__}")
    rate_hz = validate_rate(_RAW_NAME, raw.info["sfreq"])
    shape = len(raw.ch_names), int(raw.n_times)
    segments_s = [(0.0, compute_duration_s(_RAW_NAME, shape, rate_hz))]
    source = MatrixSource(partial(read_raw_rows, _RAW_NAME, raw), shape, get_raw_annotations(raw))
    header = build_header(_RAW_NAME, [], get_raw_signals(raw, rate_hz), segments_s, source)
    header = replace(
        header, patient=get_raw_patient(raw), raw_origin=RawOrigin(raw.info["meas_date"], raw.first_time)
    )
    return set_start(header, get_raw_start(raw))


def set_start(header: Header, start: datetime | None) -> Header:
    """Return `header` with `start`, unless that is unknown or a placeholder."""
    if start is None or _is_placeholder(start):
        return header
    return replace(header, start=start, time_of_day=start.time())


def read_raw_rows(path: Path, raw: Any, rows: Sequence[int], first: int, stop: int) -> np.ndarray:
    """Return microvolts (rows, samples). `path` names the recording in errors."""
    sorted_rows, order = np.unique(rows, return_inverse=True)  # MNE reads sorted rows much faster
    with wrap_mne_errors(path, "its samples cannot be read; is a file cut short or missing?"):
        volts = raw.get_data(sorted_rows, first, stop)
    return to_microvolts(volts * 1e6)[order]


def get_raw_signals(raw: Any, rate_hz: Fraction) -> list[SignalInfo]:
    reasons = [
        "" if kind == "eeg" else f"has the type {kind!r}, not 'eeg'" for kind in raw.get_channel_types()
    ]
    return [
        SignalInfo(label, rate_hz, is_marked_bad=label in raw.info["bads"], non_eeg_reason=reason)
        for label, reason in zip(raw.ch_names, reasons, strict=True)
    ]


def get_raw_annotations(raw: Any) -> list[Annotation]:
    columns = raw.annotations.onset, raw.annotations.duration, raw.annotations.description
    return [
        Annotation(float(onset_s - raw.first_time), float(np.nan_to_num(duration_s)), str(text))
        for onset_s, duration_s, text in zip(*columns, strict=True)
    ]


def get_raw_start(raw: Any) -> datetime | None:
    """Return the local time of the first sample. Without `utc_offset`, MNE labels local time as UTC."""
    if (meas_date := raw.info["meas_date"]) is None:
        return None
    zone = datetime.strptime(raw.info.get("utc_offset") or "+00:00", "%z").tzinfo
    local_start = meas_date.astimezone(zone).replace(tzinfo=None)
    if _is_placeholder(local_start) or _is_placeholder(meas_date.replace(tzinfo=None)):
        return None
    return local_start + timedelta(seconds=raw.first_time)


def get_raw_patient(raw: Any) -> Patient:
    subject_info = raw.info["subject_info"] or {}
    return Patient(" ".join(str(subject_info.get(field) or "") for field in _PATIENT_FIELDS))


@contextmanager
def wrap_mne_errors(path: Path, message: str) -> Iterator[None]:
    """Silence MNE, and replace its errors by `message`, since they can quote a patient's name."""
    import mne

    try:
        with _MNE_LOCK, mne.use_log_level("CRITICAL"), warnings.catch_warnings(action="ignore"):
            yield
    except UserError, MemoryError, PermissionError:
        raise
    except Exception as error:  # MNE's readers raise almost any exception type on a corrupt file
        raise UserError(f"{path}: {message} ({type(error).__name__} in MNE)") from None


def _is_placeholder(start: datetime) -> bool:
    return start == _MNE_ANONYMISED_START or is_placeholder_start(start)
