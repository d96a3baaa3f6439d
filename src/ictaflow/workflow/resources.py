"""What jobs cost: the resources that they request from a cluster, and rough CPU and disk estimates."""

import math
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from ictaflow.config import Config
from ictaflow.preprocessing.signal import RATE_HZ
from ictaflow.workflow.fold_plan import FoldPlan

# By rule: CPU-seconds per job, and per hour of EEG that it reads. They come from the benchmarks, on one core.
_PERSON_COSTS_S = {"simulate": (1, 1.5), "shard": (0.3, 0.3), "prepare": (0.4, 0.25)}
_CALIBRATION_COSTS_S = {"validate": (2, 0.4), "calibrate": (1, 0.02)}
_TEST_COSTS_S = {"score": (2, 0.4), "metrics": (1, 0.02)}
_REPORT_COST_S = 5
_DEFAULT_COST_S = 0.5
_PREPARED_BYTES_PER_S = 2500
_MODEL_BYTES = 20e6


class ResourceEstimator:
    def __init__(self, plan: FoldPlan, config: Config, is_on_cluster: Callable[[], bool]) -> None:
        self._plan = plan
        self._config = config
        self._is_on_cluster = is_on_cluster

    def get_resources(
        self, runs_detector: bool = False, timeout_minutes: tuple[float, float] = (15, 0.1)
    ) -> dict[str, Callable]:
        """Return a rule's resource functions. Memory and time grow with the hours of EEG and with each attempt.

        A job that `runs_detector` gets more memory, and a GPU if the detector uses one. `timeout_minutes` is a fixed
        part and a part per hour of EEG.
        """
        cluster = self._config.cluster
        allows_gpu = runs_detector and self._config.device != "cpu"

        def sum_hours(wildcards: Any) -> float:
            entry = self._plan.get_entry(wildcards)
            return self._plan.sum_hours(entry.get_subjects(entry.subjects_by_role))

        def uses_gpu(wildcards: Any, input: Any) -> bool:
            experiment = self._plan.get_entry(wildcards).experiment
            runs_network = allows_gpu and experiment and experiment.detector.uses_gpu
            return bool(runs_network and not input.get("equivalent"))

        def get_local_gpus(wildcards: Any, input: Any) -> int:
            return int(uses_gpu(wildcards, input) and not self._is_on_cluster())

        def get_cluster_gpus(wildcards: Any, input: Any) -> int | None:
            return 1 if uses_gpu(wildcards, input) and cluster.gpus and self._is_on_cluster() else None

        def get_memory_mb(wildcards: Any, attempt: int) -> int:
            return attempt * math.ceil((4000 if runs_detector else 1500) + 3 * sum_hours(wildcards))

        def get_runtime_minutes(wildcards: Any, attempt: int) -> int:
            return attempt * math.ceil(timeout_minutes[0] + timeout_minutes[1] * sum_hours(wildcards))

        def get_partition(wildcards: Any, input: Any) -> str | None:
            return (get_cluster_gpus(wildcards, input) and cluster.gpu_partition) or cluster.partition

        return {
            "mem_mb": get_memory_mb,
            "runtime": get_runtime_minutes,
            "gpu": get_cluster_gpus,
            "local_gpus": get_local_gpus,
            "slurm_partition": get_partition,
            "slurm_account": lambda wildcards: cluster.account,
        }


def count_local_gpus(device: str) -> int:
    """Return how many GPUs torch can use. Torch is imported in a subprocess, and only if there is a driver."""
    if device == "cpu" or not Path("/dev/nvidiactl").exists():
        return 0
    return int(subprocess.check_output([sys.executable, "-P", "-m", __name__]))


def estimate_job_cpu_s(plan: FoldPlan) -> dict[str, float]:
    """Return the mean CPU-seconds of a job, by rule, with a default for every other rule."""
    costs_s = defaultdict(list, report_parts=[float(_REPORT_COST_S)])

    def add_costs(rates: Mapping[str, tuple[float, float]], hours: float) -> None:
        for rule, (fixed_s, hourly_s) in rates.items():
            costs_s[rule].append(fixed_s + hourly_s * hours)

    add_costs(_PERSON_COSTS_S, fmean(plan.hours_by_subject.values()))
    for fit in plan.fits.values():
        add_costs(_CALIBRATION_COSTS_S, plan.sum_hours(fit.subjects_by_role["calibration"]))
        train_hours = plan.sum_hours(fit.subjects_by_role["train"])
        for stage in fit.stages:
            costs_s[stage.name].append(stage.estimate_cpu_s(fit.experiment.detector.settings, train_hours))
    for test in plan.tests.values():
        add_costs(_TEST_COSTS_S, plan.sum_hours(test.subjects_by_role["test"]))
    return defaultdict(lambda: _DEFAULT_COST_S, {rule: fmean(values) for rule, values in costs_s.items()})


def estimate_disk_bytes(plan: FoldPlan, job_counts: Mapping[str, int]) -> float:
    """Return a rough upper bound of what `job_counts` jobs, by rule, write."""
    shard_bytes = fmean(
        sum(2 * RATE_HZ * len(recording.channels) * recording.recorded_s for recording in recordings)
        for recordings in plan.recordings.values()
    )
    prepared_bytes = _PREPARED_BYTES_PER_S * 3600 * fmean(plan.hours_by_subject.values())
    sizes = {"simulate": shard_bytes, "shard": shard_bytes, "prepare": prepared_bytes, "model": _MODEL_BYTES}
    for fit in plan.fits.values():
        train_hours = plan.sum_hours(fit.subjects_by_role["train"])
        for stage in fit.stages:
            size = stage.estimate_output_bytes(fit.experiment.detector.settings, train_hours)
            sizes[stage.name] = max(size, sizes.get(stage.name, 0))
    return sum(size * job_counts.get(rule, 0) for rule, size in sizes.items())


if __name__ == "__main__":
    from ictaflow.training.networks import find_usable_gpus

    print(len(find_usable_gpus()))
