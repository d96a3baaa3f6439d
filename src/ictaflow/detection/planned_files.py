"""The files that `detect` plans with, and how they are matched with stored results by their samples."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, cached_property
from pathlib import Path

from ictaflow.detection.records import DURATION_TOLERANCE_S, hash_file_status, matches_recording
from ictaflow.detection.result_store import ResultStore, StoredResult, resolve_directory
from ictaflow.errors import UserError
from ictaflow.intervals import Interval
from ictaflow.io.header import Header
from ictaflow.io.reader import read_header
from ictaflow.preprocessing.fingerprint import hash_recording
from ictaflow.preprocessing.stay_grouping import ClockInterval, get_clock_interval

_MAX_RESULTS_PER_START_TIME = 8  # above this count, the start time is taken to be anonymised

type SourcePaths = dict[StoredResult, Path | None]  # where each result's recording was


@dataclass(eq=False)
class AvailableFile:
    """A recording that can be read."""

    name: Path  # the relative path that its outputs mirror
    header: Header
    notes: list[str] = field(default_factory=list)
    original_names: tuple[str, ...] = ()  # of the skipped vendor files that it is the export of
    is_requested: bool = True  # False for a recording that only an earlier call was given
    previous_results: list[StoredResult] = field(default_factory=list)  # its own, under any name
    replaced_results: list[StoredResult] = field(default_factory=list)  # those of `original_names`
    overwritable_result: StoredResult | None = None  # another recording's result at its output paths
    separation_note: str | None = None
    write_error: str | None = None  # why its outputs cannot be written

    def __post_init__(self) -> None:
        self.status_hash = hash_file_status(self.header)
        self.inode = self.header.path.stat().st_ino
        self.source_path = resolve_directory(self.header.path)
        self.hashed_s = self.header.duration_s  # the length that `identity` covers

    @property
    def segments_s(self) -> list[Interval]:
        return self.header.segments_s

    @property
    def clock_interval(self) -> ClockInterval:
        return get_clock_interval(self.header)

    @property
    def start(self) -> str | None:
        """Return the clock start as `DetectionRecord.start` holds it."""
        start = self.clock_interval[0]
        return None if start == datetime.min else start.isoformat()

    @property
    def previous_result(self) -> StoredResult | None:
        return self.previous_results[0] if self.previous_results else None

    @cached_property
    def identity(self) -> str:
        """Return `hash_recording`, or the identity of a stored result whose `stamp` equals `status_hash`."""
        unchanged = (r.record.identity for r in self.previous_results if r.record.stamp == self.status_hash)
        return next(unchanged, None) or hash_recording(self.header)

    def matches_result(self, result: StoredResult) -> bool:
        record = result.record
        if record.stamp != self.status_hash and abs(record.hashed_s - self.hashed_s) <= DURATION_TOLERANCE_S:
            return record.identity == self.identity
        return matches_recording(record, self.header)


@dataclass(eq=False)
class ArchivedFile:
    """A recording that has a stored result, but is no longer where it was detected."""

    previous_result: StoredResult
    header = None
    is_requested = False
    write_error = None

    def __post_init__(self) -> None:
        record = self.previous_result.record
        self.segments_s, self.clock_interval = record.segments_s, record.clock_interval
        self.start, self.identity, self.hashed_s = record.start, record.identity, record.hashed_s
        self.status_hash, self.inode = record.stamp, record.inode

    @property
    def name(self) -> Path:
        return self.previous_result.name


type PlannedFile = AvailableFile | ArchivedFile


def find_source_paths(
    results: Iterable[StoredResult], requested: Sequence[AvailableFile], store: ResultStore
) -> SourcePaths:
    """Return the ledger's path of each result's recording.

    If that directory is unknown or gone, take that of a requested file with the same output subdirectory.
    """
    directories = {file.name.parent: file.source_path.parent for file in requested}
    source_paths: SourcePaths = {}
    for result in results:
        path, directory = store.get_source_path(result), directories.get(result.name.parent)
        is_known = path is not None and path.parent.is_dir()
        source_paths[result] = directory / result.name.name if directory and not is_known else path
    return source_paths


def match_results(requested: Sequence[AvailableFile], source_paths: SourcePaths, store: ResultStore) -> None:
    """Set each file's `previous_results` and `replaced_results` from the results in `source_paths`."""
    by_scores_path = {result.scores_path: result for result in source_paths}
    for file in requested:
        existing = by_scores_path.get(store.get_paths(file.name).scores)
        if existing and existing.record.file in file.original_names:
            file.replaced_results = [existing]
        elif existing:
            with suppress(UserError, OSError):  # scoring will report an unreadable file
                file.previous_results = [existing] if file.matches_result(existing) else []
    matched = collect_matched_results(requested)
    requested_paths = {file.source_path for file in requested}
    candidates: dict[tuple, list[StoredResult]] = defaultdict(list)
    for result, path in source_paths.items():
        if result not in matched:
            candidates["inode", result.record.inode].append(result)
            # While a result's recording is at its path, a requested file with equal samples is only a copy.
            if path is None or path in requested_paths or not path.is_file():
                candidates["start", result.record.start].append(result)
                candidates["identity", result.record.start, result.record.identity].append(result)
    for file in requested:
        with suppress(UserError, OSError):
            same_start = candidates["start", file.start]
            if same_start and (file.start is None or len(same_start) > _MAX_RESULTS_PER_START_TIME):
                same_start = candidates["identity", file.start, file.identity]
            results = dict.fromkeys([*candidates["inode", file.inode], *same_start])
            file.previous_results += filter(file.matches_result, results)


def collect_matched_results(files: Iterable[AvailableFile]) -> set[StoredResult]:
    return {result for file in files for result in (*file.previous_results, *file.replaced_results)}


def open_unrequested_files(
    results: Iterable[StoredResult], requested: Sequence[AvailableFile], source_paths: SourcePaths
) -> list[PlannedFile]:
    """Return a file for each result. It is available if its recording is still in its directory, under any name."""
    requested_paths = {file.source_path for file in requested}

    @cache
    def list_inodes(directory: Path) -> dict[int, Path]:
        return {entry.inode(): Path(entry) for entry in os.scandir(directory)}

    def open_file(result: StoredResult) -> PlannedFile:
        with suppress(UserError, OSError):  # an unrequested file that is missing or changed is archived
            if path := source_paths[result]:
                path = list_inodes(path.parent).get(result.record.inode, path)
                file = AvailableFile(result.name.with_name(path.name), read_header(path), is_requested=False)
                if path not in requested_paths and file.matches_result(result):
                    file.previous_results = [result]
                    return file
        return ArchivedFile(result)

    return list(map(open_file, results))
