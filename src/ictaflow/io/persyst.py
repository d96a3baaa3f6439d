"""Persyst: a layout file in INI format, and a file of samples."""

import re
from datetime import datetime
from itertools import product
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from ictaflow.errors import UserError
from ictaflow.intervals import DAY_S
from ictaflow.io.arrays import validate_rate
from ictaflow.io.channel_selection import SignalInfo
from ictaflow.io.header import Annotation
from ictaflow.io.patient import Patient
from ictaflow.io.vendor_recording import (
    Discontinuity,
    HeaderFields,
    VendorRecording,
    check_samples_file,
    filter_existing_files,
    find_referenced_files,
    get_section_lines,
    open_staged,
    parse_datetime,
    parse_number,
    parse_pairs,
    read_header_text,
    replace_surrogates,
)

_DATE_PATTERNS = ("%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d", "%m/%d/%Y", "%m/%d/%y", "%d-%m-%Y", "%d.%m.%Y")
_TIME_PATTERNS = ("%H:%M:%S", "%H:%M:%S.%f", "%H.%M.%S", "%I:%M:%S %p")
_BLANK_PATIENT_FIELDS = ["Sex=", "Hand=", "BirthDate=01/01/00", "TestDate=01/01/2000", "TestTime=00:00:00"]
# Keys of [Patient] that identify the person. Those of the test or the staff differ between a person's files.
_IDENTIFYING_KEY = re.compile(
    r"(patient)?((first|middle|last|full|given|family|maiden|sur|nick)(name)?|name|initials?"
    r"|id\d*|n|no|number|code|mrn|ssn|socialsec\w*|(medicalrecord|insurance|nhs)\w*"
    r"|sex|gender|birth\w*|dateofbirth|dob|address\d*|street|\w*phone\w*|email)"
)
# Onset, duration, state, type and text.
_COMMENT = re.compile(
    r"(-?\d+\.?\d*(?:e[+-]?\d+)?), *(-?\d+\.?\d*(?:e[+-]?\d+)?),[^,]*,[^,]*,(.*)", re.IGNORECASE
)


def open_persyst(mne_io: Any, path: Path) -> VendorRecording:
    text = read_header_text(path)
    fields, patient_pairs, channel_map, sample_times = (
        parse_pairs(get_section_lines(text, section))
        for section in ("FileInfo", "Patient", "ChannelMap", "SampleTimes")
    )
    file_info = HeaderFields(path, fields)
    labels = _parse_labels(path, file_info, channel_map)
    name = PureWindowsPath(file_info.get_text("File", "")).name
    candidates = find_referenced_files(path, name) or filter_existing_files(path.with_suffix(".DAT"))
    samples_path = candidates[0] if candidates else path.with_suffix(".dat")
    check_samples_file(path, samples_path)
    rate_hz = validate_rate(path, file_info.get_positive("SamplingRate"))
    staged_layout = _format_layout(file_info, len(labels))
    patient_fields = HeaderFields(path, patient_pairs)
    timestamp = f"{patient_fields.get_text('TestDate', '')} {patient_fields.get_text('TestTime', '')}"
    start = _parse_start(timestamp)
    is_malformed = start is None and re.search("[1-9]", timestamp)
    note = "TestDate and TestTime are not a date and time, so the clock is unknown"
    return VendorRecording(
        raw=open_staged(mne_io.read_raw_persyst, {".lay": staged_layout, ".dat": samples_path}, samples_path),
        sidecars=[samples_path],
        annotations=_parse_comments(path, get_section_lines(text, "Comments")),
        patient=_parse_patient(patient_pairs),
        start=start,
        samples_path=samples_path,
        discontinuities=_parse_discontinuities(path, sample_times),
        signals=[SignalInfo(label, rate_hz) for label in labels],
        notes=(note,) if is_malformed else (),
    )


def _parse_labels(path: Path, file_info: HeaderFields, channel_map: list[tuple[str, str]]) -> list[str]:
    """Return the channel labels in the order of the samples, in upper case and without `-Ref`."""
    channel_count = file_info.get_positive("WaveformCount")
    if not channel_map and (map_name := file_info.get_text("ChannelMap", "")):
        raise UserError(
            f"{path}: its channel names are in the external map {map_name!r}; "
            "copy that map into a [ChannelMap] section, or export the recording as EDF"
        )
    if len(channel_map) != channel_count:
        raise UserError(
            f"{path}: WaveformCount is {channel_count:g}, but [ChannelMap] names {len(channel_map)} channels"
        )
    sorted_map = sorted(channel_map, key=lambda pair: parse_number(path, "an index in [ChannelMap]", pair[1]))
    return [replace_surrogates(label).upper().partition("-REF")[0] for label, _ in sorted_map]


def _format_layout(file_info: HeaderFields, channel_count: int) -> list[str]:
    """Return the lines of a layout with only the format of the samples, after checking that MNE reads it."""
    file_info.get_choice("FileType", ["INTERLEAVED"], "INTERLEAVED")
    file_info.get_choice("HeaderLength", ["0"], "0")
    lines = ["[FileInfo]", "File=staged.dat", f"WaveformCount={channel_count}"]
    lines += [f"DataType={file_info.get_choice('DataType', ['0', '7'])}"]
    lines += [f"{key}={file_info.get_number(key)}" for key in ("SamplingRate", "Calibration")]
    channel_map = [f"E{index}={index}" for index in range(1, channel_count + 1)]
    return [*lines, "[ChannelMap]", *channel_map, "[Patient]", *_BLANK_PATIENT_FIELDS]


def _parse_comments(path: Path, lines: list[str]) -> list[Annotation]:
    """Return the comments in order of onset. A line without times continues the comment before it."""
    comments: list[Annotation] = []
    for line in lines:
        if match := _COMMENT.fullmatch(line):
            comments.append(Annotation(float(match[1]), float(match[2]), match[3]))
        elif comments:
            comments[-1] = comments[-1]._replace(text=f"{comments[-1].text} {line}")
        else:
            raise UserError(f"{path}: the first line of [Comments] is not `onset,duration,state,type,text`")
    return sorted(comments)


def _parse_patient(pairs: list[tuple[str, str]]) -> Patient:
    values = {re.sub(r"[\W_]", "", key.lower()): value for key, value in pairs}
    return Patient(" ".join(values[key] for key in sorted(values) if _IDENTIFYING_KEY.fullmatch(key)))


def _parse_start(timestamp: str) -> datetime | None:
    """Return the start in whole seconds, or None if `timestamp` fits no pattern."""
    starts = (parse_datetime(timestamp, " ".join(pair)) for pair in product(_DATE_PATTERNS, _TIME_PATTERNS))
    return next((start.replace(microsecond=0) for start in starts if start), None)


def _parse_discontinuities(path: Path, sample_times: list[tuple[str, str]]) -> tuple[Discontinuity, ...]:
    """Return the discontinuities. The times in [SampleTimes] count from midnight, and may wrap at the next."""
    rows = [[parse_number(path, "an entry of [SampleTimes]", cell) for cell in pair] for pair in sample_times]
    steps_s = np.diff([time_s for _, time_s in rows])
    starts_s = np.cumsum(np.where(steps_s < -1, steps_s + DAY_S, steps_s)).tolist()
    return tuple(map(Discontinuity, [int(sample) for sample, _ in rows[1:]], starts_s, strict=True))
