"""`python -m benchmarks [--work DIR] [NAME...]` prints the tables of docs/speed.md. All data is simulated."""

import argparse
import re
import tempfile
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from benchmarks import cross_validation, detection, fitting, formats, review, stages
from benchmarks.harness import Workspace
from ictaflow.training.networks import choose_compute
from ictaflow.training.settings import Hardware

BENCHMARKS = {
    "reading_and_descriptors": stages.benchmark_reading_and_descriptors,
    "training": stages.benchmark_training,
    "calibration": stages.benchmark_calibration,
    "detect": detection.benchmark_detect,
    "shapes": detection.benchmark_input_shapes,
    "commands": detection.benchmark_commands,
    "stay": detection.benchmark_stay,
    "live": detection.benchmark_stream,
    "formats": formats.benchmark_formats,
    "pages": detection.benchmark_pages,
    "served_review": review.benchmark_served_review,
    "final_model": fitting.benchmark_final_model,
    "cross_validation": cross_validation.benchmark_cross_validation,
    "planning": cross_validation.benchmark_planning,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", choices=BENCHMARKS, metavar="NAME", help=", ".join(BENCHMARKS))
parser.add_argument("--work", type=Path, help="a directory that caches the inputs (about 22 GB) between runs")
arguments = parser.parse_args()
processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
print(
    f"Simulated data. {processor[1] if processor else 'Unnamed CPU'}; "
    f"the default precision is {choose_compute(Hardware('cpu')).dtype}."
)
torch.set_num_threads(1)
with tempfile.TemporaryDirectory() as temporary, threadpool_limits(1):
    workspace = Workspace(arguments.work or Path(temporary))
    for name in arguments.names or BENCHMARKS:
        BENCHMARKS[name](workspace)
