"""A LeRobot v3.0 folder that grows by whole episodes.

Each episode gets files of its own, which the format allows. So a saved table or video is never touched again,
and saving costs the same however many episodes came before.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa

from actuo.data.declared import EMBODIMENT_FILE
from actuo.data.recording import tables
from actuo.data.recording.features import BOOKKEEPING, SUBTASKS, TEXT, VIDEO, Feature
from actuo.data.recording.journal import Journal
from actuo.data.recording.statistics import Summary
from actuo.data.recording.take import Take
from actuo.data.stored import files_under
from actuo.errors import ActuoError

INFO = "meta/info.json"
SUMMARIES = "meta/recorder.npz"  # What pooling the statistics needs. Only the recorder writes it.
_STATISTICS = "meta/stats.json"
_TASKS = "meta/tasks.parquet"
_EPISODES = "meta/episodes"
_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_FILES_PER_CHUNK = 1000
# The most that one file of the list of episodes holds. A save writes one such file, and opening reads all.
_LISTED_TOGETHER, _LISTED_BYTES = 100, 1 << 20
_MAX_DIMENSIONS = 1024  # A wider vector is summarised as a whole.


@dataclass(frozen=True)
class Folder:
    """The state of a recording after some number of episodes."""

    info: dict[str, Any]  # As in INFO.
    embodiment: dict[str, Any] | None = None
    tasks: Mapping[str, int] = field(default_factory=dict)
    summaries: Mapping[str, Summary] = field(default_factory=dict)
    last_listed: pa.Table | None = None  # The last file of the list of episodes.

    @classmethod
    def empty(cls, fps: float, robot: str | None, embodiment: dict[str, Any] | None) -> "Folder":
        info: dict[str, Any] = {
            "codebase_version": "v3.0",
            "robot_type": robot,
            "fps": fps,
            "total_episodes": 0,
            "total_frames": 0,
            "total_tasks": 0,
            "splits": {},
            "chunks_size": _FILES_PER_CHUNK,
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": 200,
            "data_path": f"data/{_FILE}.parquet",
            "video_path": f"videos/{{video_key}}/{_FILE}.mp4",
            "features": {},
        }
        return cls(info, embodiment)

    @classmethod
    def load(cls, root: Path) -> "Folder":
        try:
            with np.load(root / SUMMARIES, allow_pickle=False) as file:
                keys, totals = file["keys"].tolist(), file["totals"].tolist()
                summaries = {key: Summary.from_array(file[f"arr_{i}"]) for i, key in enumerate(keys)}
            info = json.loads((root / INFO).read_bytes())
            embodiment = (
                json.loads((root / EMBODIMENT_FILE).read_bytes())
                if (root / EMBODIMENT_FILE).exists()
                else None
            )
            tasks = {task: index for index, task in enumerate(tables.read_tasks(root / _TASKS))}
            last = max(files_under(root / _EPISODES, (".parquet",)), default=root / _listing_from(0))
            listed = tables.read_episodes(last)
            folder = cls(info, embodiment, tasks, summaries, listed)
            if totals != folder._totals:
                raise ValueError("its totals are not those that the recorder left")
            if last != root / _listing_from(folder.episodes - len(listed)):
                raise ValueError("its list of episodes is not as the recorder left it")
        except (OSError, ValueError, LookupError, TypeError, EOFError, BadZipFile) as error:
            raise ActuoError(
                f"{root} was changed since it was recorded ({error}). Record to another folder, or to a copy "
                "made with `actuo convert`."
            ) from error
        return folder

    @property
    def episodes(self) -> int:
        return self.info["total_episodes"]

    @cached_property
    def features(self) -> dict[str, Feature]:
        """Those that the caller gives."""
        given = {k: v for k, v in self.info["features"].items() if k not in (*BOOKKEEPING, SUBTASKS)}
        return {key: Feature(entry["dtype"], tuple(entry["shape"])) for key, entry in given.items()}

    @property
    def has_subtasks(self) -> bool:
        return SUBTASKS in self.info["features"]

    @property
    def _totals(self) -> list[int]:
        return [self.episodes, self.info["total_frames"], len(self.tasks), len(self.info["features"])]

    def declaring(self, entries: Mapping[str, dict[str, Any]], subtasks: bool) -> "Folder":
        """This empty folder with the caller's features, as entries of INFO, and the format's own."""
        own = BOOKKEEPING | ({SUBTASKS: "language"} if subtasks else {})
        features = {**entries, **{k: {"dtype": v, "shape": [1], "names": None} for k, v in own.items()}}
        return replace(self, info=self.info | {"features": features})

    def splits_with(self, split: str) -> dict[str, str]:
        """The ranges of episodes, once the next episode has joined `split`."""
        start, stop = self.info["splits"].get(split, f"{self.episodes}:{self.episodes}").split(":")
        if int(stop) != self.episodes:
            raise ActuoError(
                f"Split {split!r} ended with episode {int(stop) - 1}, and the format holds one range per "
                "split. Save this episode under the last split or a new one."
            )
        return self.info["splits"] | {split: f"{start}:{self.episodes + 1}"}

    def append(self, take: Take, split: str, journal: Journal) -> "Folder":
        """Saves `take` as the next episode, and gives the new state."""
        new_tasks = [task for task in dict.fromkeys(take.prompts) if task not in self.tasks]
        tasks = self.tasks
        if new_tasks:
            tasks = {**tasks, **{task: index for index, task in enumerate(new_tasks, len(tasks))}}
        columns = take.finish() | self._bookkeeping([tasks[prompt] for prompt in take.prompts])
        summaries = self._summarise(columns)
        totals = {
            "total_episodes": self.episodes + 1,
            "total_frames": self.info["total_frames"] + len(take),
            "total_tasks": len(tasks),
            "splits": self.splits_with(split),
        }
        pooled = {key: self.summaries[key] + new if self.episodes else new for key, new in summaries.items()}
        after = Folder(self.info | totals, self.embodiment, tasks, pooled)

        # Each file is moved into place after those that it refers to, so that a reader never misses one.
        file = _FILE.format(**_place(self.episodes))
        drafts = {f"videos/{key}/{file}.mp4": encoder.path for key, encoder in take.encoders.items()}

        def draft(target: str) -> Path:
            return drafts.setdefault(target, journal.draft())

        if new_tasks:
            tables.write_tasks(draft(_TASKS), list(tasks))
        table = {key: values for key, values in columns.items() if key not in take.encoders}
        tables.write_frames(
            draft(f"data/{file}.parquet"), table, take.subtasks if self.has_subtasks else None
        )
        row = self._row(take, summaries)
        earlier = self._listed_with(row)
        first = self.episodes - len(earlier or ())
        listed = tables.write_episodes(draft(_listing_from(first)), earlier, row | _entries(_EPISODES, first))
        if self.embodiment and not self.episodes:
            draft(EMBODIMENT_FILE).write_text(json.dumps(self.embodiment, indent=2))
        with draft(SUMMARIES).open("wb") as archive:
            arrays = [summary.to_array() for summary in pooled.values()]
            np.savez(archive, *arrays, keys=np.array(list(pooled)), totals=np.array(after._totals))
        draft(_STATISTICS).write_text(json.dumps(self._statistics(pooled, after.info["total_frames"])))
        draft(INFO).write_text(json.dumps(after.info, indent=2))
        journal.commit(drafts)
        return replace(after, last_listed=listed)

    def _bookkeeping(self, task_indices: Sequence[int]) -> dict[str, np.ndarray]:
        steps = np.arange(len(task_indices))
        values = {
            "timestamp": steps / self.info["fps"],
            "frame_index": steps,
            "episode_index": np.full_like(steps, self.episodes),
            "index": steps + self.info["total_frames"],
            "task_index": np.array(task_indices),
        }
        return {key: values[key].astype(dtype)[:, None] for key, dtype in BOOKKEEPING.items()}

    def _summarise(self, columns: Mapping[str, np.ndarray]) -> dict[str, Summary]:
        """Over all axes but the last, with pixels in 0-1."""
        summaries = {}
        for key, values in columns.items():
            dtype = self.info["features"][key]["dtype"]
            if dtype != TEXT:
                samples = values.reshape(-1, values.shape[-1] if values.shape[-1] <= _MAX_DIMENSIONS else 1)
                summaries[key] = Summary.of(samples / 255 if dtype == VIDEO else samples)
        return summaries

    def _statistics(self, summaries: Mapping[str, Summary], frames: int) -> dict[str, dict[str, Any]]:
        statistics = {}
        for key, summary in summaries.items():
            shape = (-1, 1, 1) if self.info["features"][key]["dtype"] == VIDEO else (-1,)
            named = {name: values.reshape(shape).tolist() for name, values in summary.statistics().items()}
            statistics[key] = named | {"count": [frames]}
        return statistics

    def _listed_with(self, row: Mapping[str, Any]) -> pa.Table | None:
        """The rows of the list's last file, if `row` may join them. Other tools may drop columns."""
        last = self.last_listed
        if last is None or last.column_names != list(row):
            return None
        return last if len(last) < _LISTED_TOGETHER and last.nbytes < _LISTED_BYTES else None

    def _row(self, take: Take, summaries: Mapping[str, Summary]) -> dict[str, Any]:
        """The episode's entry in the table of episodes."""
        row = {
            "episode_index": self.episodes,
            "tasks": list(dict.fromkeys(take.prompts)),
            "length": len(take),
            "dataset_from_index": self.info["total_frames"],
            "dataset_to_index": self.info["total_frames"] + len(take),
        }
        for holder in ("data", _EPISODES, *(f"videos/{key}" for key in take.encoders)):
            row |= _entries(holder, self.episodes)
        for key in take.encoders:
            row[f"videos/{key}/from_timestamp"] = 0.0
            row[f"videos/{key}/to_timestamp"] = len(take) / self.info["fps"]
        for key, named in self._statistics(summaries, len(take)).items():
            row |= {f"stats/{key}/{name}": values for name, values in named.items()}
        return row


def _listing_from(episode: int) -> str:
    return f"{_EPISODES}/{_FILE.format(**_place(episode))}.parquet"


def _entries(holder: str, episode: int) -> dict[str, int]:
    """Of a row, for the file under `holder` that begins with this episode."""
    return {f"{holder}/{name}": number for name, number in _place(episode).items()}


def _place(episode: int) -> dict[str, int]:
    """The numbers of a file that begins with this episode."""
    chunk, file = divmod(episode, _FILES_PER_CHUNK)
    return {"chunk_index": chunk, "file_index": file}
