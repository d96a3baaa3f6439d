"""Reads EDF and BDF files. The header is validated first, and no message quotes the patient field."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import accumulate, filterfalse, pairwise
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ictaflow.errors import UserError
from ictaflow.io.channel_selection import SignalInfo, build_header, format_unit_error, parse_unit_uv
from ictaflow.io.header import (
    MAX_AGE_YEARS,
    MAX_DURATION_S,
    MAX_SIGNALS,
    SIMULATION_TAG,
    UNKNOWN_DATE,
    Annotation,
    Channel,
    Header,
    check_duration,
    decode_text,
    is_placeholder_start,
)
from ictaflow.io.patient import Patient

_MAX_BYTES_PER_SECOND = 4 << 20
_MAX_RECORD_BYTES = 128 << 20
_CHUNK_BYTES = 1 << 20  # stored recording hashes depend on it
_PROBE_BYTES = 4096
_PROBE_COUNT = 256

_FILE_FIELDS = {"version": 8, "patient": 80, "recording": 80, "date": 8, "time": 8, "header size": 8}
_FILE_FIELDS |= {"reserved": 44, "number of records": 8, "record duration": 8, "number of signals": 4}
_SIGNAL_FIELDS = {"label": 16, "transducer": 80, "unit": 8, "physical minimum": 8, "physical maximum": 8}
_SIGNAL_FIELDS |= {"digital minimum": 8, "digital maximum": 8, "filter": 80, "sample count": 8, "rest": 32}
_ANNOTATION_LABEL = re.compile(r"[EB]DF[ _]Annotations?", re.IGNORECASE)
_VERSIONS = ("0", "\xffBIOSEMI")
_BLANK_UNITS = ("", "-", "?", "n/a", "na", "none", "unknown")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_STARTDATE = re.compile(rf"Startdate (\d\d?)-({'|'.join(_MONTHS)})-([12]\d{{3}})\b", re.IGNORECASE)
_TIMESTAMP = re.compile(rb"([+-]\d+(?:\.\d*)?)[\x14\x15]")
_TIMESTAMP_ONLY = re.compile(rb"[+\-\d.]*\x14*\0*")
# An onset, an optional duration, and texts. Nihon Kohden omits the zero byte before the next onset.
_ANNOTATION_LIST = re.compile(
    rb"([+-]\d+(?:\.\d*)?)(?:\x15(\d*\.?\d*))?\x14((?:(?![+-]\d+\.\d+[\x14\x15][^\0])[^\0\x14]*\x14?)*)"
)

type _Fields = dict[str, str]


def read_edf_header(path: Path, declared_length: bool = False) -> Header:
    """Return the validated header. With `declared_length`, records beyond the header's count are not read."""
    try:
        with path.open("rb", buffering=0) as file:
            return _parse_header(path, file, declared_length)
    except ValueError as error:
        raise UserError(f"{path}: {error}") from None


