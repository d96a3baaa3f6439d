"""Finds the recordings that `detect --follow` reads, as they appear, grow and disappear."""

import glob
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ictaflow.detection.batch import open_input
from ictaflow.detection.inputs import InputRecording, get_name_prefixes, resolve_collisions
from ictaflow.detection.planned_files import AvailableFile
from ictaflow.detection.result_store import ResultStore
from ictaflow.errors import UserError, format_error
from ictaflow.inference.model import Model
from ictaflow.io.header import Header, get_clock_start
from ictaflow.io.reader import find_recordings
from ictaflow.preprocessing.fingerprint import PrefixHash, hash_prefix, matches_prefix
from ictaflow.progress import log

IDLE_TIMEOUT_S = 30  # a file that has not changed for this long is no longer being written


@dataclass
class WatchedFile:
    statuses: dict[Path, tuple[int, int, int]]  # inode, size and modification time
    changed_at: float  # on the monotonic clock
    paths: tuple[Path, ...] = ()  # the header's files, once it has been read
    file: AvailableFile | None = None  # as last read; None if it is unreadable or precedes the given file
    prefix_hash: PrefixHash | None = None
    has_only_grown: bool = False  # or was touched, since the previous version was read
    error: str | None = None
    error_since: float = 0.0
    is_error_logged: bool = False

    @property
    def idle_s(self) -> float:
        return time.monotonic() - self.changed_at


class DirectoryWatcher:
    """A directory stands for all recordings below it. A file also stands for the later ones in its directory."""

    def __init__(self, model: Model, paths: Sequence[Path], store: ResultStore) -> None:
        for path in paths:
            if not path.exists():
                raise UserError(f"{path}: no such file or directory")
        self.watched: dict[Path, WatchedFile] = {}
        self._model = model
        self._store = store
        self._prefixes = get_name_prefixes(paths)
        self._directories = {path for path in paths if path.is_dir()}
        self._first_files: dict[Path, AvailableFile] = {}  # each given file, as first read
        self._listed: dict[Path, dict[Path, InputRecording]] = {}
        self._inputs: dict[Path, tuple[InputRecording, Path]] = {}  # each with its command-line path

    @property
    def files(self) -> dict[Path, AvailableFile]:
        return {path: watched.file for path, watched in self.watched.items() if watched.file}

    @property
    def errors(self) -> dict[Path, str]:
        return {
            path: watched.error
            for path, watched in self.watched.items()
            if watched.error and watched.is_error_logged
        }

    def refresh(self) -> None:
        """Read the header of each recording whose files have changed. An unchanged one keeps its object."""
        listed = dict(self._listed)
        for given, prefix in self._prefixes.items():
            with suppress(OSError):  # a network drive may be away for a while
                listed[given] = {item.path: item for item in self._list_inputs(given, prefix)}
        if listed != self._listed:
            self._listed = listed
            givens = {path: given for given, inputs in listed.items() for path in inputs}
            inputs = resolve_collisions([listed[given][path] for path, given in givens.items()])
            self._inputs = {item.path: (item, givens[item.path]) for item in inputs}
            self.watched = {path: watched for path, watched in self.watched.items() if path in self._inputs}
        for item, given in self._inputs.values():
            self._refresh_file(item, given)
        for watched in self.watched.values():
            # Before the timeout, the header may just be incomplete.
            if (
                watched.error
                and not watched.is_error_logged
                and time.monotonic() - watched.error_since > IDLE_TIMEOUT_S
            ):
                log.warning("error: %s", watched.error)
                watched.is_error_logged = True

    def _list_inputs(self, given: Path, prefix: Path) -> Iterable[InputRecording]:
        if given in self._directories:
            files, unreadable = find_recordings(given)
            return [
                InputRecording(file, prefix / file.relative_to(given), unreadable.get(file))
                for file in (*files, *unreadable)
            ]
        siblings = [
            file
            for file in sorted(given.parent.iterdir(), key=lambda file: (file != given, file))
            if file.suffix.lower() == given.suffix.lower()
            and not file.name.startswith(".")
            and "_annotations." not in file.name
        ]
        return [InputRecording(file, prefix / file.name) for file in siblings]

    def _refresh_file(self, item: InputRecording, given: Path) -> None:
        previous = self.watched.get(item.path)
        paths = (previous.paths or _list_same_stem(item.path)) if previous else [item.path]
        statuses = _read_statuses(paths)
        if previous and previous.statuses == statuses:
            return
        latest_change_ns = max((status[2] for status in statuses.values()), default=0)
        age_s = 0 if previous else max(0, time.time() - latest_change_ns / 1e9)
        watched = self.watched[item.path] = WatchedFile(statuses, time.monotonic() - age_s)
        try:
            file = open_input(item, self._model, self._store)
            watched.prefix_hash = hash_prefix(file.header)
            watched.has_only_grown = previous is not None and _has_only_grown(previous, file)
            watched.paths = file.header.files
            # The statuses from before the header was read stay, so that no later change is missed.
            watched.statuses = {path: statuses.get(path, (0, 0, 0)) for path in watched.paths}
            watched.file = (
                file if (previous and previous.file) or not self._precedes_given(file, given) else None
            )
        except (UserError, OSError) as error:
            watched.error, watched.error_since = format_error(error), watched.changed_at
            if previous and previous.error:  # a file that keeps growing while it is refused is reported too
                watched.error_since, watched.is_error_logged = previous.error_since, previous.is_error_logged

    def _precedes_given(self, file: AvailableFile, given: Path) -> bool:
        """Return whether a recording is earlier than the file that was given, by the clock or else on the disk."""
        if file.header.path == given:
            self._first_files.setdefault(given, file)
        if given in self._directories or file.header.path == given:
            return False
        start = get_clock_start(file.header)
        given_start = get_clock_start(self._first_files[given].header) if given in self._first_files else None
        if start and given_start and (start != given_start or file.inode == self._first_files[given].inode):
            return start < given_start
        return given.exists() and file.header.path.stat().st_mtime_ns < given.stat().st_mtime_ns


def _has_only_grown(previous: WatchedFile, new: AvailableFile) -> bool:
    def describe_header(header: Header) -> tuple:
        return header.start, header.patient.description_hash, header.decoding_hash

    if not (previous.file and previous.prefix_hash):
        return False
    old = previous.file
    is_longer = new.header.duration_s > old.header.duration_s
    is_touched = new.header.duration_s == old.header.duration_s and new.inode == old.inode
    is_same = describe_header(old.header) == describe_header(new.header) and matches_prefix(
        previous.prefix_hash, new.header
    )
    return is_same and (is_longer or is_touched)


def _list_same_stem(path: Path) -> list[Path]:
    """Return the likely companions of a recording whose header cannot be read."""
    return sorted(path.parent.glob(f"{glob.escape(path.stem)}.*"))


def _read_statuses(paths: Iterable[Path]) -> dict[Path, tuple[int, int, int]]:
    statuses = {}
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            statuses[path] = status.st_ino, status.st_size, status.st_mtime_ns
    return statuses
