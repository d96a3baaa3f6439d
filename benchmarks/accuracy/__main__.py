"""`python -m benchmarks.accuracy EEG --work DIR [CHECK...]` prints the table of docs/channelwise.md."""

import argparse
from pathlib import Path

from benchmarks.accuracy.checks import CHECKS
from benchmarks.accuracy.models import CrossValidation

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "eeg", type=Path, help="the directory in which the archives of ../shared/eeg are unpacked"
)
parser.add_argument("checks", nargs="*", help=", ".join(CHECKS))
parser.add_argument(
    "--work", type=Path, required=True, help="caches the models; empty it after changing the detector"
)
parser.add_argument("--tools", type=Path, default=Path("../shared/tools"), help="holds in_context.py")
parser.add_argument("--threshold", type=float, help="overrides every model's threshold")
arguments = parser.parse_intermixed_args()
if unknown := set(arguments.checks) - set(CHECKS):
    parser.error(f"no such check: {', '.join(unknown)}")
validation = CrossValidation(arguments.eeg, arguments.tools, arguments.work, arguments.threshold)
print("| Measure, on held-out persons (excerpts) | Result |\n|---|---|")
for name, check in CHECKS.items():
    if name in arguments.checks or not arguments.checks:
        for measure, value in check(validation):
            print(f"| {measure} | {value} |", flush=True)
