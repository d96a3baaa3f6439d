"""BrainVision: a header, a file of samples and a file of markers."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from ictaflow.errors import UserError
from ictaflow.io.arrays import validate_rate
from ictaflow.io.channel_selection import SignalInfo, format_unit_error, parse_unit_uv
from ictaflow.io.header import Annotation
from ictaflow.io.patient import Patient
from ictaflow.io.vendor_recording import (
    HeaderFields,
    VendorRecording,
    check_samples_file,
    filter_existing_files,
    find_referenced_files,
    get_section_lines,
    list_discontinuities,
    open_staged,
    parse_datetime,
    parse_number,
    parse_pairs,
    read_header_text,
    replace_surrogates,
)

# A marker's type, description, position from 1, length in samples, channel, and optional timestamp.
_MARKER = re.compile(r"^Mk\d+=([^,\n]*),([^,\n]*), *(\d+), *(\d*)[^,\n]*,?[^,\n]*,?(\d*)", re.MULTILINE)
_ESCAPED_COMMA = r"\1"


class _ChannelInfo(NamedTuple):
    label: str
    reference: str
    resolution_uv: float
    unit_fault: str  # empty for a voltage


def find_samples_file(header_path: Path) -> Path:
    return _find_referenced_file(header_path, "DataFile", ".eeg")


def open_brainvision(mne_io: Any, path: Path) -> VendorRecording:
    text = _read_vhdr_text(path)
    sections = ("Common Infos", "Binary Infos", "Channel Infos")
    lines = [line for name in sections for line in get_section_lines(text, name)]
    fields = HeaderFields(path, parse_pairs(lines))
    channel_count = int(fields.get_positive("NumberOfChannels"))
    channels = [_parse_channel(path, fields, f"Ch{index + 1}") for index in range(channel_count)]
    samples_path = find_samples_file(path)
    check_samples_file(path, samples_path)
    header = _format_header(path, fields, channels, get_section_lines(text, "ASCII Infos"))
    raw = open_staged(mne_io.read_raw_brainvision, {".vhdr": header, ".eeg": samples_path}, samples_path)
    declared_count = fields.get_number("DataPoints", str(raw.n_times))
    if fields.get_text("DataOrientation").upper() == "VECTORIZED" and declared_count != raw.n_times:
        # Each channel's offset in the file follows from the length, so all but the first would be misread.
        raise UserError(
            f"{path}: DataPoints is {declared_count:.0f}, but {samples_path.name} holds {raw.n_times}"
        )
    rate_hz = raw.info["sfreq"]
    marker_files = filter_existing_files(_find_referenced_file(path, "MarkerFile", ".vmrk"))
    markers = _MARKER.findall(read_header_text(marker_files[0])) if marker_files else []
    annotations = []
    first_samples = []
    start_times = []
    for marker_type, description, position, length, timestamp in markers:
        if marker_type == "New Segment":
            first_samples.append(max(0, int(position) - 1))
            start_times.append(parse_datetime(timestamp, "%Y%m%d%H%M%S%f"))
            continue
        text = "/".join(part for part in (marker_type, description) if part not in ("", "Comment"))
        duration_s = int(length) / rate_hz if int(length or 0) > 1 else 0.0
        onset_s = (int(position) - 1) / rate_hz
        annotations.append(Annotation(onset_s, duration_s, text.replace(_ESCAPED_COMMA, ",")))
    exact_rate_hz = validate_rate(path, rate_hz)
    return VendorRecording(
        raw=raw,
        sidecars=[samples_path, *marker_files],
        annotations=sorted(annotations),
        patient=Patient(),
        start=start_times[0] if first_samples[:1] == [0] else None,
        samples_path=samples_path,
        discontinuities=list_discontinuities(first_samples, start_times),
        signals=[
            SignalInfo(label, exact_rate_hz, non_eeg_reason=unit_fault, fault=unit_fault, reference=reference)
            for label, reference, _, unit_fault in channels
        ],
        notes=() if marker_files else ("there is no .vmrk file, so no annotations and no clock are read",),
    )


def _parse_channel(path: Path, fields: HeaderFields, key: str) -> _ChannelInfo:
    """Parse `label,reference,resolution,unit`. The format's defaults are a resolution of 1 and µV."""
    cells = [*replace_surrogates(fields.get_text(key)).split(","), "", "", ""]
    label, reference, resolution, unit = (cell.strip().replace(_ESCAPED_COMMA, ",") for cell in cells[:4])
    unit_uv = parse_unit_uv(unit or "uV")
    resolution_uv = parse_number(path, f"the resolution of {key}", resolution or "1") * (unit_uv or 1)
    return _ChannelInfo(label, reference, resolution_uv, "" if unit_uv else format_unit_error(unit))


def _format_header(
    path: Path, fields: HeaderFields, channels: list[_ChannelInfo], ascii_infos: list[str]
) -> list[str]:
    """Return the lines of a header with only the layout of the samples, after checking that MNE reads it."""
    fields.get_choice("DataType", ["TIMEDOMAIN"], "TIMEDOMAIN")
    fields.get_choice("UseBigEndianOrder", ["NO"], "NO")
    data_format = fields.get_choice("DataFormat", ["BINARY", "ASCII"])
    orientation = fields.get_choice("DataOrientation", ["MULTIPLEXED", "VECTORIZED"])
    lines = ["Brain Vision Data Exchange Header File Version 1.0", "[Common Infos]", "DataFile=staged.eeg"]
    lines += [f"DataFormat={data_format}", f"DataOrientation={orientation}"]
    lines += [
        f"NumberOfChannels={len(channels)}",
        f"SamplingInterval={fields.get_positive('SamplingInterval')}",
    ]
    if data_format == "BINARY":
        binary_format = fields.get_choice("BinaryFormat", ["INT_16", "INT_32", "IEEE_FLOAT_32"])
        lines += ["[Binary Infos]", f"BinaryFormat={binary_format}"]
    elif orientation == "MULTIPLEXED":
        lines += ["[ASCII Infos]", *ascii_infos]
    else:
        raise UserError(f"{path}: ASCII samples in VECTORIZED order cannot be read; export it as EDF")
    lines += ["[Channel Infos]"]
    return lines + [f"Ch{index}=E{index},,{info.resolution_uv},uV" for index, info in enumerate(channels, 1)]


def _read_vhdr_text(path: Path) -> str:
    """Return the text in UTF-8 if it declares that, and otherwise in the format's default, ANSI."""
    text = read_header_text(path)
    return text if re.search(r"(?i)Codepage *= *UTF-?8", text) else read_header_text(path, "cp1252")


def _find_referenced_file(header_path: Path, key: str, suffix: str) -> Path:
    names = re.findall(rf"^{key}=(.+)", _read_vhdr_text(header_path), re.MULTILINE | re.IGNORECASE)
    candidates = find_referenced_files(header_path, names[0].strip()) if names else []
    return candidates[0] if candidates else header_path.with_suffix(suffix)
