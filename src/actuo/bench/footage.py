"""The datasets that are measured: the user's, or made-up ones."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
from PIL import Image

from actuo.data.dataset import Dataset
from actuo.data.describe import describe
from actuo.data.formats import open_dataset
from actuo.data.recording.recorder import Recorder
from actuo.embodiment import Embodiment
from actuo.errors import ActuoError

MADE_UP = ((96, 96, 30), (480, 640, 10))  # Height, width and episodes.
FPS = 30
_MADE_UP_LENGTH = 100
_MAX_FRAMES = 10_000  # Of a larger dataset only the first episodes are read, which bounds a run's time.


@dataclass(frozen=True, eq=False)
class Footage:
    label: str
    dataset: Dataset
    embodiment: Embodiment
    episodes: int  # How many are measured, from the first on.
    frame_bytes: int  # Of the first camera, decoded.

    @property
    def frames(self) -> int:
        return sum(map(len, self.dataset.episodes[: self.episodes]))

    def pictures(self, count: int) -> np.ndarray:
        """The first camera's first frames: uint8 [at most `count`, H, W, 3]."""
        return np.stack(list(islice(_pictures(self.dataset, self.embodiment), count)))


def open_footage(location: str | Path, name: str | None = None) -> Footage:
    dataset = open_dataset(location)
    embodiment = describe(dataset)
    first = next(_pictures(dataset, embodiment), None) if embodiment.cameras else None
    if first is None:
        raise ActuoError(f"{location} has no camera, so there is no decoding to measure. Give other --data.")
    ends = np.cumsum([len(episode) for episode in dataset.episodes])
    episodes = max(1, int(ends.searchsorted(_MAX_FRAMES, side="right")))
    label = f"{name or dataset.name} {first.shape[1]}x{first.shape[0]}"
    return Footage(label, dataset, embodiment, episodes, first.nbytes)


def make_up(folder: Path, height: int, width: int, episodes: int) -> Footage:
    """A camera that drifts over a scene with detail at several scales."""
    generator = np.random.default_rng(0)
    scene = np.zeros((2 * height, 2 * width, 3), dtype=np.uint8)
    for cell, contrast in ((64, 190), (16, 45), (2, 20)):  # Pixels, and grey levels that sum to 255.
        noise = generator.integers(contrast, size=(2 * height // cell, 2 * width // cell, 3), dtype=np.uint8)
        scene += np.asarray(Image.fromarray(noise).resize(scene.shape[1::-1], Image.Resampling.BILINEAR))

    def drift() -> Iterator[np.ndarray]:
        angles = generator.uniform(0, 2 * np.pi, 2) + np.arange(_MADE_UP_LENGTH)[:, None] * [0.02, 0.013]
        for top, left in ((1 + np.sin(angles)) / 2 * [height, width]).astype(int):
            yield scene[top : top + height, left : left + width]

    record(folder, (drift() for _ in range(episodes)))
    return open_footage(folder, "made-up")


def record(folder: Path, episodes: Iterable[Iterable[np.ndarray]]) -> None:
    """Writes each episode's pictures beside a random state and action, as `lerobot_side.record` does."""
    generator = np.random.default_rng(0)
    with Recorder(folder, fps=FPS) as recorder:
        for pictures in episodes:
            for picture in pictures:
                state, action = generator.random((2, 6), dtype=np.float32)
                frame = {"observation.images.top": picture, "observation.state": state, "action": action}
                recorder.add(frame | {"prompt": "move"})
            recorder.save_episode()


def _pictures(dataset: Dataset, embodiment: Embodiment) -> Iterator[np.ndarray]:
    key = embodiment.cameras[0].key
    return chain.from_iterable(e.cameras[key].read(0, len(e)) for e in dataset.episodes if key in e.cameras)
