"""Diffusion Policy's zarr replay buffer: `data/<key>` arrays over all frames, cut by `meta/episode_ends`."""

import itertools
import json
import logging
import math
import re
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore, ZipStore

from actuo.data.dataset import Columns, Dataset, Episode
from actuo.data.formats.columns import add_prompt, as_column, too_wide
from actuo.data.formats.metadata import rate
from actuo.data.frames import ArrayFrames, looks_like_images
from actuo.data.stored import check_array_size, file_digest, key_of, once, reading
from actuo.errors import ActuoError

_ENDS = re.compile(r"(.*)meta/episode_ends/(\.zarray|zarr\.json)")

_log = logging.getLogger(__name__)


def read_replay_buffer(path: Path) -> Dataset:
    with reading(path), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Object at \.")  # Such as macOS's .DS_Store.
        root, wrap = _open(path)
        if "meta/episode_ends" not in root or not isinstance(data := root.get("data"), zarr.Group):
            raise ActuoError(f"{path} needs a `data` group and a `meta/episode_ends` array.")
        arrays = {k: wrap(a) for k, a in sorted(data.members(max_depth=4)) if isinstance(a, zarr.Array)}
        stored_ends = wrap(root["meta/episode_ends"])
        ends = stored_ends[: stored_ends.shape[0]]
        meta = root["meta"]
        others = set(meta.keys()) - {"episode_ends"} if isinstance(meta, zarr.Group) else set()
        unread = {repr(f"meta/{key}") for key in others}
        fps = rate(root.attrs.get("fps") or meta.attrs.get("fps"))
    if ends.ndim != 1 or ends.dtype.kind not in "iu" or np.any(np.diff(ends.astype(int), prepend=0) <= 0):
        raise ActuoError(f"meta/episode_ends in {path} must be a list of rising frame counts.")
    total = int(ends.max(initial=0))
    for array in arrays.values():
        if array.shape[:1] < (total,):
            raise ActuoError(f"{array.location} has shape {array.shape}, but there are {total} frames.")
    cameras = {key: array for key, array in arrays.items() if looks_like_images(array.shape)}
    tables = {key: array for key, array in arrays.items() if key not in cameras}
    loaded = once(partial(_load, tables, total))

    def columns(start: int, end: int) -> Columns:
        columns = Columns(path)
        columns.unread = unread
        for key, table in tables.items():
            if problem := too_wide(table.shape) or (loaded()[key][1] and table.gap(start, end)):
                columns.left_out[key] = problem
            else:
                columns[key] = loaded()[key][0][start:end]
        add_prompt(columns, end - start)
        return columns

    def episode(index: int, start: int, end: int) -> Episode:
        frames = {
            key: ArrayFrames(array, start, array.location, end - start, partial(array.key, start, end))
            for key, array in cameras.items()
        }
        return Episode(index, end - start, partial(columns, start, end), frames)

    bounds = itertools.pairwise([0, *ends.tolist()])
    return Dataset(path, "zarr", [episode(index, *bound) for index, bound in enumerate(bounds)], fps=fps)


@dataclass(frozen=True)
class _Array:
    """A zarr array that never reads a lost chunk as its fill value."""

    array: zarr.Array
    path: Path
    has_file: Callable[[str], bool]

    def __post_init__(self) -> None:
        if re.search(r'"(id|name)": "(numcodecs\.)?pickle"', self._description()):
            raise ActuoError(
                f"{self.location} is pickled, which could run code. Store numbers or plain text."
            )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def location(self) -> str:
        return f"{self.path}/{self.array.path}"

    def __getitem__(self, rows: slice) -> np.ndarray:
        self.check_size(rows.stop - (rows.start or 0))
        if gap := self.gap(rows.start or 0, rows.stop):
            raise ActuoError(f"Cannot read {self.location}: {gap}")
        return np.asarray(self.array[rows])

    def check_size(self, rows: int) -> None:
        values = max(math.prod(self.array.chunks), rows * math.prod(self.shape[1:]))
        check_array_size(values * self.array.dtype.itemsize, self.location)

    def gap(self, start: int, stop: int) -> str | None:
        """What is wrong, if a chunk of these rows has no file."""
        for name in self._chunk_files(start, stop):
            if not self.has_file(name) and self._has_any_chunk:
                return (
                    f"the chunk {name} of {self.path} is missing. Copy the dataset again; or, if that chunk "
                    "is all zeros, save it with zarr's `write_empty_chunks=True`."
                )
        return None

    @cached_property
    def _has_any_chunk(self) -> bool:
        """zarr writes no chunk of an array that is zero throughout, so having none is not damage."""
        return any(map(self.has_file, self._chunk_files(0, self.shape[0])))

    def key(self, start: int, stop: int) -> str:
        if self.path.is_file():
            return key_of(file_digest(self.path), self.array.path)
        names = self._chunk_files(start, stop) if self._has_any_chunk else []
        return key_of(self._description(), *(file_digest(self.path / name) for name in names))

    def _chunk_files(self, start: int, stop: int) -> list[str]:
        rows, *sides = self.array.shards or self.array.chunks
        across = (range(math.ceil(size / side)) for size, side in zip(self.shape[1:], sides, strict=True))
        chunks = itertools.product(range(start // rows, math.ceil(stop / rows)), *across)
        return [f"{self.array.path}/{self.array.metadata.encode_chunk_key(chunk)}" for chunk in chunks]

    def _description(self) -> str:
        """How the chunks are encoded. The number of rows is left out: appending changes no earlier frame."""
        entries = self.array.metadata.to_dict() | {"shape": self.shape[1:], "attributes": None}
        return json.dumps(entries, default=_plain, sort_keys=True)


def _plain(value: Any) -> object:
    return value.get_config() if hasattr(value, "get_config") else str(value)


def _open(path: Path) -> tuple[zarr.Group, Callable[[Any], _Array]]:
    if path.is_dir():
        root = zarr.open_group(LocalStore(path, read_only=True), mode="r", use_consolidated=False)
        return root, lambda array: _Array(array, path, lambda name: (path / name).is_file())
    with zipfile.ZipFile(path) as archive:
        names = set(archive.namelist())
    # Zipping the folder, rather than its contents, puts its name before every entry.
    prefixes = [match[1] for name in names if (match := _ENDS.fullmatch(name))]
    if len(prefixes) != 1:
        raise ActuoError(f"{path} holds {len(prefixes)} zarr replay buffers, not one. Unzip it.")
    root = zarr.open_group(ZipStore(path, mode="r"), path=prefixes[0], mode="r", use_consolidated=False)
    return root, lambda array: _Array(array, path, names.__contains__)


def _load(tables: dict[str, _Array], total: int) -> dict[str, tuple[np.ndarray, bool]]:
    """Each narrow array whole, and whether it has gaps. That is far quicker than a read per episode."""
    loaded = {}
    for key, table in tables.items():
        if not too_wide(table.shape):
            table.check_size(total)
            if gap := table.gap(0, total):
                _log.warning("%r is left out of some episodes: %s", key, gap)
            with reading(table.location):
                loaded[key] = as_column(np.asarray(table.array[:total])), bool(gap)
    return loaded
