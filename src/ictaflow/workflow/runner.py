"""Runs one job: `python -m ictaflow.workflow.runner --job PATH --threads N --log PATH [--NAME INPUT...]...`"""

import logging
import re
import shutil
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from ictaflow import process
from ictaflow.errors import UserError, format_error
from ictaflow.files import remove_path, write_atomically
from ictaflow.locks import acquire_lock
from ictaflow.output_ledger import OutputLedger
from ictaflow.progress import log
from ictaflow.workflow import steps
from ictaflow.workflow.job import Job
from ictaflow.workflow.state import JobStatus, RunSnapshot, list_relative_paths


def run_job(job: Job) -> None:
    _check_code_unchanged(job)
    _remove_other_job_files(job)
    # A job orphaned by a killed run may still be writing the same output.
    with acquire_lock(job.job_file_path.with_name("lock")):
        ledger = OutputLedger(job.snapshot.results)
        _record_status(ledger, job, JobStatus.STARTED)
        if job.destination.is_dir():
            _update_directory(ledger, job)
        else:
            with write_atomically(job.destination) as job.output:
                _run_step(job)
                if job.output.is_dir():
                    ledger.set_attributes(job.destination, files=sorted(list_relative_paths(job.output)))
        for checkpoint in job.directory.glob(f"{job.destination.stem}.resume.*"):
            checkpoint.unlink()
        _record_status(ledger, job, JobStatus.DONE)


def _run_step(job: Job) -> None:
    if "equivalent" in job.inputs:
        equivalent = job.get_input("equivalent")
        (shutil.copytree if equivalent.is_dir() else shutil.copyfile)(equivalent, job.output)
    else:
        getattr(steps, job.step)(job)
    if not job.job_file_path.exists():
        raise UserError(
            f"job file {job.job_file_path} was replaced by a newer run; discarding {job.destination}"
        )
    _remove_other_job_files(job)


def _update_directory(ledger: OutputLedger, job: Job) -> None:
    """Replace the files that earlier jobs wrote into the output directory, and keep all others."""
    job.output = job.directory / f".{job.destination.name}.partial"
    remove_path(job.output)
    try:
        _run_step(job)
        new_files = list_relative_paths(job.output)
        old_files = set(ledger.get_attributes(job.destination).get("files", ()))
        ledger.set_attributes(job.destination, files=sorted(old_files | new_files))
        # A manifest holds the hashes of the other files, so it is replaced last.
        for name in sorted(new_files, key=lambda name: name == "model.json"):
            (job.destination / name).parent.mkdir(parents=True, exist_ok=True)
            (job.output / name).replace(job.destination / name)
        for name in old_files - new_files:
            (job.destination / name).unlink(missing_ok=True)
        ledger.set_attributes(job.destination, files=sorted(new_files))
    finally:
        remove_path(job.output)


def _remove_other_job_files(job: Job) -> None:
    for path in job.job_file_path.parent.glob("*.json"):
        if path.name != job.job_file_path.name:
            path.unlink(missing_ok=True)


def _record_status(ledger: OutputLedger, job: Job, status: JobStatus, error: str = "") -> None:
    ledger.set_attributes(job.destination, status=status, error=error, run_start_time=job.snapshot.start_time)


def _record_failure(job: Job, error: Exception) -> None:
    message = format_error(error)
    if not isinstance(error, UserError | OSError):
        log.exception("unexpected failure")
        message = f"{type(error).__name__}: {error}"
    log.error("error: %s", message)
    status = JobStatus.SYSTEM_ERROR if isinstance(error, OSError) else JobStatus.FAILED
    try:
        _record_status(OutputLedger(job.snapshot.results), job, status, message)
    except OSError as ledger_error:  # the launcher then reports the job as interrupted
        log.debug("status not recorded: %s", format_error(ledger_error))


def _check_code_unchanged(job: Job) -> None:
    paths = map(Path, job.snapshot.source_files)
    modified = [path for path in paths if not path.exists() or path.stat().st_mtime > job.snapshot.start_time]
    if modified:
        from ictaflow.code_hash import hash_imported_code

        if hash_imported_code(job.code["roots"]).digest != job.code["digest"]:
            raise UserError(f"{modified[0]}: edited since this run began; start the run again")


def _parse_arguments(arguments: Sequence[str]) -> dict[str, list[Path]]:
    """Return the values after each `--NAME`, by name. A name without values is left out."""
    values: dict[str, list[Path]] = {}
    for argument in arguments:
        if argument.startswith("--"):
            name = argument.removeprefix("--")
        else:
            values.setdefault(name, []).append(Path(argument))
    return values


def _configure_logging(log_path: Path, output: Path) -> None:
    file_handler = logging.FileHandler(log_path, encoding="utf-8", errors="backslashreplace")
    file_handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    console_handler = logging.StreamHandler()
    console_handler.setFormatter(logging.Formatter("%(output)s: %(message)s", defaults={"output": output}))
    console_handler.setLevel(logging.INFO)
    log.handlers = [file_handler, console_handler]
    log.propagate = False
    log.setLevel(logging.DEBUG)


def _read_peak_memory_mb() -> int:
    """Return this process's peak resident memory, or 0 outside Linux. `getrusage` would include Snakemake's."""
    status = Path("/proc/self/status")
    match = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(match[1]) // 1024 if match else 0


def main() -> None:
    inputs = _parse_arguments(sys.argv[1:])
    (job_file,), (threads,), (log_path,) = (inputs.pop(name) for name in ("job", "threads", "log"))
    process.configure_process(int(threads.name))
    job = Job(RunSnapshot.load(), job_file, inputs, int(threads.name))
    _configure_logging(log_path, job.destination)
    try:
        run_job(job)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        _record_failure(job, error)
        sys.exit(1)
    log.debug("done in %.2f CPU-seconds and %d MB", time.process_time(), _read_peak_memory_mb())
    process.exit_immediately()


if __name__ == "__main__":
    main()
