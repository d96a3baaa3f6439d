"""The dispatch table of the formats that are read through MNE, and the readers of EEGLAB, FIF and Nicolet."""

import struct
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ictaflow.errors import UserError
from ictaflow.io.arrays import (
    MatrixSource,
    compute_duration_s,
    get_raw_annotations,
    get_raw_patient,
    get_raw_signals,
    get_raw_start,
    read_raw_rows,
    set_start,
    to_microvolts,
    validate_rate,
    wrap_mne_errors,
)
from ictaflow.io.bids import is_bids_recording
from ictaflow.io.brainvision import open_brainvision
from ictaflow.io.channel_selection import SignalInfo, build_header
from ictaflow.io.header import Annotation, Header, check_duration
from ictaflow.io.nihon_kohden import open_nihon_kohden
from ictaflow.io.patient import Patient
from ictaflow.io.persyst import open_persyst
from ictaflow.io.vendor_recording import (
    Discontinuity,
    HeaderFields,
    VendorRecording,
    find_referenced_files,
    open_staged,
    parse_datetime,
    parse_pairs,
    read_header_text,
    replace_surrogates,
)

_MIN_GAP_S = 1.5  # some formats give their times in whole seconds
_FIF_SIGNATURE = b"\0\0\0\x64"  # the kind of the first tag, the file's identifier
_MAT_HEADER_BYTES = 128
_MAT_VERSION_5 = b"\x00\x01IM"  # little-endian, as EEGLAB saves by default
# An element's type and size, then a matrix's flags, dimensions, four-letter name, and its values' type and size.
_MAT_ELEMENT = struct.Struct("<II16x8xii4x4sII")
_MAT_TAG_BYTES = 8
_MAT_UNCOMPRESSED_MATRIX = 14
_MAT_FLOAT_TYPES: dict[int, np.dtype] = {7: np.dtype("<f4"), 9: np.dtype("<f8")}


def read_vendor_header(path: Path) -> Header:
    recording = open_vendor_recording(path)
    raw = recording.raw
    shape = _, sample_count = len(raw.ch_names), int(raw.n_times)
    rate_hz = validate_rate(path, raw.info["sfreq"])
    recorded_s = compute_duration_s(path, shape, rate_hz)
    if recording.samples_path or path.suffix.lower() != ".set":  # MNE would load a whole .set
        read_raw_rows(path, raw, [0], sample_count - 1, sample_count)  # fails early on a truncated file
    discontinuities = [item for item in recording.discontinuities if 0 < item.first_sample < sample_count]
    if is_bids_recording(path):  # BIDS events count recorded time only
        discontinuities = [item._replace(start_s=None) for item in discontinuities]
    starts_s = _find_segment_starts(discontinuities, float(rate_hz))
    segments_s = [
        (starts_s[first], starts_s[first] + float((stop - first) / rate_hz))
        for first, stop in pairwise([*starts_s, sample_count])
    ]
    check_duration(path, segments_s[-1][1])
    files = [path, *recording.sidecars]
    # The source holds no Raw, so that a header is small and can be sent to another process.
    file_states = tuple((file.stat().st_size, file.stat().st_mtime_ns) for file in files)
    read_rows = partial(_read_rows, path, file_states, sorted({d.first_sample for d in discontinuities}))
    recorded_starts_s = [float(first / rate_hz) for first in starts_s]
    annotations = _shift_annotations(recording.annotations, recorded_starts_s, list(starts_s.values()))
    source = MatrixSource(read_rows, shape, annotations, list(starts_s), recording.samples_path)
    header = build_header(path, files, recording.signals or get_raw_signals(raw, rate_hz), segments_s, source)
    notes = list(recording.notes)
    if joins_s := [float(item.first_sample / rate_hz) for item in discontinuities if item.start_s is None]:
        notes.append(
            f"{len(joins_s) + 1} pieces are joined end to end, so clock times after {joins_s[0]:g} s may be early"
        )
    # BrainVision and Persyst declare no length, so only their annotations show a truncation.
    times_s = [annotation.onset_s for annotation in recording.annotations]
    times_s += [float(item.first_sample / rate_hz) for item in recording.discontinuities]
    if (last_s := max(times_s, default=0)) > recorded_s + _MIN_GAP_S:
        notes.append(
            f"perhaps cut short: its samples end at {recorded_s:g} s, but it has a mark at {last_s:g} s"
        )
    return set_start(
        replace(header, patient=recording.patient, notes=(*notes, *header.notes)), recording.start
    )


