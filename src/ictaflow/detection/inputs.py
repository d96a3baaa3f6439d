"""From the paths given to `detect` to its recordings and the names of their outputs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ictaflow.detection.result_store import OutputPaths
from ictaflow.errors import UserError, format_error
from ictaflow.io.reader import RECORDING_SUFFIXES, find_recordings, read_header

_MAX_EXPORT_DIFFERENCE_S = 10  # an export is padded or cut to whole records


class InputRecording(NamedTuple):
    path: Path
    name: Path  # the relative path that its outputs mirror
    error: str | None = None
    original_names: tuple[str, ...] = ()  # of the skipped vendor files that it is the export of


def find_inputs(paths: Sequence[Path]) -> list[InputRecording]:
    """Return each recording at `paths` once. Those that cannot be read or would share outputs have an error."""
    inputs: dict[Path, InputRecording] = {}
    for path, prefix in get_name_prefixes(paths).items():
        try:
            found = list(_list_inputs(path, prefix))
        except (UserError, OSError) as error:
            found = [InputRecording(path, prefix / path.name, format_error(error))]
        for item in found:
            inputs.setdefault(item.path.resolve(), item)
    return resolve_collisions(list(inputs.values()))


def get_name_prefixes(paths: Sequence[Path]) -> dict[Path, Path]:
    """Return the prefix of the names below each path: as many of its directory's last parts as tell them apart.

    A path inside a given directory is left out, since that directory covers it.
    """
    resolved = {
        path: path.resolve() if path.is_dir() else path.parent.resolve() / path.name for path in paths
    }
    directories = {target for target in resolved.values() if target.is_dir()}
    roots = {
        path: target if target in directories else target.parent
        for path, target in resolved.items()
        if directories.isdisjoint(target.parents) or not target.exists()
    }
    distinct = {root.parts[1:] for path, root in roots.items() if path.exists()}
    depth = 0
    while len({parts[max(0, len(parts) - depth) :] for parts in distinct}) < len(distinct):
        depth += 1
    return {path: Path(*root.parts[max(1, len(root.parts) - depth) :]) for path, root in roots.items()}


def resolve_collisions(inputs: Sequence[InputRecording]) -> list[InputRecording]:
    """Return `inputs` without vendor files that lie beside their EDF export, and with errors for other collisions."""
    by_output = defaultdict(list)
    for item in inputs:
        by_output[item.path if item.error else OutputPaths.from_name(Path(), item.name).events].append(item)
    resolved = []
    for events_path, group in by_output.items():
        exports = [item for item in group if item.path.suffix.lower() in (".edf", ".bdf")]
        error = f"{len(group)} recordings would all be written to {events_path}; rename one, or give only one"
        if len(exports) == 1:
            others = [item for item in group if item not in exports]
            originals = [item for item in others if _has_equal_duration(item.path, exports[0].path)]
            resolved.append(exports[0]._replace(original_names=tuple(item.path.name for item in originals)))
            group = [item for item in others if item not in originals]
        elif len(group) == 1:
            resolved.append(group.pop())
        resolved += [item._replace(error=item.error or f"{item.path}: {error}") for item in group]
    return resolved


def _list_inputs(path: Path, prefix: Path) -> Iterator[InputRecording]:
    if not path.is_dir():
        yield InputRecording(path, prefix / path.name)
        return
    files, unreadable = find_recordings(path)
    if not files and not unreadable:
        raise UserError(f"{path}: no recordings; looked for {', '.join(RECORDING_SUFFIXES)}")
    for file in (*files, *unreadable):
        yield InputRecording(file, prefix / file.relative_to(path), unreadable.get(file))


def _has_equal_duration(path: Path, other: Path) -> bool:
    with suppress(UserError, OSError):
        return abs(read_header(path).duration_s - read_header(other).duration_s) <= _MAX_EXPORT_DIFFERENCE_S
    return False
