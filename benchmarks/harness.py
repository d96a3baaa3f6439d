"""The workspace, timers and table output that the benchmarks share."""

import json
import re
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ictaflow.datasets import simulation
from ictaflow.datasets.settings import SimulationSettings

DETECTORS = ("channelwise", "vae-trees", "cnn-merged")
CHBMIT_SEIZURES_PER_HOUR = 0.28  # at the simulated 42 s each, CHB-MIT's 0.33% of the time
SHORT_TRAINING_CONFIG = {
    "vae_trees": {"vae": {"epochs": 1}},
    "cnn": {"training": {"epochs": 1, "max_windows": 4000}},
    "channelwise": {"scenes": 200, "descent": {"batches": 400}},
}
# Runs the command from a small intermediate process, since a child inherits its parent's peak memory.
_MEASUREMENT_SCRIPT = (
    "import resource, subprocess, sys, time; start = time.perf_counter(); status = subprocess.call(sys.argv[1:]);"
    "use = resource.getrusage(resource.RUSAGE_CHILDREN);"
    "print(use.ru_utime + use.ru_stime, time.perf_counter() - start, use.ru_maxrss / 1024); sys.exit(status)"
)


class ResourceUsage(NamedTuple):
    cpu_s: float
    wall_s: float
    peak_mb: float


def measure_cpu_s(function, repeat_count=3):
    """Return the minimum CPU time of `repeat_count` calls."""
    times_s = []
    for _ in range(repeat_count):
        start_s = time.process_time()
        function()
        times_s.append(time.process_time() - start_s)
    return min(times_s)


def measure_interleaved(measurements, round_count=3):
    """Return the median result of each function by key. Calls alternate, so that load affects all equally."""
    rounds = [{key: measure() for key, measure in measurements.items()} for _ in range(round_count)]
    return {key: statistics.median(results[key] for results in rounds) for key in measurements}


def measure_cpu_interleaved(functions, round_count=5):
    measurements = {key: partial(measure_cpu_s, function, 1) for key, function in functions.items()}
    return measure_interleaved(measurements, round_count)


def measure_command(*arguments, module="ictaflow", environment=None):
    """Return the resource usage of `python -m MODULE ARGUMENTS`, or without a module, of `python ARGUMENTS`."""
    program = [sys.executable, *(["-m", module] if module else []), *map(str, arguments)]
    wrapper = [sys.executable, "-c", _MEASUREMENT_SCRIPT, *program]
    result = subprocess.run(wrapper, env=environment, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(result.stderr[-4000:])
    return ResourceUsage(*map(float, result.stdout.splitlines()[-1].split()))


def print_row(*cells):
    texts = [
        format(cell, ".0f" if cell >= 100 else ".3g") if isinstance(cell, float) else str(cell)
        for cell in cells
    ]
    print(f"| {' | '.join(texts)} |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


class Workspace:
    """A directory that caches the benchmarks' simulated recordings and fitted models."""

    def __init__(self, directory: Path):
        self.directory = directory.resolve()
        self.directory.mkdir(exist_ok=True)
        self._has_models = False

    def run_workflow(self, run_name, config, *snakemake_args):
        path = self.directory / f"{run_name}.yaml"
        path.write_text(json.dumps(config))
        return measure_command(
            "run", "--out", self.directory / run_name, "--config", path, "--", *snakemake_args
        )

    def read_job_usage(self, run_name):
        """Return (CPU seconds, peak MB) by output name, from the job logs of a run."""
        log_directory, usage = self.directory / run_name / "logs", {}
        for path in log_directory.rglob("*.log"):
            if match := re.search(r"done in ([\d.]+) CPU-seconds and (\d+) MB", path.read_text()):
                output = path.relative_to(log_directory).as_posix().removesuffix(".log")
                usage[output] = float(match[1]), float(match[2])
        return usage

    def get_model(self, detector):
        """Return the directory of a model of the default size. Short training does not affect its speed."""
        if not self._has_models:
            config = {"detectors": DETECTORS, "cross_validate": False, "simulation": {"persons": 4}}
            self.run_workflow("models", config | SHORT_TRAINING_CONFIG)
            self._has_models = True
        return self.directory / "models" / detector / "model"

    def get_recording(self, minutes, labels=simulation.CHANNEL_LISTS[1], rate_hz=256, seizures_per_hour=4):
        """Return the path of a simulated EDF file. A file longer than an hour repeats one hour."""
        path = self.directory / f"edf/{minutes}min-{len(labels)}ch-{rate_hz}hz-{seizures_per_hour}sz.edf"
        if not path.exists() and minutes <= 60:
            settings = SimulationSettings(
                persons=1, recordings=1, minutes=minutes, rate_hz=rate_hz, seizures_per_hour=seizures_per_hour
            )
            simulation.write_recording(
                path, simulation.plan_simulated_corpus(settings, path.parent).recordings[0], 0, labels
            )
        elif not path.exists():
            hour_bytes = self.get_recording(60, labels, rate_hz, seizures_per_hour).read_bytes()
            header_size = 256 * (len(labels) + 2)
            with path.open("wb") as file:
                file.write(hour_bytes[:236] + f"{60 * minutes:<8}".encode() + hour_bytes[244:header_size])
                file.writelines([hour_bytes[header_size:]] * (minutes // 60))
        return path
