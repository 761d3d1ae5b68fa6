"""The Parquet tables of LeRobot v3.0."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from actuo.data.recording.features import SUBTASKS

_GROUP_ANNOTATIONS = 1 << 18  # The most in one row group, which is what a writer or reader holds at once.
_ANNOTATION = pa.struct(
    [
        ("role", pa.string()),
        ("content", pa.string()),
        ("style", pa.string()),
        ("timestamp", pa.float32()),
        ("camera", pa.string()),
        ("tool_calls", pa.list_(pa.string())),
    ]
)
# LeRobot takes a task's text from the pandas index, which only this note marks in a Parquet file.
_TASK_AS_INDEX = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for name, kind, dtype in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


def write_frames(
    path: Path, columns: Mapping[str, np.ndarray], subtasks: Sequence[str | None] | None
) -> None:
    """`columns` are [frames, ...]; `subtasks` has one entry per frame."""
    table = pa.table({key: _to_arrow(values) for key, values in columns.items()})
    if subtasks is None:
        _write(path, table)
        return
    # The format has every row list all of the episode's subtasks, so the row groups share one block of them.
    starts = _subtask_starts(subtasks, columns["timestamp"].ravel())
    rows = min(len(table), max(1, _GROUP_ANNOTATIONS // max(1, len(starts))))
    block = pa.array([starts], pa.list_(_ANNOTATION)).take(np.zeros(rows, dtype=np.int64))
    annotations = pa.chunked_array([block[: len(table) - row] for row in range(0, len(table), rows)])
    _write(path, table.append_column(SUBTASKS, annotations), rows)


def write_episodes(path: Path, earlier: pa.Table | None, row: Mapping[str, object]) -> pa.Table:
    """Writes and gives the `earlier` rows and this one."""
    table = pa.Table.from_pylist([row], None if earlier is None else earlier.schema)
    if earlier is not None:
        table = pa.concat_tables([earlier, table]).combine_chunks()
    _write(path, table)
    return table


def read_episodes(path: Path) -> pa.Table:
    return pq.read_table(path)


def write_tasks(path: Path, tasks: Sequence[str]) -> None:
    columns = {"task_index": np.arange(len(tasks), dtype=np.int64), "task": pa.array(tasks, pa.string())}
    _write(path, pa.table(columns, metadata={"pandas": json.dumps(_TASK_AS_INDEX)}))


def read_tasks(path: Path) -> list[str]:
    return pq.read_table(path)["task"].to_pylist()


def _write(path: Path, table: pa.Table, group_rows: int | None = None) -> None:
    with path.open("wb") as file:
        pq.write_table(table, file, group_rows, write_statistics=["episode_index"])


def _to_arrow(values: np.ndarray) -> pa.Array:
    array = pa.array(values.ravel())
    if values.shape[1:] != (1,):  # LeRobot stores a feature of shape (1,) as a plain number.
        for size in reversed(values.shape[1:]):
            array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


def _subtask_starts(subtasks: Sequence[str | None], timestamps: np.ndarray) -> list[dict[str, object]]:
    texts = [subtask or "" for subtask in subtasks]
    return [
        {"role": "assistant", "content": text, "style": "subtask", "timestamp": time}
        for before, text, time in zip(["", *texts], texts, timestamps.tolist(), strict=False)
        if text != before
    ]
