"""LeRobot v2 datasets: one parquet file per episode, and one video per episode and camera."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from actuo.data.dataset import PROMPT, Dataset, Episode
from actuo.data.video import VideoFrames
from actuo.errors import ActuoError


def read_lerobot(root: Path) -> Dataset:
    info = json.loads((root / "meta" / "info.json").read_text(encoding="utf-8-sig"))
    if not info["codebase_version"].startswith("v2"):
        raise ActuoError(f"{root} is LeRobot {info['codebase_version']}; v2.0 and v2.1 can be read.")
    tasks = {row["task_index"]: row["task"] for row in _json_lines(root / "meta" / "tasks.jsonl")}
    declared = [key for key, feature in info["features"].items() if feature["dtype"] == "video"]
    episodes = []
    for row in _json_lines(root / "meta" / "episodes.jsonl"):
        index = row["episode_index"]
        place = {"episode_index": index, "episode_chunk": index // info["chunks_size"]}
        videos = {key: root / info["video_path"].format(video_key=key, **place) for key in declared}
        cameras = {key: VideoFrames(path) for key, path in videos.items() if path.is_file()}
        table = root / info["data_path"].format(**place)
        episodes.append(Episode(index, row["length"], partial(_read_columns, table, tasks), cameras))
    names = {key: feature.get("names") for key, feature in info["features"].items()}
    return Dataset(
        root,
        f"lerobot-{info['codebase_version']}",
        episodes,
        fps=float(info["fps"]),
        robot=info.get("robot_type"),
        dimension_names={key: tuple(value) for key, value in names.items() if isinstance(value, list)},
        missing_cameras=tuple(key for key in declared if not any(key in e.cameras for e in episodes)),
    )


def _json_lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8-sig").split("\n") if line.strip()]


def _read_columns(path: Path, tasks: dict[int, str]) -> dict[str, np.ndarray]:
    table = pq.read_table(path)
    columns = {key: _to_numpy(table[key].combine_chunks()) for key in table.column_names}
    columns[PROMPT] = np.array([tasks[index] for index in columns["task_index"]], dtype=object)
    return columns


def _to_numpy(column: pa.Array) -> np.ndarray:
    if pa.types.is_list(column.type) or pa.types.is_fixed_size_list(column.type):
        return _to_numpy(column.flatten()).reshape(len(column), -1)
    return column.to_numpy(zero_copy_only=False)
