"""`python -m benchmarks.gpu RUN` times the networks on a GPU, interleaved with one core of the same machine."""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import torch

import ictaflow
from benchmarks.harness import Workspace, measure_interleaved, print_header, print_row
from benchmarks.stages import build_epoch_functions
from ictaflow.training.networks import choose_compute
from ictaflow.training.settings import Hardware

_DEVICES = {"A core": "cpu", "GPU": "cuda"}
_WINDOW_COUNTS = {"cpu": 1024, "cuda": 8192}  # large enough that network set-up time is negligible


def _measure_wall_s(function):
    start_s = time.perf_counter()
    function()
    torch.cuda.synchronize()
    return time.perf_counter() - start_s


def benchmark_training():
    print_header("Training, windows a second", *_DEVICES)
    epochs = {device: build_epoch_functions(count) for device, count in _WINDOW_COUNTS.items()}

    def measure_rate(name, device):
        compute = choose_compute(Hardware(device))
        return _WINDOW_COUNTS[device] / _measure_wall_s(partial(epochs[device][name], compute))

    for name in ("VAE", "cnn-merged"):
        print_row(
            name,
            *measure_interleaved(
                {device: partial(measure_rate, name, device) for device in _DEVICES.values()}
            ).values(),
        )


def benchmark_detection(run_directory, recording_path):
    print_header("`model.detect`, seconds for an hour of 19 channels", *_DEVICES)
    for name in ("vae-trees", "cnn-merged"):
        models = [
            ictaflow.load_model(run_directory / name / "model", device=device) for device in _DEVICES.values()
        ]
        measurements = {
            index: partial(_measure_wall_s, partial(model.detect, recording_path))
            for index, model in enumerate(models)
        }
        print_row(name, *measure_interleaved(measurements, 5).values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the results of a run of `vae-trees` and `cnn-merged`")
    run_directory = parser.parse_args().run
    print(f"Simulated data. {torch.cuda.get_device_name()}, torch {torch.__version__}.")
    benchmark_training()
    with tempfile.TemporaryDirectory() as temporary:
        benchmark_detection(run_directory, Workspace(Path(temporary)).get_recording(60))


if __name__ == "__main__":
    main()
