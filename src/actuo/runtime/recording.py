"""Writes a run's episodes as a dataset, if one was asked for."""

import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from actuo.embodiment import Embodiment, split_parts
from actuo.runtime.terms import scatter

logger = logging.getLogger(__name__)

_STRETCH, _SLACK_S = 1.05, 0.1  # By which an episode may outlast its frames' timestamps.


class Recording:
    """However the run ends, the frames so far are saved."""

    def __init__(self, path: Path | None, robot: Embodiment) -> None:
        self._recorder, self._robot, self.saved = None, robot, 0
        self._frames, self._first_s, self._last_s = 0, 0.0, 0.0  # Of this episode, on the wall clock.
        if path is not None:
            from actuo.data.recording.recorder import Recorder

            cameras = tuple(replace(camera, box=None) for camera in robot.cameras)
            self._recorder = Recorder(path, embodiment=replace(robot, cameras=cameras, labels=()))

    def add(self, sensed: dict[str, Any], action: np.ndarray, subtask: str | None) -> None:
        if self._recorder:
            actions = scatter(self._robot.action, (v for _, v in split_parts(self._robot.action, action)))
            self._last_s = time.monotonic()
            if not self._frames:
                self._first_s = self._last_s
            frames, self._frames = self._frames, 0  # An episode that failed cannot be saved.
            self._recorder.add(sensed | actions | {"subtask": subtask})
            self._frames = frames + 1

    def cut(self) -> None:
        """Ends the episode."""
        if self._recorder and self._frames:
            frames, self._frames = self._frames, 0
            self._check_pace(self._recorder.save_episode(), frames)
            self.saved += 1

    def _check_pace(self, episode: int, frames: int) -> None:
        assert self._robot.fps
        stamped_s, real_s = (frames - 1) / self._robot.fps, self._last_s - self._first_s
        if real_s > _STRETCH * stamped_s + _SLACK_S:
            logger.warning(
                "Steps were missed, so recorded episode %d took %.1f s but plays in %.1f s. Train with "
                "--exclude %d. If encoding cannot keep up, record smaller pictures.",
                *(episode, real_s, stamped_s, episode),
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._recorder:
            with self._recorder:
                self.cut()
