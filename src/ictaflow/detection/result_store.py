"""The results in an output directory: which are current, and writing them through its ledger."""

import hashlib
from dataclasses import dataclass, replace
from datetime import datetime, time
from pathlib import Path
from typing import NamedTuple

from ictaflow.detection.edf_annotations import serialize_edf_annotations
from ictaflow.detection.records import DetectionRecord, read_record, read_scores, serialize_scores
from ictaflow.detectors.scoring import ScoreTable
from ictaflow.errors import UserError
from ictaflow.files import find_files, hash_file
from ictaflow.intervals import Interval
from ictaflow.io.bids import get_events_path
from ictaflow.io.header import UNKNOWN_DATE, Header
from ictaflow.io.szcore import format_events_file
from ictaflow.output_ledger import OutputLedger, check_output_directory

SCORES_SUFFIX = "_scores.parquet"


class OutputPaths(NamedTuple):
    events: Path
    scores: Path
    annotations: Path

    @classmethod
    def from_name(cls, directory: Path, name: Path) -> OutputPaths:
        """Return the outputs in `directory` of the recording whose relative path is `name`."""
        events = get_events_path(directory / name)
        stem = events.name.removesuffix("_events.tsv")
        return cls(
            events, events.with_name(stem + SCORES_SUFFIX), events.with_name(f"{stem}_annotations.edf")
        )


@dataclass(frozen=True, eq=False)
class StoredResult:
    name: Path  # the recording's relative path, which its outputs mirror
    scores_path: Path
    record: DetectionRecord

    @property
    def segments_s(self) -> list[Interval]:
        return self.record.segments_s


class ResultStore:
    """In the ledger, each scores file has `source` (its recording's path), `patient_checksum` and `is_superseded`."""

    def __init__(self, directory: Path, writes_annotations: bool = False) -> None:
        check_output_directory(directory)
        self.directory = directory
        self.ledger = OutputLedger(directory)
        self._writes_annotations = writes_annotations

    def get_paths(self, name: Path) -> OutputPaths:
        return OutputPaths.from_name(self.directory, name)

    def read_result(self, scores_path: Path) -> StoredResult | None:
        record = read_record(scores_path)
        name = scores_path.relative_to(self.directory)
        return StoredResult(name.with_name(record.file), scores_path, record) if record else None

    def list_current_results(self) -> list[StoredResult]:
        """Return one result for each recording: the one that the latest call for that recording wrote."""
        paths = find_files(self.directory, [SCORES_SUFFIX]) if self.directory.is_dir() else []
        paths.sort(key=lambda path: path.stat().st_mtime_ns)
        results = [
            result for path in paths if not self.is_superseded(path) and (result := self.read_result(path))
        ]
        # Where no ledger recorded a rename, the newest result of a file is the current one.
        by_file = {(r.record.inode, r.record.identity, r.record.start): r for r in results}
        by_position = {(r.record.stay, r.record.start): r for r in results}
        current = set(by_file.values()) & set(by_position.values())
        return sorted(current, key=lambda result: result.name)

    def is_superseded(self, scores_path: Path) -> bool:
        attributes = self.ledger.get_attributes(scores_path)
        return attributes.get("is_superseded", False) and self.ledger.is_owned(scores_path)

    def get_source_path(self, result: StoredResult) -> Path | None:
        """Return where the recording was when it was last detected, if the ledger knows."""
        source = self.ledger.get_attributes(result.scores_path).get("source")
        return Path(source) if source else None

    def get_patient_checksum(self, result: StoredResult) -> str | None:
        return self.ledger.get_attributes(result.scores_path).get("patient_checksum")

    def make_name_conflict_error(self, name: Path, recording_path: Path) -> UserError:
        return UserError(
            f"{self.get_paths(name).events}: holds the results of another recording than {recording_path}, "
            "so it is not overwritten; choose another --out"
        )

    def check_overwrite_allowed(self, name: Path) -> list[str]:
        """Raise UserError if an output for `name` would replace a user's file. Return the present outputs' hashes."""
        paths = self.get_paths(name)
        record = read_record(paths.scores)
        known_hashes = [*record.written, hash_file(paths.scores)] if record else []
        self.ledger.check_overwrite_allowed(paths if self._writes_annotations else paths[:2], known_hashes)
        return known_hashes

    def write_result(
        self, name: Path, record: DetectionRecord, scores: ScoreTable, header: Header | None
    ) -> StoredResult:
        """Write the outputs that differ, and make them current. A result with an error has only a scores file."""
        paths = self.get_paths(name)
        known_hashes = self.check_overwrite_allowed(name)
        start = header.start if header else record.clock_start
        contents = {}
        if not record.error:
            contents[paths.events] = format_events_file(record.events, record.duration_s, start).encode()
            if self._writes_annotations or self.ledger.is_owned(paths.annotations, known_hashes):
                time_of_day = (header and header.time_of_day) or time()
                start = start or datetime.combine(UNKNOWN_DATE, time_of_day)
                contents[paths.annotations] = serialize_edf_annotations(record, start)
        written = sorted(hashlib.sha256(content).hexdigest() for content in contents.values())
        record = replace(record, file=name.name, written=written)
        contents[paths.scores] = serialize_scores(record, scores)
        for path in paths:
            if path in contents:
                self.ledger.write_file(path, contents[path], known_hashes)
            else:
                self.ledger.remove_file(path, known_hashes)
        source = (
            {"source": str(resolve_directory(header.path)), "patient_checksum": header.patient.checksum}
            if header
            else {}
        )
        self.ledger.set_attributes(paths.scores, is_superseded=False, **source)
        return StoredResult(name, paths.scores, record)

    def is_unchanged(self, result: StoredResult) -> bool:
        """Return whether the scores file still holds `result`, and not that of a recording that took its name."""
        record = read_record(result.scores_path)
        return record is not None and (record.identity, record.stamp) == (
            result.record.identity,
            result.record.stamp,
        )

    def supersede_result(self, result: StoredResult) -> None:
        """Keep the files of `result`, but leave it out of the overview."""
        if self.is_unchanged(result):
            self.ledger.set_attributes(
                result.scores_path, is_superseded=True, sha256=[hash_file(result.scores_path)]
            )

    def rename_result_uniquely(self, result: StoredResult) -> StoredResult:
        """Give `result` a unique name, so that another recording can take its present one."""
        name = result.name.with_stem(f"{result.name.stem}_{result.record.identity[:8]}")
        moved = self.write_result(name, result.record, read_scores(result.scores_path), None)
        attributes = self.ledger.get_attributes(result.scores_path)
        self.ledger.set_attributes(
            moved.scores_path, **{key: attributes.get(key) for key in ("source", "patient_checksum")}
        )
        self.supersede_result(result)
        return moved

    def remove_result(self, result: StoredResult) -> None:
        """Remove the outputs of `result`, unless the user has edited its events file."""
        paths = self.get_paths(result.name)
        known_hashes = [*result.record.written, hash_file(paths.scores)]
        if not paths.events.exists() or self.ledger.is_owned(paths.events, known_hashes):
            for path in paths:
                self.ledger.remove_file(path, known_hashes)


def resolve_directory(path: Path) -> Path:
    """Return the absolute `path` with its directory resolved. A file that is a link keeps its own name."""
    return path.parent.resolve() / path.name
