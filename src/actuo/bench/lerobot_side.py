"""LeRobot's side of the cases on data, run in its own environment. Imports are outside every timing."""

import json
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchcodec.decoders  # noqa: F401  LeRobot would import it while being timed.
from lerobot.datasets import video_utils
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torch.utils.data import DataLoader, Subset

from actuo.parallel import cores

CORES = cores()
_TRIAL_BATCH = 8  # Small, so that a short trial ends on time.


def load(
    path: str,
    frames: int,
    observed: list[str],
    predicted: list[str],
    history: int,
    horizon: int,
    size: int,
    batch_size: int,
    trial_s: float = 0.0,
) -> dict[str, Any]:
    """One shuffled pass over the first `frames`, with the settings that won trials of `trial_s` each."""
    fps = json.loads(Path(path, "meta", "info.json").read_bytes())["fps"]
    # A lone frame is asked for without a window, which is LeRobot's faster path.
    windows = {key: [step / fps for step in range(1 - history, 1)] for key in observed if history > 1}
    windows |= {key: [step / fps for step in range(horizon)] for key in predicted}

    def open_loader(backend: str, workers: int, batch: int) -> DataLoader:
        video_utils._default_decoder_cache.clear()  # A decoder does not survive the fork of a worker.
        dataset = LeRobotDataset(
            "local/bench",
            root=path,
            delta_timestamps=windows,
            image_transforms=partial(_resize, size),
            video_backend=backend,
            return_uint8=True,
        )
        return DataLoader(Subset(dataset, range(frames)), batch, shuffle=True, num_workers=workers)

    rates: dict[tuple[str, int], float] = {}

    def trial(setting: tuple[str, int]) -> float:
        if setting not in rates:
            rates[setting] = _trial_rate(open_loader(*setting, _TRIAL_BATCH), trial_s)
        return rates[setting]

    backend, workers = "torchcodec", CORES
    if trial_s:
        backend, _ = max([("torchcodec", CORES), ("pyav", CORES)], key=trial)
        _, workers = max([(backend, count) for count in (CORES, CORES + 1, 2 * CORES, 0)], key=trial)
    began = time.perf_counter()
    loader = open_loader(backend, workers, batch_size)
    opened = time.perf_counter()
    for _ in loader:
        ended = time.perf_counter()
    # The pass includes the start of the workers, so a trial may show the steady rate better.
    rate = max([frames / (ended - opened), *rates.values()])
    return {"pass_s": ended - began, "rate": rate, "backend": backend, "workers": workers}


def _trial_rate(loader: DataLoader, seconds: float) -> float:
    """Workers finish their batches at about the same time, so only whole rounds after the first count."""
    rounds, workers = [], max(1, loader.num_workers)
    for number, _ in enumerate(loader, 1):
        if number % workers == 0:
            rounds.append(time.perf_counter())
            if rounds[-1] - rounds[0] > seconds:
                break
    return (len(rounds) - 1) * workers * _TRIAL_BATCH / (rounds[-1] - rounds[0]) if len(rounds) > 2 else 0.0


def _resize(size: int, images: torch.Tensor) -> torch.Tensor:
    """uint8 [..., 3, H, W] to the picture's size in Actuo. The padding to a square is spared."""
    shape = [max(1, side * size // max(images.shape[-2:])) for side in images.shape[-2:]]
    if list(images.shape[-2:]) == shape:
        return images
    batch = images.reshape(-1, *images.shape[-3:])
    scaled = torch.nn.functional.interpolate(batch, shape, mode="bilinear", antialias=True)
    return scaled.reshape(*images.shape[:-2], *shape)


def record(path: str, pictures: str, length: int, fps: int, mode: str) -> dict[str, Any]:
    frames, generator = np.load(pictures), np.random.default_rng(0)
    vector = {"dtype": "float32", "shape": (6,), "names": None}
    camera = {"dtype": "video", "shape": frames.shape[1:], "names": ["height", "width", "channels"]}
    features = {"observation.images.top": camera, "observation.state": vector, "action": dict(vector)}
    options = {
        "default": {"image_writer_threads": 4},  # As lerobot-record has.
        # With its usual short queue, the streaming encoder drops the frames that it cannot keep up with.
        "streaming": {"streaming_encoding": True, "encoder_queue_maxsize": length + 1},
    }[mode]
    began = time.perf_counter()
    dataset = LeRobotDataset.create("local/bench", fps, features, root=path, **options)
    for first in range(0, len(frames), length):
        for picture in frames[first : first + length]:
            state, action = generator.random((2, 6), dtype=np.float32)
            frame = {"observation.images.top": picture, "observation.state": state, "action": action}
            dataset.add_frame(frame | {"task": "move"})
        dataset.save_episode()
    dataset.finalize()
    return {"seconds": time.perf_counter() - began}
