"""The Parquet tables of LeRobot v3.0."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from actuo.data.recording.features import SUBTASKS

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
    arrays = {key: _to_arrow(values) for key, values in columns.items()}
    if subtasks is not None:
        arrays[SUBTASKS] = _annotations(subtasks, columns["timestamp"].ravel())
    _write(path, pa.table(arrays))


def write_episode(path: Path, row: Mapping[str, object]) -> None:
    _write(path, pa.table({key: [value] for key, value in row.items()}))


def write_tasks(path: Path, tasks: Sequence[str]) -> None:
    columns = {"task_index": np.arange(len(tasks), dtype=np.int64), "task": pa.array(tasks, pa.string())}
    _write(path, pa.table(columns, metadata={"pandas": json.dumps(_TASK_AS_INDEX)}))


def read_tasks(path: Path) -> list[str]:
    return pq.read_table(path)["task"].to_pylist()


def _write(path: Path, table: pa.Table) -> None:
    with path.open("wb") as file:
        pq.write_table(table, file, write_statistics=["episode_index"])


def _to_arrow(values: np.ndarray) -> pa.Array:
    array = pa.array(values.ravel())
    if values.shape[1:] != (1,):  # LeRobot stores a feature of shape (1,) as a plain number.
        for size in reversed(values.shape[1:]):
            array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


def _annotations(subtasks: Sequence[str | None], timestamps: np.ndarray) -> pa.Array:
    """Every row lists all of the episode's subtasks, each with the time at which it starts."""
    texts = [subtask or "" for subtask in subtasks]
    starts = [
        {"role": "assistant", "content": text, "style": "subtask", "timestamp": time}
        for before, text, time in zip(["", *texts], texts, timestamps.tolist(), strict=False)
        if text != before
    ]
    return pa.array([starts], pa.list_(_ANNOTATION)).take(np.zeros(len(texts), dtype=np.int64))
