"""A saved model on disk: `model.json` and the fitted files whose hashes it holds. Nothing in it is pickled."""

import shutil
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from ictaflow.code_hash import get_library_versions
from ictaflow.errors import UserError
from ictaflow.files import hash_file, hash_json, read_json, to_jsonable, write_atomically, write_json
from ictaflow.inference.migrations import FORMAT_VERSION, migrate_manifest

MANIFEST_NAME = "model.json"
BUILTIN = "builtin"
INHERITED_SCORES = "inherited"  # an operating point's `scores`, if it was chosen before the model was adapted


def get_model_directory(model: str | PathLike[str]) -> Path:
    """Return a model's directory. `builtin` is the shipped model, and `./builtin` a user's directory."""
    return Path(__file__).with_name(BUILTIN) if model == BUILTIN else Path(model)


def write_model(directory: Path, files: Mapping[str, Path], metadata: Mapping[str, Any]) -> None:
    """Copy `files` to their names below `directory`, under a manifest that holds `metadata`."""
    for name, source in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, directory / name)
    manifest = {"format_version": FORMAT_VERSION, "retired": False, "derived_from": [], **metadata}
    manifest["versions"] = get_library_versions()
    manifest["files"] = {name: hash_file(directory / name) for name in files}
    write_json(directory / MANIFEST_NAME, {**manifest, "checksum": hash_json(to_jsonable(manifest))})


def check_model_directory_unused(output_directory: Path) -> None:
    """Raise UserError unless `output_directory` is absent or empty. Call this before fitting too."""
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise UserError(
            f"{output_directory}: exists already, so it is kept; choose another directory for the new model"
        )


def write_derived_model(
    output_directory: Path,
    source: Path,
    origin: Mapping[str, Any],
    changes: Mapping[str, Any],
    added_files: Mapping[str, Path] = {},
) -> None:
    """Save a copy of the model in `source` with `changes` to its manifest, and with the files `added_files`.

    `origin` says how the copy was made; its `summary` is a sentence that `describe_model` shows.
    Neither `origin` nor `changes` may hold the name of a file, corpus or person: see `pseudonyms.py`.
    """
    manifest = read_manifest(source)
    step = {
        **origin,
        "source": hash_json(manifest),
        "source_threshold": manifest["operating_point"]["threshold"],
    }
    files = {name: source / name for name in manifest["files"]} | dict(added_files)
    check_model_directory_unused(output_directory)
    with write_atomically(output_directory) as temporary:
        write_model(
            temporary, files, {**manifest, **changes, "derived_from": [*manifest["derived_from"], step]}
        )


def read_manifest(directory: Path) -> dict[str, Any]:
    """Return the manifest of a model whose files match their hashes, migrated to the current format."""
    path = directory / MANIFEST_NAME
    if not path.is_file():
        hint = (
            f"; did you mean {directory / 'model'}?"
            if (directory / "model" / MANIFEST_NAME).is_file()
            else ""
        )
        raise UserError(
            f"{directory}: not a saved model, which is `{BUILTIN}` or a directory with {MANIFEST_NAME}{hint}"
        )
    manifest = read_json(path)
    if not isinstance(manifest, dict) or not isinstance(manifest.get("format_version"), int):
        raise UserError(f"{path}: not an ictaflow model")
    if manifest["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"{path}: format {manifest['format_version']} is newer than format {FORMAT_VERSION}, "
            "which this release reads; upgrade ictaflow"
        )
    if manifest.pop("checksum", None) != hash_json(manifest):
        raise UserError(f"{path}: altered since the model was saved")
    for name, expected in manifest["files"].items():
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise UserError(f"{path}: {name} lies outside the model's directory")
        if not (directory / name).is_file():
            raise UserError(f"{directory / name}: missing from the model")
        if hash_file(directory / name) != expected:
            raise UserError(f"{directory / name}: truncated or altered since the model was saved")
    migrate_manifest(manifest)
    return manifest


def describe_model(manifest: dict[str, Any]) -> str:
    """Return what the model was trained on, what it was derived from, and how its threshold was chosen."""
    point = manifest["operating_point"]
    corpora = "; ".join(
        f"{c['corpus']} ({c['evidence']}; {len(c['persons'])} persons, {c['hours']:.1f} h, {c['seizures']} seizures)"
        for c in manifest["trained_on"]
    )
    lines = [
        f"{manifest['detector']}, trained on {corpora}.",
        *(step["summary"] for step in manifest["derived_from"]),
        f"Its threshold of {point['threshold']:.3f} {_describe_threshold_basis(point)}",
        *filter(None, [get_calibration_warning(point)]),
        "Research software, not a medical device.",
    ]
    return "\n".join(lines)


def _describe_threshold_basis(point: Mapping[str, Any]) -> str:
    if point.get("scores") == INHERITED_SCORES:
        return "was chosen before it was adapted, so its false events per day are unknown."
    warning = " That is too little to predict false events per day." if point["little_background"] else ""
    return f"rests on {point['background_h']:.2f} h of background.{warning}"


def get_calibration_warning(point: Mapping[str, Any]) -> str | None:
    """Return the warning for an operating point that failed on its own validation data."""
    if point.get("measures", {}).get("sensitivity") == 0:
        return "WARNING: it found no seizure in its own validation data. It may miss every seizure."
    if not point.get("constraints_met", True):
        return "WARNING: no threshold both found seizures and kept within the limits on false alarms."
    return None
