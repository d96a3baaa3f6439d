"""Every workaround for Snakemake 9 and its SLURM plugin, and every use of their internals.

`python -m ictaflow.workflow.snakemake_compat snakemake ARGS` is Snakemake's command as `ictaflow run` starts it.
Snakemake is imported inside functions, since the SLURM wrappers run this module at every poll.
"""

import logging
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ictaflow import process
from ictaflow.files import remove_path

_JOB_COUNT_EVENTS = ("job_started", "job_finished", "progress")
_SLURM_COMMANDS = ("sbatch", "squeue", "sacct")
_STATUS_QUERY_FORMATS = {"--format=%i|%T", "--format=JobIdRaw,State"}  # the plugin's, for squeue and sacct
_QUERY_TIMEOUT_S = 45  # the plugin's own timeout is 60 s


def uses_conda(workflow: Any) -> bool:
    return any(method.name == "CONDA" for method in workflow.deployment_settings.deployment_method)


@dataclass(eq=False)
class JobFileInput:
    """An input function that also receives the name of its rule's output, which Snakemake does not pass."""

    get_path: Callable[[Any, str], str]
    output_pattern: str = ""  # relative to the results directory; set by `configure_step_rules`

    def __call__(self, wildcards: Any) -> str:
        return self.get_path(wildcards, self.output_pattern.format(**wildcards))


def configure_step_rules(workflow: Any, results: Path) -> None:
    """Give each rule that has a job file its log, `logs/OUTPUT.log`, and its named inputs as `params.inputs`.

    A `log` directive cannot refer to the output, and a shell command cannot list the names of the inputs.
    """
    from snakemake.io import strip_wildcard_constraints

    def format_named_inputs(wildcards: Any, input: Any) -> list[str]:
        paths = {name: [value] if isinstance(value, str) else value for name, value in input.items()}
        return [argument for name in paths for argument in (f"--{name}", *paths[name])]

    for rule in workflow.rules:
        if isinstance(job_file := rule.input.get("job"), JobFileInput):
            output = Path(strip_wildcard_constraints(rule.output[0]))
            job_file.output_pattern = str(output.relative_to(results))
            rule.log_modifier = rule.output_modifier
            rule.set_log(results / f"logs/{job_file.output_pattern}.log")
            rule.set_params(inputs=format_named_inputs)


def disable_rerun_triggers() -> None:
    """Let only modification times rerun a job that has a job file. `--rerun-triggers` would affect users' rules too.

    Snakemake's metadata belongs to one working directory and holds absolute input paths, so it would rerun
    our jobs after the data is moved, or after an experiment that shared its network is removed.
    """
    from snakemake.persistence import PersistenceBase

    def wrap_check(check: Callable[..., Any]) -> Callable[..., Any]:
        def check_user_job(persistence: Any, job: Any, file: Any = None) -> Any:
            has_job_file = isinstance(job.rule.input.get("job"), JobFileInput)
            return [] if has_job_file else check(persistence, job, file)

        return check_user_job

    for name in ("input_changed", "code_changed", "software_stack_changed"):
        setattr(PersistenceBase, name, wrap_check(getattr(PersistenceBase, name)))


def remove_stale_backups(results: Path) -> None:
    """Snakemake backs up a directory before updating it, and fails on the backup that a killed run left."""
    remove_path(Path(".snakemake/backups", results.relative_to(results.anchor)))


def is_job_count_record(record: logging.LogRecord) -> bool:
    """Return whether `record` is one of Snakemake's progress lines. `--quiet progress` hides its job table too."""
    return str(getattr(record, "event", "")) in _JOB_COUNT_EVENTS or record.msg == "Select jobs to execute..."


