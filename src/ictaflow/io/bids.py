"""The sidecar files of a BIDS dataset, and which of them apply to a recording."""

import os
import re
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path

from ictaflow.errors import UserError
from ictaflow.files import read_json, read_text
from ictaflow.io.header import MAX_AGE_YEARS

EventLevels = Mapping[str, Mapping[str, str]]  # the definition of each code, by lower-case column name
_MAX_ENTITIES = 8  # BIDS defines five for EEG


def read_tsv(path: Path) -> tuple[list[str], dict[str, dict[str, str]]]:
    """Return the lower-case column names, and each row's cells by its location (path and line number)."""
    lines = [item for item in enumerate(read_text(path).splitlines(), 1) if item[1].strip()]
    columns = [name.lower() for name in _split_cells(lines[0][1])] if lines else []
    if duplicates := [name for name in columns if name and columns.count(name) > 1]:
        raise UserError(f"{path}: the column {duplicates[0]} appears twice")
    rows = {}
    for line_number, line in lines[1:]:
        cells = _split_cells(line)
        location = f"{path}, line {line_number}"
        if len(cells) < len(columns) or any(cells[len(columns) :]):
            raise UserError(f"{location}: {len(cells)} cells under {len(columns)} tab-separated columns")
        rows[location] = dict(zip(columns, cells, strict=False))
    return columns, rows


def _split_cells(line: str) -> list[str]:
    return [cell.strip().strip('"') for cell in line.split("\t")]


def find_inherited_sidecars(file: Path, suffix: str) -> list[Path]:
    """Return the files named `[entities_]suffix` that apply to a file, the nearest and most specific last.

    By BIDS's inheritance principle, they are in its directory or an ancestor, and have only its entities.
    """
    parts = file.name.split("_")[:-1]
    entities = [part for part in parts if "-" in part][:_MAX_ENTITIES]
    subsets = [subset for size in range(len(entities) + 1) for subset in combinations(entities, size)]
    names = dict.fromkeys("_".join([*subset, suffix]) for subset in [*subsets, parts])
    paths = (f"{directory}/{name}" for directory in _list_search_directories(file) for name in names)
    return [Path(path) for path in paths if os.path.lexists(path)]


def _list_search_directories(file: Path) -> list[Path]:
    """Return the directories from the dataset's root down to the file's; outside a dataset, only the latter."""
    parents = list(file.absolute().parents)
    subject_depth = next(
        (index for index, directory in enumerate(parents[:3]) if directory.name.startswith("sub-")), -1
    )
    return parents[subject_depth + 1 :: -1]


def read_event_levels(file: Path) -> EventLevels:
    """Return the codes that the `events.json` files define for a recording or its events file."""
    levels = {}
    for path in find_inherited_sidecars(file, "events.json"):
        content = read_json(path)
        for column, metadata in content.items() if isinstance(content, dict) else ():
            if isinstance(metadata, dict) and isinstance(metadata.get("Levels"), dict):
                levels[column.lower()] = {
                    code: _get_description(level) for code, level in metadata["Levels"].items()
                }
    return levels


def _get_description(level: object) -> str:
    return str(level.get("Description", "") if isinstance(level, dict) else level)


def read_participant_ages(dataset: Path) -> dict[str, int]:
    """Return the known ages in years, by `sub-` id. BIDS writes 89+ for anyone older."""
    path = dataset / "participants.tsv"
    if not path.exists():
        return {}
    metadata = read_json(path.with_suffix(".json")) if path.with_suffix(".json").exists() else {}
    try:
        unit = str(metadata["age"]["Units"]).lower().removesuffix("s")
    except KeyError, TypeError:
        unit = "year"
    units_per_year = {"month": 12, "week": 52.18, "day": 365.25}.get(unit, 1)
    ages = {}
    for row in read_tsv(path)[1].values():
        if match := re.fullmatch(r"(\d{1,6}(?:\.\d*)?)\+?", row.get("age", "")):
            participant = "sub-" + row.get("participant_id", "").removeprefix("sub-")
            ages[participant] = int(float(match[1]) / units_per_year)
    return {participant: age for participant, age in ages.items() if age <= MAX_AGE_YEARS}


def is_bids_recording(path: Path) -> bool:
    return path.name.startswith("sub-") and path.stem.endswith("_eeg")


def find_channels_table(recording: Path) -> Path | None:
    """Return the most specific `channels.tsv` that applies to a BIDS recording."""
    tables = find_inherited_sidecars(recording, "channels.tsv") if is_bids_recording(recording) else []
    return tables[-1] if tables else None


def read_bad_channel_labels(table: Path) -> set[str]:
    """Return the labels, in lower case, whose status is bad."""
    # The column of units often holds a micro sign that is not UTF-8, and is not used.
    lines = table.read_text(encoding="utf-8-sig", errors="replace").lower().splitlines()
    heading, *rows = [[cell.strip() for cell in line.split("\t")] for line in lines] or [[]]
    channels = [dict(zip(heading, row, strict=False)) for row in rows]
    return {channel.get("name", "") for channel in channels if channel.get("status") == "bad"}


def get_events_path(recording: Path) -> Path:
    """Return the path of the events file that belongs to `recording`."""
    return recording.with_name(recording.stem.removesuffix("_eeg") + "_events.tsv")
