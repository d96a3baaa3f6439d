"""Nihon Kohden: samples in data blocks, beside files of channel names, the patient, a log and comments."""

from datetime import datetime
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from ictaflow.errors import UserError
from ictaflow.files import MAX_TEXT_BYTES
from ictaflow.io.arrays import get_raw_annotations, validate_rate
from ictaflow.io.channel_selection import SignalInfo
from ictaflow.io.header import Annotation, decode_text
from ictaflow.io.patient import Patient
from ictaflow.io.vendor_recording import (
    VendorRecording,
    filter_existing_files,
    list_discontinuities,
    open_staged,
    parse_datetime,
)

_DEVICE_PREFIXES = (b"EEG-", b"QI-403", b"DAE-")
_MISSING_SIDECAR_EFFECTS = {
    ".21E": "the amplifier's default channel names are used",
    ".LOG": "its annotations are not read",
}
_START_FIELD = slice(0x40, 0x4E)
_PATIENT_CODE_FIELD = slice(0x604, 0x60E)
_PATIENT_NAME_FIELD = slice(0x62E, 0x642)
_FIRST_COMMENT_OFFSET = 0x429
_COMMENT_BYTES = 560
_COMMENT_TIME_FIELD = slice(4, 24)
_COMMENT_TEXT_FIELD = slice(48, None)
_PLACEHOLDER = "P_COMMENT"  # the log's entry for a comment, whose text is in the .CMT file
# A missing comment may have marked a seizure, so its replacement text must be reported as a label problem.
_UNREAD_COMMENT = "P_COMMENT without its text from the .CMT file, possible seizure"


class _DataBlock(NamedTuple):
    """The header of a run of samples that were recorded without a pause."""

    timestamp: datetime | None
    duration_ds: int  # in tenths of a second
    rate_hz: int
    inputs: tuple[int, ...]  # the amplifier's input of each channel


