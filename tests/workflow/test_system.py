"""Whole runs: other corpora's layouts, real EEG, crashes and SLURM."""

import json
import os
import resource
import shutil
import signal
import subprocess
import time

import numpy as np
import pandas as pd
import pytest
from support.recordings import simulate_scalp_eeg, write_edf
from support.workflows import ENVIRONMENT, QUICK_CONFIG, ROOT, Checkout, read_directory_files, run_cli

from ictaflow.config import merge_settings, read_yaml
from ictaflow.files import write_json

pytestmark = pytest.mark.system
TARGETS = [f"results/{name}/metrics.tsv" for name in ("vae-trees", "cnn-merged", "channelwise")]
CNN_TARGET = "results/cnn-merged/metrics.tsv"
KILLS_PER_RUN = 5


def read_tsv(path):
    return pd.read_csv(path, sep="\t")


def write_config(directory, values):
    write_json(directory / "settings.yaml", values)
    return directory / "settings.yaml"


def test_tusz_protocol_runs_on_simulated_tree(tmp_path):
    header = "channel,start_time,stop_time,label,confidence\n"
    persons = [("train", 40), ("train", 50), ("dev", 60), ("eval", 30), ("eval", 70), ("eval", 9)]
    for index, (split, age) in enumerate(persons):
        eeg = {
            f"EEG {name}-REF": v
            for name, v in simulate_scalp_eeg(
                90, [(30, 60)], f"p{index}", labels=["T3", "T4", "T5", "T6"]
            ).items()
        }
        path = tmp_path / f"edf/{split}/p{index}/s001_2010/01_tcp_ar/p{index}_s001_t000.edf"
        write_edf(path, eeg, patient=f"p{index} F Age:{age}")
        path.with_suffix(".csv_bi").write_text(
            header + "TERM,30,60,seiz,1\n" + "TERM,0,30,bckg,1\n" * (split != "eval")
        )
        path.with_suffix(".csv").write_text(f"{header}T3-T5,30,60,{['fnsz', 'gnsz'][index % 2]},1\n")
    protocol = merge_settings(
        read_yaml(ROOT / "workflow/configs/tusz.yaml"), {"cnn": {"training": {"epochs": 3}}, "mlflow": True}
    )
    run_cli("run", tmp_path / "edf", "--out", tmp_path / "out", "--config", write_config(tmp_path, protocol))
    report = tmp_path / "out/report"
    assert list(read_tsv(tmp_path / "out/cnn-ft/metrics.tsv")["person"]) == ["p3", "p4", "always-on"]
    assert (
        len(read_tsv(report / "table-I-validation.tsv"))
        == len(read_tsv(report / "table-II-test.tsv"))
        == 8 + 1
    )
    assert read_tsv(report / "table-III-seeds.tsv")["seeds"].dropna().tolist() == [3, 3]
    assert read_tsv(report / "table-IV-seizure-types.tsv")[["focal", "generalised"]].notna().all(axis=None)
    assert len(json.loads((tmp_path / "out/mlflow/runs.json").read_text())) == 8
    assert b"validation_roc_auc" in (tmp_path / "out/mlflow/mlflow.db").read_bytes()


def test_seizeit2_tree_trains_on_two_wearable_channels(tmp_path):
    for index in range(5):
        labels = ["BTEleft SD", "BTEright SD", "CROSStop SD"]
        del labels[index % 3]
        stem = tmp_path / f"bids/sub-00{index}/ses-01/eeg/sub-00{index}_run-01"
        write_edf(f"{stem}_eeg.edf", simulate_scalp_eeg(120, [(40, 80)], f"p{index}", labels=labels))
        rows = "onset\tduration\teventType\tvigilance\n40\t40\tsz_uo_nm\tawake\n100\t5\timpd\tn/a\n"
        stem.with_name(f"{stem.name}_events.tsv").write_text(rows)
    one_split = {"kind": "holdout", "inner_folds": 2}
    settings = write_config(
        tmp_path, {"split": one_split, "cnn": {"training": {"epochs": 8, "batch_size": 16}}}
    )
    run_cli(
        "run", tmp_path / "bids", "--out", tmp_path / "out", "--detector", "cnn-merged", "--config", settings
    )
    assert (
        json.loads((tmp_path / "out/cnn-merged/model/model.json").read_text())["layout"]["kind"] == "wearable"
    )
    assert read_tsv(tmp_path / "out/cnn-merged/metrics.tsv")["roc_auc"][0] > 0.7


