"""Finds recording files, and reads their headers and annotations in any format."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ictaflow.errors import UserError
from ictaflow.files import find_files
from ictaflow.io.brainvision import find_samples_file
from ictaflow.io.edf import read_edf_header
from ictaflow.io.header import Annotation, Header
from ictaflow.io.mne_readers import VENDOR_FORMATS, open_vendor_recording, read_vendor_header
from ictaflow.io.nihon_kohden import is_nihon_kohden

_OTHER_MODALITIES = ("ecg", "emg", "eog", "mov", "motion", "meg", "ieeg")


def read_header(path: Path, *, declared_length: bool = False) -> Header:
    """Return the validated header, or raise UserError naming the file and the cause.

    With `declared_length`, an EDF that is longer than its header says is read only that far.
    """
    check_readable_format(path)
    if not path.is_file():
        raise UserError(f"{path}: no such file")
    if path.suffix.lower() in VENDOR_FORMATS:
        return read_vendor_header(path)
    return read_edf_header(path, declared_length)


def reread_header(path: Path, segments_s: Sequence[Sequence[float]]) -> Header:
    """Return the header whose segments equal `segments_s`, the segments to which the labels refer."""
    for declared_length in (False, True):
        header = read_header(path, declared_length=declared_length)
        if header.segments_s == [tuple(segment_s) for segment_s in segments_s]:
            return header
    raise UserError(f"{path}: its length has changed since its labels were read; start again")


def read_annotations(header: Header, encoding: str | None = None) -> list[Annotation]:
    """Return the recording's annotations in order of onset, with the patient's name masked.

    A text that is not valid UTF-8 is decoded with `encoding`. If that is None or fails, UserError is raised.
    """
    annotations = header.source.read_annotations()
    texts = header.patient.mask_name(
        [_decode_annotation(annotation, encoding, header.path) for annotation in annotations]
    )
    return [annotation._replace(text=text) for annotation, text in zip(annotations, texts, strict=True)]


def _decode_annotation(annotation: Annotation, encoding: str | None, path: Path) -> str:
    """Return an annotation's text, in which the reader kept non-UTF-8 bytes as surrogate escapes."""
    content = annotation.text.encode(errors="surrogateescape")
    is_utf8 = content.decode(errors="ignore") == annotation.text
    try:
        return content.decode("utf-8" if is_utf8 or encoding is None else encoding)
    except UnicodeError:
        encodings = f"UTF-8 or {encoding}" if encoding else "UTF-8"
        # The message omits the text, in which the patient's name cannot be masked.
        raise UserError(
            f"{path}, at {annotation.onset_s:g} s: an annotation is not valid {encodings}, "
            "and might mark a seizure; set labels.encoding in the config to the recorder's encoding, "
            "such as cp1252, cp1251, gbk or shift_jis"
        ) from None


RECORDING_SUFFIXES = (".edf", ".bdf", ".rec", *VENDOR_FORMATS)

_UNSUPPORTED_FORMATS = {
    ".e": "Nicolet's .e",
    ".trc": "Micromed's",
    ".vwr": "Micromed's",
    ".cnt": "Neuroscan's or ANT's",
    ".cdt": "Curry's",
    ".gdf": "the GDF",
    ".egi": "EGI's",
    ".mff": "EGI's",
    ".erd": "Natus's",
    ".ezdata": "Cadwell's",
    ".sdy": "Compumedics'",
    ".mef": "the MEF",
    ".mefd": "the MEF",
    ".nedf": "Neuroelectrics'",
    ".nwb": "the NWB",
    ".xdf": "the XDF",
    ".ahdr": "BrainVision's .ahdr",
}
_COMPRESSED_SUFFIXES = tuple(
    f"{suffix}.{compression}"
    for suffix in (".edf", ".bdf", ".fif")
    for compression in ("gz", "bz2", "xz", "zip")
)
# Formats that are directories, each identified by a file inside.
_DIRECTORY_FORMATS = {"signal1.bin": ".mff", ".tmet": ".mefd"}
# Each sidecar that holds samples or a header, with the suffix of its recording's main file.
_DATA_SIDECARS = {".eeg": ".vhdr", ".fdt": ".set", ".head": ".data"}
_METADATA_SIDECARS = {".vmrk": ".vhdr", ".dat": ".lay"} | dict.fromkeys(
    (".21e", ".pnt", ".log", ".cmt"), ".EEG"
)
_FIF_WITHOUT_RECORDING = re.compile(
    r"(^|[-_])(annot|ave|bem|bem-sol|cov|dig|eve|fiducials|fwd|head|ica|info|inv|proj|src|trans)\.fif$"
)
_FIF_PART = re.compile(r"(?<=_split-)\d+|-\d+(?=\.fif$)")


