"""HDF5: robomimic and LIBERO (episodes are groups under `data`) and ALOHA (each file is an episode).

A file may hold 100,000 small arrays, so what is done to each uses h5py's low-level identifiers, and asks for
each property once. An `h5py.Dataset` costs several times as much as reading such an array.
"""

import json
import logging
import math
import posixpath
import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import mode
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5g, h5l, h5o, h5s

from actuo.data.dataset import Columns, Dataset, Episode, FrameSource
from actuo.data.formats.columns import INSTRUCTION_NAMES, add_prompt, as_column, as_text, too_wide
from actuo.data.formats.metadata import entry, rate
from actuo.data.frames import ArrayFrames, EncodedFrames, looks_encoded, looks_like_images, read_rows
from actuo.data.stored import check_array_size, file_digest, key_of, reading, stamp_of
from actuo.errors import ActuoError

_HELD_OUT_MASKS = ("valid", "val", "validation", "test")
_NEXT = "next_obs"  # The observations again, one step later.
# The simulator's whole state, and the poses of its objects.
_PRIVILEGED = ("states", "obs/object", "obs/object-state")

logger = logging.getLogger(__name__)


def read_hdf5(path: Path, files: list[Path]) -> Dataset:
    found: list[_Found] = []
    rates, robots = set(), set()
    for file_path in sorted(files, key=lambda file: _natural(file.name)):
        with _opened(file_path) as file:
            demos = _demos(file)
            facts = _facts(file) | (_facts(file["data"]) if demos else {})
            rates.add(rate(facts.get("fps") or facts.get("control_freq")))
            robots.add(_robot(facts))
            splits = _splits(file)
            for name in sorted(demos, key=_natural):
                found += _find(file_path, file[f"data/{name}"], name, facts, splits.get(name, "train"))
            if not demos:
                found += _find(file_path, file, file_path.stem, facts, "train")
    if len(rates - {None}) > 1:
        raise ActuoError(
            f"The files in {path} were recorded at different rates. Give each rate its own folder."
        )
    # The numbers in the names are what their owner knows the episodes by, unless they repeat.
    numbers = [episode.number for episode in found]
    if -1 in numbers or len(set(numbers)) < len(numbers):
        numbers = list(range(len(found)))
    episodes = [
        Episode(number, one.length, one.columns, one.cameras, one.split)
        for number, one in zip(numbers, found, strict=True)
    ]
    unwritten = {key for one in found for key in one.unwritten}
    return Dataset(
        path,
        "hdf5-aloha" if all(one.group == "/" for one in found) else "hdf5-robomimic",
        episodes,
        fps=next(iter(rates - {None}), None),
        robot=robots.pop() if len(robots) == 1 else None,
        missing_cameras=tuple(sorted(unwritten - {key for one in found for key in one.cameras})),
        privileged=_PRIVILEGED if any(one.group != "/" for one in found) else (),
    )


@dataclass(frozen=True)
class _Found:
    path: Path
    group: str
    number: int
    length: int
    keys: tuple[str, ...]
    cameras: dict[str, FrameSource]
    unwritten: tuple[str, ...]
    instruction: str
    split: str

    def columns(self) -> Columns:
        columns, instruction = Columns(self.path), self.instruction
        with _opened(self.path) as file:
            group = file[self.group]
            columns.unread = {f"the group {key!r}" for key in group if key.startswith(_NEXT)}
            for key in self.keys:
                array = _Array(h5d.open(group.id, key.encode()))
                if key in INSTRUCTION_NAMES and array.size == 1 and array.dtype.kind in "SO":
                    instruction = as_text(np.ravel(array.values()))[0]
                elif array.shape[:1] != (self.length,):
                    columns.left_out[key] = (
                        f"it has shape {array.shape} in {self.path}, for {self.length} frames."
                    )
                elif problem := too_wide(array.shape):
                    columns.left_out[key] = problem
                elif not array.is_written:
                    columns.left_out[key] = f"it was never written in {self.path}."
                else:
                    array.check_size(self.length, f"{key!r} in {self.path}")
                    columns[key] = as_column(array.values())
        add_prompt(columns, self.length, instruction)
        return columns


