"""The job states that the SLURM plugin receives, resource requests and progress lines. SLURM's commands are mocks."""

import logging
import os
import subprocess
from types import SimpleNamespace

import pytest
from snakemake_executor_plugin_slurm.job_status_query import query_job_status_sacct, query_job_status_squeue
from snakemake_interface_logger_plugins.common import LogEvent

from ictaflow.workflow import monitor, snakemake_compat
from ictaflow.workflow.resources import ResourceEstimator
from ictaflow.workflow.session import Session

# As in SLURM, only `--all` lists the jobs of hidden partitions, and a `SQUEUE_*` variable filters the jobs.
SQUEUE = """
cd "$(dirname "$0")"
[ -z "$SQUEUE_PARTITION$SQUEUE_USERS" ] || exit 0
case " $* " in *" --all "*) cat hidden 2>/dev/null;; esac
cat queue
"""


@pytest.fixture
def queue_file(tmp_path, monkeypatch):
    """The file that the mock `squeue` prints, after jobs 1, 2 and 3 were submitted. Without it, `squeue` fails."""
    scripts = {"sbatch": 'echo "$1;cluster"', "squeue": SQUEUE, "sacct": "exit 1"}
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    snakemake_compat.install_slurm_wrappers(tmp_path)
    for job in "123":
        assert subprocess.check_output(["sbatch", job], text=True) == f"{job};cluster\n"
    return tmp_path / "queue"


@pytest.mark.parametrize("query", [query_job_status_squeue, query_job_status_sacct])
def test_preempted_job_is_failed_and_missing_job_is_unknown(queue_file, query):
    queue_file.write_text("1|RUNNING\n2|PREEMPTED\n")
    output = subprocess.check_output(query("run"), shell=True, text=True)
    assert sorted(output.split()) == ["1|RUNNING", "2|FAILED", "3|UNKNOWN"]


@pytest.mark.parametrize("variable", ["UNRELATED", "SQUEUE_PARTITION", "SQUEUE_USERS"])
def test_job_hidden_by_partition_or_variable_is_not_finished(queue_file, monkeypatch, variable):
    monkeypatch.setenv(variable, "other")
    queue_file.write_text("1|RUNNING\n")
    queue_file.with_name("hidden").write_text("2|RUNNING\n3|PENDING\n")
    output = subprocess.check_output(query_job_status_squeue("run"), shell=True, text=True)
    assert sorted(output.split()) == ["1|RUNNING", "2|RUNNING", "3|PENDING"]


@pytest.mark.parametrize(
    ("device", "on_cluster", "expected"),
    [
        ("auto", True, [1, 0, "gpu"]),
        ("cuda", True, [1, 0, "gpu"]),
        ("cpu", True, [None, 0, "compute"]),
        ("auto", False, [None, 1, "compute"]),
        ("cpu", False, [None, 0, "compute"]),
    ],
)
def test_device_cpu_requests_no_gpu(clinic, tmp_path, device, on_cluster, expected):
    config = {"data": str(clinic), "results": str(tmp_path), "detectors": ["cnn-merged"], "device": device}
    session = Session(config | {"cluster": {"partition": "compute", "gpu_partition": "gpu"}}, is_main=True)
    resources = ResourceEstimator(session.plan, session.config, lambda: on_cluster).get_resources(
        runs_detector=True
    )
    requested = [
        resources[name]({"fit": "cnn-merged/final"}, {}) for name in ("gpu", "local_gpus", "slurm_partition")
    ]
    assert requested == expected


def test_failed_poll_reports_no_state(queue_file):
    assert subprocess.check_output(query_job_status_squeue("run"), shell=True, text=True) == ""


def test_other_calls_reach_slurm_unchanged(queue_file):
    queue_file.write_text("2|PREEMPTED\n")
    assert subprocess.check_output(["squeue", "-h"], text=True) == "2|PREEMPTED\n"


def test_progress_is_weighted_by_job_cost(tmp_path, monkeypatch, capsys):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(monitor, "time", SimpleNamespace(monotonic=lambda: clock.now))
    session = Session({"results": str(tmp_path), "detectors": ["cnn-merged"]}, is_main=True)
    progress = monitor.ProgressMonitor(session.plan, tmp_path, cores=1, hides_job_counts=True)

    def log_event(event, **fields):
        progress.filter(logging.makeLogRecord({"event": event, **fields}))

    def start_job(job, rule, output):
        log_event(LogEvent.JOB_INFO, jobid=job, rule_name=rule, log=[f"{tmp_path}/logs/{output}.log"])

    log_event(LogEvent.RUN_INFO, stats={"shard": 9, "network": 1, "total": 10})
    progress.start()
    for job in range(9):
        start_job(job, "shard", f"data/shards/{job}.parquet")
        clock.now += 0.6
        log_event(LogEvent.JOB_FINISHED, job_id=job)
    start_job(9, "network", "cnn-merged/folds/1/network.safetensors")
    status = capsys.readouterr().err.splitlines()[-1]
    assert status.endswith("left] making cnn-merged/folds/1/network.safetensors")
    assert int(status[1 : status.index("%")]) < 20
