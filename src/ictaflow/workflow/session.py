"""One Snakemake process: its snapshot and fold plan, and the checks that keep a run from replacing a user's files."""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ictaflow.config import RESERVED_NAMES, SIMULATED, Config, expand_experiments, parse_config
from ictaflow.datasets.cohort import Cohort
from ictaflow.errors import UserError, format_error
from ictaflow.files import read_json, remove_path, write_json
from ictaflow.locks import acquire_lock
from ictaflow.output_ledger import OutputLedger
from ictaflow.workflow import snakemake_compat
from ictaflow.workflow.cohort import load_validated_cohort
from ictaflow.workflow.fold_plan import FoldPlan
from ictaflow.workflow.state import (
    STATE_DIRECTORY,
    JobStatus,
    RunSnapshot,
    get_job_directory,
    list_relative_paths,
)

_CONFIG_FILE = "config.json"
# Directory outputs that their rules update in place, so that a user's files in them are kept.
_UPDATED_IN_PLACE = ("model", "tables", "report")
# Release 0.4.0 had no ledger: it created an empty file for each output here.
_LEGACY_MARKERS = f"{STATE_DIRECTORY}/tasks"


class Session:
    """The main process reads the config and the data. A process inside a cluster job reads their snapshot."""

    def __init__(self, values: Mapping[str, Any], is_main: bool) -> None:
        self.cohort: Cohort | None = None
        with _exit_on_user_error():
            if is_main:
                start_time = time.time()
                self.config = parse_config({key: value for key, value in values.items() if key != "launched"})
                check_results_directory(self.config, Path(self.config.results))
                self.cohort = load_validated_cohort(self.config)
                self.snapshot = _create_snapshot(self.config, self.cohort, start_time)
            else:
                self.snapshot = RunSnapshot.load()
                self.config = parse_config(self.snapshot.config)
            self.plan = FoldPlan(self.snapshot, self.config)
        self.results = self.snapshot.results

    def start_run(self, on_cluster: bool) -> None:
        """Lock the results directory, check that the run replaces only its own files, and save the snapshot."""
        with _exit_on_user_error():
            try:
                self._lock = acquire_lock(self.results / STATE_DIRECTORY / "lock", blocking=False)
            except BlockingIOError:
                raise UserError(f"{self.results.absolute()}: another run is using this directory") from None
            ledger = OutputLedger(self.results)
            _migrate_legacy_markers(ledger, self.snapshot.job_files)
            _check_outputs_owned(ledger, [_CONFIG_FILE, *self.snapshot.job_files])
            snakemake_compat.remove_stale_backups(self.results)
            if on_cluster:
                snakemake_compat.install_slurm_wrappers(self.results / STATE_DIRECTORY)
            self.snapshot.on_cluster = on_cluster
            self.snapshot.save()
            ledger.set_attributes(self.results / _CONFIG_FILE, status=JobStatus.DONE)
            write_json(self.results / _CONFIG_FILE, self.snapshot.config)

    def remove_partial_outputs(self) -> None:
        """Remove the temporary files of killed jobs."""
        for directory in {(self.results / name).parent for name in self.snapshot.job_files}:
            for path in directory.glob(".*.partial"):
                remove_path(path)


def check_results_directory(config: Config, results: Path) -> None:
    """Raise UserError if `results` overlaps the data, or if the simulated cohort would replace a run on real data."""
    results = results.resolve()
    names = [*RESERVED_NAMES, *(experiment.name for experiment in expand_experiments(config))]
    outputs = [(results / name).resolve() for name in names]
    for data in set(config.data + config.test) - {SIMULATED}:
        root = Path(data).expanduser().resolve()
        if results.is_relative_to(root) or any(map(root.is_relative_to, outputs)):
            raise UserError(
                f"{results}: results cannot be written inside the data, {root}; choose another directory"
            )
    config_path = results / _CONFIG_FILE
    if config.data == [SIMULATED] and config_path.exists() and _has_previous_run(results):
        settings = read_json(config_path)  # the user may have edited it
        previous_data = settings.get("data") if isinstance(settings, dict) else None
        if previous_data != [SIMULATED]:
            label = ", ".join(map(str, previous_data)) if isinstance(previous_data, list) else "other data"
            raise UserError(
                f"{results}: holds a run on {label}, which the simulated cohort would replace. "
                "Name the data again, or choose another directory"
            )


def export_interpreter(source_directory: Path, uses_conda: bool) -> None:
    """Export the jobs' Python interpreter, and put a checkout's `source_directory` first on their path."""
    os.environ["ICTAFLOW_PYTHON"] = "python" if uses_conda else sys.executable
    if source_directory.is_dir():
        paths = [str(source_directory), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


@contextmanager
def _exit_on_user_error() -> Iterator[None]:
    try:
        yield
    except (UserError, OSError) as error:
        sys.exit(f"error: {format_error(error)}")


def _create_snapshot(config: Config, cohort: Cohort, start_time: float) -> RunSnapshot:
    corpora = {}
    recordings = defaultdict(list)
    for index, corpus in enumerate(cohort.corpora):
        corpora[corpus.name] = {
            "root": str(corpus.root),
            "evidence": corpus.evidence,
            "simulated": corpus.layout == SIMULATED,
            "test_only": index >= len(cohort.training),
        }
        for recording in corpus.recordings:
            recordings[recording.subject].append(recording)
    return RunSnapshot(config.model_dump(mode="json"), corpora, dict(recordings), start_time)


def _has_previous_run(results: Path) -> bool:
    is_recorded = "status" in OutputLedger(results).get_attributes(results / _CONFIG_FILE)
    return is_recorded or (results / _LEGACY_MARKERS).exists()


def _migrate_legacy_markers(ledger: OutputLedger, output_names: Iterable[str]) -> None:
    """Add to the ledger those of `output_names` that release 0.4.0 wrote."""
    results = ledger.directory
    if not (results / _LEGACY_MARKERS).exists():
        return
    ledger.set_attributes(results / _CONFIG_FILE, status=JobStatus.DONE)
    for name in output_names:
        job_directory = get_job_directory(results, name)
        has_marker = (results / _LEGACY_MARKERS / job_directory.name).exists()
        if has_marker and "status" not in ledger.get_attributes(results / name):
            listing = job_directory / "written"
            files = read_json(listing) if listing.exists() else []
            ledger.set_attributes(results / name, status=JobStatus.DONE, files=files)


def _check_outputs_owned(ledger: OutputLedger, output_names: Iterable[str]) -> None:
    """Raise UserError if Snakemake could delete a file that no run wrote."""
    message = "not written by a run in this directory, so it is kept"
    for path in (ledger.directory / name for name in output_names):
        attributes = ledger.get_attributes(path)
        if path.exists() and "status" not in attributes:
            raise UserError(f"{path.absolute()}: {message}; choose another directory")
        is_replaced_directory = attributes.get("files") and path.name not in _UPDATED_IN_PLACE
        if is_replaced_directory and (unknown_files := list_relative_paths(path) - set(attributes["files"])):
            raise UserError(f"{path.absolute() / min(unknown_files)}: {message}; move it out of {path.name}/")
