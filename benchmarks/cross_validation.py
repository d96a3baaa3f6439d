"""The workflow on 20 and 200 simulated hours: one of 23 folds is run and extrapolated to all."""

import re
import shutil
from collections import defaultdict

import numpy as np

from benchmarks import baseline
from benchmarks.fitting import PERSON_COUNT
from benchmarks.harness import (
    CHBMIT_SEIZURES_PER_HOUR,
    SHORT_TRAINING_CONFIG,
    measure_command,
    measure_cpu_interleaved,
    print_header,
    print_row,
)
from benchmarks.stages import build_baseline_stages, measure_training_rates
from ictaflow.channels.montage import STANDARD_PAIRS
from ictaflow.datasets.simulation import CHANNEL_LISTS
from ictaflow.detectors.vae_trees.settings import VaeSettings
from ictaflow.files import read_json

_FOLD = "vae-trees/folds/sim01"
_CHBMIT_HOURS = 983
_VAE_JOB = "vae.safetensors"
_TREE_JOBS = ("selection.json", "boosters")


def _measure_fold(workspace, hours, precision="auto", overhead_s=None):
    """Return [summed CPU seconds, peak MB] by job kind, and Snakemake's CPU overhead for one job.

    If `overhead_s` is given, from a complete earlier run, only the fold's jobs are rerun.
    """
    run_name, recording_count = f"{hours}h", round(hours / PERSON_COUNT)
    simulation = {
        "persons": PERSON_COUNT,
        "recordings": recording_count,
        "minutes": 60 * hours / PERSON_COUNT / recording_count,
        "seizures_per_hour": CHBMIT_SEIZURES_PER_HOUR,
    }
    config = {"detectors": ["vae-trees"], "precision": precision, "simulation": simulation}
    config |= SHORT_TRAINING_CONFIG | {"split": {"little_background_h": 0}}
    for output in ("logs", "vae-trees", *(() if overhead_s else ("data/shards", "data/prepared"))):
        shutil.rmtree(workspace.directory / run_name / output, ignore_errors=True)
    total_cpu_s = workspace.run_workflow(run_name, config, f"{_FOLD}/metrics.json").cpu_s
    usage_by_kind, job_usage = defaultdict(lambda: [0.0, 0.0]), workspace.read_job_usage(run_name)
    overhead_s = overhead_s or (total_cpu_s - sum(cpu_s for cpu_s, _ in job_usage.values())) / len(job_usage)
    for output, (cpu_s, peak_mb) in job_usage.items():
        kind = output.split("/")[1] if output.startswith("data/") else output.removeprefix(f"{_FOLD}/")
        usage = usage_by_kind[kind]
        usage[:] = usage[0] + cpu_s + overhead_s, max(usage[1], peak_mb)
    usage_by_kind.pop("simulated", None)
    # Sampling the VAE's windows counts as data processing, and the rest of its job as fitting.
    log = (workspace.directory / run_name / "logs" / _FOLD / f"{_VAE_JOB}.log").read_text()
    sampling_s = float(re.search(r"sampled in ([\d.]+)", log)[1])
    usage_by_kind["VAE sampling"] = [sampling_s, usage_by_kind[_VAE_JOB][1]]
    usage_by_kind[_VAE_JOB][0] -= sampling_s
    return dict(usage_by_kind), overhead_s


def _measure_baseline(workspace):
    """Return the baseline's CPU seconds for an hour by stage, averaged over the cohort's channel lists."""
    paths = [workspace.get_recording(60, labels) for labels in CHANNEL_LISTS]

    def read_all():
        return [baseline.split_windows(baseline.read_edf(path, STANDARD_PAIRS)) for path in paths]

    stage_s = measure_cpu_interleaved(build_baseline_stages(workspace) | {"read": read_all}, 3)
    return stage_s | {"read": stage_s["read"] / len(paths)}


def _sum_over_folds(usage_by_kind):
    """Return the CPU seconds of data processing and of fitting the trees, extrapolated to all folds."""
    shared_s = sum(usage_by_kind[kind][0] for kind in ("shards", "prepared", "audit.json"))
    trees_s = sum(usage_by_kind[kind][0] for kind in _TREE_JOBS)
    fold_s = (
        sum(cpu_s for cpu_s, _ in usage_by_kind.values()) - shared_s - trees_s - usage_by_kind[_VAE_JOB][0]
    )
    return shared_s + PERSON_COUNT * fold_s, PERSON_COUNT * trees_s


def _print_comparison(label, ictaflow_s, *baselines_s):
    cells = [cell for baseline_s in baselines_s for cell in (baseline_s / 60, baseline_s / ictaflow_s)]
    print_row(label, ictaflow_s / 60, *cells)


