"""What callers ask for, checked and in model space."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from actuo.batch import Observation
from actuo.codec import Codec
from actuo.codec.running import Running
from actuo.errors import ActuoError

T = TypeVar("T")


@dataclass(frozen=True)
class Question:
    """A prompt that is answered with words and boxes."""

    observation: Observation
    picture: tuple[int, int] = (1, 1)  # The height and width, as it was given, of the one that boxes lie on.
    is_slow = True


@dataclass(frozen=True)
class Request:
    """For a chunk of actions."""

    codec: Codec
    state: np.ndarray  # [1, state size] in robot units, which relative actions start from.
    observation: Observation
    noise: np.ndarray  # [draws, H, A]
    running: Running | None
    said: Mapping[str, Any]  # What the reply has besides actions, such as the subtask.
    planning: Question | None  # Asks for the subtask, if that is still to be decoded.
    prepare_s: float

    @property
    def is_slow(self) -> bool:
        return self.planning is not None

    def reply(self, chunk: np.ndarray) -> dict[str, Any]:
        """From a chunk [H, A] in model space."""
        if not np.isfinite(chunk).all():
            raise ActuoError("The model gave actions that are not finite. Check the observation's units.")
        if self.running is None:
            return {"actions": self.codec.decode_actions(chunk[None], self.state)[0], **self.said}
        assert self.observation.previous is not None
        committed, count = self.running.committed, len(self.running.committed)
        # In model space too, so that angles and rotations go on from the committed ones without a jump.
        chunk = np.concatenate([self.observation.previous[0, :count], chunk[count:]])
        later = self.codec.decode_actions(chunk[None], self.state)[0, count:]
        return {"actions": np.concatenate([committed, later]), **self.said}


def attempt(work: Callable[..., T], *arguments: Any) -> T | ActuoError:
    """One request's fault is its own reply, and spoils no other in the batch."""
    try:
        return work(*arguments)
    except ActuoError as error:
        return error
