"""Finds an episode's rows and videos: by the dataset's path templates, or else by looking at the files."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from actuo.data.formats import parquet
from actuo.data.formats.lerobot_meta import Listed
from actuo.data.formats.metadata import entry, rate
from actuo.data.stored import files_under, once, reading
from actuo.errors import ActuoError

_VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov", ".webm", ".avi")
_PLACEHOLDER = re.compile(r"\{(\w+)(?::(\d{0,2})d?)?\}")


def inside(root: Path, relative: str) -> Path:
    """A path from metadata. Links are not resolved: in a Hugging Face snapshot every file is one."""
    path = PureWindowsPath(relative)  # Reads either kind of slash, and knows drives.
    if path.anchor or ".." in path.parts or "\0" in relative:
        raise ActuoError(
            f"{root} names the file {relative!r}, which is outside the dataset. "
            "Paths in a dataset must be relative to its folder, without `..`."
        )
    return root.joinpath(*path.parts)


class Files:
    """In v2 each episode has its own files. In v3.0 they are `shared`."""

    def __init__(self, root: Path, info: dict[str, Any], shared: bool, listed: Sequence[Listed]) -> None:
        self.root = root
        self.shared = shared
        self._info = info
        self._listed = listed
        self._chunk_size = max(1, int(rate(info.get("chunks_size")) or 1000))
        self._rows_in = cache(self._read_episode_rows)
        self._path = cache(lambda relative: inside(root, relative))
        self._videos_on_disk = once(self._list_videos)
        self._video_count = cache(lambda camera: sum(name == camera for name, _ in self._videos_on_disk()))
        self._tables_on_disk = once(self._list_tables)
        self.stored_episodes = once(self._scan_tables)

    def rows(self, episode: Listed) -> tuple[Path, range]:
        """The table that holds the episode, and its rows there."""
        named = self._from_template("data_path", episode, "data")
        with reading(named or self.root):
            exists = named is not None and named.is_file()
        path = named if exists else self._only(self._tables_on_disk().get(self._numbers(episode, "data")))
        if path and not self.shared:
            rows = range(parquet.layout(path)[1])
        elif path and episode.index in self._rows_in(path):
            rows = self._rows_in(path)[episode.index]
        elif episode.index in self.stored_episodes():
            path, rows = self.stored_episodes()[episode.index]
        else:
            raise ActuoError(
                f"The rows of episode {episode.index} are not in {named or self.root / 'data'}, nor in any "
                f"other table. Copy the dataset again, or leave it out with --exclude {episode.index}."
            )
        if episode.length not in (None, len(rows)):
            raise ActuoError(
                f"Episode {episode.index} is listed with {episode.length} frames, but {path} has {len(rows)} "
                f"rows of it. Correct its `length`, or leave it out with --exclude {episode.index}."
            )
        return path, rows

    def any_table(self) -> Path | None:
        """A table that shows how the columns are stored."""
        named = (self._from_template("data_path", episode, "data") for episode in self._listed)
        with reading(self.root):
            found = next((path for path in named if path and path.is_file()), None)
        return found or next((paths[0] for paths in self._tables_on_disk().values()), None)

    def video(self, episode: Listed, camera: str) -> Path | None:
        column = f"videos/{camera}/file_index"
        if self.shared and episode.row.get(column) is None:
            if column in episode.row:  # Other episodes have this camera.
                return None
            if self._video_count(camera) > 1:
                raise ActuoError(
                    f"{self.root} has several videos of {camera!r}, and nothing says which holds episode "
                    f"{episode.index}. Add `{column}` to the tables in meta/episodes."
                )
        named = self._from_template("video_path", episode, f"videos/{camera}", camera)
        with reading(named):
            if named and named.is_file():
                return named
        numbers = self._numbers(episode, f"videos/{camera}")
        for name in (camera, camera.rpartition(".")[2]):
            if path := self._only(self._videos_on_disk().get((name, numbers))):
                return path
        return None

    def _numbers(self, episode: Listed, prefix: str) -> tuple[int, ...]:
        """What tells one file from the next, whatever else its path says."""
        return episode.file_numbers(prefix) if self.shared else (episode.index,)

    def _numbers_in(self, parts: Sequence[str]) -> tuple[int, ...]:
        numbers = re.findall(r"\d+", "/".join(parts))
        return tuple(map(int, numbers[-2 if self.shared else -1 :]))

    def _from_template(self, name: str, episode: Listed, prefix: str, camera: str = "") -> Path | None:
        template = entry(self._info, name, str)
        if not template:
            return None
        own = (episode.index // self._chunk_size, episode.index)
        chunk, file = episode.file_numbers(prefix) if self.shared else own
        values = {"episode_index": episode.index, "video_key": camera}
        values |= {"chunk_index": chunk, "episode_chunk": chunk, "file_index": file, "episode_file": file}
        # Not `str.format`, which would let a template read attributes or ask for gigabytes of padding.
        return self._path(
            _PLACEHOLDER.sub(lambda m: str(values.get(m[1], m[0])).zfill(int(m[2] or 0)), template)
        )

    @staticmethod
    def _only(paths: list[Path] | None) -> Path | None:
        if paths and len(paths) > 1:
            raise ActuoError(
                f"Both {paths[0]} and {paths[1]} could be meant. Correct `data_path` and `video_path` in "
                "meta/info.json, so that they name the right one."
            )
        return paths[0] if paths else None

    def _list_videos(self) -> dict[tuple[str, tuple[int, ...]], list[Path]]:
        """By each folder name that could be a camera's, and the numbers in the rest of the path."""
        found = defaultdict(list)
        for path in files_under(self.root / "videos", _VIDEO_SUFFIXES):
            parts = path.relative_to(self.root).with_suffix("").parts
            for at, name in enumerate(parts):
                found[name, self._numbers_in(parts[:at] + parts[at + 1 :])].append(path)
        return found

    def _list_tables(self) -> dict[tuple[int, ...], list[Path]]:
        found = defaultdict(list)
        for path in files_under(self.root / "data", (".parquet",)):
            found[self._numbers_in(path.relative_to(self.root).parts)].append(path)
        return found

    def _scan_tables(self) -> dict[int, tuple[Path, range]]:
        """Every episode that has rows, for when the metadata is absent or points at the wrong file."""
        found: dict[int, tuple[Path, range]] = {}
        for numbers, paths in self._tables_on_disk().items():
            for path in paths:
                whole = not self.shared and numbers
                held = {numbers[0]: range(parquet.layout(path)[1])} if whole else self._rows_in(path)
                for index, rows in held.items():
                    if index in found:
                        self._only([found[index][0], path])
                    found[index] = path, rows
        return found

    def _read_episode_rows(self, path: Path) -> dict[int, range]:
        schema, count = parquet.layout(path)
        if "episode_index" not in schema.names:
            return self._count_episode_rows(path, count)
        with reading(path):
            column = parquet.read_columns(path, ["episode_index"])[0].combine_chunks()
            indices = np.asarray(parquet.to_numpy(column)).reshape(count)
            starts = np.flatnonzero(np.diff(indices, prepend=-1)).tolist()
            rows = {int(indices[a]): range(a, b) for a, b in zip(starts, [*starts[1:], count], strict=False)}
        if len(rows) < len(starts):
            raise ActuoError(f"{path} mixes the rows of its episodes. Sort it by episode, then by frame.")
        return rows

    def _count_episode_rows(self, path: Path, count: int) -> dict[int, range]:
        numbers, rows, end = self._numbers_in(path.relative_to(self.root).parts), {}, 0
        for episode in self._listed:
            if self._numbers(episode, "data") == numbers:
                rows[episode.index] = range(end, end := end + (episode.length or 0))
        if end != count:
            raise ActuoError(
                f"{path} has {count} rows, but its episodes are listed with {end}. Add an `episode_index` "
                "column, or correct their lengths."
            )
        return rows
