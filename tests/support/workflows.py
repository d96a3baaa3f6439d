"""The real workflow and command, run on small cohorts."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from ictaflow.config import merge_settings
from support.recordings import simulate_scalp_eeg, write_edf

ROOT = Path(__file__).resolve().parents[2]
# Commands see this environment's programs first, as they would once it is activated.
ENVIRONMENT = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
ENVIRONMENT.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of hundreds of jobs compiles the package again
DETECTORS = ("vae-trees", "cnn-merged", "channelwise")
QUICK_CONFIG = {
    "split": {"inner_folds": 2},
    "vae_trees": {
        "vae": {"epochs": 2, "latent": 16, "filters": [8, 8, 16, 16], "batch_size": 16},
        "refinement": {"keep": 30, "selector_trees": 10},
        "boosters": {"trees": 20, "learning_rate": 0.2},
    },
    "cnn": {"hidden": 8, "training": {"epochs": 3, "batch_size": 32}},
    "channelwise": {"scenes": 120, "width": 16, "descent": {"batches": 250}},
}


def run_cli(*arguments, status=0, traceback=False, **options):
    command = [sys.executable, "-m", "ictaflow", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, **options)
    assert result.returncode == status, result.stdout + result.stderr
    assert traceback or "Traceback" not in result.stderr
    return result


def write_cohort(directory, persons=("ann", "ben", "cho", "dee"), seizure=(40, 80), seed=0):
    """Write or replace two minutes for each person, as a user's data directory."""
    table = directory / "seizures.csv"
    rows = table.read_text().splitlines()[1:] if table.exists() else []
    for person in persons:
        write_edf(directory / f"{person}.edf", simulate_scalp_eeg(120, [seizure], person, seed))
        rows = [row for row in rows if not row.startswith(f"{person}.edf")]
        rows.append(f"{person}.edf,{person},{seizure[0]},{seizure[1]}")
    table.write_text("\n".join(["file,person,onset_s,offset_s", *sorted(rows)]) + "\n")
    return directory


def read_directory_files(directory):
    """Return the bytes of every file below a directory, except hidden files."""
    files = (path for path in directory.rglob("*") if path.is_file() and not path.name.startswith("."))
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


class Checkout:
    """A copy of the project, whose code and config a test may edit."""

    def __init__(self, directory):
        self.directory, self.results, self.data = directory, directory / "results", directory / "clinic"

    @classmethod
    def with_cohort(cls, directory, detectors=DETECTORS, **config):
        for name in ("src", "workflow", "profiles", "envs"):
            shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "Snakefile", directory)
        checkout = cls(directory)
        write_cohort(checkout.data)
        one_split = {"split": {"kind": "holdout"}}
        experiments = {
            name: {"detector": name, **({} if name == "vae-trees" else one_split)} for name in detectors
        }
        base = {"data": "clinic", "experiments": experiments, **QUICK_CONFIG}
        (directory / "config.yaml").write_text(json.dumps(merge_settings(base, config)))
        return checkout

    def copy(self, directory):
        subprocess.run(["cp", "-a", f"{self.directory}/.", directory], check=True)
        return Checkout(directory)

    def configure(self, **changes):
        path = self.directory / "config.yaml"
        path.write_text(json.dumps(merge_settings(json.loads(path.read_text()), changes)))

    def build_command(self, *arguments):
        return [sys.executable, "-m", "snakemake", *map(str, arguments), "--cores", "2"]

    def run_snakemake(self, *arguments, status=0):
        result = subprocess.run(
            self.build_command(*arguments),
            cwd=self.directory,
            capture_output=True,
            text=True,
            env=ENVIRONMENT,
        )
        assert result.returncode == status, result.stdout[-1000:] + result.stderr[-3000:]
        return result.stdout + result.stderr

    def start(self, *arguments):
        """Start a run in its own process group."""
        with (self.directory / "started.log").open("a") as log:
            return subprocess.Popen(
                self.build_command(*arguments),
                cwd=self.directory,
                stdout=log,
                stderr=log,
                env=ENVIRONMENT,
                start_new_session=True,
            )

    def get_pending_outputs(self, *targets):
        """Return the outputs, below the results, that a run would make."""
        return set(
            re.findall(
                r"^\s+output: results/(\S+)", self.run_snakemake(*targets or ["all"], "-n"), re.MULTILINE
            )
        )