def test_models_trained_on_chbmit_generalise_to_siena(real_eeg, tmp_path):
    more_trees = {"boosters": {"trees": 60}, "refinement": {"keep": 160, "selector_trees": 50}}
    reduced = merge_settings(QUICK_CONFIG, {"vae_trees": more_trees, "cnn": {"training": {"epochs": 1}}})
    detectors = [part for name in ("vae-trees", "cnn-merged", "channelwise") for part in ("--detector", name)]
    data = [real_eeg / "chbmit", "--test", real_eeg / "siena", "--final-only"]
    run_cli("run", *data, *detectors, "--out", tmp_path, "--config", write_config(tmp_path, reduced))
    for name in ("vae-trees", "channelwise"):
        persons = read_tsv(tmp_path / name / "metrics.tsv")[:-1]
        assert (len(persons), set(persons["corpus"]), set(persons["evidence"])) == (7, {"siena"}, {"excerpt"})
        assert persons["roc_auc"].mean() > 0.7
    run_cli("detect", tmp_path / "cnn-merged/model", real_eeg / "siena", "--out", tmp_path / "detections")
    scored = json.loads(run_cli("score", real_eeg / "siena", tmp_path / "detections", "--json").stdout)
    assert len(scored["persons"]) == 7
    assert all(
        pd.read_parquet(path)["score"].notna().all() for path in (tmp_path / "detections").rglob("*.parquet")
    )


@pytest.fixture(scope="module")
def unstarted(tmp_path_factory):
    return Checkout.with_cohort(tmp_path_factory.mktemp("unstarted"), split={"kind": "holdout"}, device="cpu")


@pytest.fixture(scope="module")
def uninterrupted(unstarted, tmp_path_factory):
    checkout = unstarted.copy(tmp_path_factory.mktemp("uninterrupted"))
    checkout.run_snakemake(*TARGETS)
    return checkout


def read_outputs(checkout):
    return {
        name: content
        for name, content in read_directory_files(checkout.results).items()
        if not name.startswith(("logs", "data", "config", "."))
    }


def read_cnn_outputs(checkout):
    return {name: content for name, content in read_outputs(checkout).items() if name.startswith("cnn")}


def count_started_jobs(checkout):
    return len(list(checkout.results.glob("logs/**/*.log")))


