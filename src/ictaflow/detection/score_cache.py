"""A stay's raw scores in a hidden file, so that a later `detect` scores only new time at any threshold."""

import json
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ictaflow.detection.planned_files import PlannedFile
from ictaflow.detectors.scoring import ScoreTable, make_empty_table, select_rows
from ictaflow.files import write_atomically
from ictaflow.inference.model import Model
from ictaflow.preprocessing.signal import Span
from ictaflow.preprocessing.stay import Stay

# A detector reads up to 10 s ahead, and a recording's last minute is quantized anew when it grows.
_RESCORED_MARGIN_S = 75


class CachedScores(NamedTuple):
    table: ScoreTable  # the stay's first rows
    remaining_spans: list[Span]
    archived_indices: frozenset[int]  # of the files that are archived, and whose scores are in `table`


def load_cached_scores(stay: Stay[PlannedFile], model: Model, output_directory: Path) -> CachedScores:
    """Return the cached rows that are still valid or belong to archived files, and the spans left to score."""
    spans = model.scorer.make_spans(stay.segments)
    for path in _list_previous_cache_paths(stay, output_directory):
        with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), path.open("rb") as file:
            arrays = np.load(file)
            manifest = json.loads(arrays["manifest"].item())
            if manifest["model"] == model.cache_key:
                table = {name: arrays[name] for name in arrays.files if name != "manifest"}
                return _select_valid_rows(stay, spans, table, manifest["files"])
    return CachedScores(make_empty_table(model.scorer.fitted.candidates), spans, frozenset())


def save_cached_scores(
    stay: Stay[PlannedFile], model: Model, table: ScoreTable, archived_indices: frozenset[int], path: Path
) -> None:
    entries = [
        {
            "identity": file.identity,
            "offset_s": stay.offsets_s[index],
            "duration_s": stay.durations_s[index],
            "decoding": file.header.decoding_hash if file.header else None,
            "is_scored": file.header is not None or index in archived_indices,
        }
        for index, file in enumerate(stay.files)
    ]
    arrays: dict[str, Any] = {"manifest": json.dumps({"model": model.cache_key, "files": entries}), **table}
    with write_atomically(path) as temporary, temporary.open("wb") as output:
        np.savez(output, **arrays)
    for previous_path in set(_list_previous_cache_paths(stay, path.parent)) - {path}:
        previous_path.unlink(missing_ok=True)


def get_cache_path(output_directory: Path, stay_key: str) -> Path:
    return output_directory / f".{stay_key}_raw.npz"


def _list_previous_cache_paths(stay: Stay[PlannedFile], output_directory: Path) -> list[Path]:
    stay_keys = dict.fromkeys(file.previous_result.record.stay for file in stay.files if file.previous_result)
    return [get_cache_path(output_directory, stay_key) for stay_key in stay_keys]


def _select_valid_rows(
    stay: Stay[PlannedFile], spans: Sequence[Span], table: ScoreTable, entries: Sequence[dict[str, Any]]
) -> CachedScores:
    valid_until_s = 0.0
    is_complete = len(entries) == len(stay.files)
    archived_indices = set()
    for index, (file, entry) in enumerate(zip(stay.files, entries, strict=False)):
        is_unchanged = entry["identity"] == file.identity
        has_grown = file.previous_result and entry["identity"] == file.previous_result.record.identity
        is_decoded_alike = not file.header or entry["decoding"] == file.header.decoding_hash
        is_aligned = entry["offset_s"] == stay.offsets_s[index]
        if not ((is_unchanged or has_grown) and is_decoded_alike and is_aligned):
            is_complete = False
            break
        valid_until_s = entry["offset_s"] + entry["duration_s"]
        if not file.header and entry["is_scored"]:
            archived_indices.add(index)
        if not is_unchanged:
            is_complete = False
            break
    if is_complete or archived_indices:  # scoring any of these rows again would lack the archived history
        row_count = int(np.searchsorted(table["end_s"], valid_until_s + 1e-6))
    else:
        row_count = sum(s.windows for s in spans if s.end_s[-1] + _RESCORED_MARGIN_S <= valid_until_s)
    row_count = min(row_count, len(table["end_s"]))
    valid_rows = select_rows(table, slice(row_count))
    return CachedScores(valid_rows, _skip_windows(spans, row_count), frozenset(archived_indices))


def _skip_windows(spans: Sequence[Span], count: int) -> list[Span]:
    for index, span in enumerate(spans):
        if count < span.windows:
            return [span.slice_windows(count, span.windows - count), *spans[index + 1 :]]
        count -= span.windows
    return []
