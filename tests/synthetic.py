"""Small made-up datasets, batches and runs."""

import sys
from pathlib import Path

import numpy as np
import torch
import zarr

from actuo.batch import Batch, Observation, Shapes
from actuo.cli import main
from actuo.codec import Codec
from actuo.data.dataset import Dataset, Episode
from actuo.data.describe import describe
from actuo.data.table import Table

ACTUO = [sys.executable, "-m", "actuo"]


def run(*arguments):
    main([str(argument) for argument in arguments])


def write_zarr(path, episodes):
    """Each episode is a dict of arrays [frames, ...]."""
    root = zarr.open_group(path, mode="w", zarr_format=2)
    data, meta = root.create_group("data"), root.create_group("meta")
    for key in episodes[0]:
        data[key] = np.concatenate([episode[key] for episode in episodes])
    meta["episode_ends"] = np.cumsum([len(episode["action"]) for episode in episodes])
    return path


def random_episodes(count=6, frames=12, state=3, action=2, cameras=(), offset=0.0, seed=0):
    generator = np.random.default_rng(seed)
    return [
        {
            "state": generator.random((frames, state), dtype=np.float32),
            "action": generator.random((frames, action), dtype=np.float32) + offset,
            **{key: generator.integers(256, size=(frames, 24, 32, 3), dtype=np.uint8) for key in cameras},
        }
        for _ in range(count)
    ]


def fit_codec(embodiment, episodes, scaling="standard", horizon=3, history=1, features=(16, 16)):
    """A codec fitted to episodes, each a dict of columns."""
    listed = [Episode(i, len(e["action"]), lambda e=e: e, {}) for i, e in enumerate(episodes)]
    embodiment = describe(Dataset(Path("memory"), "memory", listed), embodiment)
    shapes = Shapes(*features, cameras=0, history=history, horizon=horizon, image_size=16)
    return Codec.fit(Table(listed, embodiment), embodiment, shapes, scaling)


def random_batch(shapes, size=3):
    """All samples but the first lack a state feature, a camera, an action feature and the last step."""
    generator = torch.Generator().manual_seed(0)

    def mask(width):
        return torch.arange(width) < torch.tensor([width] + [width - 1] * (size - 1))[:, None]

    image = (size, shapes.history, shapes.cameras, shapes.image_size, shapes.image_size, 3)
    observation = Observation(
        state=torch.randn(size, shapes.history, shapes.state, generator=generator),
        state_mask=mask(shapes.state),
        images=torch.randint(256, image, generator=generator, dtype=torch.uint8),
        camera_mask=mask(shapes.cameras),
        prompt=torch.randint(1, 257, (size, 9), generator=generator) * mask(9),
        tags=torch.zeros(size, 2, dtype=torch.int64),
        action_mask=mask(shapes.action),
    )
    actions = torch.randn(size, shapes.horizon, shapes.action, generator=generator)
    return Batch(observation, actions, mask(shapes.horizon), actions[:, 0])