class _Array:
    """An array of a file that is open."""

    def __init__(self, identifier: h5d.DatasetID) -> None:
        self._id = identifier
        self._storage = identifier.get_create_plist()
        self.shape: tuple[int, ...] = identifier.shape

    @cached_property
    def dtype(self) -> np.dtype:
        """Only of arrays that are used: NumPy has none for some of HDF5's types."""
        return self._id.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_written(self) -> bool:
        """A recorder that died after creating an array leaves one that reads as zeros."""
        return self._id.get_storage_size() > 0

    @property
    def is_in_other_files(self) -> bool:
        return self._storage.get_external_count() > 0 or self._storage.get_layout() == h5d.VIRTUAL

    @property
    def chunk_rows(self) -> int:
        """Where chunks pass through no filter, HDF5 reads any row on its own."""
        return self._chunk_shape()[0] if self._storage.get_nfilters() else 1

    def check_size(self, rows: int, location: str) -> None:
        values = max(math.prod(self._chunk_shape()), rows * math.prod(self.shape[1:]))
        check_array_size(values * self.dtype.itemsize, location)

    def first_row(self) -> Any:
        return h5py.Dataset(self._id)[0]

    def values(self) -> np.ndarray:
        if self.dtype.kind not in "biuf":
            return h5py.Dataset(self._id)[()]
        values = np.zeros(self.shape, self.dtype.str)  # As text, so that a native byte order is marked so.
        self._id.read(h5s.ALL, h5s.ALL, values)
        return values

    def _chunk_shape(self) -> tuple[int, ...]:
        return self._storage.get_chunk() if self._storage.get_layout() == h5d.CHUNKED else (1,)


@dataclass(frozen=True)
class _Rows:
    """An array that opens its file for each read: that is quick, and leaves no file open or locked."""

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    chunk_rows: int

    def __getitem__(self, rows: slice) -> np.ndarray:
        with _opened(self.path) as file:
            array = file[self.name]
            if array.shape[3:] == (3,) and array.chunks and array.chunks[3] == 1:
                # h5py's own choice of chunks parts the colours, and HDF5 is slow to interleave them.
                return np.stack([array[rows, :, :, colour] for colour in range(3)], axis=-1)
            return array[rows]

    def version(self, _rows: range, /) -> Hashable:
        return stamp_of(self.path), self.name

    def encoded(self, start: int, stop: int) -> Iterator[bytes]:
        if self.dtype.kind != "O":  # A decoder ignores the padding after an image's end.
            yield from map(bytes, read_rows(self, start, stop))
            return
        with _opened(self.path) as file:  # Strings of their own length are stored apart, and never packed.
            array = file[self.name]
            for row in range(start, stop):
                yield bytes(array[row])

    def key(self) -> str:
        return key_of(file_digest(self.path), self.name)


def _find(path: Path, group: h5py.Group, name: str, facts: dict[str, Any], split: str) -> list[_Found]:
    """The episode in `group`, unless it is empty. Links to other files are not followed."""
    arrays = dict(_arrays(group.id, "", seen={h5o.get_info(group.id).addr}))
    lengths = {key: array.shape[0] for key, array in arrays.items() if array.shape}
    if not lengths and group.name == "/":
        raise ActuoError(
            f"{path} holds neither groups under `data` (robomimic) nor arrays of frames (ALOHA)."
        )
    length = lengths.get("actions", lengths.get("action", mode(lengths.values()) if lengths else 0))
    if length == 0:
        logger.warning("%s in %s has no frames, and is left out.", name, path)
        return []
    cameras, unwritten, group_name = {}, [], group.name
    for key, array in arrays.items():
        if array.is_in_other_files:
            raise ActuoError(f"{key!r} in {path} is stored in other files. Copy its values into this one.")
        full_name = posixpath.join(group_name, key)
        if looks_like_images(array.shape) and not array.is_written:
            unwritten.append(key)
        elif looks_like_images(array.shape) or _holds_encoded(key, array, f"{full_name} in {path}"):
            # ALOHA's recorder, which writes `compress_len`, hands RGB to an encoder that expects BGR.
            cameras[key] = _camera(path, full_name, array, length, swapped="compress_len" in arrays)
    facts = facts | _facts(group)
    instruction = next((text for key in INSTRUCTION_NAMES if (text := entry(facts, key, str))), "")
    keys = tuple(key for key in arrays if key not in (*cameras, *unwritten, "compress_len"))
    number = int((re.findall(r"\d+", name) or [-1])[-1])
    return [_Found(path, group_name, number, length, keys, cameras, tuple(unwritten), instruction, split)]


