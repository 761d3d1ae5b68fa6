"""Writes a run's episodes as a dataset, if one was asked for."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from actuo.embodiment import Embodiment, split_parts
from actuo.runtime.terms import scatter


class Recording:
    """However the run ends, the frames so far are saved."""

    def __init__(self, path: Path | None, robot: Embodiment) -> None:
        self._recorder, self._robot, self._has_frames, self.saved = None, robot, False, 0
        if path is not None:
            from actuo.data.recording.recorder import Recorder

            cameras = tuple(replace(camera, box=None) for camera in robot.cameras)
            self._recorder = Recorder(path, embodiment=replace(robot, cameras=cameras, labels=()))

    def add(self, sensed: dict[str, Any], action: np.ndarray, subtask: str | None) -> None:
        if self._recorder:
            actions = scatter(self._robot.action, (v for _, v in split_parts(self._robot.action, action)))
            self._has_frames = False  # An episode that failed cannot be saved.
            self._recorder.add(sensed | actions | {"subtask": subtask})
            self._has_frames = True

    def cut(self) -> None:
        """Ends the episode."""
        if self._recorder and self._has_frames:
            self._has_frames = False
            self._recorder.save_episode()
            self.saved += 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._recorder:
            with self._recorder:
                self.cut()
