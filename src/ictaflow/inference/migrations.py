"""Every step from an older saved model's manifest to today's. The fitted files are never rewritten."""

import re
from typing import Any

from ictaflow.inference.pseudonyms import pseudonymise, pseudonymise_manifest

FORMAT_VERSION = 5
LEGACY_CHANNELWISE_IMPORT_PATH = "ictaflow.detectors.legacy_channelwise.detector:LegacyChannelwiseDetector"
# The parts of a format 4 `summary` that name corpora or persons, each with its replacement.
_FORMAT_4_NAMES = (
    (r"^Adapted to \S+ of \S+", "Adapted to one patient"),
    (r"^Calibrated on .*? (?=for \S+ false events a day, which)", "Calibrated "),
    (r"^The model was trained on .*(?=, so expect)", "The model was trained on some of these persons"),
    (r"^Its source was adapted to .*(?=\. If that)", "Its source was adapted to another person id"),
)


def migrate_manifest(manifest: dict[str, Any]) -> None:
    """Bring the manifest to the current format, in place."""
    for step in _STEPS[manifest["format_version"] - 1 :]:
        step(manifest["detector"], manifest)
    manifest["format_version"] = FORMAT_VERSION


def _migrate_format_1(detector: str, manifest: dict[str, Any]) -> None:
    if detector == "vae-trees":
        manifest["settings"]["encode"] = "windows"
    if detector == "channelwise":
        manifest["settings"]["hop_s"] = 1


def _migrate_format_2(detector: str, manifest: dict[str, Any]) -> None:
    if detector == "channelwise":
        manifest["settings"] |= {"network_share": 0.5, "prior": 0.5}


def _migrate_format_3(detector: str, manifest: dict[str, Any]) -> None:
    manifest["retired"] = detector == "channelwise"
    manifest["derived_from"] = []


def _migrate_format_4(detector: str, manifest: dict[str, Any]) -> None:
    manifest |= pseudonymise_manifest(manifest)
    if manifest["retired"]:  # it can no longer be trained, so only the settings of its scoring remain
        for key in ("context_s", "use", "augmentation", "training", "tree_windows", "trees"):
            manifest["settings"].pop(key, None)
    for step in manifest["derived_from"]:
        for key in step.keys() & {"inputs", "spot_digests"}:
            step[key] = sorted(step[key].values())
        if "person" in step:
            step["person"] = pseudonymise(step["person"])
        for pattern, replacement in _FORMAT_4_NAMES:
            step["summary"] = re.sub(pattern, replacement, step["summary"], flags=re.MULTILINE)


_STEPS = (_migrate_format_1, _migrate_format_2, _migrate_format_3, _migrate_format_4)
