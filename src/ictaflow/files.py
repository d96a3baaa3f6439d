"""Atomic writes, hashes, and the text formats that all packages share."""

import csv
import errno
import hashlib
import io
import json
import math
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ictaflow.errors import UserError

MAX_TEXT_BYTES = 64 << 20
_DISK_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, for a file or a directory, that becomes `path` when the block succeeds.

    If the disk is full or the file cannot be made, the error names `path`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex[:12]}.partial")
    try:
        yield temporary
        if temporary.is_dir():
            remove_path(path)
        temporary.replace(path)
    except OSError as error:
        if error.errno and (error.errno in _DISK_FULL_ERRORS or str(error.filename) == str(temporary)):
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise
    finally:
        remove_path(temporary)


def remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise UserError(f"{path}: larger than the limit of {MAX_TEXT_BYTES >> 20} MB for a text file")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path}: not UTF-8 text; save it again with the UTF-8 encoding") from None


def write_bytes(path: Path, content: bytes) -> None:
    with write_atomically(path) as temporary:
        temporary.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, encode_utf8(text))


def encode_utf8(text: str) -> bytes:
    """Return UTF-8. A byte of a file's name that is in another encoding is written as an escape."""
    return text.encode(errors="backslashreplace")


def to_jsonable(value: Any) -> Any:
    """Return `value` in JSON's types: arrays become lists, and undefined numbers None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): to_jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_jsonable(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(to_jsonable(value), indent=1) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}: not valid JSON ({error})") from None


def write_tsv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    write_text(path, format_table(columns, rows, "\t"))


def format_table(columns: Sequence[str], rows: Sequence[Mapping[str, Any]], delimiter: str) -> str:
    """Return rows for a spreadsheet: an undefined value is an empty cell, and text never a formula."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_format_cell(to_jsonable(row.get(column))) for column in columns] for row in rows)
    return text.getvalue()


def _format_cell(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return "'" + value
    return round(value, 6) if isinstance(value, float) else value


def hash_json(value: Any) -> str:
    """Return a short hash of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def to_safe_name(text: str) -> str:
    """Return `text` as a name that is harmless in a path, a shell and a spreadsheet."""
    return re.sub(r"^[.-]|[^\w.-]", "_", text)[:80]


def find_files(directory: Path, suffixes: Sequence[str]) -> list[Path]:
    """Return the files below `directory` with one of the lower-case `suffixes`, without hidden files.

    Links are followed, each directory once. A broken link is returned, so that reading it reports it.
    """
    paths, pending, visited = [], [directory], set()
    while pending:
        current = pending.pop()
        if current.resolve() in visited:
            continue
        visited.add(current.resolve())
        for path in sorted(current.iterdir(), reverse=True):
            if path.name.startswith(".") or path.name == "__MACOSX":
                continue
            if path.is_dir():
                pending.append(path)
            elif path.name.lower().endswith(tuple(suffixes)):
                paths.append(path)
    return sorted(paths)


def read_network_metadata(path: Path) -> dict[str, Any]:
    """Return the metadata that `save_network` stored, or an empty dict for another safetensors file."""
    from safetensors import safe_open

    with safe_open(path, "numpy") as file:
        return json.loads((file.metadata() or {}).get("ictaflow", "{}"))
