"""LeRobot's `meta` folder: the list of episodes, the texts behind task numbers, the features' names."""

import re
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from actuo.data.formats import parquet
from actuo.data.formats.metadata import entry, number, read_json_lines, whole_number
from actuo.data.stored import files_under, reading
from actuo.errors import ActuoError


@dataclass(frozen=True)
class Listed:
    """One episode, as the metadata lists it."""

    index: int
    length: int | None
    row: dict[str, Any]

    @property
    def tasks(self) -> list[str]:
        tasks = self.row.get("tasks")
        return [task for task in (tasks if isinstance(tasks, list) else [tasks]) if isinstance(task, str)]

    def file_numbers(self, prefix: str) -> tuple[int, int]:
        """In v3.0, the chunk and file that hold the episode's `data` or `videos/<key>`."""
        chunk, file = (
            whole_number(self.row.get(name) or 0, f"{name} of episode {self.index}")
            for name in (f"{prefix}/chunk_index", f"{prefix}/file_index")
        )
        return chunk, file

    def span(self, camera: str, fps: float | None) -> tuple[float, float] | None:
        """In v3.0, the seconds at which the episode starts and ends in a camera's file."""
        start, end = (number(self.row.get(f"videos/{camera}/{edge}_timestamp")) for edge in ("from", "to"))
        if start is not None and end is None and fps and self.length:
            end = start + self.length / fps
        return None if start is None or end is None else (start, end)


def read_episode_list(root: Path) -> list[Listed]:
    """In order of number. Empty where the dataset has no list."""
    paths = files_under(root / "meta" / "episodes", (".parquet",)) or _existing(root, "episodes.jsonl")
    episodes: dict[int, Listed] = {}
    for path in paths:
        for row in _rows(path):
            index = whole_number(row.get("episode_index", len(episodes)), f"episode_index in {path}")
            if index in episodes and episodes[index].row != row:
                raise ActuoError(f"{path} lists episode {index} twice, differently. Remove the wrong entry.")
            length = row.get("length")
            if length is not None:
                length = whole_number(length, f"The length of episode {index} in {path}")
            episodes[index] = Listed(index, length, row)
    return [episodes[index] for index in sorted(episodes)]


def read_texts(root: Path, noun: str) -> dict[int, str]:
    """The text of each `task` or `subtask` number."""
    texts: dict[int, str] = {}
    for path in _existing(root, f"{noun}s.parquet", f"{noun}s.jsonl")[:1]:
        for position, row in enumerate(_rows(path)):
            index = whole_number(row.get(f"{noun}_index", position), f"{noun}_index in {path}")
            # pandas stores the text as its index, which has a generated name unless it was given one.
            others = [value for value in row.values() if isinstance(value, str)]
            text = row.get(noun, row.get("__index_level_0__", others[0] if len(others) == 1 else 0))
            if not isinstance(text, str | None):
                raise ActuoError(f"{path} has no text for {noun} {index}. Put it under `{noun}`.")
            if texts.setdefault(index, text or "") != (text or ""):
                raise ActuoError(f"{path} gives {noun} {index} two texts. Remove the wrong one.")
    return texts


def read_splits(root: Path, info: dict[str, Any]) -> list[tuple[str, Container[int]]]:
    """The episodes that are set apart from training. A split that was passed over would be trained on."""
    splits: list[tuple[str, Container[int]]] = []
    for name, value in (entry(info, "splits", dict) or {}).items():
        if name == "train" or not value:
            continue
        # Two numbers could be two episodes, or the ends of a range.
        if isinstance(value, list) and len(value) != 2 and all(type(index) is int for index in value):
            splits.append((name, set(value)))
            continue
        for text in re.split("[,;+]", re.sub(r"[\s\[\]']", "", str(value))):
            if not (bounds := re.fullmatch(r"(\d{0,15}):(\d{0,15})", text)):
                raise ActuoError(
                    f"The split {name!r:.60} in {root / 'meta' / 'info.json'} is {value!r:.60}, which does "
                    'not say which episodes it holds. Write them as "40:50", for 40 to 49.'
                )
            splits.append((name, range(int(bounds[1] or 0), int(bounds[2] or 2**53))))
    return splits


def dimension_names(names: object) -> tuple[str, ...]:
    """From `["a", "b"]`, `[["a", "b"]]`, `{"motors": ["a", "b"]}` or `{"a": 0, "b": 1}`."""
    if isinstance(names, dict):
        by_position = all(isinstance(value, int) for value in names.values())
        names = sorted(names, key=names.__getitem__) if by_position else list(names.values())
    if not isinstance(names, list):
        return ()
    flat = [name for group in names for name in (group if isinstance(group, list) else [group])]
    return tuple(flat) if all(isinstance(name, str) and name for name in flat) else ()


def declared_width(feature: object) -> int:
    """Of a feature that is declared as a vector; 1 for any other."""
    return max(1, int(number(entry(feature, "shape", list)) or 1))


def _existing(root: Path, *names: str) -> list[Path]:
    return [root / "meta" / name for name in names if (root / "meta" / name).is_file()]


def _rows(path: Path) -> list[dict[str, Any]]:
    if path.suffix == ".jsonl":
        return read_json_lines(path)
    with reading(path):
        names = [name for name in parquet.layout(path)[0].names if not name.startswith("stats")]
        return parquet.read_columns(path, names).to_pylist()
