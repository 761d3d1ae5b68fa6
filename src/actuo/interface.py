"""What callers see of a policy, whether it runs in this process or behind a socket."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from actuo.embodiment import Embodiment
from actuo.errors import ActuoError
from actuo.schema import from_plain

# The one key of a request that is a question, and no observation. No dataset has such a key.
ASK_KEY = "actuo/ask"
NO_ANSWERS = (
    "This policy cannot answer questions. Train rt2 or pi05 with image-text examples among its --data."
)


def is_address(source: object) -> bool:
    """Whether a policy's source is a server."""
    return str(source).startswith(("ws://", "wss://"))


def check_is_mapping(observation: object) -> None:
    if not isinstance(observation, Mapping):
        raise ActuoError(f"An observation is a dict of names to values, not {type(observation).__name__}.")


def answered(reply: dict[str, Any] | ActuoError) -> dict[str, Any]:
    if isinstance(reply, ActuoError):
        raise reply
    return reply


def blank_observation(embodiment: Embodiment, history: int, image_size: int) -> dict[str, Any]:
    observation: dict[str, Any] = {"embodiment": embodiment.name, "prompt": "warm up"}
    for camera in embodiment.cameras:
        observation[camera.key] = np.zeros((history, image_size, image_size, 3), dtype=np.uint8)
    for part in embodiment.state:
        values = observation.setdefault(
            part.key, np.zeros((history, embodiment.widths[part.key]), np.float32)
        )
        if part.rotation:
            values[:, part.columns] = part.from_matrix(np.eye(3))
    return observation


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

        To go on from a chunk that is still running, add `committed`: its next rows, which will run before
        the reply is back, at most `metadata["max_committed"]`; and `planned`: the rows after those.

        Where `metadata["subtasks"]` is true, the reply also has the `subtask` that the actions carry out. An
        observation that brings its own `subtask` is obeyed, and none is decoded.
        """

    def ask(self, image: np.ndarray, question: str) -> dict[str, Any]:
        """The `answer` to a question about a picture, and the `boxes` that it points out.

        A box is `{"label": ..., "box": [left, top, right, bottom]}`, in fractions of the picture.
        """
        if not self.metadata.get("answers"):
            raise ActuoError(NO_ANSWERS)
        return self.infer({ASK_KEY: {"image": image, "prompt": question}})

    def prepare(
        self, observation: Mapping[str, Any], *, seed: int | None = None, noise: np.ndarray | None = None
    ) -> Any:
        """Checks one request and readies it for `infer_prepared`.

        If the result has a true `is_slow`, a server runs it on a second thread, where no chunk waits for it.
        """
        return partial(self.infer, observation, seed=seed, noise=noise)

    def infer_prepared(self, requests: Sequence[Any]) -> list[dict[str, Any] | ActuoError]:
        """For each request its reply, or the reason why it has none. No request affects another."""
        replies: list[dict[str, Any] | ActuoError] = []
        for request in requests:
            try:
                replies.append(request())
            except ActuoError as error:
                replies.append(error)
        return replies

    def infer_batch(
        self, observations: Sequence[Mapping[str, Any]], seeds: Sequence[int]
    ) -> list[dict[str, Any]]:
        """One reply each. No reply depends on the others, beyond rounding."""
        requests = [self.prepare(item, seed=seed) for item, seed in zip(observations, seeds, strict=True)]
        return [answered(reply) for reply in self.infer_prepared(requests)]

    def warm_up(self, max_batch: int = 1) -> None:
        """Does now whatever would slow the first calls, for batches of up to `max_batch`."""
        self.check()

    def check(self) -> None:
        """Raises if the policy fails even on a blank observation."""
        for embodiment in self.embodiments.values():
            self.infer(self.blank_for(embodiment))

    def blank_for(self, embodiment: Embodiment) -> dict[str, Any]:
        """An observation that holds nothing, and that this policy takes."""
        blank = blank_observation(embodiment, self.metadata["history"], self.metadata["image_size"])
        known = self.metadata.get("wordings")  # A policy that lists them refuses any other prompt.
        return blank | {"prompt": known[0]} if known else blank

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


class BatchingPolicy(Policy):
    """Does its work in `prepare` and `infer_prepared`, of which a lone call is a batch of one."""

    def infer(
        self, observation: Mapping[str, Any], *, seed: int | None = None, noise: np.ndarray | None = None
    ) -> dict[str, Any]:
        return answered(self.infer_prepared([self.prepare(observation, seed=seed, noise=noise)])[0])
