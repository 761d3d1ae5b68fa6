"""Which subtask comes when. Labels are read only as a new thing's turn comes, before the arm hides it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from actuo.codec.reading import read_array, read_text
from actuo.errors import ActuoError
from actuo.grounding.high_level import HighLevel
from actuo.grounding.phrasebook import Job
from actuo.grounding.subtask import FINISHED, HINDERED, MISSING, Subtask
from actuo.images import as_hwc, as_uint8


class Planner:
    def __init__(self, high: HighLevel) -> None:
        self.high, self.book = high, high.description.phrasebook

    def given(self, observation: Mapping[str, Any]) -> Subtask | None:
        """The subtask that the caller wants carried out, if any."""
        text = read_text(observation, "subtask").strip()
        return Subtask.read(text, self.book) if text else None

    def so_far(self, observation: Mapping[str, Any]) -> Subtask:
        """The given subtask, or the one that was under way, or else the instruction's first."""
        if given := self.given(observation):
            return given if given.point or given.waits else self._seek(given, observation)
        job = self._job(observation)
        text = read_text(observation, "last_subtask").strip()
        last = Subtask.read(text, self.book) if text else None
        if last is None or (last.job != job.mark and last.waits):
            return self._begin(job, 0, observation)
        if (last.job, last.count) != (job.mark, len(job.names)) or not (last.waits or last.step in job.steps):
            raise ActuoError(
                f"{text!r:.200} is under way for another instruction, and its target may be in the hand. "
                "Keep that instruction until it is finished, or leave `last_subtask` out to begin anew."
            )
        return self._begin(job, last.place, observation) if last.step in (MISSING, HINDERED) else last

    def after(self, done: Subtask, observation: Mapping[str, Any]) -> Subtask:
        """What follows a subtask of the instruction, once the low level says that it is done."""
        job = self._job(observation)
        if done.box:  # Done as soon as it was found: the hand holds something else.
            return replace(done, step=HINDERED, point=None, box=())
        if later := job.steps[job.steps.index(done.step) + 1 :]:
            return replace(done, step=later[0])
        boxes = self.high.candidates(self._picture(observation))
        if (
            ((boxes[:, :2] < done.point) & (boxes[:, 2:] > done.point)).all(axis=1).any()
        ):  # It is still there.
            return self._begin(job, done.place, observation)
        if done.place + 1 < done.count:
            return self._begin(job, done.place + 1, observation)
        return replace(done, step=FINISHED, point=None)

    def _job(self, observation: Mapping[str, Any]) -> Job:
        return self.book.parse(read_text(observation, "prompt"))

    def _begin(self, job: Job, place: int, observation: Mapping[str, Any]) -> Subtask:
        return self._seek(
            Subtask(job.steps[0], job.names[place], place, len(job.names), job.mark), observation
        )

    def _seek(self, subtask: Subtask, observation: Mapping[str, Any]) -> Subtask:
        picture = self._picture(observation)
        box = self.high.choose(picture, self.high.candidates(picture), subtask.name)
        if box is None:
            return replace(subtask, step=MISSING)
        x, y = (round(float(share), 3) for share in (box[:2] + box[2:]) / 2)  # As its text will have them.
        return replace(subtask, point=(x, y), box=tuple(box.tolist()))

    def _picture(self, observation: Mapping[str, Any]) -> np.ndarray:
        """The newest frame."""
        key = self.high.description.camera.key
        if observation.get(key) is None:
            raise ActuoError(
                f"To find its target, this policy needs the picture {key!r}. Send that, or the `subtask` of "
                "its last reply."
            )
        frames = as_hwc(read_array(observation, key), repr(key))
        return as_uint8(frames.reshape(-1, *frames.shape[-3:])[-1], repr(key))
