"""The scores file: a recording's scores, with the record of its detection in the Parquet metadata."""

import json
from dataclasses import asdict, dataclass, field, fields
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ictaflow.detectors.scoring import ScoreTable
from ictaflow.files import hash_json
from ictaflow.inference.coverage import Coverage
from ictaflow.inference.events import Event
from ictaflow.intervals import Interval
from ictaflow.io.array_store import open_arrow_file
from ictaflow.io.header import Header
from ictaflow.preprocessing.fingerprint import hash_recording
from ictaflow.preprocessing.stay_grouping import ClockInterval

_METADATA_KEY = b"ictaflow"
_COLUMN_DTYPES = {"start_s": np.float64, "end_s": np.float64, "score": np.float32}
DURATION_TOLERANCE_S = 0.01


@dataclass(frozen=True)
class DetectionRecord:
    """The field names are a stored format."""

    file: str  # the recording's name, without its directory
    duration_s: float
    segments_s: list[Interval]
    start: str | None  # ISO date and clock time; None if unknown or anonymised
    model: str  # its description
    model_key: str
    threshold: float  # as applied
    model_threshold: float | None  # the model's own, if another was applied
    hop_s: float
    events: list[Event]
    unanalysed: list[Interval]
    lost_s: dict[str, float]
    unused: list[str]
    notes: list[str]
    error: str | None  # why too little was analysed; there is then no events file
    stay: str  # a key that all files of the stay share
    identity: str  # `hash_recording` of the first `hashed_s`
    hashed_s: float  # less than `duration_s` if `--follow` lost the file before it could hash all of it
    stamp: str  # `hash_file_status`; while that is unchanged, so is `identity`
    inode: int  # tells a renamed file from a copy
    # SHA-256 of the other outputs, for use without the ledger.
    written: list[str] = field(default_factory=list)

    @property
    def coverage(self) -> Coverage:
        return Coverage(self.unanalysed, self.lost_s, self.unused)

    @property
    def clock_start(self) -> datetime | None:
        return datetime.fromisoformat(self.start) if self.start else None

    @property
    def clock_interval(self) -> ClockInterval:
        return self.clock_start or datetime.min, self.duration_s


def hash_file_status(header: Header) -> str:
    """Return a hash of the duration, and of each file's inode, size, mtime and ctime."""
    statuses = [file.stat() for file in header.files]
    values = [[s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns] for s in statuses]
    return hash_json([header.duration_s, values])


def matches_recording(record: DetectionRecord, header: Header) -> bool:
    """Return whether `record` was made from this recording, which may have been moved or have grown since."""
    if record.stamp == hash_file_status(header):
        return True
    is_long_enough = header.duration_s >= record.duration_s - DURATION_TOLERANCE_S
    return is_long_enough and hash_recording(header, record.hashed_s) == record.identity


def serialize_scores(record: DetectionRecord, scores: ScoreTable) -> bytes:
    """Return the content of a scores file. NaN becomes null."""
    columns = [_to_arrow(scores[name], dtype) for name, dtype in _COLUMN_DTYPES.items()]
    values = asdict(record) | {"events": [event._asdict() for event in record.events]}
    table = pa.Table.from_arrays(columns, list(_COLUMN_DTYPES))
    sink = pa.BufferOutputStream()
    pq.write_table(table.replace_schema_metadata({_METADATA_KEY: json.dumps(values)}), sink)
    return sink.getvalue().to_pybytes()


def read_record(path: Path) -> DetectionRecord | None:
    """Return the record in a scores file, or None if the file is absent or holds none."""
    try:
        with open_arrow_file(path) as file:
            values = json.loads((pq.ParquetFile(file).schema_arrow.metadata or {}).get(_METADATA_KEY, "{}"))
    except FileNotFoundError, NotADirectoryError, pa.ArrowInvalid:
        return None
    if "identity" not in values:
        return None
    if "segments_s" not in values:
        values = _migrate_release_0_4(values)
    values["events"] = [
        Event(event["onset_s"], event["offset_s"], event["confidence"], tuple(event["channels"]))
        for event in values["events"]
    ]
    return DetectionRecord(**{known.name: values[known.name] for known in fields(DetectionRecord)})


def read_scores(path: Path) -> ScoreTable:
    """Return `start_s`, `end_s` and `score`, which is NaN where nothing was scored."""
    with open_arrow_file(path) as file:
        table = pq.ParquetFile(file).read(list(_COLUMN_DTYPES), use_threads=False)
    return {
        name: _to_numpy(table[name].combine_chunks()).astype(dtype) for name, dtype in _COLUMN_DTYPES.items()
    }


def _migrate_release_0_4(values: dict[str, Any]) -> dict[str, Any]:
    """Add `segments_s`. That release stored no gaps, but flagged each event that continues across one."""
    edges_s = [0.0]
    unanalysed = values["unanalysed"]
    for earlier, later in pairwise(values["events"]):
        if later["continued"]:
            between = [i for i in unanalysed if earlier["offset_s"] < i[1] and i[0] < later["onset_s"]]
            edges_s += max(between, key=lambda interval: interval[1] - interval[0], default=[])
    edges_s.append(values["duration_s"])
    return values | {
        "hashed_s": values["duration_s"],
        "segments_s": list(zip(edges_s[::2], edges_s[1::2], strict=True)),
    }


def _to_arrow(values: np.ndarray, dtype: type) -> pa.Array:
    """`pa.array` and `Array.to_numpy` would import pandas, which doubles the start-up time."""
    values = np.ascontiguousarray(values, dtype)
    validity = np.packbits(~np.isnan(values), bitorder="little")
    buffers = [pa.py_buffer(validity), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(dtype), len(values), buffers)


def _to_numpy(column: pa.Array) -> np.ndarray:
    """Return a column of floats, with NaN for null."""
    if len(column) == 0:
        return np.empty(0)
    validity, content = column.buffers()
    values = np.frombuffer(content, f"f{column.type.byte_width}", len(column))
    if column.null_count == 0:
        return values
    is_valid = np.unpackbits(np.frombuffer(validity, np.uint8), count=len(column), bitorder="little")
    return np.where(is_valid, values, np.nan)