def is_nihon_kohden(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(8).startswith(_DEVICE_PREFIXES)


def open_nihon_kohden(mne_io: Any, path: Path) -> VendorRecording:
    sidecars = {
        suffix: paths[0]
        for suffix in (".21E", ".PNT", ".LOG", ".CMT")
        if (paths := filter_existing_files(path.with_suffix(suffix), path.with_suffix(suffix.lower())))
    }
    staged = {".EEG": path} | {
        suffix: sidecars[suffix] for suffix in _MISSING_SIDECAR_EFFECTS if suffix in sidecars
    }
    for suffix in sorted(staged.keys() - {".21E"}):
        _check_version(path, staged[suffix])
    blocks = _read_blocks(path)
    rate_hz = validate_rate(path, blocks[0].rate_hz)
    # In UTF-8, MNE would drop every annotation that is in another encoding.
    raw = open_staged(partial(mne_io.read_raw_nihon, encoding="latin-1"), staged, path)
    log = [
        annotation._replace(text=decode_text(annotation.text.encode("latin-1").replace(b"\0", b"")))
        for annotation in get_raw_annotations(raw)
        if annotation.text not in ("BAD boundary", "EDGE boundary")
    ]
    comments = _read_comments(sidecars[".CMT"]) if ".CMT" in sidecars else []
    patient, start = (
        _read_patient(sidecars[".PNT"]) if ".PNT" in sidecars else (Patient(), blocks[0].timestamp)
    )
    first_samples = [0, *accumulate(block.duration_ds * block.rate_hz // 10 for block in blocks[:-1])]
    missing_suffixes = [suffix for suffix in _MISSING_SIDECAR_EFFECTS if suffix not in sidecars]
    return VendorRecording(
        raw=raw,
        sidecars=list(sidecars.values()),
        annotations=_merge_comments(log, comments, blocks),
        patient=patient,
        start=start,
        discontinuities=list_discontinuities(first_samples, [block.timestamp for block in blocks]),
        # MNE renames blank and repeated labels, and classifies a name with a capital Z, such as CZ, as non-EEG.
        signals=[SignalInfo(label, rate_hz) for label in raw._raw_extras[0]["header"]["ch_names"]],
        notes=tuple(
            f"there is no {suffix} file, so {_MISSING_SIDECAR_EFFECTS[suffix]}" for suffix in missing_suffixes
        ),
    )


def _check_version(path: Path, file_path: Path) -> None:
    from mne.io.nihon.nihon import _valid_headers

    with file_path.open("rb") as file:
        version = file.read(16)
    if not version.startswith(_DEVICE_PREFIXES):
        raise UserError(f"{path}: {file_path.name} is not a Nihon Kohden file")
    if (name := version.decode("latin-1")) not in _valid_headers:
        raise UserError(
            f"{path}: {file_path.name} has the format {name!r}, which cannot be read; export it as EDF"
        )


def _read_blocks(path: Path) -> list[_DataBlock]:
    """Return the data blocks. An EEG-1200A lists them in a second chain, and has only a stub in the first."""
    with path.open("rb") as file:
        if root := _read_integer(file, 0x3EE, 4):
            control_count = _read_integer(file, root + 0x11, 1)
            control = _read_integer(file, root + 0x12, 8)
            first_entry, entry_size, address_size, read_block = 0x14, 24, 8, _read_extended_block
        else:
            control_count = _read_integer(file, 0x91, 1)
            control = _read_integer(file, 0x92, 4)
            first_entry, entry_size, address_size, read_block = 0x12, 20, 4, _read_legacy_block
        if control_count != 1:
            raise UserError(
                f"{path}: has {control_count} control blocks, but only 1 can be read; export it as EDF"
            )
        blocks = [
            read_block(file, _read_integer(file, control + first_entry + entry_size * index, address_size))
            for index in range(_read_integer(file, control + 0x11, 1))
        ]
    if not blocks:
        raise UserError(f"{path}: holds no samples")
    for block_number, block in enumerate(blocks, 1):
        if (block.rate_hz, block.inputs) != (blocks[0].rate_hz, blocks[0].inputs):
            change = "sampling rate" if block.rate_hz != blocks[0].rate_hz else "set of channels"
            raise UserError(
                f"{path}: the {change} changes at data block {block_number}; export each block as EDF"
            )
    return blocks


def _read_legacy_block(file: BinaryIO, address: int) -> _DataBlock:
    channel_count = _read_integer(file, address + 0x26, 1)
    return _DataBlock(
        timestamp=parse_datetime(_read_bytes(file, address + 0x14, 6).hex(), "%y%m%d%H%M%S"),
        duration_ds=_read_integer(file, address + 0x1C, 4),
        rate_hz=_read_integer(file, address + 0x1A, 2) & 0x3FFF,
        inputs=tuple(_read_integer(file, address + 0x27 + 10 * index, 1) for index in range(channel_count)),
    )


def _read_extended_block(file: BinaryIO, address: int) -> _DataBlock:
    channel_count = _read_integer(file, address + 0x44, 2)
    return _DataBlock(
        timestamp=_parse_timestamp(_read_bytes(file, address + 0x14, 20)),
        duration_ds=_read_integer(file, address + 0x2C, 4),
        rate_hz=_read_integer(file, address + 0x28, 4),
        inputs=tuple(_read_integer(file, address + 0x48 + 10 * index, 2) for index in range(channel_count)),
    )


def _read_bytes(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    content = file.read(size)
    if len(content) < size:
        raise UserError(f"{file.name}: the file is cut short; a block header at byte {offset} is missing")
    return content


def _read_integer(file: BinaryIO, offset: int, size: int) -> int:
    return int.from_bytes(_read_bytes(file, offset, size), "little")


def _parse_timestamp(content: bytes) -> datetime | None:
    return parse_datetime(content.decode("latin-1"), "%Y%m%d%H%M%S%f")


def _read_patient(path: Path) -> tuple[Patient, datetime | None]:
    """Return the patient and the recording's start from a .PNT file."""
    with path.open("rb") as file:
        text = file.read(_PATIENT_NAME_FIELD.stop).decode("latin-1")
    return Patient(f"{text[_PATIENT_CODE_FIELD]} {text[_PATIENT_NAME_FIELD]}"), parse_datetime(
        text[_START_FIELD], "%Y%m%d%H%M%S"
    )


def _read_comments(path: Path) -> list[tuple[datetime, str]]:
    """Return the time and text of each whole record of a .CMT file, in order of time."""
    with path.open("rb") as file:
        content = file.read(MAX_TEXT_BYTES)
    offsets = range(_FIRST_COMMENT_OFFSET, len(content) - _COMMENT_BYTES + 1, _COMMENT_BYTES)
    comments = [
        (timestamp, decode_text(record[_COMMENT_TEXT_FIELD].partition(b"\0")[0]))
        for record in (content[offset : offset + _COMMENT_BYTES] for offset in offsets)
        if (timestamp := _parse_timestamp(record[_COMMENT_TIME_FIELD]))
    ]
    return sorted(comments, key=lambda comment: comment[0])


def _merge_comments(
    log: list[Annotation], comments: list[tuple[datetime, str]], blocks: list[_DataBlock]
) -> list[Annotation]:
    """Return the log with each placeholder replaced by its comment, in recorded time.

    The log gives the times if it has one placeholder for each comment, and otherwise the comments' timestamps do.
    """
    placeholders = [annotation for annotation in log if annotation.text == _PLACEHOLDER]
    onsets_s = [annotation.onset_s for annotation in placeholders]
    if len(comments) != len(placeholders):
        onsets_s = [_convert_to_recorded_s(timestamp, blocks) for timestamp, _ in comments]
    merged = [annotation for annotation in log if annotation.text != _PLACEHOLDER]
    merged += [Annotation(onset_s, 0.0, text) for onset_s, (_, text) in zip(onsets_s, comments, strict=True)]
    for onset_s in onsets_s:
        match = next((entry for entry in placeholders if abs(entry.onset_s - onset_s) < 1), None)
        if match:
            placeholders.remove(match)
    merged += [annotation._replace(text=_UNREAD_COMMENT) for annotation in placeholders]
    return sorted(merged, key=lambda annotation: annotation.onset_s)


def _convert_to_recorded_s(timestamp: datetime, blocks: list[_DataBlock]) -> float:
    """Return the seconds of signal that were recorded before `timestamp`."""
    return sum(
        min(max(0.0, (timestamp - block.timestamp).total_seconds()), block.duration_ds / 10)
        for block in blocks
        if block.timestamp
    )