def _parse_header(path: Path, file: BinaryIO, declared_length: bool) -> Header:
    fields, signals = _read_fields(file)
    sample_counts = tuple(_parse_integer(signal, "sample count", 0, _MAX_RECORD_BYTES) for signal in signals)
    annotation_signals = tuple(
        index for index, signal in enumerate(signals) if _ANNOTATION_LABEL.fullmatch(signal["label"])
    )
    if sum(sample_counts) == sum(sample_counts[index] for index in annotation_signals):
        raise ValueError("the file holds no signals")
    record_s = Fraction(_parse_float(fields, "record duration")).limit_denominator(10**7)
    declared_count = -1
    if fields["number of records"]:
        declared_count = _parse_integer(fields, "number of records", -1, 10**8)
    data_bytes = path.stat().st_size - 256 * (len(signals) + 1)
    fits_bdf = path.suffix.lower() == ".bdf" and data_bytes == 3 * declared_count * sum(sample_counts)
    is_bdf = fields["version"][:1] == "\xff" or fields["reserved"].startswith(("24BIT", "BDF")) or fits_bdf
    sample_bytes = 3 if is_bdf else 2
    _check_record_size(sample_bytes * sum(sample_counts), record_s)
    file_count, extra_bytes = divmod(data_bytes, sample_bytes * sum(sample_counts))
    source = _EdfSource(path, sample_bytes, sample_counts, annotation_signals, file_count)
    if declared_length and 0 < declared_count < file_count:
        source = replace(source, record_count=declared_count)
    elif declared_count < file_count:
        source = replace(source, record_count=source.count_written_records(file, declared_count))
    check_duration(path, max(declared_count, source.record_count) * record_s)
    if source.record_count == 0:
        raise ValueError("the file holds no whole data record")
    starts, first_stamp_s = source.find_segments(file, float(record_s), fields["reserved"][3:5] == "+D")
    source = replace(source, first_records=tuple(starts), first_stamp_s=first_stamp_s)
    segments_s = [
        (starts[first], starts[first] + float((stop - first) * record_s))
        for first, stop in pairwise([*starts, source.record_count])
    ]
    infos = [
        _parse_signal(tuple(signal.items()), count, record_s)
        for signal, count in zip(signals, sample_counts, strict=True)
    ]
    header = build_header(path, [path], infos, segments_s, source)
    start, time_of_day = _parse_start(fields, first_stamp_s)
    age = re.search(r"Age:\s*(\d+)", fields["patient"])
    notes = _list_count_notes(declared_count, file_count, source.record_count, extra_bytes, record_s)
    return replace(
        header,
        notes=(*notes, *header.notes),
        start=start,
        time_of_day=time_of_day,
        age_years=int(age[1]) if age and int(age[1]) <= MAX_AGE_YEARS else None,
        simulated=SIMULATION_TAG in fields["recording"],
        patient=Patient(fields["patient"]),
    )


def _read_fields(file: BinaryIO) -> tuple[_Fields, list[_Fields]]:
    """Return the file's fields and each signal's. Any version is accepted if the sizes are those of an EDF."""
    text = file.read(256).decode("latin-1")
    if not text:
        raise ValueError("the file is empty")
    [fields] = _split_fields(text, _FILE_FIELDS, 1)
    try:
        signal_count = _parse_integer(fields, "number of signals", 1, MAX_SIGNALS)
        if _parse_float(fields, "header size") != 256 * (signal_count + 1):
            raise ValueError(f"the header's size does not fit its {signal_count} signals")
    except ValueError:
        if len(text) == 256 and fields["version"] in _VERSIONS:
            raise
        raise ValueError("not an EDF or BDF file") from None
    text = file.read(256 * signal_count).decode("latin-1")
    if len(text) < 256 * signal_count:
        raise ValueError("the header is cut short")
    return fields, _split_fields(text, _SIGNAL_FIELDS, signal_count)


def _split_fields(text: str, widths: dict[str, int], count: int) -> list[_Fields]:
    """Return `count` sets of fixed-width fields from a `text` in column-major order."""
    field_sets: list[_Fields] = [{} for _ in range(count)]
    offset = 0
    for name, width in widths.items():
        for fields in field_sets:
            fields[name] = text[offset : offset + width].strip(" \0")
            offset += width
    return field_sets


def _parse_float(fields: _Fields, name: str) -> float:
    try:
        value = float(fields[name].replace(",", "."))
    except ValueError:
        value = math.nan
    if not abs(value) < 1e12:
        raise ValueError(f"the {name} is {fields[name]!r}, not a usable number")
    return value


def _parse_integer(fields: _Fields, name: str, minimum: int, maximum: int) -> int:
    value = _parse_float(fields, name)
    if value != int(value) or not minimum <= value <= maximum:
        raise ValueError(f"the {name} is {value:g}; the limits are {minimum} and {maximum}")
    return int(value)