def open_vendor_recording(path: Path) -> VendorRecording:
    import mne.io

    format_name, open_recording = VENDOR_FORMATS[path.suffix.lower()]
    message = f"not readable as a {format_name} recording; is one of its files damaged, missing or renamed?"
    with wrap_mne_errors(path, message):
        if path.stat().st_size == 0:
            raise UserError(f"{path}: the file is empty")
        return open_recording(mne.io, path)


@lru_cache(maxsize=2)
def _open_cached(path: Path, file_states: object) -> VendorRecording:
    """`file_states` only keys the cache, so that a changed file is opened again."""
    return open_vendor_recording(path)


def _read_rows(
    path: Path, file_states: object, split_samples: Sequence[int], rows: Sequence[int], first: int, stop: int
) -> np.ndarray:
    """Return microvolts (rows, samples), split at `split_samples`: MNE misreads across Nihon Kohden's."""
    recording = _open_cached(path, file_states)
    if recording.embedded_data:
        offset, dtype = recording.embedded_data
        row_count = len(recording.raw.ch_names)
        offset += first * row_count * dtype.itemsize
        values = np.fromfile(path, dtype, (stop - first) * row_count, offset=offset)
        return to_microvolts(values.reshape(stop - first, row_count).T[list(rows)])
    edges = [first, *(sample for sample in split_samples if first < sample < stop), stop]
    return np.hstack([read_raw_rows(path, recording.raw, rows, *interval) for interval in pairwise(edges)])


def _find_segment_starts(discontinuities: Sequence[Discontinuity], rate_hz: float) -> dict[int, float]:
    """Return each segment's start in seconds, by its first sample. Only a gap of known length starts one."""
    starts_s = {0: 0.0}
    first_sample = 0
    for sample, start_s in discontinuities:
        gapless_start_s = starts_s[first_sample] + (sample - first_sample) / rate_hz
        if start_s is not None and sample > first_sample and start_s - gapless_start_s >= _MIN_GAP_S:
            starts_s[sample], first_sample = start_s, sample
    return starts_s


def _shift_annotations(
    annotations: Sequence[Annotation], recorded_starts_s: Sequence[float], starts_s: Sequence[float]
) -> list[Annotation]:
    """Return `annotations` with each edge delayed by the gaps before it. An end at a gap stays before it."""

    def get_delay_s(recorded_s: float) -> float:
        segment = max(0, bisect_right(recorded_starts_s, recorded_s) - 1)
        return starts_s[segment] - recorded_starts_s[segment]

    shifted = []
    for onset_s, duration_s, text in annotations:
        delay_s = get_delay_s(onset_s + 1e-6)
        enclosed_gaps_s = max(0.0, get_delay_s(onset_s + duration_s - 1e-6) - delay_s)
        shifted.append(Annotation(onset_s + delay_s, duration_s + enclosed_gaps_s, text))
    return shifted


def _open_eeglab(mne_io: Any, path: Path) -> VendorRecording:
    import mne

    try:
        raw = mne_io.read_raw_eeglab(path)
    except FileNotFoundError:
        raise UserError(f"{path}: its samples, {path.stem}.fdt, are missing") from None
    except TypeError:
        epoch_count = len(mne.read_epochs_eeglab(path))
        raise UserError(f"{path}: holds {epoch_count} epochs, not a continuous recording") from None
    if path.samefile(raw.filenames[0]):
        embedded_data = _find_embedded_data(path, (len(raw.ch_names), raw.n_times))
        return _wrap_raw(raw, [], "boundary")._replace(embedded_data=embedded_data)
    samples_path = find_referenced_files(path, str(raw.filenames[0]))[0].absolute()
    raw.filenames = [samples_path]
    return _wrap_raw(raw, [samples_path], "boundary")._replace(samples_path=samples_path)


