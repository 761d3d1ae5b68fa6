"""Training batches. Each is a function of the seed and the step alone, so resuming needs no loader state."""

from collections.abc import Callable, Generator, Sequence
from functools import lru_cache

import numpy as np
import torch

from actuo.batch import Batch
from actuo.codec import Codec
from actuo.codec.reading import Readings
from actuo.data.frame_store import FrameStore
from actuo.data.parallel import map_ahead
from actuo.data.table import Table

# How often an optional camera is hidden, so that the model learns to do without it.
_CAMERA_DROPOUT = 0.2
# How often a sample's motion is shrunk towards standstill. Demonstrators seldom stop on their way, so a model
# that only saw them as they moved would not know how to set off again, and would dither where it halted.
_SLOWED_SHARE = 0.25
_BATCHES_AHEAD = 2


class Samples:
    """One dataset's frames as training samples."""

    def __init__(self, table: Table, codec: Codec, advance: Callable[[int], None] = lambda _: None) -> None:
        """`advance` is told how many more frames are ready."""
        self.table = table
        self._codec = codec
        cameras = codec.embodiment.cameras
        self._stores = [FrameStore(table.episodes, c.key, codec.shapes.image_size, advance) for c in cameras]
        self._dropout = _CAMERA_DROPOUT * np.array([camera.optional for camera in cameras], dtype=bool)

    @property
    def streams(self) -> bool:
        return any(store.streams for store in self._stores)

    def batch(self, rows: np.ndarray, generator: np.random.Generator) -> Batch:
        table, shapes = self.table, self._codec.shapes
        past = table.past(rows, shapes.history)
        future, real = table.future(rows, shapes.horizon)
        images = self._images(past)
        has_camera = table.has_camera[table.episode_of(rows)]
        has_camera &= generator.random(has_camera.shape) >= self._dropout
        prompts = [table.prompts[number] for number in table.prompt_numbers[rows].tolist()]
        observation = self._codec.encode(Readings(table.state[past], images, has_camera, prompts))
        if self._codec.motion is not None:
            chosen, speed = torch.from_numpy(generator.random((2, len(rows), 1, 1), dtype=np.float32))
            observation.state[:, :-1] *= torch.where(chosen < _SLOWED_SHARE, speed.square(), 1)
        actions = self._codec.encode_actions(table.actions[future], table.state[rows])
        rest, labels = self._codec.rest_after(actions[:, -1]), self._codec.encode_labels(table.labels[rows])
        return Batch(observation, actions, torch.from_numpy(real), rest, *labels)

    def _images(self, rows: np.ndarray) -> np.ndarray:
        """Rows [B, T] to uint8 [B, T, cameras, P, P, 3]."""
        if len(self._stores) == 1:  # A copy into fresh memory would cost more than reading the frames.
            return self._stores[0].take(rows)[:, :, None]
        size = self._codec.shapes.image_size
        images = np.empty((*rows.shape, len(self._stores), size, size, 3), np.uint8)
        for slot, store in enumerate(self._stores):
            images[:, :, slot] = store.take(rows)
        return images


class Loader:
    """Mixes datasets by weight. Each is read in shuffled epochs, and ranks get disjoint parts of a batch."""

    def __init__(
        self,
        datasets: Sequence[Samples],
        weights: Sequence[float],
        batch_size: int,
        seed: int,
        rank: int = 0,
        ranks: int = 1,
    ) -> None:
        self._datasets = datasets
        self._weights = weights
        self._batch_size = batch_size
        self._seed = seed
        self._rank = rank
        self._ranks = ranks
        self._order = lru_cache(maxsize=2 * len(datasets))(self._shuffle)

    def batch(self, step: int) -> Batch:
        generator = np.random.default_rng([self._seed, step, self._rank])
        pairs = zip(self._datasets, self.rows(step), strict=True)
        return Batch.concatenate([dataset.batch(rows, generator) for dataset, rows in pairs if len(rows)])

    def batches(self, steps: range, device: torch.device) -> Generator[Batch, None, None]:
        """The batch of each step. They are made ahead unless that only takes the cores from the model."""
        if device.type == "cpu" and not any(dataset.streams for dataset in self._datasets):
            return (self.batch(step) for step in steps)
        return map_ahead(self.batch, steps, threads=1, ahead=_BATCHES_AHEAD)

    def rows(self, step: int) -> list[np.ndarray]:
        """This rank's rows of each dataset."""
        before, after = self._drawn(step * self._batch_size), self._drawn((step + 1) * self._batch_size)
        shares, dealt = [], 0
        for number, (first, last) in enumerate(zip(before, after, strict=True)):
            positions = np.arange(first, last)[(self._rank - dealt) % self._ranks :: self._ranks]
            epochs, rows = np.divmod(positions, len(self._datasets[number].table))
            for epoch in np.unique(epochs).tolist():
                rows[epochs == epoch] = self._order(number, epoch)[rows[epochs == epoch]]
            shares.append(rows)
            dealt += last - first
        return shares

    def _drawn(self, total: int) -> list[int]:
        """How many of the first `total` samples come from each dataset. No count falls as `total` grows."""
        counts = []
        for number, weight in enumerate(self._weights):
            counts.append(int(total * (weight / sum(self._weights[number:]))))
            total -= counts[-1]
        return counts

    def _shuffle(self, number: int, epoch: int) -> np.ndarray:
        return np.random.default_rng([self._seed, number, epoch, 1]).permutation(
            len(self._datasets[number].table)
        )
