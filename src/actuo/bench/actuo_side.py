"""Actuo's side of the cases on data. Imports are outside every timing."""

import re
import sys
import time
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from actuo.bench import footage
from actuo.data.describe import describe
from actuo.data.formats import open_dataset
from actuo.data.table import Table


def load(
    path: str,
    frames: int,
    history: int,
    horizon: int,
    size: int,
    batch_size: int,
    whole_pass: bool = True,
    seconds: float = 0.0,
    **_keys: object,
) -> dict[str, Any]:
    """Does what training does up to the model: one pass over the first `frames`, then `seconds` more."""
    import torch

    from actuo.batch import Shapes
    from actuo.codec import Codec, geometry
    from actuo.training.loader import Loader
    from actuo.training.samples import Samples

    import_module("actuo.data.formats.lerobot")
    began = time.perf_counter()
    dataset = open_dataset(path)
    robot = describe(dataset)
    count = int(np.cumsum([len(episode) for episode in dataset.episodes]).searchsorted(frames)) + 1
    table = Table(dataset.episodes[:count], robot)
    widths = geometry.state_width(robot), geometry.action_width(robot)
    shapes = Shapes(*widths, len(robot.cameras), history, horizon, size)
    samples = Samples(table, Codec.fit(table, robot, shapes, "standard"))
    loader = Loader([samples], [1.0], batch_size, seed=0)
    with closing(loader.batches(range(sys.maxsize), torch.device("cpu"))) as batches:
        for _ in range(-(-frames // batch_size) if whole_pass else 1):
            next(batches)
        passed, drawn = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - passed) < seconds:
            drawn += len(next(batches).actions)
    rate = drawn / elapsed if drawn else None
    return {"pass_s": passed - began, "rate": rate, "streams": samples.streams, "peak_mb": _peak_mb()}


def record(path: str, pictures: str, length: int) -> dict[str, Any]:
    frames = np.load(pictures)
    began = time.perf_counter()
    footage.record(Path(path), (frames[first : first + length] for first in range(0, len(frames), length)))
    return {"seconds": time.perf_counter() - began}


def _peak_mb() -> float | None:
    """On Linux. `getrusage` would not do, as it starts from the peak of the parent process."""
    if sys.platform != "linux":
        return None
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
