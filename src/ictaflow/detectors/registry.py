"""Resolves a detector's name to its class: a built-in name, an entry point, or `package.module:Name`."""

import importlib
import inspect
import sys
from importlib.metadata import entry_points
from pathlib import Path

from ictaflow.detectors.base import Detector
from ictaflow.errors import UserError

ENTRY_POINT_GROUP = "ictaflow.detectors"
BUILTIN_DETECTORS = {
    "channelwise": "ictaflow.detectors.channelwise.detector:ChannelwiseDetector",
    "vae-trees": "ictaflow.detectors.vae_trees.detector:VaeTreesDetector",
    **dict.fromkeys(
        ("cnn-lstm", "cnn-gru", "cnn-ft", "cnn-merged"), "ictaflow.detectors.cnn_rnn.detector:CnnRnnDetector"
    ),
}


def find_installed_detectors() -> dict[str, str]:
    """Return `module:Name` by name for every detector that is installed as an entry point."""
    return {entry.name: entry.value for entry in entry_points(group=ENTRY_POINT_GROUP)}


def get_import_path(name: str) -> str:
    """Return the detector's `module:Name`, without importing it."""
    if name in BUILTIN_DETECTORS:
        return BUILTIN_DETECTORS[name]
    if ":" in name:
        return name
    if name in find_installed_detectors():
        return find_installed_detectors()[name]
    choices = ", ".join(map(repr, [*BUILTIN_DETECTORS, *find_installed_detectors()]))
    raise UserError(f"{name!r} is not a detector; the choices are {choices}, or package.module:Name")


def import_detector_class(name: str) -> type[Detector]:
    """Import the detector. A module in the working directory is found, as with `python -m`."""
    module, _, attribute = get_import_path(name).partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), attribute)):
        raise UserError(f"{name!r} is not a detector; write package.module:Name, not a file's path")
    if name not in BUILTIN_DETECTORS and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        detector_class = getattr(importlib.import_module(module), attribute, None)
    except ModuleNotFoundError as error:
        raise UserError(
            f"{name}: {error}. Install it, or run from the directory that holds it, or add that to PYTHONPATH"
        ) from None
    if not (inspect.isclass(detector_class) and issubclass(detector_class, Detector)):
        raise UserError(f"{name}: {module} has no subclass of ictaflow.custom.Detector called {attribute}")
    if missing := sorted(detector_class.__abstractmethods__):
        raise UserError(f"{name}: a detector must define {' and '.join(missing)}")
    return detector_class
