"""Reads a range of rows from a parquet file, touching only the row groups and columns that it needs."""

import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from actuo.data.pool import Pool
from actuo.data.stored import Stamp, check_array_size, reading, stamp_of

_RECENT_BYTES = 128 << 20  # Episodes often share a row group, so the latest are kept, up to this size.
_RECENT_GROUPS = 64
_BATCH_BYTES = 1 << 20  # Of a repetitive column, about so much is unpacked at a time.


class _OpenFile:
    def __init__(self, stamp: Stamp) -> None:
        self._path = stamp.path
        self._file = pq.ParquetFile(stamp.path)
        self._metadata = self._file.metadata
        self.schema = self._file.schema_arrow
        sizes = [self._metadata.row_group(group).num_rows for group in range(self._file.num_row_groups)]
        self.starts = np.cumsum([0, *sizes])  # Each row group's first row, then the number of rows.

    def read_group(self, group: int, names: tuple[str, ...]) -> pa.Table:
        self._checked_size(group, names)
        return self._file.read_row_group(group, columns=list(names), use_threads=False).select(names)

    def read_runs(self, group: int, names: tuple[str, ...]) -> pa.Table:
        """The first of each run of equal rows, and in a last column its place in the group."""
        rows = int(self.starts[group + 1] - self.starts[group])
        batch_rows = min(rows, max(1, rows * _BATCH_BYTES // max(1, self._checked_size(group, names))))
        runs, done = [], 0
        for batch in self._file.iter_batches(batch_rows, [group], list(names), use_threads=False):
            firsts = np.fromiter(_run_starts(batch, 0), np.int64)
            runs.append(batch.take(firsts).select(names).append_column("row", pa.array(done + firsts)))
            done += len(batch)
        return pa.Table.from_batches(runs)

    def close(self) -> None:
        self._file.close()

    def _checked_size(self, group: int, names: tuple[str, ...]) -> int:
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
        return size


_Read = Callable[[_OpenFile, int, tuple[str, ...]], pa.Table]
_Key = tuple[Stamp, int, tuple[str, ...], _Read]

_files = Pool(_OpenFile, limit=8)
_recent: dict[_Key, tuple[pa.Table, int]] = {}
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
    for table, rows in _groups(path, names, range(start, stop), _OpenFile.read_group):
        yield table.slice(rows.start, len(rows))


def read_without_repeats(path: Path, name: str, start: int, stop: int) -> pa.Array:
    """A column's values in those rows, in order, less most that equal the one before."""
    values = []
    for table, rows in _groups(path, [name], range(start, stop), _OpenFile.read_runs):
        first, last = table[1].to_numpy().searchsorted([rows[0], rows[-1]], side="right") - 1
        values += table[0][first : last + 1].chunks
    return pa.concat_arrays(values)


def _groups(path: Path, names: list[str], rows: range, read: _Read) -> Iterator[tuple[pa.Table, range]]:
    """Each row group that holds some of the `rows`, and which of its own those are."""
    stamp, start = stamp_of(path), rows.start
    while start < rows.stop:
        with reading(path), _files.borrow(stamp) as file:
            group = int(file.starts.searchsorted(start, side="right")) - 1
            first, end = file.starts[group : group + 2].tolist()
            table = _recent_group(file, (stamp, group, tuple(names), read))
        yield table, range(start - first, min(rows.stop, end) - first)
        start = end


def _recent_group(file: _OpenFile, key: _Key) -> pa.Table:
    if kept := _recent.get(key):
        return kept[0]
    stamp, group, names, read = key
    table = read(file, group, names)
    with _recent_lock:
        _recent[key] = table, table.get_total_buffer_size()
        # A group's cameras are read in turn, so they stay together whatever their size.
        for old in [old for old in _recent if old[:2] != (stamp, group)]:
            if len(_recent) <= _RECENT_GROUPS and sum(size for _, size in _recent.values()) <= _RECENT_BYTES:
                break
            del _recent[old]
    return table


def _run_starts(batch: pa.RecordBatch, offset: int) -> Iterator[int]:
    """Found by halving, since Arrow can only say whether nested arrays are equal as wholes."""
    if len(batch) == 1 or batch[1:].equals(batch[:-1]):
        yield offset
        return
    half = len(batch) // 2
    yield from _run_starts(batch[:half], offset)
    yield from _run_starts(batch[half:], offset + half)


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
