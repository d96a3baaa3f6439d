"""Keeps names out of a manifest: a file name, directory name or person id may identify a patient."""

import re
from typing import Any

from ictaflow.files import hash_json

# The person ids of CHB-MIT and Siena, and the names of public corpora, which include those of `builtin`.
_PUBLIC_NAME = re.compile(
    r"chb\d\d|pn\d\d|chbmit|siena|tusz|seizeit2|simulated|ahepa|guinea-bissau|mumtaz|onsets|seizure-free"
)


def pseudonymise(name: str) -> str:
    """Return what a manifest stores for a corpus name or person id, regardless of letter case.

    Saved models hold these values, so the result for a name must never change.
    """
    folded = name.casefold()
    return folded if _PUBLIC_NAME.fullmatch(folded) else f"id-{hash_json(folded)[:12]}"


def pseudonymise_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return a fit's manifest with pseudonyms for corpora and persons, and `inputs` as a list of digests."""
    return manifest | {
        "split": _pseudonymise_persons(manifest["split"]),
        "operating_point": _pseudonymise_persons(manifest["operating_point"]),
        "trained_on": [
            _pseudonymise_persons(corpus) | {"corpus": pseudonymise(corpus["corpus"])}
            for corpus in manifest["trained_on"]
        ],
        "inputs": sorted(manifest.get("inputs", {}).values()),
    }


def _pseudonymise_persons(section: dict[str, Any]) -> dict[str, Any]:
    return {
        key: sorted(map(pseudonymise, value)) if key.endswith("persons") else value
        for key, value in section.items()
    }
