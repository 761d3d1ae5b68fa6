"""Training batches. Each is a function of the seed and the step alone, so resuming needs no loader state."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from actuo.batch import Batch, Tensors, pad_length
from actuo.parallel import cores, map_ahead
from actuo.training.samples import Frames, Samples, SubtaskSamples, TextSamples

_BATCHES_AHEAD = 2  # For each thread.
_GPU_FEEDERS = 3  # Threads. More would only queue for the interpreter's lock.
_KEPT_IMAGE_BYTES = 4 << 30  # The most that is held in memory for a GPU, by all processes together.
_TEXT_BUCKET = 16  # On CUDA, texts are padded to a multiple of this, so that few shapes need a graph.


class Loader:
    """Mixes datasets by weight. Each is read in shuffled epochs, and ranks get disjoint parts of a batch."""

    def __init__(
        self,
        datasets: Sequence[Samples | SubtaskSamples | TextSamples],
        weights: Sequence[float],
        batch_size: int,
        seed: int,
        rank: int = 0,
        ranks: int = 1,
        exchanges: Mapping[str, "Loader"] | None = None,
        cameras: list[int] | None = None,
    ) -> None:
        """`exchanges` fill those entries of each batch. `cameras` are the slots to keep, where not all."""
        self._exchanges = exchanges or {}
        self._seen = cameras
        self._datasets = datasets
        self._weights = weights
        self._batch_size = batch_size
        self._seed = seed
        self._rank = rank
        self._ranks = ranks
        self._order = lru_cache(maxsize=2 * len(datasets))(self._shuffle)

    @property
    def streams(self) -> bool:
        return any(part.streams for part in (*self._datasets, *self._exchanges.values()))

    def batch(self, step: int) -> Any:
        """A `Batch`, or an `Exchange` from datasets that give those."""
        generator = np.random.default_rng([self._seed, step, self._rank])
        pairs = zip(self._datasets, self.rows(step), strict=True)
        parts: list[Any] = [dataset.batch(rows, generator) for dataset, rows in pairs if len(rows)]
        whole = type(parts[0]).concatenate(parts)
        if self._seen is not None:
            whole = replace(whole, observation=whole.observation.through(self._seen))
        return replace(whole, **{name: loader.batch(step) for name, loader in self._exchanges.items()})

    def batches(self, steps: range, device: torch.device) -> Generator[Batch, None, None]:
        """The batch of each step. They are made ahead unless that only takes the cores from the model."""
        if device.type == "cpu" and not self.streams:
            return (self.batch(step) for step in steps)
        if device.type != "cuda":
            return map_ahead(self.batch, steps, threads=1, ahead=_BATCHES_AHEAD)

        self.keep_images(_KEPT_IMAGE_BYTES // self._ranks)

        def pinned(step: int) -> Batch:  # So that the training loop only has to start the copy.
            with torch.cuda.device(device):
                return _bucketed(self.batch(step)).map(
                    lambda t: t.contiguous().pin_memory() if t.numel() else t
                )

        threads = min(_GPU_FEEDERS, cores())
        return map_ahead(pinned, steps, threads, ahead=_BATCHES_AHEAD * threads)

    def keep_images(self, most_bytes: int) -> None:
        """If all fit. A small model's step on a GPU takes less time than reading its batch from files."""
        datasets = [dataset for dataset in self._datasets if isinstance(dataset, Frames)]
        if 0 < sum(dataset.image_bytes for dataset in datasets) <= most_bytes:
            for dataset in datasets:
                dataset.keep_images()

    def rows(self, step: int) -> list[np.ndarray]:
        """This rank's rows of each dataset."""
        before, after = self._drawn(step * self._batch_size), self._drawn((step + 1) * self._batch_size)
        shares, dealt = [], 0
        for number, (first, last) in enumerate(zip(before, after, strict=True)):
            positions = np.arange(first, last)[(self._rank - dealt) % self._ranks :: self._ranks]
            epochs, rows = np.divmod(positions, len(self._datasets[number]))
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
        return np.random.default_rng([self._seed, number, epoch, 1]).permutation(len(self._datasets[number]))


def _bucketed(group: Any) -> Any:
    def padded(name: str, entry: Any) -> Any:
        if isinstance(entry, Tensor) and name in ("prompt", "tokens", "answer"):
            return pad_length(entry, entry.shape[1] + -entry.shape[1] % _TEXT_BUCKET)
        return _bucketed(entry) if isinstance(entry, Tensors) else entry

    return type(group)(**{name: padded(name, entry) for name, entry in vars(group).items()})