def _arrays(group: h5g.GroupID, prefix: str, seen: set[int]) -> Iterator[tuple[str, _Array]]:
    """Like `Group.visit`: by name, each array once, and by hard links alone. But it passes over `_NEXT`."""
    links: list[tuple[bytes, int, int]] = []
    group.links.iterate(lambda name, link: links.append((name, link.type, link.u)), info=True)
    for name, kind, address in links:
        key = prefix + name.decode()
        if kind != h5l.TYPE_HARD or address in seen or key.startswith(_NEXT):
            continue
        seen.add(address)
        member = h5o.open(group, name)
        if isinstance(member, h5d.DatasetID) and (array := _Array(member)).shape is not None:
            yield key, array
        elif isinstance(member, h5g.GroupID):
            yield from _arrays(member, f"{key}/", seen)


def _camera(path: Path, name: str, array: _Array, length: int, swapped: bool) -> FrameSource:
    rows, location = _Rows(path, name, array.shape, array.dtype, array.chunk_rows), f"{name} in {path}"
    array.check_size(0, location)

    def unpaired(_start: int, _stop: int) -> list[bytes]:
        raise ActuoError(
            f"{location} holds {rows.shape[0]} frames for an episode of {length} rows, so they cannot be "
            "paired. Repair the episode, or leave it out with --exclude."
        )

    if rows.shape[0] != length:
        return EncodedFrames(unpaired, length, location, rows.key)
    if looks_like_images(rows.shape):
        return ArrayFrames(rows, 0, location, length, rows.key)
    return EncodedFrames(rows.encoded, length, location, rows.key, swapped)


def _holds_encoded(key: str, array: _Array, location: str) -> bool:
    """Whether each row is a JPEG or PNG: padded to one length, or as a string of its own length."""
    padded = len(array.shape) == 2 and array.dtype == np.uint8
    strings = len(array.shape) == 1 and array.dtype.kind in "SO"
    if "depth" in key or not array.size or not (padded or strings):
        return False
    array.check_size(1, location)
    return looks_encoded(bytes(array.first_row()[:4]))


def _facts(group: h5py.Group) -> dict[str, Any]:
    """The group's attributes, with those that robomimic and its kin store as JSON spread out among them."""
    facts = {}
    for name in group.attrs:
        if name == "model_file":  # A whole scene, as XML.
            continue
        value = group.attrs[name]
        facts[name] = value = as_text([value])[0] if isinstance(value, str | bytes) else value
        if name in ("env_args", "env_info", "problem_info", "ep_meta"):
            with suppress(TypeError, ValueError):
                inner = json.loads(value)
                facts |= inner | (entry(inner, "env_kwargs", dict) or {})
    return facts


def _robot(facts: dict[str, Any]) -> str | None:
    robots = entry(facts, "robots", list)
    return "+".join(map(str, robots)) if robots else entry(facts, "robots", str)


def _splits(file: h5py.File) -> dict[str, str]:
    """robomimic lists the names of held-out episodes under `mask`."""
    masks = [name for name in _HELD_OUT_MASKS if f"mask/{name}" in file]
    return {demo: name for name in masks for demo in as_text(np.ravel(file["mask"][name][()]))}


def _demos(file: h5py.File) -> list[str]:
    """The names of the groups under `data`."""
    if not _has_group(file, "data"):
        return []
    data = file["data"]
    return [name for name in data if _has_group(data, name)]


def _has_group(parent: h5py.Group, name: str) -> bool:
    link = parent.get(name, getlink=True)
    if isinstance(link, h5py.ExternalLink):
        raise ActuoError(
            f"{name!r} in {parent.file.filename} links to the file {link.filename!r}. Open that file, or "
            "its folder, instead."
        )
    return link is not None and isinstance(parent[name], h5py.Group)


def _natural(name: str) -> list[str]:
    """Sorts `demo_2` before `demo_10`."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    with reading(path), h5py.File(path, "r") as file:
        yield file
