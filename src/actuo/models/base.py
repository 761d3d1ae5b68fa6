"""What the trainer and the policy need of any model."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torch import Tensor, nn

from actuo.batch import Batch, Observation, Shapes


class Model(nn.Module, ABC):
    Config: ClassVar[type]  # A frozen dataclass, stored in the checkpoint.

    def __init__(self, config: Any, shapes: Shapes) -> None:
        super().__init__()
        self.config = config
        self.shapes = shapes

    @abstractmethod
    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Named scalar terms, whose sum is minimised."""

    @abstractmethod
    def sample(self, observation: Observation, noise: Tensor) -> Tensor:
        """A chunk [B, H, A]. All randomness comes in through `noise`, unit normal [B, noise_draws, H, A]."""

    @property
    def noise_draws(self) -> int:
        return 1

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The loss, under the name that torch's parallel wrappers hook."""
        return self.loss(batch)
