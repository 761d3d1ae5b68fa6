"""Diffusion Policy's zarr replay buffer: `data/<key>` arrays over all frames, cut by `meta/episode_ends`."""

import itertools
import logging
import re
import warnings
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore, ZipStore

from actuo.data.dataset import Columns, Dataset, Episode
from actuo.data.formats.columns import add_prompt, as_column, too_wide
from actuo.data.formats.metadata import rate
from actuo.data.formats.zarr_array import StoredArray
from actuo.data.frames import ArrayFrames, looks_like_images
from actuo.data.stored import once, reading
from actuo.errors import ActuoError

_ENDS = re.compile(r"(.*)meta/episode_ends/(\.zarray|zarr\.json)")

logger = logging.getLogger(__name__)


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


def _open(path: Path) -> tuple[zarr.Group, Callable[[Any], StoredArray]]:
    if path.is_dir():
        root = zarr.open_group(LocalStore(path, read_only=True), mode="r", use_consolidated=False)
        return root, lambda array: StoredArray(array, path, lambda name: (path / name).is_file())
    with zipfile.ZipFile(path) as archive:
        names = set(archive.namelist())
    # Zipping the folder, rather than its contents, puts its name before every entry.
    prefixes = [match[1] for name in names if (match := _ENDS.fullmatch(name))]
    if len(prefixes) != 1:
        raise ActuoError(f"{path} holds {len(prefixes)} zarr replay buffers, not one. Unzip it.")
    root = zarr.open_group(ZipStore(path, mode="r"), path=prefixes[0], mode="r", use_consolidated=False)
    return root, lambda array: StoredArray(array, path, names.__contains__)


def _load(tables: dict[str, StoredArray], total: int) -> dict[str, tuple[np.ndarray, bool]]:
    """Each narrow array whole, and whether it has gaps. That is far quicker than a read per episode."""
    loaded = {}
    for key, table in tables.items():
        if not too_wide(table.shape):
            table.check_size(total)
            if gap := table.gap(0, total):
                logger.warning("%r is left out of some episodes: %s", key, gap)
            with reading(table.location):
                loaded[key] = as_column(np.asarray(table.array[:total])), bool(gap)
    return loaded