def install_slurm_wrappers(state_directory: Path) -> None:
    """Put wrappers of `sbatch`, `squeue` and `sacct` first on PATH, in a new directory below `state_directory`.

    The plugin waits forever for a job that was pre-empted and cancelled, or that left `squeue` between two polls,
    and it forgets its jobs when a poll fails. The wrappers record the submitted jobs and answer its status query.
    """
    directory = Path(tempfile.mkdtemp(prefix="slurm-", dir=state_directory)).absolute()
    (directory / "submitted").touch()
    for name in filter(shutil.which, _SLURM_COMMANDS):
        command = shlex.join([sys.executable, "-P", "-m", __name__, name, str(directory)])
        (directory / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (directory / name).chmod(0o755)
    os.environ["PATH"] = f"{directory}{os.pathsep}{os.environ['PATH']}"


def _run_slurm_command(command: str, wrapper_directory: str, *arguments: str) -> int:
    os.environ["PATH"] = os.pathsep.join(entry for entry in os.get_exec_path() if entry != wrapper_directory)
    job_id_file = Path(wrapper_directory, "submitted")
    if command == "sbatch":
        return _submit_job(job_id_file, *arguments)
    if _STATUS_QUERY_FORMATS.intersection(arguments) and "--name" in arguments:
        _print_job_states(job_id_file, arguments[arguments.index("--name") + 1])
        return 0
    return subprocess.call([command, *arguments])


def _submit_job(job_id_file: Path, *arguments: str) -> int:
    result = subprocess.run(["sbatch", *arguments], stdout=subprocess.PIPE, text=True, check=False)
    job_ids = [line.partition(";")[0] for line in result.stdout.splitlines() if line[:1].isdigit()]
    with job_id_file.open("a") as file:
        file.writelines(f"{job_id}\n" for job_id in job_ids)
    print(result.stdout, end="")
    return result.returncode


def _print_job_states(job_id_file: Path, run_name: str) -> None:
    """Print `ID|STATE` for every job. If SLURM does not answer, print nothing, so that the plugin polls again."""
    # The plugin judges an UNKNOWN job by its outputs. The ids are read first, or a newer job would be UNKNOWN.
    states = dict.fromkeys(job_id_file.read_text().split(), "UNKNOWN")
    # Without `--all`, or with a filter from a `SQUEUE_*` variable, a running job would be missing.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    query = ["squeue", "--all", "--format=%i|%T", "--states=all", "--noheader", "--name", run_name]
    try:
        output = subprocess.check_output(query, text=True, env=environment, timeout=_QUERY_TIMEOUT_S)
    except subprocess.SubprocessError:
        return
    for line in output.splitlines():
        job_id, _, state = line.strip().partition("|")
        states.pop(job_id.partition("_")[0], None)  # the tasks of an array are listed under their own ids
        # A requeued job is PENDING again, so a PREEMPTED one was cancelled, and Snakemake should retry it.
        states[job_id] = "FAILED" if state == "PREEMPTED" else state
    print("".join(f"{job_id}|{state}\n" for job_id, state in states.items()), end="")


def _handle_first_interrupt(*_: object) -> None:
    """Ctrl-C arrives twice, from the terminal and from the launcher. The second must not abort the cleanup."""
    signal.signal(signal.SIGINT, lambda *_: None)
    # Snakemake logs each cancelled job as an error.
    logging.getLogger("snakemake.logging").addFilter(lambda record: record.levelno < logging.ERROR)
    raise KeyboardInterrupt


def _run_snakemake(*arguments: str) -> int:
    signal.signal(signal.SIGINT, _handle_first_interrupt)
    process.raise_gc_threshold()
    try:
        from snakemake.cli import args_to_api, parse_args

        parser, options = parse_args(list(arguments))
        # No option turns off the default limit of 100 jobs a second. Under any limit, each finished job leaves a
        # timer that wakes the scheduler every second, so the scheduler's time is quadratic in the job count.
        limit = options.max_jobs_per_timespan
        if limit.max_jobs >= 100 * limit.timespan:
            options.max_jobs_per_timespan = None
        return 0 if args_to_api(options, parser) else 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(
        _run_snakemake(*sys.argv[2:]) if sys.argv[1] == "snakemake" else _run_slurm_command(*sys.argv[1:])
    )
