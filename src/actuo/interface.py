"""What callers see of a policy, whether it runs in this process or behind a socket."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from actuo.embodiment import Embodiment
from actuo.errors import ActuoError
from actuo.schema import from_plain


def check_is_mapping(observation: object) -> None:
    if not isinstance(observation, Mapping):
        raise ActuoError(f"An observation is a dict of names to values, not {type(observation).__name__}.")


class Policy(ABC):
    """Keeps no state between calls: the caller holds the history."""

    metadata: dict[str, Any]

    @abstractmethod
    def infer(
        self, observation: Mapping[str, Any], *, seed: int | None = None, noise: np.ndarray | None = None
    ) -> dict[str, Any]:
        """The reply's `actions` are float32 [horizon, dimensions] in robot units; row 0 is for now.

        `observation` has the training data's keys; others are ignored. The same `seed` gives the same
        chunk. `noise`, of `metadata["noise_shape"]`, is the unit normal draw that sampling starts from.
        """

    def infer_batch(
        self, observations: Sequence[Mapping[str, Any]], seeds: Sequence[int]
    ) -> list[dict[str, Any]]:
        """One reply each. No reply depends on the others, beyond rounding."""
        return [self.infer(item, seed=seed) for item, seed in zip(observations, seeds, strict=True)]

    @property
    def embodiments(self) -> dict[str, Embodiment]:
        """The robots that this policy drives, by name."""
        if "embodiments" not in self.metadata:
            raise ActuoError("This policy does not describe its robot. Serve it with `actuo serve`.")
        described = self.metadata["embodiments"].items()
        return {name: from_plain(Embodiment, entries, f"embodiment {name}") for name, entries in described}

    def reset(self) -> None:  # noqa: B027
        """There is nothing to reset; openpi's robot code calls this between episodes."""

    def close(self) -> None:  # noqa: B027
        """Releases the connection, if there is one."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
