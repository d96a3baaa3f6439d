"""The wheel in new environments: the full install and the light one."""

import json
import os
import subprocess
import sys
import tomllib

import pandas as pd
import pytest
from support.workflows import QUICK_CONFIG, ROOT, write_cohort

LIGHT = ROOT / "envs/light.txt"


def run_command(*command, cwd=None, status=0):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stdout[-2000:] + result.stderr[-4000:]
    return result.stderr


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run_command(sys.executable, "-m", "build", "--wheel", "--outdir", directory, ROOT)
    return next(directory.glob("*.whl"))


def install(directory, *pip_arguments):
    """Return the command `ictaflow` of a new environment."""
    run_command(sys.executable, "-m", "venv", directory)
    for arguments in pip_arguments:
        run_command(
            directory / "bin/python", "-m", "pip", "install", "-c", ROOT / "envs/constraints.txt", *arguments
        )
    return directory / "bin/ictaflow"


def test_light_requirements_are_a_subset_of_dependencies():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert {line for line in LIGHT.read_text().splitlines() if not line.startswith("#")} < set(dependencies)


@pytest.mark.system
def test_wheel_runs_workflow_in_directory_with_spaces(wheel, tmp_path):
    ictaflow = install(tmp_path / "new env", ["--no-compile", wheel])
    work = tmp_path / "my {own} study"
    write_cohort(work / "ward 1")
    (work / "settings.yaml").write_text(
        json.dumps(QUICK_CONFIG | {"split": {"kind": "holdout", "inner_folds": 2}})
    )
    run_command(ictaflow, "run", "ward 1", "--out", "run 1", "--config", "settings.yaml", cwd=work)
    run_command(ictaflow, "detect", "run 1/channelwise/model", "ward 1", "--out", "found 1", cwd=work)
    run_command(ictaflow, "review", "ward 1", "found 1", "--out", "review 1", cwd=work)
    assert pd.read_csv(work / "run 1/channelwise/metrics.tsv", sep="\t")["roc_auc"][0] > 0.8
    assert (work / "run 1/report.html").exists() and list(work.glob("review 1/review-eeg/*.js"))


@pytest.mark.system
def test_light_install_detects_and_reviews_in_under_500_mb(wheel, clinic, tmp_path):
    ictaflow = install(tmp_path / "light", ["--requirement", LIGHT], ["--no-deps", wheel])
    assert sum(path.lstat().st_size for path in (tmp_path / "light").rglob("*")) < 500e6
    run_command(ictaflow, "detect", "builtin", clinic, "--out", "found", "--edf-annotations", cwd=tmp_path)
    run_command(ictaflow, "review", clinic, "found", "--out", "review", cwd=tmp_path)
    assert len(pd.read_csv(tmp_path / "found/events.csv")) > 0 and (tmp_path / "review/review.html").exists()
    needs_torch = ROOT / "tests/data/format-2/cnn-merged"
    message = run_command(ictaflow, "detect", needs_torch, clinic, "--out", "other", cwd=tmp_path, status=1)
    assert "needs the full install" in message and "Traceback" not in message