def _check_record_size(record_bytes: int, record_s: Fraction) -> None:
    if record_s <= 0:
        raise ValueError("the record duration is not positive")
    if record_bytes > _MAX_RECORD_BYTES or record_bytes > _MAX_BYTES_PER_SECOND * record_s:
        raise ValueError(
            f"{record_bytes} bytes in a record of {float(record_s):g} s is past the limits of "
            f"{_MAX_BYTES_PER_SECOND >> 20} MB a second and {_MAX_RECORD_BYTES >> 20} MB a record"
        )


def _list_count_notes(
    declared_count: int, file_count: int, read_count: int, extra_bytes: int, record_s: Fraction
) -> list[str]:
    """Return a note if the header's number of records differs from the number in the file."""
    difference = f"{float(abs(declared_count - file_count) * record_s):g} s"
    if declared_count < read_count < file_count:
        return [f"{read_count} of {file_count} records are written; the zeros after them are not read"]
    if declared_count < 0:
        return [f"no record count in the header: {file_count} whole records read, {extra_bytes} bytes lost"]
    if declared_count > file_count:
        return [f"cut short: {file_count} of {declared_count} records are present, {difference} are lost"]
    if declared_count < read_count:
        return [
            f"the header counts {declared_count} of {file_count} records; the other {difference} are read too"
        ]
    if declared_count < file_count:
        return [f"{difference} after the declared records are not read"]
    return [f"{extra_bytes} bytes after the last whole record are not read"] if extra_bytes else []


@lru_cache(maxsize=4096)  # a corpus repeats its signals' headers in every file
def _parse_signal(items: tuple[tuple[str, str], ...], sample_count: int, record_s: Fraction) -> SignalInfo:
    fields = dict(items)
    has_blank_unit = fields["unit"].lower() in _BLANK_UNITS
    info = SignalInfo(fields["label"], sample_count / record_s, has_blank_unit=has_blank_unit)
    unit_uv = 1.0 if has_blank_unit else parse_unit_uv(fields["unit"])
    if unit_uv is None:
        reason = format_unit_error(fields["unit"])
        return info._replace(non_eeg_reason=reason, fault=reason)
    try:
        low, high = (_parse_float(fields, f"physical {end}") for end in ("minimum", "maximum"))
        digital_low, digital_high = (_parse_float(fields, f"digital {end}") for end in ("minimum", "maximum"))
    except ValueError as error:
        return info._replace(fault=f"has no range ({error})")
    if low == high or abs(digital_high - digital_low) < 1:
        return info._replace(fault="has no range")
    gain = (high - low) / (digital_high - digital_low)
    return info._replace(gain_uv=gain * unit_uv, offset_uv=(low - gain * digital_low) * unit_uv)


def _parse_start(fields: _Fields, first_stamp_s: float) -> tuple[datetime | None, time | None]:
    """Return the first sample's date and time, and its time of day. Each is None if it is unknown."""
    try:
        hour, minute, second = (int(fields["time"].rjust(8)[offset : offset + 2]) for offset in (0, 3, 6))
        time_of_day = time(hour, minute, second)
    except ValueError:
        return None, None
    day = _parse_date(fields)
    declared_start = datetime.combine(day or UNKNOWN_DATE, time_of_day)
    start = declared_start + timedelta(seconds=first_stamp_s if 0 <= first_stamp_s < MAX_DURATION_S else 0)
    return None if day is None or is_placeholder_start(declared_start) else start, start.time()


def _parse_date(fields: _Fields) -> date | None:
    if re.match(r"Startdate X(\s|$)", fields["recording"]):
        return None
    text = fields["date"].rjust(8)
    long_date = _STARTDATE.match(fields["recording"])
    try:
        if long_date and text != f"{UNKNOWN_DATE:%d.%m.%y}":  # the short date may swap day and month
            return date(int(long_date[3]), _MONTHS.index(long_date[2].upper()) + 1, int(long_date[1]))
        day, month, year = (int(text[offset : offset + 2]) for offset in (0, 3, 6))
        return date(year + (1900 if year >= 85 else 2000), month, day)
    except ValueError:
        return None


