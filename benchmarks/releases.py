"""`python -m benchmarks.releases CHECKOUT` times this checkout interleaved with another, from 0.4.0 on.

Each runs in a subprocess through the public CLI and API only, so their module layouts may differ.
"""

import argparse
import json
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.cross_validation import write_tusz_tree
from benchmarks.detection import write_day_with_events
from benchmarks.fitting import write_long_cohort
from benchmarks.harness import (
    DETECTORS,
    SHORT_TRAINING_CONFIG,
    Workspace,
    measure_command,
    measure_interleaved,
    print_header,
    print_row,
)

_PAPER_DETECTORS = ("vae-trees", "cnn-merged")
_PAPER_TRAINING_CONFIG = {section: SHORT_TRAINING_CONFIG[section] for section in ("vae_trees", "cnn")}
_API_SCRIPT = (
    "import sys, ictaflow; model = ictaflow.load_model(sys.argv[1]);"
    "[model.detect(sys.argv[2]) for _ in range(8)]"
)


class Release:
    """One checkout. Each `measure_*` method returns CPU seconds, and creates missing inputs beforehand."""

    def __init__(self, checkout, workspace, earlier_release=None):
        if not (checkout / "src/ictaflow").is_dir():  # otherwise the installed package would be timed
            raise SystemExit(f"{checkout}: not a checkout of ictaflow")
        self.workspace = workspace
        self.environment = {**os.environ, "PYTHONPATH": str(checkout.resolve() / "src")}
        self.output_directory = workspace.directory / "out"
        self.earlier_release = earlier_release or self

    def get_model(self, name):
        """Return `builtin`, or a model fitted by the earlier release, which both releases can load."""
        if name == "builtin":
            return name
        model_directory = self.workspace.directory / f"earlier-{name}"
        if not model_directory.exists():
            config = {"detectors": [name], "cross_validate": False, "simulation": {"persons": 4}}
            self.earlier_release.measure_run(config, f"{name}/model")
            (self.output_directory / name / "model").rename(model_directory)
        return model_directory

    def measure(self, *arguments, module="ictaflow"):
        shutil.rmtree(self.output_directory, ignore_errors=True)
        return measure_command(*arguments, module=module, environment=self.environment).cpu_s

    def measure_detect(self, model_name, minutes, precision="auto", seizures_per_hour=4):
        path = self.workspace.get_recording(minutes, seizures_per_hour=seizures_per_hour)
        options = ("--out", self.output_directory, "--precision", precision)
        return self.measure("detect", self.get_model(model_name), path, *options)

    def measure_marginal_hour(self, model_name, precision="auto", seizures_per_hour=4):
        """Return the cost of `detect` for an hour of 19 channels, excluding start-up."""
        short_s, long_s = (
            self.measure_detect(model_name, 60 * hours, precision, seizures_per_hour) for hours in (1, 13)
        )
        return (long_s - short_s) / 12

    def measure_api(self, model_name):
        return self.measure(
            "-c", _API_SCRIPT, self.get_model(model_name), self.workspace.get_recording(60), module=None
        )

    def measure_review(self):
        return self.measure("review", *write_day_with_events(self.workspace), "--out", self.output_directory)

    def measure_check(self):
        return self.measure("check", write_tusz_tree(self.workspace))

    def measure_run(self, config, *snakemake_args):
        path = self.workspace.directory / "config.yaml"
        path.write_text(json.dumps(config | _PAPER_TRAINING_CONFIG))
        return self.measure(
            "run", "--out", self.output_directory, "--config", path, "--cores", 1, "--", *snakemake_args
        )

    def measure_dry_run(self):
        return self.measure_run({"data": str(write_tusz_tree(self.workspace)), "detectors": DETECTORS}, "-n")

    def measure_fold(self, detector):
        config = {"data": str(write_long_cohort(self.workspace, 23)), "detectors": [detector]}
        config["split"] = {"kind": "holdout", "little_background_h": 0}
        return self.measure_run(config, f"{detector}/folds/1/metrics.json")

    def measure_final_model(self, hours):
        config = {"data": str(write_long_cohort(self.workspace, hours)), "cross_validate": False}
        return self.measure_run(config, "channelwise/model")


def list_measurements():
    """Yield (row name, number of rounds, method of Release, *its arguments)."""
    yield "--help", 5, Release.measure, "--help"
    for name in ("builtin", *_PAPER_DETECTORS):
        yield f"detect {name}, a minute", 5, Release.measure_detect, name, 1
        for precision in ("auto",) if name == "builtin" else ("auto", "float32"):
            label = f"detect {name}, one more hour, precision {precision}"
            yield label, 3, Release.measure_marginal_hour, name, precision
        yield f"Python, {name}, 8 hours of 19 channels", 2, Release.measure_api, name
    label = "detect builtin, one more hour without a seizure"
    yield label, 3, Release.measure_marginal_hour, "builtin", "auto", 0
    yield "review, a day with 100 events", 3, Release.measure_review
    yield "check, 7,361 files", 2, Release.measure_check
    yield "A dry run of three detectors on 7,361 files", 2, Release.measure_dry_run
    for name in _PAPER_DETECTORS:
        yield f"From 23 hours to one fold of {name}, one epoch", 1, Release.measure_fold, name
    for hours in (23, 207):
        yield f"From {hours} hours to a final channelwise", 1, Release.measure_final_model, hours


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of the earlier release")
    parser.add_argument("--work", type=Path, help="a directory that caches the inputs between runs")
    parser.add_argument("--only", default="", help="measure only the rows whose name contains this text")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        workspace = Workspace(arguments.work or Path(temporary))
        earlier_release = Release(arguments.checkout, workspace)
        releases = earlier_release, Release(Path(__file__).parents[1], workspace, earlier_release)
        print_header("CPU s", "Earlier", "Now", "Ratio")
        for name, round_count, method, *method_args in list_measurements():
            if arguments.only in name:
                measurements = {release: partial(method, release, *method_args) for release in releases}
                earlier_s, current_s = measure_interleaved(measurements, round_count).values()
                print_row(name, earlier_s, current_s, current_s / earlier_s)


if __name__ == "__main__":
    main()