def _find_embedded_data(path: Path, shape: tuple[int, int]) -> tuple[int, np.dtype] | None:
    """Return the byte offset and dtype of a MAT file's `data`, which MNE and SciPy would load whole.

    The result is None if that variable is compressed, nested, truncated or not of `shape`.
    """
    file_size = path.stat().st_size
    with path.open("rb") as file:
        if not file.read(_MAT_HEADER_BYTES).endswith(_MAT_VERSION_5):
            return None
        while len(content := file.read(_MAT_ELEMENT.size)) == _MAT_ELEMENT.size:
            element_type, size, rows, columns, name, value_type, value_bytes = _MAT_ELEMENT.unpack(content)
            is_data = (
                element_type == _MAT_UNCOMPRESSED_MATRIX and name == b"data" and (rows, columns) == shape
            )
            if is_data and value_type in _MAT_FLOAT_TYPES and file.tell() + value_bytes <= file_size:
                return file.tell(), _MAT_FLOAT_TYPES[value_type]
            file.seek(file.tell() - _MAT_ELEMENT.size + _MAT_TAG_BYTES + size)
    return None


def _open_fif(mne_io: Any, path: Path) -> VendorRecording:
    with path.open("rb") as file:
        if file.read(len(_FIF_SIGNATURE)) != _FIF_SIGNATURE:
            raise UserError(f"{path}: not a FIF file")
    try:
        raw = mne_io.read_raw_fif(path)
    except ValueError:
        raise UserError(f"{path}: {_diagnose_fif(mne_io, path)}") from None
    return _wrap_raw(raw, list(map(Path, raw.filenames[1:])), "BAD boundary")


def _diagnose_fif(mne_io: Any, path: Path) -> str:
    """Return why MNE rejects a FIF file."""
    try:
        last_part = Path(mne_io.read_raw_fif(path, on_split_missing="ignore").filenames[-1])
    except ValueError:
        return "holds no continuous recording; epochs and averages cannot be read"
    return f"the part of this split recording after {last_part.name} is missing"


def _wrap_raw(raw: Any, sidecars: list[Path], boundary_text: str) -> VendorRecording:
    """`boundary_text` is the format's annotation for a discontinuity."""
    annotations = get_raw_annotations(raw)
    onsets_s = [onset_s for onset_s, _, text in annotations if text == boundary_text]
    discontinuities = tuple(Discontinuity(round(onset_s * raw.info["sfreq"]), None) for onset_s in onsets_s)
    return VendorRecording(
        raw, sidecars, annotations, get_raw_patient(raw), get_raw_start(raw), discontinuities
    )


def _open_nicolet(mne_io: Any, path: Path) -> VendorRecording:
    header_path = path.with_suffix(".head")
    if not header_path.is_file():
        raise UserError(f"{path}: its header, {header_path.name}, is missing")
    fields = HeaderFields(path, parse_pairs(read_header_text(header_path).splitlines()))
    labels = replace_surrogates(fields.get_text("elec_names")).strip("[]").split(",")
    rate_hz = validate_rate(path, fields.get_positive("sample_freq"))
    lines = [f"{key}={fields.get_number(key)}" for key in ("sample_freq", "conversion_factor")]
    lines += [f"num_samples={int(fields.get_positive('num_samples'))}", "start_ts=2000-01-01 00:00:00.000"]
    lines += [f"elec_names=[{','.join(f'E{index}' for index in range(len(labels)))}]"]
    return VendorRecording(
        raw=open_staged(
            partial(mne_io.read_raw_nicolet, ch_type="eeg"), {".data": path, ".head": lines}, path
        ),
        sidecars=[header_path],
        annotations=[],
        patient=Patient(fields.get_text("pat_id", "")),
        start=parse_datetime(fields.get_text("start_ts", "").partition(".")[0], "%Y-%m-%d %H:%M:%S"),
        samples_path=path,
        signals=[SignalInfo(label, rate_hz) for label in labels],
    )


# By suffix, the format's name and a function of the module `mne.io` and the path.
VENDOR_FORMATS: dict[str, tuple[str, Callable[[Any, Path], VendorRecording]]] = {
    ".vhdr": ("BrainVision", open_brainvision),
    ".set": ("EEGLAB", _open_eeglab),
    ".fif": ("FIF", _open_fif),
    ".eeg": ("Nihon Kohden", open_nihon_kohden),
    ".lay": ("Persyst", open_persyst),
    ".data": ("Nicolet", _open_nicolet),
}