class DiscoveredFiles(NamedTuple):
    recordings: list[Path]  # one path for each, without its sidecars
    unreadable: dict[Path, str]  # EEG that cannot be read, each with a message that names it


def find_recordings(directory: Path) -> DiscoveredFiles:
    """Return the recordings below `directory`, except other BIDS modalities and `detect`'s annotations."""
    other_suffixes = (*_UNSUPPORTED_FORMATS, *_COMPRESSED_SUFFIXES, *_DIRECTORY_FORMATS, *_DATA_SIDECARS)
    files = find_files(directory, (*RECORDING_SUFFIXES, *other_suffixes))
    referenced_files = set()
    for header_path in files:
        if header_path.suffix.lower() == ".vhdr":
            with suppress(OSError, UserError):  # reading the recording will report it
                referenced_files.add(find_samples_file(header_path))
    discovered = DiscoveredFiles([], {})
    for file in map(_get_recording_path, files):
        if file is None or file in referenced_files or _is_non_recording(file) or not _is_eeg(file):
            continue
        try:
            if _find_main_file(file):
                continue
            cause = _get_unreadable_reason(file)
        except OSError as error:
            cause = str(error.strerror)
        if cause:
            discovered.unreadable[file] = f"{file}: {cause}"
        else:
            discovered.recordings.append(file)
    return discovered


def check_readable_format(path: Path) -> None:
    """Raise UserError if the path is a sidecar, or EEG in a format that cannot be read."""
    if main_file := _find_main_file(path):
        raise UserError(f"{path}: a part of the recording {main_file.name}; give that file")
    if path.exists() and (cause := _get_unreadable_reason(path)):
        raise UserError(f"{path}: {cause}")


def _get_unreadable_reason(path: Path) -> str:
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED_FORMATS:
        return f"EEG in {_UNSUPPORTED_FORMATS[suffix]} format cannot be read; export it as EDF"
    if path.name.lower().endswith(_COMPRESSED_SUFFIXES):
        return "a compressed recording cannot be read; decompress it"
    if _is_file_with_suffix(path, ".eeg") and not is_nihon_kohden(path):
        return "neither a Nihon Kohden file, nor a BrainVision file with its .vhdr; export it as EDF"
    if suffix in (".fdt", ".head"):
        return f"its {_DATA_SIDECARS[suffix]} file is missing"
    return ""


def _is_file_with_suffix(path: Path, suffix: str) -> bool:
    return path.suffix.lower() == suffix and path.is_file()


def _get_recording_path(file: Path) -> Path | None:
    """Return `file`, or the enclosing directory if it belongs to a directory format."""
    for name_suffix, suffix in _DIRECTORY_FORMATS.items():
        if file.name.lower().endswith(name_suffix):
            return next((directory for directory in file.parents if directory.suffix.lower() == suffix), None)
    return file


def _find_main_file(path: Path) -> Path | None:
    """Return the main file of the recording of which `path` is a sidecar or a later part."""
    suffix = path.suffix.lower()
    if suffix == ".fif":
        return _find_first_fif(path)
    main_suffix = (_DATA_SIDECARS | _METADATA_SIDECARS).get(suffix)
    if main_suffix is None or (_is_file_with_suffix(path, ".eeg") and is_nihon_kohden(path)):
        return None
    candidates = (path.with_suffix(spelling) for spelling in (main_suffix, main_suffix.swapcase()))
    return next(filter(Path.exists, candidates), None)


def _find_first_fif(path: Path) -> Path | None:
    """Return the first file of a split FIF. A name like `night-2.fif` is not enough: the first must list it."""
    first_part = path.with_name(_FIF_PART.sub(lambda part: "" if "-" in part[0] else "01", path.name))
    if first_part == path or not first_part.is_file():
        return None
    try:
        later_parts = open_vendor_recording(first_part).sidecars
    except UserError:
        return None
    return first_part if path.name in (part.name for part in later_parts) else None


def _is_non_recording(path: Path) -> bool:
    """Return whether a file with a recording's suffix holds other data."""
    if path.suffix.lower() == ".data":
        return not path.with_suffix(".head").exists()
    return bool(_FIF_WITHOUT_RECORDING.search(path.name))


def _is_eeg(file: Path) -> bool:
    if file.parent.name in _OTHER_MODALITIES and file.stem.endswith(f"_{file.parent.name}"):
        return False
    scores_path = file.with_name(file.name.replace("_annotations.edf", "_scores.parquet"))
    return scores_path == file or not scores_path.exists()
