"""`ictaflow run`: starts Snakemake on the bundled Snakefile, from any working directory."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ictaflow.config import (
    SIMULATED,
    Config,
    expand_experiments,
    make_default_experiments,
    make_detector,
    merge_settings,
    parse_config,
    read_yaml,
)
from ictaflow.detectors.registry import BUILTIN_DETECTORS, get_import_path
from ictaflow.errors import UserError
from ictaflow.files import hash_json, write_text
from ictaflow.output_ledger import OutputLedger
from ictaflow.workflow.session import check_results_directory
from ictaflow.workflow.state import STATE_DIRECTORY, JobStatus

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
_MAX_SHOWN_ERRORS = 5


def resolve_config(config: Path | Mapping[str, Any] | None, changes: Mapping[str, Any]) -> Config:
    """Return the config with the command line's `changes`, and with absolute paths to its data."""
    source = config if isinstance(config, Path) else "config"
    values = merge_settings(read_yaml(config) if isinstance(config, Path) else config or {}, changes)
    parsed = parse_config(values, source)
    if "detectors" in changes and parsed.experiments:
        selected = {
            name: spec for name, spec in parsed.experiments.items() if spec["detector"] in parsed.detectors
        }
        configured = {spec["detector"] for spec in selected.values()}
        unconfigured = [name for name in parsed.detectors if name not in configured]
        values["experiments"] = selected | make_default_experiments(unconfigured)
    for key in ("data", "test"):
        values[key] = [
            path if path == SIMULATED else str(Path(path).expanduser().resolve())
            for path in getattr(parsed, key)
        ]
    return parse_config(values, source)


def run_workflow(config: Config, results: Path, cores: int | None, snakemake_args: Sequence[str]) -> None:
    """Run the workflow in `results`. If it does not finish, raise UserError with its jobs' errors."""
    results = results.resolve()
    check_results_directory(config, results)
    values = {**config.model_dump(mode="json"), "results": ".", "launched": True}
    config_file = f"{STATE_DIRECTORY}/config-{hash_json(values)}.json"
    write_text(results / config_file, json.dumps(values))
    arguments = [
        _resolve_profile(argument) if previous == "--profile" else argument
        for previous, argument in zip(["", *snakemake_args], snakemake_args, strict=False)
    ]
    command = [sys.executable, "-P", "-m", "ictaflow.workflow.snakemake_compat", "snakemake"]
    command += ["--snakefile", str(_find_workflow_directory() / "Snakefile")]
    command += ["--workflow-profile", str(_find_workflow_directory() / "profiles/default")]
    command += ["--configfile", config_file, "--quiet", "rules", "host", "--keep-going"]
    on_cluster = any(argument.startswith(("--profile", "--executor")) for argument in arguments)
    command += ["--cores", str(cores or "all")] if cores or not on_cluster else []
    start_time = time.time()
    with subprocess.Popen([*command, *arguments], cwd=results, env=_build_environment(config)) as snakemake:
        if _wait_for_exit(snakemake):
            raise UserError(_format_failure(results, start_time))


def _find_workflow_directory() -> Path:
    """Return the directory of the Snakefile: the checkout, if this module is in one, else the bundled copy."""
    checkout = _PACKAGE_DIRECTORY.parents[1]
    is_checkout = _PACKAGE_DIRECTORY.parent.name == "src" and (checkout / "Snakefile").exists()
    return checkout if is_checkout else _PACKAGE_DIRECTORY / "bundled"


def _resolve_profile(name: str) -> str:
    """Return the absolute path of a user's or a bundled profile, or `name` for Snakemake to look up."""
    root = _find_workflow_directory()
    candidates = (Path(name), root / "workflow/profiles" / name, root / name)
    return next((str(path.resolve()) for path in candidates if path.is_dir()), name)


def _build_environment(config: Config) -> dict[str, str]:
    """Return the jobs' environment, whose PYTHONPATH has the directory of each custom detector."""
    python_path = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    directories = [str(Path(entry).absolute()) for entry in python_path if entry]
    for experiment in expand_experiments(config):
        name = experiment.settings.detector
        if name not in BUILTIN_DETECTORS:
            make_detector(experiment.settings)  # imports its module
            package = sys.modules[get_import_path(name).partition(":")[0].partition(".")[0]]
            location = next(iter(getattr(package, "__path__", [])), getattr(package, "__file__", None))
            if package.__name__ == "__main__" or not location:
                raise UserError(f"{name}: jobs must import it, so put it into a module")
            directories.append(str(Path(location).parent))
    return {**os.environ, "PYTHONPATH": os.pathsep.join(dict.fromkeys(directories))}


def _wait_for_exit(snakemake: subprocess.Popen) -> int:
    """Return the exit status. After Ctrl-C, let Snakemake cancel its jobs, which a cluster would keep running."""
    try:
        return snakemake.wait()
    except KeyboardInterrupt:
        snakemake.send_signal(signal.SIGINT)  # a notebook or `kill` may have interrupted only this process
        try:
            snakemake.wait()
        finally:
            snakemake.kill()  # after a second Ctrl-C
        print("Stopped. Repeat the command to resume.", file=sys.stderr)
        raise


def _format_failure(results: Path, start_time: float) -> str:
    """Return the errors of the jobs since `start_time`, and advice that depends on their `JobStatus`."""
    ledger = OutputLedger(results)
    statuses = set()
    log_by_error: dict[str, Path] = {}
    for path in sorted((results / "logs").rglob("*.log")):
        attributes = ledger.get_attributes(results / path.relative_to(results / "logs").with_suffix(""))
        if attributes.get("run_start_time", 0) >= start_time:
            statuses.add(attributes["status"])
            if attributes["error"]:
                log_by_error.setdefault(attributes["error"].strip(), path)
        elif path.stat().st_mtime >= start_time:  # the job could not write to the ledger
            statuses.add(JobStatus.STARTED)
    lines = [f"{results}: the run did not finish."]
    lines += [f"{error}\n  (from {path})" for error, path in log_by_error.items()][:_MAX_SHOWN_ERRORS]
    if JobStatus.FAILED in statuses:
        lines.append("Fix the error and run again; finished jobs are kept.")
    elif statuses - {JobStatus.DONE}:
        lines.append("A job was interrupted, or could not write. Repeat the command to resume.")
    else:
        lines[0] += " The cause is above."
    return "\n".join(lines)
