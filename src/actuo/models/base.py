"""What the trainer and the policy need of any model."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torch import Tensor, nn

from actuo.batch import Batch, Observation, Shapes
from actuo.models.continuation import Committed


class Model(nn.Module, ABC):
    Config: ClassVar[type]  # A frozen dataclass, stored in the checkpoint.
    untrained: frozenset[str] = frozenset()  # The tensors that a run begins with at random.

    def __init__(self, config: Any, shapes: Shapes) -> None:
        super().__init__()
        self.config = config
        self.shapes = shapes

    @abstractmethod
    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Named scalar terms, whose sum is minimised."""

    def loss_sizes(self, batch: Batch) -> dict[str, Tensor]:
        """What each term is a mean over, for a batch taken in parts. Those not named are over its samples."""
        return {}

    def sample(self, observation: Observation, noise: Tensor) -> Tensor:
        """A chunk [B, H, A]. All randomness comes in through `noise`, unit normal [B, noise_draws, H, A]."""
        raise TypeError(f"{type(self).__name__} gives its actions as tokens: see `actuo.nn.decoding`.")

    @property
    def decodes_actions(self) -> bool:
        """Whether its actions are decoded token by token, and do not come from `sample`."""
        return False

    @property
    def noise_shape(self) -> tuple[int, int]:
        """Of one draw. It has more steps than the result where the network's chunk begins in the past."""
        return self.shapes.horizon, self.shapes.action

    @property
    def noise_draws(self) -> int:
        return 1

    @property
    def max_committed(self) -> int | None:
        """The most committed steps that training shows the model: 0 if it needs guiding, None if it can't."""
        most = getattr(self.config, "max_committed", None)
        return None if most is None else min(most, self.shapes.horizon // 2)

    def precompute(self) -> None:
        """Called once the weights are final, to work out whatever sampling needs of them alone."""

    def trim(self, observation: Observation) -> Observation:
        """Called on the host before `sample`, to drop what would only be masked."""
        return observation

    def continuation(self, observation: Observation) -> tuple[Committed | None, Observation | None]:
        """The steps to show the network if it was trained on such, or else the observation to guide by."""
        if self.max_committed:
            return Committed.of(observation), None
        return None, None if observation.previous is None else observation

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The loss, under the name that torch's parallel wrappers hook."""
        return self.loss(batch)
