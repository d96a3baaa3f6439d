"""From a saved model's directory to its scorer, without importing code that only its manifest names."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ictaflow.channels.montage import Layout
from ictaflow.detectors.base import Detector, Fitted
from ictaflow.detectors.registry import BUILTIN_DETECTORS, find_installed_detectors, import_detector_class
from ictaflow.detectors.scoring import Scorer
from ictaflow.errors import UserError
from ictaflow.inference.manifest import MANIFEST_NAME
from ictaflow.inference.migrations import LEGACY_CHANNELWISE_IMPORT_PATH
from ictaflow.settings import Settings
from ictaflow.training.settings import Hardware

# A user's detector, as the caller names it: `package.module:Name`, or the class.
CustomDetector = str | type[Detector] | None


def open_scorer(
    directory: Path, manifest: dict[str, Any], hardware: Hardware, custom: CustomDetector = None
) -> Scorer:
    detector_class = _resolve_detector_class(directory, manifest, custom)
    settings = _parse_settings(detector_class, manifest, directory / MANIFEST_NAME)
    candidate = manifest["operating_point"]["candidate"]
    fitted = Fitted(directory, Layout.from_json(manifest["layout"]), [candidate], hardware)
    return Scorer(detector_class(settings, manifest["detector"]), fitted)


def _parse_settings(
    detector_class: type[Detector], manifest: dict[str, Any], manifest_path: Path
) -> Settings:
    """Return the stored settings. An unknown key is an error: a renamed setting would take its default."""
    try:
        return detector_class.Settings.model_validate(manifest["settings"])
    except ValidationError as error:
        problems = "; ".join(
            f"{'.'.join(map(str, ('settings', *problem['loc'])))}: "
            + ("unknown setting" if problem["type"] == "extra_forbidden" else problem["msg"])
            for problem in error.errors()
        )
        raise UserError(
            f"{manifest_path}: {problems}. Use the version of {manifest['detector']} that saved this model"
        ) from None


def _resolve_detector_class(
    directory: Path, manifest: dict[str, Any], custom: CustomDetector
) -> type[Detector]:
    name = manifest["detector"]
    if isinstance(custom, type) and name not in BUILTIN_DETECTORS:
        return custom
    if custom and str(custom).rpartition(":")[2] != name.rpartition(":")[2]:
        raise UserError(f"{directory}: a model of the detector {name!r}, not of {custom}")
    if isinstance(custom, str) and name not in BUILTIN_DETECTORS:
        return import_detector_class(custom)
    if manifest["retired"]:
        return import_detector_class(LEGACY_CHANNELWISE_IMPORT_PATH)
    if (
        name in BUILTIN_DETECTORS
        or (":" not in name and name in find_installed_detectors())
        or name in find_installed_detectors().values()
    ):
        return import_detector_class(name)
    raise UserError(
        f"{directory}: made by the detector {name!r}, which is not installed. A model cannot make ictaflow run code: "
        "if you trust that detector, name it with --detector (in Python, detector=)"
    )