@dataclass(frozen=True)
class _EdfSource:
    """The data records: samples, timestamps and annotations."""

    path: Path
    sample_bytes: int
    samples_per_record: tuple[int, ...]  # of each signal
    annotation_signals: tuple[int, ...]
    record_count: int
    first_records: tuple[int, ...] = ()  # of each segment
    first_stamp_s: float = 0.0  # the timestamp of the first record

    @cached_property
    def _signal_slices(self) -> list[slice]:
        """Return each signal's bytes within a record."""
        offsets = [self.sample_bytes * index for index in accumulate(self.samples_per_record, initial=0)]
        return [slice(start, stop) for start, stop in pairwise(offsets)]

    @cached_property
    def _record_bytes(self) -> int:
        return self._signal_slices[-1].stop

    def read_samples(self, channels: Sequence[Channel], segment: int, first: int, stop: int) -> np.ndarray:
        per_record = self.samples_per_record[channels[0].signal_index]
        first_record, skipped_count = divmod(first, per_record)
        record_count = math.ceil(stop / per_record) - first_record
        records = self._read_records(self.first_records[segment] + first_record, record_count)
        content = np.array([records[:, self._signal_slices[channel.signal_index]] for channel in channels])
        samples = _decode_samples(content.reshape(len(channels), -1), self.sample_bytes)
        return samples[:, skipped_count : skipped_count + stop - first]

    def read_annotations(self) -> list[Annotation]:
        annotations: list[Annotation] = []
        with self.path.open("rb", buffering=0) as file:
            for signal in self.annotation_signals:
                contents = self._iter_signal_bytes(file, range(self.record_count), signal)
                for content in filterfalse(_TIMESTAMP_ONLY.fullmatch, contents):
                    annotations += _parse_annotations(content, self.first_stamp_s)
        return sorted(annotations, key=lambda annotation: annotation.onset_s)

    def iter_sample_chunks(self, fraction: float) -> Iterator[np.ndarray]:
        excluded = [self._signal_slices[signal] for signal in self.annotation_signals]
        starts = [0, *(part.stop for part in excluded)]
        stops = [*(part.start for part in excluded), self._record_bytes]
        included = list(map(slice, starts, stops, strict=True))
        step = max(1, _CHUNK_BYTES // (sum(stops) - sum(starts)))
        record_count = round(fraction * self.record_count)
        for first in range(0, record_count, step):
            records = self._read_records(first, min(step, record_count - first))
            yield np.hstack([records[:, part] for part in included]) if excluded else records

    def count_written_records(self, file: BinaryIO, declared_count: int) -> int:
        """Return the number of records that the recorder has completed, given a stale or missing count.

        A preallocated file ends in zeros, which may begin inside a record.
        """
        minimum = max(declared_count, 0)
        data_end = _find_data_end(file, self._get_offset(minimum), self._get_offset(self.record_count))
        count = math.ceil((data_end - self._get_offset(0)) / self._record_bytes)
        if count > minimum and (count < self.record_count or count == declared_count + 1):
            # A channel can be zero throughout, so a complete record is filled as far as its predecessor.
            expected = self._count_filled_samples(count - 2) if count > 1 else sum(self.samples_per_record)
            if self._count_filled_samples(count - 1) < expected:
                count -= 1
        if (
            self.annotation_signals
            and 0 < minimum < count
            and math.isnan(self._read_stamp_s(file, count - 1))
        ):
            return minimum  # the rest is padding
        return count

    def find_segments(
        self, file: BinaryIO, record_s: float, has_gaps: bool
    ) -> tuple[dict[int, float], float]:
        """Return each segment's start in seconds by the index of its first record, and the first timestamp."""
        starts_s = {0: 0.0}
        if not self.annotation_signals:
            return starts_s, 0.0
        tolerance_s = min(0.05, record_s / 2)
        first_s, last_s = (self._read_stamp_s(file, record) for record in (0, self.record_count - 1))
        if not has_gaps and not last_s - first_s - (self.record_count - 1) * record_s > tolerance_s:
            return starts_s, 0.0 if math.isnan(first_s) else first_s
        first_record = 0
        for record in range(self.record_count):
            time_s = self._read_stamp_s(file, record) - first_s
            delay_s = time_s - starts_s[first_record] - (record - first_record) * record_s
            if not delay_s > -record_s / 2:
                raise ValueError(f"record {record + 1} has no time stamp, or one before record {record}'s")
            if delay_s > tolerance_s:
                starts_s[record], first_record = time_s, record
        check_duration(self.path, last_s - first_s)
        return starts_s, first_s

    def _count_filled_samples(self, record: int) -> int:
        """Return a record's length without trailing zeros. A timestamp counts as filling its whole signal."""
        content = self._read_records(record, 1)[0]
        for part in (self._signal_slices[signal] for signal in self.annotation_signals):
            content[part] = bool(_TIMESTAMP.match(content[part].tobytes()))
        return math.ceil(len(content.tobytes().rstrip(b"\0")) / self.sample_bytes)

    def _read_stamp_s(self, file: BinaryIO, record: int) -> float:
        """Return the timestamp of an EDF+ record, or NaN if it has none."""
        [content] = self._iter_signal_bytes(file, range(record, record + 1), self.annotation_signals[0])
        match = _TIMESTAMP.match(content)
        return float(match[1]) if match else math.nan

    def _get_offset(self, record: int) -> int:
        return 256 * (len(self.samples_per_record) + 1) + record * self._record_bytes

    def _read_records(self, first: int, count: int) -> np.ndarray:
        """Return uint8 (count, bytes of a record)."""
        records = np.empty((count, self._record_bytes), np.uint8)
        with self.path.open("rb") as file:
            file.seek(self._get_offset(first))
            if file.readinto(records.data) < records.size:
                raise UserError(f"{self.path}: the file shrank while it was being read")
        return records

    def _iter_signal_bytes(self, file: BinaryIO, records: range, signal: int) -> Iterator[bytes]:
        part = self._signal_slices[signal]
        descriptor = file.fileno()
        for offset in map(self._get_offset, records):
            yield os.pread(descriptor, part.stop - part.start, offset + part.start)


def _find_data_end(file: BinaryIO, start: int, stop: int) -> int:
    """Return the offset after the last non-zero byte from `start` to `stop`, or `start` if there is none.

    The probes are spaced geometrically, so a few megabytes are read whatever the file's size. Data after a
    run of zeros is found once it is about 6% as long as that run.
    """
    while start < stop:
        distances = np.geomspace(1, math.ceil((stop - start) / _PROBE_BYTES), _PROBE_COUNT).astype(int)
        for distance in sorted(set(distances.tolist()), reverse=True):
            offset = start + (distance - 1) * _PROBE_BYTES
            content = os.pread(file.fileno(), min(_PROBE_BYTES, stop - offset), offset)
            if content != bytes(len(content)):
                start = offset + len(content.rstrip(b"\0"))
                break
        else:
            break
    return start


def _decode_samples(content: np.ndarray, sample_bytes: int) -> np.ndarray:
    """Return the little-endian integers (channels, samples) in uint8 `content` (channels, bytes)."""
    if sample_bytes == 2:
        return content.view("<i2")
    # Each 24-bit sample is read as an int32 that starts one byte early; the shift drops that byte.
    padded = np.concatenate([np.zeros(1, np.uint8), content.ravel()])
    shape = (len(content), content.shape[1] // 3)
    return np.ndarray(shape, "<i4", padded, strides=(content.shape[1], 3)) >> 8


def _parse_annotations(content: bytes, first_stamp_s: float) -> Iterator[Annotation]:
    for onset, duration, texts in _ANNOTATION_LIST.findall(content.rstrip(b"\0")):
        for text in filter(bytes.strip, texts.split(b"\x14")):
            duration_s = float(duration) if duration.strip(b".") else 0.0
            yield Annotation(float(onset) - first_stamp_s, duration_s, decode_text(text))
