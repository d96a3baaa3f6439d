"""`python -m benchmarks.accuracy.builtin EEG` refits the shipped model and replaces it in this checkout."""

import argparse
import shutil
import tempfile
from pathlib import Path

import ictaflow
from benchmarks.accuracy.models import CONFIG, TRAINING_CORPORA

_BUILTIN_DIRECTORY = Path(__file__).parents[2] / "src/ictaflow/inference/builtin"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "eeg", type=Path, help="the directory in which the archives of ../shared/eeg are unpacked"
)
cohorts = [parser.parse_args().eeg / name for name in TRAINING_CORPORA]
with tempfile.TemporaryDirectory() as temporary_directory:
    model = ictaflow.fit(
        cohorts, out=Path(temporary_directory, "model"), detector="channelwise", config=CONFIG
    )
    shutil.rmtree(_BUILTIN_DIRECTORY, ignore_errors=True)
    shutil.copytree(model, _BUILTIN_DIRECTORY)
print(ictaflow.load_model(_BUILTIN_DIRECTORY))
