"""HDF5: robomimic and LIBERO (episodes are groups under `data`) and ALOHA (each file is an episode)."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import mode
from typing import Any

import h5py
import numpy as np

from actuo.data.dataset import Columns, Dataset, Episode, FrameSource
from actuo.data.formats.columns import INSTRUCTION_NAMES, add_prompt, as_column, as_text, too_wide
from actuo.data.formats.metadata import entry, rate
from actuo.data.frames import ArrayFrames, EncodedFrames, looks_encoded, looks_like_images
from actuo.data.stored import check_array_size, file_digest, key_of, reading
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
                found += _find(file_path, file["data"][name], name, facts, splits.get(name, "train"))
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
            columns.unread = {f"the group {key!r}" for key in file[self.group] if key.startswith(_NEXT)}
            for key in self.keys:
                array = file[self.group][key]
                if key in INSTRUCTION_NAMES and array.size == 1 and array.dtype.kind in "SO":
                    instruction = as_text(np.ravel(array[()]))[0]
                elif array.shape[:1] != (self.length,):
                    columns.left_out[key] = (
                        f"it has shape {array.shape} in {self.path}, for {self.length} frames."
                    )
                elif problem := too_wide(array.shape) or _never_written(array):
                    columns.left_out[key] = problem
                else:
                    _check_size(array, array.nbytes, f"{key!r} in {self.path}")
                    columns[key] = as_column(array[()])
        add_prompt(columns, self.length, instruction)
        return columns


@dataclass(frozen=True)
class _Rows:
    """An array that opens its file for each read: that is quick, and leaves no file open or locked."""

    path: Path
    name: str
    shape: tuple[int, ...]

    def __getitem__(self, rows: slice) -> np.ndarray:
        with _opened(self.path) as file:
            return file[self.name][rows]

    def encoded(self, start: int, stop: int) -> Iterator[bytes]:
        with _opened(self.path) as file:
            array = file[self.name]
            for row in range(start, stop):
                yield bytes(array[row])  # A decoder ignores the padding after an image's end.

    def key(self) -> str:
        return key_of(file_digest(self.path), self.name)


def _find(path: Path, group: h5py.Group, name: str, facts: dict[str, Any], split: str) -> list[_Found]:
    """The episode in `group`, unless it is empty. Links to other files are not followed."""
    names: list[str] = []
    group.visit(names.append)
    members = {key: group[key] for key in names if not key.startswith(_NEXT)}
    arrays = {
        key: array
        for key, array in members.items()
        if isinstance(array, h5py.Dataset) and array.shape is not None
    }
    lengths = {key: array.shape[0] for key, array in arrays.items() if array.shape}
    if not lengths and group.name == "/":
        raise ActuoError(
            f"{path} holds neither groups under `data` (robomimic) nor arrays of frames (ALOHA)."
        )
    length = lengths.get("actions", lengths.get("action", mode(lengths.values()) if lengths else 0))
    if length == 0:
        logger.warning("%s in %s has no frames, and is left out.", name, path)
        return []
    cameras, unwritten = {}, []
    for key, array in arrays.items():
        if array.external or array.is_virtual:
            raise ActuoError(f"{key!r} in {path} is stored in other files. Copy its values into this one.")
        if looks_like_images(array.shape) and _never_written(array):
            unwritten.append(key)
        elif looks_like_images(array.shape) or _holds_encoded(key, array):
            # ALOHA's recorder, which writes `compress_len`, hands RGB to an encoder that expects BGR.
            cameras[key] = _camera(path, array, length, swapped="compress_len" in arrays)
    facts = facts | _facts(group)
    instruction = next((text for key in INSTRUCTION_NAMES if (text := entry(facts, key, str))), "")
    keys = tuple(key for key in arrays if key not in (*cameras, *unwritten, "compress_len"))
    number = int((re.findall(r"\d+", name) or [-1])[-1])
    return [_Found(path, group.name, number, length, keys, cameras, tuple(unwritten), instruction, split)]


def _camera(path: Path, array: h5py.Dataset, length: int, swapped: bool) -> FrameSource:
    rows, location = _Rows(path, array.name, array.shape), f"{array.name} in {path}"
    _check_size(array, 0, location)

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


def _holds_encoded(key: str, array: h5py.Dataset) -> bool:
    """Whether each row is a JPEG or PNG: padded to one length, or as a string of its own length."""
    padded = array.ndim == 2 and array.dtype == np.uint8
    if "depth" in key or not array.size or not (padded or (array.ndim == 1 and array.dtype.kind in "SO")):
        return False
    _check_size(array, array.nbytes // len(array), f"{array.name} in {array.file.filename}")
    return looks_encoded(bytes(array[0][:4]))


def _never_written(array: h5py.Dataset) -> str | None:
    """A recorder that died after creating an array leaves one that reads as zeros."""
    return None if array.id.get_storage_size() else f"it was never written in {array.file.filename}."


def _check_size(array: h5py.Dataset, wanted: int, location: str) -> None:
    chunk = int(np.prod(array.chunks or 0)) * array.dtype.itemsize
    check_array_size(max(wanted, chunk), location)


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
    return [name for name in file["data"] if _has_group(file["data"], name)]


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
