"""What the readers of vendor formats share: their result type, text header parsing and staging for MNE."""

import math
import re
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ictaflow.errors import UserError
from ictaflow.files import MAX_TEXT_BYTES
from ictaflow.io.channel_selection import SignalInfo
from ictaflow.io.header import Annotation
from ictaflow.io.patient import Patient


class Discontinuity(NamedTuple):
    """A point at which acquisition restarted."""

    first_sample: int
    start_s: float | None  # from the recording's start; None if the file does not say


class VendorRecording(NamedTuple):
    """An `mne.io.Raw`, with the metadata that MNE omits."""

    raw: Any
    sidecars: list[Path]
    annotations: list[Annotation]  # in recorded time, which excludes the gaps
    patient: Patient
    start: datetime | None
    discontinuities: tuple[Discontinuity, ...] = ()
    samples_path: Path | None = None  # a file that holds the samples and no text
    embedded_data: tuple[int, np.dtype] | None = None  # byte offset and dtype of samples to read without MNE
    signals: Sequence[SignalInfo] = ()  # empty if the Raw's names and types are correct
    notes: tuple[str, ...] = ()


class HeaderFields:
    """The `key=value` pairs of a text header. Keys ignore case, and each error names the file and the key."""

    def __init__(self, path: Path, pairs: Sequence[tuple[str, str]]) -> None:
        self._path = path
        self._values = {key.lower(): value for key, value in pairs}

    def get_text(self, key: str, default: str | None = None) -> str:
        value = self._values.get(key.lower()) or default
        if value is None:
            raise UserError(f"{self._path}: the header has no {key}")
        return value

    def get_number(self, key: str, default: str | None = None) -> float:
        return parse_number(self._path, key, self.get_text(key, default))

    def get_positive(self, key: str) -> float:
        value = self.get_number(key)
        if value <= 0:
            raise UserError(f"{self._path}: {key} is {value:g}, but must be positive")
        return value

    def get_choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        """Return the value in upper case, which must be one of `choices`."""
        value = self.get_text(key, default)
        if value.upper() not in choices:
            raise UserError(
                f"{self._path}: {key} is {value!r}, but only {' or '.join(choices)} can be read; export it as EDF"
            )
        return value.upper()


def parse_number(path: Path, field_name: str, text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise UserError(f"{path}: {field_name} is {text!r}, not a number")
    return value


def read_header_text(path: Path, encoding: str = "utf-8-sig") -> str:
    """Return the text, in which bytes that `encoding` does not define are surrogates."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise UserError(f"{path}: larger than the limit of {MAX_TEXT_BYTES >> 20} MB for a text file")
    return path.read_text(encoding=encoding, errors="surrogateescape")


def get_section_lines(text: str, section: str) -> list[str]:
    """Return the lines of an INI section that are not blank."""
    match = re.search(rf"^\[{section}\](.*?)(?=^\[|\Z)", text, re.MULTILINE | re.DOTALL | re.IGNORECASE)
    return [line.strip(" \t") for line in match[1].split("\n") if line.strip()] if match else []


def parse_pairs(lines: Sequence[str]) -> list[tuple[str, str]]:
    """Return the key and value of each `key=value` line that is not a comment."""
    parts = (line.partition("=") for line in lines if not line.startswith(";"))
    return [(key.strip(), value.strip(" \t")) for key, equals, value in parts if equals]


def replace_surrogates(label: str) -> str:
    """Return a channel label that can be printed, with `?` for each byte that was not decoded."""
    return label.encode(errors="replace").decode()


def open_staged(
    read_raw: Callable[[Path], Any], files: Mapping[str, Path | list[str]], samples_path: Path
) -> Any:
    """Return the Raw of `samples_path`, which MNE opens from a temporary directory.

    `files` maps each suffix to a file to link or to the lines of a minimal header; MNE is given the first.
    Its parsers fail on repeated labels, code pages, Windows paths and anonymised fields in real headers.
    """
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"staged{suffix}") for suffix in files]
        for path, content in zip(paths, files.values(), strict=True):
            if isinstance(content, Path):
                path.symlink_to(content.absolute())
            else:
                path.write_text("\n".join([*content, ""]), encoding="ascii", errors="replace")
        raw = read_raw(paths[0])
    raw.filenames = [samples_path.absolute()]
    return raw


def check_samples_file(header_path: Path, samples_path: Path) -> None:
    if not samples_path.is_file():
        raise UserError(f"{header_path}: its samples, {samples_path.name}, are missing")
    if samples_path.stat().st_size == 0:
        raise UserError(f"{header_path}: its file of samples, {samples_path.name}, is empty")


def filter_existing_files(*paths: Path) -> list[Path]:
    return [path for path in paths if path.is_file()]


def find_referenced_files(header_path: Path, name: str) -> list[Path]:
    """Return the existing files to which a header's `name` may refer, the most likely first.

    Renaming a recording's files leaves the old name in its header, and the next export may take that name.
    """
    path = header_path.parent / name
    return filter_existing_files(header_path.with_suffix(path.suffix), path) if name else []


def parse_datetime(text: str, pattern: str) -> datetime | None:
    try:
        return datetime.strptime(text, pattern)
    except ValueError:
        return None


def list_discontinuities(
    first_samples: list[int], start_times: list[datetime | None]
) -> tuple[Discontinuity, ...]:
    """Return the discontinuities of data blocks with these first samples and start times."""
    first_start = start_times[0] if first_samples[:1] == [0] else None
    return tuple(
        Discontinuity(sample, (start - first_start).total_seconds() if start and first_start else None)
        for sample, start in zip(first_samples, start_times, strict=True)
        if sample > 0
    )
