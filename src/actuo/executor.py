"""The caller's side of a stateless policy: the recent frames, and the actions still to run."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np


class History:
    """The last few frames, which are one control step apart however rarely the policy is called."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._frames: deque[Mapping[str, Any]] = deque(maxlen=length)

    def add(self, frame: Mapping[str, Any]) -> None:
        """The first frame also stands for those before it, as in training."""
        # Copies, since drivers and simulators reuse their buffers.
        frame = {
            key: value.copy() if isinstance(value, np.ndarray) else value for key, value in frame.items()
        }
        self._frames.extend([frame] * (1 if self._frames else self._length))

    def observation(self) -> dict[str, Any]:
        """Arrays stacked oldest first if there are several frames; text is the newest frame's."""
        newest = dict(self._frames[-1])
        if self._length == 1:
            return newest
        arrays = [key for key, value in newest.items() if not isinstance(value, str)]
        return newest | {key: np.stack([frame[key] for frame in self._frames]) for key in arrays}


class ChunkExecutor:
    """Runs the first `execute` steps of each chunk, then needs the next."""

    def __init__(self, history: int, execute: int) -> None:
        self.history = History(history)
        self._execute = execute
        self._pending: deque[np.ndarray] = deque()

    @property
    def needs_chunk(self) -> bool:
        return not self._pending

    def accept(self, chunk: np.ndarray) -> None:
        self._pending = deque(chunk[: self._execute])

    def next_action(self) -> np.ndarray:
        return self._pending.popleft()