def benchmark_cross_validation(workspace):
    usage_20h = _measure_fold(workspace, 20)[0]
    initial_usage, overhead_s = _measure_fold(workspace, 200)
    fold_runs, baseline_runs = [initial_usage], [_measure_baseline(workspace)]
    for _ in range(2):  # interleaved, so that load affects both equally
        fold_runs.append(initial_usage | _measure_fold(workspace, 200, "auto", overhead_s)[0])
        baseline_runs.append(_measure_baseline(workspace))
    usage_200h = {kind: np.median([run[kind] for run in fold_runs], axis=0) for kind in initial_usage}
    stage_s = {stage: np.median([run[stage] for run in baseline_runs]) for stage in baseline_runs[0]}
    float32_usage = initial_usage | _measure_fold(workspace, 200, "float32", overhead_s)[0]
    print_header("Jobs", "CPU s, 20 h", "200 h", "Peak MB, 20 h", "200 h")
    for kind in sorted(usage_200h):
        print_row(kind, usage_20h[kind][0], usage_200h[kind][0], usage_20h[kind][1], usage_200h[kind][1])
    shard_bytes, edf_bytes = (
        sum(path.stat().st_size for path in (workspace.directory / "200h/data" / name).rglob("*.*"))
        for name in ("shards", "simulated")
    )
    print(f"\nShards take {shard_bytes / edf_bytes:.0%} of the EDF files' space.")

    validation_persons = read_json(workspace.directory / "200h" / _FOLD / "persons.json")["validation"]
    calibration_s = 3 * len(validation_persons) / PERSON_COUNT * (stage_s["booster"] + stage_s["grid"])
    fold_hour_s = stage_s["read"] + stage_s["vae"] + calibration_s + stage_s["booster"] / PERSON_COUNT
    epoch_count, training_rates = VaeSettings().epochs, measure_training_rates()
    window_count = PERSON_COUNT * epoch_count * VaeSettings().max_windows
    print_header("23 folds, CPU minutes", "ictaflow", "Baseline", "Ratio", "Stronger baseline", "Ratio")
    for label, hours, usage, precision in (
        ("200 h", 200, usage_200h, "auto"),
        ("200 h, float32", 200, float32_usage, "float32"),
        (f"{_CHBMIT_HOURS} h, projected", _CHBMIT_HOURS, usage_200h, "auto"),
    ):
        data_s, trees_s = (
            low + (high - low) * (hours - 20) / 180
            for low, high in zip(_sum_over_folds(usage_20h), _sum_over_folds(usage), strict=True)
        )
        # The stronger baseline computes the descriptors once instead of in every fold.
        baselines_s = hours * (
            PERSON_COUNT * fold_hour_s + np.array([PERSON_COUNT, 1]) * stage_s["descriptors"]
        )
        _print_comparison(f"{label}: without fitting", data_s, *baselines_s)
        # The VAE's job included start-up and the first epoch.
        later_epochs_s = window_count * (1 - 1 / epoch_count) / training_rates["VAE", precision]
        total_s = data_s + trees_s + PERSON_COUNT * usage[_VAE_JOB][0] + later_epochs_s
        baseline_fitting_s = trees_s + window_count / training_rates["VAE", "baseline"]
        _print_comparison(f"{label}: with fitting", total_s, *(baselines_s + baseline_fitting_s))


def write_tusz_tree(workspace):
    """Return a directory tree of TUSZ's size: 675 persons and 7,361 files."""
    tree, header = workspace.directory / "tusz", "channel,start_time,stop_time,label,confidence\n"
    shutil.rmtree(tree, ignore_errors=True)
    for index in range(7361):
        person = index % 675
        path = (
            tree
            / ("dev", "eval", *["train"] * 10)[person % 12]
            / f"p{person}/s001/p{person}_s001_t{index}.edf"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(workspace.get_recording(1))
        path.with_suffix(".csv_bi").write_text(f"{header}TERM,10,30,seiz,1\n")
        path.with_suffix(".csv").write_text(header + "FP1-F7,10,30,fnsz,1\n" * 44)
    return tree


def benchmark_planning(workspace):
    tree = write_tusz_tree(workspace)
    print_header("675 persons, 7,361 files", "Wall s")
    print_row("`check`", measure_command("check", tree).wall_s)
    print_row(
        "A dry run of all three detectors",
        workspace.run_workflow(
            "plan", {"data": str(tree), "detectors": ["channelwise", "vae-trees", "cnn-merged"]}, "-n"
        ).wall_s,
    )
