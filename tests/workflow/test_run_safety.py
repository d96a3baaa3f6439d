"""A run keeps the user's files, and reports why it failed."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
from support.workflows import ENVIRONMENT, ROOT, read_directory_files, write_cohort
from support.workflows import run_cli as command

import ictaflow
from ictaflow.output_ledger import OutputLedger
from ictaflow.workflow import launcher
from ictaflow.workflow.session import Session
from ictaflow.workflow.state import JobStatus

CUSTOM_DETECTOR = ["--detector", "band_powers:BandPowers", "--final-only"]


def run_custom_detector(*arguments, status=0):
    return command("run", *arguments, *CUSTOM_DETECTOR, cwd=ROOT / "examples", status=status)


@pytest.fixture(scope="module")
def first_run(clinic, tmp_path_factory):
    results = tmp_path_factory.mktemp("first") / "run"
    run_custom_detector(clinic, "--out", results)
    return results


@pytest.fixture
def results(first_run, tmp_path):
    return shutil.copytree(first_run, tmp_path / "run")


@pytest.mark.slow
def test_simulated_cohort_does_not_replace_run_on_real_data(first_run, results):
    assert (
        "which the simulated cohort would replace" in run_custom_detector("--out", results, status=1).stderr
    )
    assert read_directory_files(results) == read_directory_files(first_run)


def test_simulated_cohort_is_refused_after_config_json_was_edited(tmp_path):
    (tmp_path / ".ictaflow/tasks").mkdir(parents=True)
    (tmp_path / "config.json").write_text('{"seed": 1}')
    with pytest.raises(ictaflow.UserError, match="holds a run on other data"):
        ictaflow.run(out=tmp_path, snakemake_args=["-n"])


@pytest.mark.slow
def test_rerun_archives_model_and_keeps_user_files(first_run, results, clinic, tmp_path):
    user_files = [results / "BandPowers/model/notes.txt", results / "report/drafts/thesis.txt"]
    for path in user_files:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    (results / ".snakemake/backups/report").mkdir(parents=True)  # as a killed run leaves it
    (tmp_path / "other.yaml").write_text("options: {alpha: 0.01}")
    message = run_custom_detector(clinic, "--out", results, "--config", tmp_path / "other.yaml").stderr
    (archive,) = (results / "BandPowers/earlier-models").iterdir()
    assert f"the earlier model is kept in {archive}" in message
    assert (
        read_directory_files(first_run / "BandPowers/model").items() <= read_directory_files(archive).items()
    )
    assert json.loads((results / "BandPowers/model/model.json").read_text())["settings"] == {"alpha": 0.01}
    assert [path.read_text() for path in user_files] == ["mine", "mine"]


@pytest.mark.slow
def test_user_file_in_replaced_directory_stops_run(results, clinic, tmp_path):
    (results / "BandPowers/final/fitted/notes.txt").write_text("mine")
    (tmp_path / "other.yaml").write_text("seed: 1")
    message = run_custom_detector(
        clinic, "--out", results, "--config", tmp_path / "other.yaml", status=1
    ).stderr
    assert "notes.txt: not written by a run in this directory" in message
    assert (results / "BandPowers/final/fitted/notes.txt").exists()


@pytest.mark.parametrize(("data", "out"), [("data", "."), ("data/ward", "."), ("ward", "ward/run")])
def test_results_directory_overlapping_data_is_refused(tmp_path, data, out):
    write_cohort(tmp_path / data, ["ann"])
    before = set(tmp_path.rglob("*"))
    with pytest.raises(ictaflow.UserError, match="cannot be written inside the data"):
        ictaflow.run(tmp_path / data, out=tmp_path / out)
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.slow
def test_failed_run_reports_error_and_log_path(results, clinic, tmp_path):
    (tmp_path / "other.yaml").write_text("options: {alpha: -1}")
    arguments = ["run", clinic, "--out", results, "--config", tmp_path / "other.yaml", *CUSTOM_DETECTOR]
    result = command(*arguments, cwd=ROOT / "examples", status=1, traceback=True)
    cause, log, advice = result.stderr.splitlines()[-3:]
    assert "'alpha' parameter" in cause and str(results / "logs") in log and "Fix the error" in advice


@pytest.mark.slow
def test_dry_run_estimates_time_and_disk_and_writes_no_output(clinic, tmp_path):
    message = command("run", clinic, "--out", tmp_path, "--", "-n").stderr
    assert re.search(
        r"\d+ jobs for 5 fits on 0.1 h of EEG: roughly \d+ \w+ on one CPU core, .* GB of disk", message
    )
    assert [path.name for path in tmp_path.iterdir() if not path.name.startswith(".")] == []


@pytest.mark.parametrize(
    ("status", "expected_advice"),
    [
        (JobStatus.FAILED, "Fix the error"),
        (JobStatus.SYSTEM_ERROR, "Repeat the command"),
        (JobStatus.STARTED, "Repeat the command"),
        (JobStatus.DONE, "The cause is above"),
    ],
)
def test_failure_advice_depends_on_job_status_only(tmp_path, status, expected_advice):
    (tmp_path / "logs").mkdir()
    ledger = OutputLedger(tmp_path)
    for name, job_status, start_time in [("old.json", JobStatus.FAILED, 1), ("new.json", status, 3)]:
        (tmp_path / f"logs/{name}.log").write_text("error: a line that the detector logged")
        os.utime(tmp_path / f"logs/{name}.log", (start_time, start_time))
        ledger.set_attributes(tmp_path / name, status=job_status, error="", run_start_time=start_time)
    assert expected_advice in launcher._format_failure(tmp_path, start_time=2)


@pytest.mark.parametrize("user_file", [None, "a/final/fitted/notes.txt", "report.html"])
def test_results_of_release_0_4_0_are_accepted_without_user_files(clinic, tmp_path, monkeypatch, user_file):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ICTAFLOW_RUN", "")  # restored after `start_run` has set it
    legacy_files = {
        "config.json": "{}",
        "a/final/fitted/weights.npy": "",
        ".ictaflow/tasks/a+final+fitted": "",
        ".ictaflow/jobs/a+final+fitted/written": '["weights.npy"]',
    }
    for name, text in (legacy_files | ({user_file: "mine"} if user_file else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    session = Session({"data": str(clinic), "results": "."}, is_main=True)
    session.snapshot.job_files = dict.fromkeys(["a/final/fitted", "report.html"], "")
    if user_file:
        with pytest.raises(SystemExit, match=f"{user_file}: not written by a run"):
            session.start_run(on_cluster=False)
    else:
        session.start_run(on_cluster=False)
        assert OutputLedger(tmp_path).get_attributes(tmp_path / "a/final/fitted")["files"] == ["weights.npy"]


FAULTY_DETECTORS = """
import time
from band_powers import BandPowers

