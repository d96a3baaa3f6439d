"""The study under review: its recordings in their stays, with identities, detections, labels and persons."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from ictaflow.channels.names import NAME_MAP_ADVICE
from ictaflow.datasets.corpus import collect_errors
from ictaflow.datasets.vocabulary import LabelSettings, Vocabulary
from ictaflow.detection.inputs import InputRecording, resolve_collisions
from ictaflow.detection.records import hash_file_status
from ictaflow.detection.result_store import StoredResult
from ictaflow.errors import UserError
from ictaflow.files import hash_json, read_json, write_json
from ictaflow.io.header import UNKNOWN_DATE, Header
from ictaflow.io.reader import find_recordings, read_header
from ictaflow.preprocessing.blocks import open_signal
from ictaflow.preprocessing.fingerprint import hash_recording
from ictaflow.preprocessing.stay import Stay
from ictaflow.preprocessing.stay_grouping import find_stays
from ictaflow.progress import track_progress
from ictaflow.reviewing.detections import DetectionReader, DetectorOutput
from ictaflow.reviewing.labels import FileLabels, read_existing_labels
from ictaflow.reviewing.review_file import Review

_HASH_CACHE_NAME = ".identities.json"
_HASH_THREAD_COUNT = 4
_PUBLIC_PERSON_ID = re.compile(r"sub-[A-Za-z0-9]+|chb\d\d|PN\d\d")


class StudyRecording(NamedTuple):
    file: str  # relative to the study's directory
    header: Header
    identity: str  # the key of its decisions in review.json
    output: DetectorOutput
    labels: FileLabels
    person: str
    is_person_guessed: bool

    @property
    def segments_s(self) -> Sequence[Sequence[float]]:
        return self.header.segments_s


class OmittedRecording(NamedTuple):
    """A recording in the directory that the page does not display, but that an export must list."""

    file: str
    labels: FileLabels
    person: str
    cause: str


class Study(NamedTuple):
    directory: Path
    stays: list[Stay[StudyRecording]]
    omitted: list[OmittedRecording]
    errors: list[str]
    label_problems: list[str]

    @property
    def recordings(self) -> list[StudyRecording]:
        return [recording for stay in self.stays for recording in stay.files]

    @property
    def headers(self) -> dict[str, Header]:
        return {recording.identity: recording.header for recording in self.recordings}


def read_study(
    path: Path, detections_path: Path, output_directory: Path, review: Review, settings: LabelSettings
) -> Study:
    """Return the study at `path`, a file or a directory. Raise UserError if no recording can be displayed."""
    for argument in (path, detections_path):
        if not argument.exists():
            raise UserError(f"{argument}: no such file or directory")
    if path.is_dir() and not detections_path.is_dir():
        raise UserError(
            f"{detections_path}: for a directory of recordings, give the directory that detect wrote"
        )
    directory = (path if path.is_dir() else path.parent).resolve()
    readable, unreadable = find_recordings(directory)
    files = sorted([*readable, *unreadable])
    requested = files if path.is_dir() else [directory / path.name]
    inputs = resolve_collisions(
        [InputRecording(f, f.relative_to(directory), unreadable.get(f)) for f in requested]
    )
    errors = [item.error for item in inputs if item.error]
    headers = _read_headers([item.path for item in inputs if not item.error], errors)
    if not headers:
        raise UserError("\n".join(errors) or f"{path}: no recordings")
    existing = read_existing_labels(
        directory, readable, [header.path for header in headers], errors, settings
    )
    reader = DetectionReader(detections_path, Vocabulary(settings))
    sample_hashes = _hash_samples(headers, reader.results, output_directory / _HASH_CACHE_NAME)
    identities = _assign_identities(sample_hashes, review["recordings"])
    outputs = reader.read_outputs(sample_hashes, directory, errors)

    def build_recording(header: Header, guessed_person: str) -> StudyRecording:
        file = header.path.relative_to(directory).as_posix()
        labels, person = existing.files.get(file, FileLabels()), existing.persons.get(file, guessed_person)
        is_guessed = file not in existing.persons
        return StudyRecording(file, header, identities[header], outputs[header], labels, person, is_guessed)

    def build_omitted(file_path: Path) -> OmittedRecording:
        file = file_path.relative_to(directory).as_posix()
        labels = existing.files.get(file, FileLabels())
        person = existing.persons.get(file, "" if labels.seizure_rows is None else file.partition("/")[0])
        has_failed = any(item.path == file_path for item in inputs)
        return OmittedRecording(
            file, labels, person, "could not be shown" if has_failed else "not in this review"
        )

    header_stays = find_stays(outputs)
    stays = [
        Stay([build_recording(header, person) for header in stay.files], stay.gaps_s)
        for stay, person in zip(
            header_stays, _guess_persons(header_stays, directory, existing.persons), strict=True
        )
    ]
    omitted = list(map(build_omitted, sorted(set(files) - {header.path for header in outputs})))
    return Study(directory, stays, omitted, errors, existing.problems)


def get_start_time(header: Header) -> datetime | None:
    """Return the start, on `UNKNOWN_DATE` if only the time of day is known."""
    if header.start is None and header.time_of_day is not None:
        return datetime.combine(UNKNOWN_DATE, header.time_of_day)
    return header.start


def _read_headers(files: list[Path], errors: list[str]) -> list[Header]:
    """Return the headers of the `files` with readable EEG. Each other file adds to `errors`."""
    headers = []
    for file in track_progress(files, "recordings"):
        with collect_errors(errors):
            header = read_header(file)
            if not header.channels:
                raise UserError(
                    f"{file}: no EEG channel among {', '.join(map(repr, header.labels))}; {NAME_MAP_ADVICE}"
                )
            open_signal(header)
            headers.append(header)
    return headers


def _hash_samples(headers: list[Header], results: list[StoredResult], cache_path: Path) -> dict[Header, str]:
    """Return each `hash_recording`. That reads every sample, so hashes of unchanged files are reused."""
    cached = {result.record.stamp: result.record.identity for result in results}
    with suppress(OSError, UserError):
        cached |= read_json(cache_path)
    stamps = [hash_file_status(header) for header in headers]
    with ThreadPoolExecutor(_HASH_THREAD_COUNT) as pool:
        hashes = list(
            pool.map(lambda header, stamp: cached.get(stamp) or hash_recording(header), headers, stamps)
        )
    write_json(cache_path, dict(zip(stamps, hashes, strict=True)))
    return dict(zip(headers, hashes, strict=True))


def _assign_identities(sample_hashes: Mapping[Header, str], stored: Mapping[str, Any]) -> dict[Header, str]:
    """Return each identity, `SAMPLES-START`, from two hashes. Stored reviews depend on its exact bytes.

    A recording keeps its identity in `stored` if it has since grown or had its clock anonymised.
    """
    identities = {
        header: f"{sample_hash}-{hash_json(str(get_start_time(header)))[:6]}"
        for header, sample_hash in sample_hashes.items()
    }
    unmatched = {
        identity: metadata for identity, metadata in stored.items() if identity not in identities.values()
    }
    for header, identity in identities.items():
        if identity not in stored:
            matches = (old for old in unmatched if _is_same_recording(header, identity, old, unmatched[old]))
            identities[header] = next(matches, identity)
            unmatched.pop(identities[header], None)
    return identities


def _is_same_recording(
    header: Header, identity: str, stored_identity: str, metadata: Mapping[str, Any]
) -> bool:
    sample_hash, _, start_hash = identity.partition("-")
    stored_sample_hash, _, stored_start_hash = stored_identity.partition("-")
    stored_duration_s = metadata.get("duration_s") or header.duration_s
    if start_hash == stored_start_hash and stored_duration_s < header.duration_s:
        sample_hash = hash_recording(header, until_s=stored_duration_s)
    return sample_hash == stored_sample_hash


def _guess_persons(
    stays: Sequence[Stay[Header]], directory: Path, known_persons: dict[str, str]
) -> list[str]:
    """Return a person for each stay: a public corpus's id, else its subdirectory, else its patient's first file.

    A subdirectory is not used if its headers name several patients. An anonymous stay is a separate patient.
    """
    first_paths = [stay.files[0].path.relative_to(directory) for stay in stays]
    keys = [
        stay.files[0].patient_key or path.as_posix() for stay, path in zip(stays, first_paths, strict=True)
    ]
    patients_by_subdirectory = defaultdict(set)
    persons_by_key: dict[str, str] = {}
    for stay, path, key in zip(stays, first_paths, keys, strict=True):
        patients_by_subdirectory[path.parts[0]].add(stay.files[0].patient_key)
        files = (header.path.relative_to(directory).as_posix() for header in stay.files)
        persons_by_key.update((key, known_persons[file]) for file in files if file in known_persons)
    persons = []
    for path, key in zip(first_paths, keys, strict=True):
        if public_id := _PUBLIC_PERSON_ID.match(path.name):
            persons.append(public_id[0])
        elif len(path.parts) > 1 and len(patients_by_subdirectory[path.parts[0]] - {""}) <= 1:
            persons.append(persons_by_key.get(key, path.parts[0]))
        else:
            default_person = directory.name if len(set(keys)) == 1 else path.with_suffix("").as_posix()
            persons.append(persons_by_key.setdefault(key, default_person))
    return persons
