"""Scalars for TensorBoard."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

from torch.utils.tensorboard import SummaryWriter


class Curves:
    def __init__(self, folder: Path | None, done: int) -> None:
        """Writes nothing without a `folder`. A cut run's points after step `done` are dropped."""
        self._writer = SummaryWriter(str(folder), purge_step=done + 1, flush_secs=10) if folder else None

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        if self._writer:
            for name, value in scalars.items():
                self._writer.add_scalar(name, value, step)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._writer:
            self._writer.close()
