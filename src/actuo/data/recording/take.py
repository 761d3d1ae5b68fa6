"""The episode that is being recorded."""

import math
from collections.abc import Mapping

import numpy as np

from actuo.data.recording.encoder import VideoEncoder
from actuo.data.recording.features import TEXT, Feature

_PIXELS_SAMPLED = 64  # Per frame, for a camera's statistics.


class Take:
    """Sends images to their encoders, and keeps the rest until the episode is saved."""

    def __init__(self, features: Mapping[str, Feature], encoders: Mapping[str, VideoEncoder]) -> None:
        self.features = features
        self.encoders = encoders
        self.prompts: list[str] = []
        self.subtasks: list[str | None] = []
        self.broken = False  # A frame reached only some of the columns and cameras.
        self._rows: dict[str, list[np.ndarray | str]] = {key: [] for key in features}
        self._random = np.random.default_rng(0)

    def __len__(self) -> int:
        return len(self.prompts)

    def add(self, values: Mapping[str, np.ndarray | str], prompt: str | None, subtask: str | None) -> None:
        """Text that is None stays as in the frame before."""
        self.broken = True
        for key, value in values.items():
            if key in self.encoders:
                assert isinstance(value, np.ndarray)
                self.encoders[key].add(value)
                places = self._random.random(_PIXELS_SAMPLED) * math.prod(value.shape[:2])
                value = value.reshape(-1, 3)[places.astype(np.intp)]
            self._rows[key].append(value)
        self.subtasks.append(self.subtasks[-1] if subtask is None and self.subtasks else subtask)
        self.prompts.append(prompt if prompt is not None else self.prompts[-1] if self.prompts else "")
        self.broken = False

    def finish(self) -> dict[str, np.ndarray]:
        """Completes the videos. Gives each column [frames, ...]; a camera's is a sample of its pixels."""
        for encoder in self.encoders.values():
            encoder.finish()
        return {
            key: np.array(rows, dtype=object if self.features[key].dtype == TEXT else None)
            for key, rows in self._rows.items()
        }

    def abandon(self) -> None:
        for encoder in self.encoders.values():
            encoder.abandon()