@pytest.mark.parametrize("seed", range(int(os.environ.get("ICTAFLOW_KILLS", KILLS_PER_RUN)) // KILLS_PER_RUN))
def test_repeatedly_killed_run_equals_uninterrupted_run(unstarted, uninterrupted, tmp_path, seed):
    checkout, rng = unstarted.copy(tmp_path), np.random.default_rng(seed)
    for job_counts in np.array_split(np.arange(1, count_started_jobs(uninterrupted) - 2), KILLS_PER_RUN):
        process, kill_after_count = (
            checkout.start(*TARGETS),
            max(rng.choice(job_counts), count_started_jobs(checkout) + 1),
        )
        while count_started_jobs(checkout) < kill_after_count and process.poll() is None:
            time.sleep(0.02)
        time.sleep(rng.uniform(0, 0.7))
        assert process.poll() is None, (tmp_path / "started.log").read_text()[-3000:]
        send_signal = os.killpg if rng.random() < 0.6 else os.kill  # the latter leaves orphaned jobs
        send_signal(process.pid, signal.SIGKILL)
        process.wait()
    checkout.run_snakemake(*TARGETS)
    assert read_outputs(checkout) == read_outputs(uninterrupted)


def test_write_error_is_reported_and_rerun_finishes(unstarted, uninterrupted, tmp_path):
    checkout = unstarted.copy(tmp_path)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    options = {
        "cwd": tmp_path,
        "env": ENVIRONMENT,
        "capture_output": True,
        "text": True,
        "preexec_fn": limit_file_size,
    }
    failed = subprocess.run(checkout.build_command(CNN_TARGET), check=False, **options)
    assert failed.returncode and "File too large" in failed.stderr and "Traceback" not in failed.stderr
    assert not list(checkout.results.glob("data/shards/*/*"))
    checkout.run_snakemake(CNN_TARGET)
    assert read_outputs(checkout) == read_cnn_outputs(uninterrupted)


# Runs the workflow, and cancels the first running job that holds a GPU. That is a dummy, so the config has
# `device: cpu`, and the command requests the GPU.
CANCEL_SCRIPT = """
snakemake --profile workflow/profiles/slurm "$@" --latency-wait 3 \
    --set-resources network:gpu=1 network:slurm_partition=gpu \
    --slurm-init-seconds-before-status-checks 1 --seconds-between-status-checks 1 &
until job=$(squeue -h -t R -p gpu -o %i | head -1); [ -n "$job" ] || [ -z "$(jobs -r)" ]; do sleep 0.1; done
scontrol show job "$job" > cancelled.txt
scancel "$job"
wait $!
"""


def run_on_slurm(script, shared, checkout):
    """Return Snakemake's messages."""
    if not shutil.which("slurmctld") or os.geteuid():
        pytest.skip("needs Debian's SLURM, and root")
    checkout.configure(cluster={"partition": "cpu", "gpu_partition": "gpu"})
    command = ["bash", shared / "tools/with_slurm.sh", "bash", "-c", script, "-", CNN_TARGET]
    result = subprocess.run(
        command,
        cwd=checkout.directory,
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert result.returncode == 0, result.stderr[-6000:]
    return result.stderr


def test_slurm_run_with_cancelled_gpu_job_equals_local_run(shared, unstarted, uninterrupted, tmp_path):
    checkout = unstarted.copy(tmp_path)
    messages = run_on_slurm(CANCEL_SCRIPT, shared, checkout)
    assert "gpu:1" in (tmp_path / "cancelled.txt").read_text() and "CANCELLED" in messages
    assert read_outputs(checkout) == read_cnn_outputs(uninterrupted)


# The same at a site that pre-empts by cancelling and forgets jobs after two seconds.
PREEMPT_SCRIPT = """
cat >> /etc/slurm/slurm.conf <<CONF
MinJobAge=2
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=urgent Nodes=ALL PriorityTier=9 State=UP
CONF
scontrol reconfigure
snakemake --profile workflow/profiles/slurm "$@" --latency-wait 3 \
    --set-resources network:gpu=1 network:slurm_partition=gpu \
    --slurm-init-seconds-before-status-checks 4 --seconds-between-status-checks 4 &
until job=$(squeue -h -t R -p gpu -o %i | head -1); [ -n "$job" ] || [ -z "$(jobs -r)" ]; do sleep 0.1; done
sbatch --partition urgent --cpus-per-task 4 --output /dev/null --wrap true
until state=$(squeue -h -t all -j "$job" -o %T); [[ ! $state =~ RUNNING|COMPLETING ]]; do sleep 0.1; done
echo "$state" > preempted.txt
wait $!
"""


def test_slurm_run_survives_preemption_and_expired_job_records(shared, uninterrupted, tmp_path):
    checkout = uninterrupted.copy(tmp_path)
    shutil.rmtree(checkout.results / "cnn-merged")
    run_on_slurm(PREEMPT_SCRIPT, shared, checkout)
    assert (tmp_path / "preempted.txt").read_text() == "PREEMPTED\n"
    assert read_outputs(checkout) == read_outputs(uninterrupted)
