"""What a run stores beside its results: job files, each output's ledger entry, and the run snapshot.

A **job file** holds a job's settings and the hashes of its labels and its code, and is an input of its rule.
It is named by its content hash, written only if absent, and removed when a job with another job file replaces
the output. So an output is stale exactly when Snakemake finds an input newer than it.

An output is ours if the `OutputLedger` holds a `status` for it, and a file in a directory output if the ledger
lists it under `files`. Content is not hashed, since shards can total terabytes.
"""

import json
import os
from dataclasses import dataclass, field
from enum import StrEnum, auto
from pathlib import Path
from typing import Any

from ictaflow.datasets.recording import Recording
from ictaflow.files import hash_json, to_jsonable, write_text

STATE_DIRECTORY = ".ictaflow"
_SNAPSHOT_VARIABLE = "ICTAFLOW_RUN"


class JobStatus(StrEnum):
    STARTED = auto()
    DONE = auto()
    FAILED = auto()  # would fail again with the same input and settings
    SYSTEM_ERROR = auto()  # an OSError, such as a full disk; a retry may succeed


def get_job_directory(results: Path, output_name: str) -> Path:
    """Return the directory of an output's job files. `output_name` is its path relative to `results`."""
    return results / STATE_DIRECTORY / "jobs" / output_name.replace("/", "+")


def write_job_file(results: Path, content: dict[str, Any]) -> Path:
    """Return the path of the job file with `content`. An existing file keeps its modification time."""
    text = json.dumps(to_jsonable(content), indent=1, sort_keys=True)
    path = get_job_directory(results, content["output"]) / f"{hash_json(text)}.json"
    if not path.exists():
        write_text(path, text)
    return path


def list_relative_paths(directory: Path) -> set[str]:
    """Return the relative paths of the files below `directory`, except hidden ones such as Snakemake's timestamp."""
    return {path.relative_to(directory).as_posix() for path in directory.rglob("[!.]*") if not path.is_dir()}


@dataclass
class RunSnapshot:
    """The config and the cohort at the start of the run. Every job, on any node, reads this copy."""

    config: dict[str, Any]
    corpora: dict[str, dict[str, Any]]  # by name: `root`, `evidence`, `simulated` and `test_only`
    recordings: dict[str, list]  # by subject
    start_time: float
    job_files: dict[str, str] = field(default_factory=dict)  # by output name
    source_files: list[str] = field(default_factory=list)
    on_cluster: bool = False

    @property
    def results(self) -> Path:
        return Path(self.config["results"])

    @property
    def corpus_roots(self) -> dict[str, str]:
        return {name: corpus["root"] for name, corpus in self.corpora.items()}

    def get_recordings(self, subject: str) -> list[Recording]:
        return [Recording.from_json(values) for values in self.recordings[subject]]

    def save(self) -> None:
        """Write the snapshot, and export its path so that `load` finds it in child processes and cluster jobs."""
        text = json.dumps(vars(self))
        path = self.results / STATE_DIRECTORY / f"run-{hash_json(text)}.json"
        write_text(path, text)
        os.environ[_SNAPSHOT_VARIABLE] = str(path)

    @classmethod
    def load(cls) -> RunSnapshot:
        return cls(**json.loads(Path(os.environ[_SNAPSHOT_VARIABLE]).read_bytes()))
