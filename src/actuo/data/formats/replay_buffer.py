"""Diffusion Policy's zarr replay buffer: `data/<key>` arrays over all frames, cut by `meta/episode_ends`."""

from functools import cache, partial
from pathlib import Path

import numpy as np
import zarr

from actuo.data.dataset import Dataset, Episode
from actuo.data.frames import ArrayFrames, looks_like_images
from actuo.errors import ActuoError


def read_replay_buffer(path: Path) -> Dataset:
    try:
        ends = np.asarray(zarr.open_array(path / "meta" / "episode_ends", mode="r")[:])
        arrays = dict(sorted(zarr.open_group(path / "data", mode="r").arrays()))
    except (KeyError, OSError, RuntimeError, ValueError) as error:
        raise ActuoError(f"{path} needs a `data` group and a `meta/episode_ends` array: {error}") from error
    if ends.ndim != 1 or np.any(np.diff(ends, prepend=0) <= 0):
        raise ActuoError(f"meta/episode_ends in {path} must be a list of rising frame counts.")
    for key, array in arrays.items():
        if len(ends) and array.shape[:1] < (ends[-1],):
            raise ActuoError(
                f"data/{key} in {path} has shape {array.shape}, but there are {ends[-1]} frames."
            )
    cameras = [key for key, array in arrays.items() if looks_like_images(array.shape)]

    @cache
    def tables() -> dict[str, np.ndarray]:
        try:
            return {key: np.asarray(array[:]) for key, array in arrays.items() if array.ndim <= 3}
        except (OSError, RuntimeError, ValueError) as error:
            raise ActuoError(f"Cannot read the arrays in {path}: {error}") from error

    def columns(start: int, end: int) -> dict[str, np.ndarray]:
        return {key: table[start:end] for key, table in tables().items()}

    episodes = [
        Episode(
            index,
            end - start,
            partial(columns, start, end),
            {key: ArrayFrames(arrays[key], start, f"{path}/data/{key}") for key in cameras},
        )
        for index, (start, end) in enumerate(zip([0, *ends.tolist()], ends.tolist(), strict=False))
    ]
    return Dataset(path, "zarr", episodes)
