"""Reads a range of rows from a parquet file, touching only the row groups and columns that it needs."""

import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from actuo.data.pool import Pool
from actuo.data.stored import Stamp, check_array_size, reading, stamp_of

_RECENT_BYTES = 128 << 20  # Episodes often share a row group, so the latest are kept, up to this size.
_RECENT_GROUPS = 64


class _OpenFile:
    def __init__(self, stamp: Stamp) -> None:
        self._path = stamp.path
        self._file = pq.ParquetFile(stamp.path)
        self._metadata = self._file.metadata
        self.schema = self._file.schema_arrow
        sizes = [self._metadata.row_group(group).num_rows for group in range(self._file.num_row_groups)]
        self.starts = np.cumsum([0, *sizes])  # Each row group's first row, then the number of rows.

    def read_group(self, group: int, names: tuple[str, ...]) -> pa.Table:
        stored = self._metadata.row_group(group)
        prefixes = tuple(f"{name}." for name in names)
        chunks = (stored.column(column) for column in range(stored.num_columns))
        # Repeated values take no room in the file, but at least a byte each once read.
        size = sum(
            max(chunk.total_uncompressed_size, chunk.num_values)
            for chunk in chunks
            if f"{chunk.path_in_schema}.".startswith(prefixes)
        )
        check_array_size(size, f"Row group {group} of {self._path}")
        return self._file.read_row_group(group, columns=list(names), use_threads=False).select(names)

    def close(self) -> None:
        self._file.close()


_files = Pool(_OpenFile, limit=8)
_recent: dict[tuple[Stamp, int, tuple[str, ...]], tuple[pa.Table, int]] = {}
_recent_lock = threading.Lock()


def layout(path: Path) -> tuple[pa.Schema, int]:
    """The file's columns and its number of rows."""
    with reading(path), _files.borrow(stamp_of(path)) as file:
        return file.schema, int(file.starts[-1])


def read_columns(path: Path, names: list[str]) -> pa.Table:
    """Whole columns, for metadata and bookkeeping."""
    with reading(path), _files.borrow(stamp_of(path)) as file:
        groups = [file.read_group(group, tuple(names)) for group in range(len(file.starts) - 1)]
        return pa.concat_tables(groups or [file.schema.empty_table().select(names)])


def read_rows(path: Path, names: list[str], start: int, stop: int) -> Iterator[pa.Table]:
    """Rows start to stop - 1, a row group's share at a time."""
    stamp = stamp_of(path)
    while start < stop:
        with reading(path), _files.borrow(stamp) as file:
            group = int(file.starts.searchsorted(start, side="right")) - 1
            first, end = file.starts[group : group + 2].tolist()
            table = _recent_group(file, (stamp, group, tuple(names)))
        yield table.slice(start - first, min(stop, end) - start)
        start = end


def _recent_group(file: _OpenFile, key: tuple[Stamp, int, tuple[str, ...]]) -> pa.Table:
    if kept := _recent.get(key):
        return kept[0]
    table = file.read_group(*key[1:])
    with _recent_lock:
        _recent[key] = table, table.get_total_buffer_size()
        while len(_recent) > _RECENT_GROUPS or (
            len(_recent) > 1 and sum(size for _, size in _recent.values()) > _RECENT_BYTES
        ):
            del _recent[next(iter(_recent))]
    return table


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def to_numpy(column: pa.Array) -> np.ndarray | None:
    """A copy, [rows, ...], with NaN for a missing number or row. None where rows differ in length."""
    if isinstance(column, pa.ExtensionArray):
        return to_numpy(column.storage)
    if pa.types.is_dictionary(column.type):
        return to_numpy(column.dictionary_decode())
    if not is_list(column.type):
        return np.array(column.to_numpy(zero_copy_only=False))
    present = column.drop_null() if column.null_count else column
    values = to_numpy(present.flatten())
    if values is None or len(present) == 0:
        return None
    if not pa.types.is_fixed_size_list(column.type) and np.ptp(np.diff(present.offsets.to_numpy())):
        return None
    values = values.reshape(len(present), len(values) // len(present), *values.shape[1:])
    if not column.null_count:
        return values
    filled = np.full((len(column), *values.shape[1:]), np.nan, np.result_type(values, np.float32))
    filled[column.is_valid().to_numpy(zero_copy_only=False)] = values
    return filled
