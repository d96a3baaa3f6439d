"""Parquet files of arrays, one row group each, so that any part is read without the rest.

Every column is binary and holds one array in NumPy's `.npy` format. The file's metadata key `ictaflow`
holds an index in JSON.
"""

import io
import json
import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

Arrays = Mapping[str, np.ndarray]


class ArrayStoreWriter:
    def __init__(self, path: Path, compression: str = "zstd") -> None:
        self._file = open_arrow_file(path, "wb")
        self._compression = compression
        self._writer: pq.ParquetWriter | None = None
        self.row_count = 0

    def append(self, arrays: Arrays) -> None:
        table = pa.table({name: _encode_array(array) for name, array in arrays.items()})
        self._get_writer(table.schema).write_table(table)
        self.row_count += 1

    def close(self, index: Any) -> None:
        writer = self._get_writer(pa.schema([("empty", pa.binary())]))
        writer.add_key_value_metadata({"ictaflow": json.dumps(index)})
        writer.close()
        self._file.close()

    def _get_writer(self, schema: pa.Schema) -> pq.ParquetWriter:
        self._writer = self._writer or pq.ParquetWriter(
            self._file,
            schema,
            compression=self._compression,
            compression_level=1,
            use_dictionary=False,
            write_statistics=False,
        )
        return self._writer


class ArrayStore:
    def __init__(self, path: Path) -> None:
        self.path = path
        with open_arrow_file(path, "rb") as file:
            self.metadata = pq.ParquetFile(file).metadata
        self.index = json.loads(self.metadata.metadata[b"ictaflow"])

    def read(self, row: int) -> dict[str, np.ndarray]:
        table = _open_cached(self).read_row_group(row, use_threads=False)
        return {
            name: _decode_array(column[0].as_buffer())
            for name, column in zip(table.column_names, table.columns, strict=True)
        }


@lru_cache(maxsize=4)  # a fold can use more shards than the open-file limit allows
def _open_cached(store: ArrayStore) -> pq.ParquetFile:
    return pq.ParquetFile(open_arrow_file(store.path, "rb"), metadata=store.metadata, pre_buffer=False)


def open_arrow_file(path: Path, mode: str = "rb") -> pa.OSFile:
    """Return Arrow's own file object, which every Parquet reader must use.

    Given a path, pyarrow parses a colon as a URI scheme, and rejects bytes that are not UTF-8. Given a Python file,
    its I/O threads take the GIL to release buffers, which deadlocks if the interpreter is exiting.
    """
    return pa.OSFile(os.fsencode(path), mode)


def _encode_array(array: np.ndarray) -> pa.Array:
    content = io.BytesIO()
    np.save(content, np.ascontiguousarray(array), allow_pickle=False)
    offsets = np.array([0, content.tell()], np.int32)
    return pa.Array.from_buffers(
        pa.binary(), 1, [None, pa.py_buffer(offsets), pa.py_buffer(content.getbuffer())]
    )


def _decode_array(buffer: pa.Buffer) -> np.ndarray:
    shape, dtype, offset = _parse_npy_header(buffer[:128].to_pybytes())
    return np.frombuffer(buffer, dtype, offset=offset).reshape(shape)


@lru_cache(maxsize=256)
def _parse_npy_header(prefix: bytes) -> tuple[tuple[int, ...], np.dtype, int]:
    file = io.BytesIO(prefix)
    np.lib.format.read_magic(file)
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    return shape, dtype, file.tell()