class Slow(BandPowers):
    def prepare(self, signal, span):
        print("preparing", flush=True)
        for _ in range(600):  # one long sleep would miss a signal that comes just before it
            time.sleep(0.1)

class Undeclared(BandPowers):
    def prepare(self, signal, span):
        return {name: self.settings.alpha * values for name, values in super().prepare(signal, span).items()}
"""


@pytest.fixture
def faulty_run_arguments(clinic, tmp_path):
    """Return the arguments, except the detector, of a run in `tmp_path`."""
    shutil.copy(ROOT / "examples/band_powers.py", tmp_path)
    (tmp_path / "faulty.py").write_text(FAULTY_DETECTORS)
    return ["run", clinic, "--out", "run", "--final-only", "--cores", "1"]


@pytest.mark.slow
def test_interrupt_cancels_jobs_without_traceback(faulty_run_arguments, tmp_path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    arguments = [sys.executable, "-m", "ictaflow", *faulty_run_arguments, "--detector", "faulty:Slow"]
    with subprocess.Popen(
        arguments, cwd=tmp_path, env=ENVIRONMENT, start_new_session=True, **pipes
    ) as process:
        assert "preparing\n" in process.stdout
        os.killpg(process.pid, signal.SIGINT)
        output = process.stdout.read()
    assert process.returncode == 130 and not re.search("Traceback|Error", output)
    assert output.endswith("Stopped. Repeat the command to resume.\n")
    assert not list((tmp_path / "run").rglob("*.partial"))


@pytest.mark.slow
def test_prepare_cannot_read_undeclared_setting(faulty_run_arguments, tmp_path):
    arguments = [*faulty_run_arguments, "--detector", "faulty:Undeclared", "--", "--until", "prepare"]
    assert "add it to the detector's input_settings" in command(*arguments, cwd=tmp_path, status=1).stderr
