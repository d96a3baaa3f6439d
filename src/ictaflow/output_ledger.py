"""The ledger of an output directory: which files ictaflow wrote there, and their attributes.

A file may be replaced or removed only while its SHA-256 is one that the ledger holds for its path.
The ledger is a log of JSON lines, in which later lines update earlier ones, so that a write costs one append.
"""

import hashlib
import json
import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ictaflow.errors import UserError
from ictaflow.files import hash_file, write_bytes, write_text
from ictaflow.locks import acquire_lock

LEDGER_NAME = ".ictaflow-ledger.jsonl"
_MIN_COMPACTED_LINE_COUNT = 1000


class OutputLedger:
    def __init__(self, directory: Path) -> None:
        """Load the ledger of `directory`. Nothing is created before the first write."""
        self.directory = directory
        self._path = directory / LEDGER_NAME
        self._entries: dict[str, dict[str, Any]] = {}
        self._line_count = 0
        self._load()

    def get_attributes(self, path: Path) -> dict[str, Any]:
        return self._entries.get(self._get_key(path), {})

    def set_attributes(self, path: Path, **attributes: Any) -> None:
        """Record JSON values for `path`, in addition to its earlier attributes."""
        key = self._get_key(path)
        if attributes.items() <= self._entries.get(key, {}).items():
            return
        with acquire_lock(self._path.with_suffix(".lock")):
            if self._line_count > max(_MIN_COMPACTED_LINE_COUNT, 4 * len(self._entries)):
                self._compact()
            with self._path.open("a", encoding="ascii") as file:
                file.write("\n" + json.dumps([key, attributes]))  # the newline ends an interrupted append
        self._entries.setdefault(key, {}).update(attributes)
        self._line_count += 1

    def is_owned(self, path: Path, known_hashes: Collection[str] = ()) -> bool:
        """Return whether `path` is an unedited output. `known_hashes` are outputs recorded elsewhere."""
        hashes = [*self.get_attributes(path).get("sha256", ()), *known_hashes]
        return bool(hashes) and path.is_file() and hash_file(path) in hashes

    def check_overwrite_allowed(self, paths: Iterable[Path], known_hashes: Collection[str] = ()) -> None:
        """Raise UserError if one of `paths` exists and is not an unedited output."""
        for path in paths:
            if path.exists() and not self.is_owned(path, known_hashes):
                raise UserError(
                    f"{path}: not written by ictaflow, or edited since, so it is kept; "
                    "rename it, or choose another --out"
                )

    def register_content(self, path: Path, content_hash: str) -> None:
        """Record that `path` is about to get `content_hash`. Call `check_overwrite_allowed` first.

        The present content stays registered, so an interrupted write leaves no output that looks foreign.
        """
        present = [hash_file(path)] if path.is_file() else []
        self.set_attributes(path, sha256=sorted({content_hash, *present}))

    def write_file(self, path: Path, content: bytes, known_hashes: Collection[str] = ()) -> None:
        """Write an output unless it has `content` already. Raise UserError rather than replace another file."""
        content_hash = hashlib.sha256(content).hexdigest()
        if path.is_file() and hash_file(path) == content_hash:
            if content_hash not in self.get_attributes(path).get("sha256", ()):
                self.register_content(path, content_hash)
            return
        self.check_overwrite_allowed([path], known_hashes)
        self.register_content(path, content_hash)
        write_bytes(path, content)

    def remove_file(self, path: Path, known_hashes: Collection[str] = ()) -> None:
        """Remove `path` if it is an unedited output."""
        if self.is_owned(path, known_hashes):
            path.unlink()

    def _get_key(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.directory)).as_posix()

    def _load(self) -> None:
        lines = self._path.read_bytes().splitlines() if self._path.is_file() else []
        self._line_count = len(lines)
        for line in lines:
            with suppress(ValueError):  # empty, or cut short by an interruption
                key, attributes = json.loads(line)
                self._entries.setdefault(key, {}).update(attributes)

    def _compact(self) -> None:
        self._load()  # other processes may have appended lines
        write_text(self._path, "\n".join(map(json.dumps, self._entries.items())))
        self._line_count = len(self._entries)


def check_output_directory(directory: Path) -> None:
    if directory.exists() and not directory.is_dir():
        raise UserError(f"{directory}: a file, but --out must be a directory")
