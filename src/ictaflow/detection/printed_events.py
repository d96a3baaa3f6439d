"""The state of `detect --follow` between runs: until when each recording's events have been printed."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ictaflow.detection.planned_files import AvailableFile, PlannedFile
from ictaflow.files import read_json, write_json
from ictaflow.inference.events import Event
from ictaflow.locks import acquire_lock
from ictaflow.preprocessing.fingerprint import hash_prefix, matches_prefix
from ictaflow.preprocessing.stay import Stay


class PrintedEvents:
    """For each recording's name, the file holds `reached_s`, and `start`, `mark_s` and `mark` to identify it."""

    def __init__(self, output_directory: Path) -> None:
        self._path = output_directory / ".follow.json"
        self._entries = self._read_entries()

    def follow_renames(self, files: Sequence[AvailableFile]) -> None:
        """Copy the entry of each renamed recording to its new name."""
        moved = {
            file.name.as_posix(): entry
            for file in files
            if file.previous_result and not self._is_entry_of(self._entries.get(file.name.as_posix()), file)
            if (entry := self._find_entry(file))
        }
        if moved:
            self._save_entries(moved)

    def contains_event(self, stay: Stay[PlannedFile], event: Event) -> bool:
        """Return whether a part of `event` was printed, or it lies wholly in archived files."""
        pieces = [
            (stay.files[i], onset_s) for i, (onset_s, _) in stay.split_interval(event.onset_s, event.offset_s)
        ]
        if not any(file.header for file, _ in pieces):
            return True
        return any(
            (entry := self._find_entry(file)) and onset_s < entry["reached_s"] for file, onset_s in pieces
        )

    def add_event(self, stay: Stay[PlannedFile], event: Event) -> None:
        entries = {}
        for index, (_, offset_s) in stay.split_interval(event.onset_s, event.offset_s):
            if header := stay.files[index].header:
                length_s, prefix_hash = hash_prefix(header)
                entry = {
                    "start": stay.files[index].start,
                    "mark_s": length_s,
                    "mark": prefix_hash,
                    "reached_s": offset_s,
                }
                entries[stay.files[index].name.as_posix()] = entry
        self._save_entries(entries)

    def _find_entry(self, file: PlannedFile) -> dict[str, Any] | None:
        """Return the file's latest entry under its name, its previous name, or any name if it has a clock."""
        names = {file.name.as_posix(), (file.previous_result or file).name.as_posix()}
        entries = (
            entry
            for name, entry in self._entries.items()
            if name in names
            or (file.start and entry["start"] == file.start and Path(name).parent == file.name.parent)
            if self._is_entry_of(entry, file)
        )
        return max(entries, key=lambda entry: entry["reached_s"], default=None)

    def _is_entry_of(self, entry: Mapping[str, Any] | None, file: PlannedFile) -> bool:
        if not entry or entry["start"] != file.start:
            return False
        return not file.header or matches_prefix((entry["mark_s"], entry["mark"]), file.header)

    def _read_entries(self) -> dict[str, dict[str, Any]]:
        return read_json(self._path) if self._path.exists() else {}

    def _save_entries(self, entries: Mapping[str, dict[str, Any]]) -> None:
        with acquire_lock(self._path.with_suffix(".lock")):  # another process may share the output directory
            self._entries = self._read_entries() | dict(entries)
            write_json(self._path, self._entries)
