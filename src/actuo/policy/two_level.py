"""A high level that says what to do next and where, over a low level that does it.

Like any policy it keeps no state. A subtask's text holds all that must be remembered, and the caller hands it
back: as `subtask` to have it carried out, or as `last_subtask` to ask what comes now.
"""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from actuo.codec.reading import read_array, read_text
from actuo.embodiment import Embodiment
from actuo.errors import ActuoError
from actuo.executor import hold_after
from actuo.grounding import DONE_KEY, TARGET_KEY
from actuo.grounding.high_level import HighLevel
from actuo.grounding.phrasebook import plain, with_name
from actuo.images import as_hwc, as_uint8
from actuo.interface import ASK_KEY, NO_ANSWERS, Policy, answered, blank_observation, check_is_mapping
from actuo.policy.local import LocalPolicy, Reply
from actuo.policy.requests import attempt
from actuo.schema import to_plain

_FINISHED, _MISSING = "finished: ", "cannot find "
_SHARE = r"([01]\.\d{1,6})"
_NOTED = re.compile(rf"(.+) \(([1-9]\d{{0,2}}) of \d{{1,3}}(?:, at {_SHARE} {_SHARE})?\)")


@dataclass(frozen=True)
class _Subtask:
    text: str
    step: str | None = None  # None while the robot is to hold still.
    name: str = ""
    place: int = 0  # Of the name, among those of the instruction.
    point: tuple[float, float] = (0.5, 0.5)  # x and y, as shares of the picture.
    box: tuple[float, ...] = ()  # Known only in the call that found it.

    @staticmethod
    def of(step: str, names: Sequence[str], place: int, point: Sequence[float]) -> "_Subtask":
        x, y = (round(float(share), 3) for share in point)  # As whoever is handed the text will have them.
        text = f"{with_name(step, names[place])} ({place + 1} of {len(names)}, at {x:.3f} {y:.3f})"
        return _Subtask(text, step, names[place], place, (x, y))


@dataclass(frozen=True)
class _Request:
    observation: Mapping[str, Any]
    seed: int | None
    noise: np.ndarray | None


class TwoLevelPolicy(Policy):
    def __init__(self, high: HighLevel, low: LocalPolicy) -> None:
        self._high, self._low, description = high, low, high.description
        self._book, self._camera = description.phrasebook, description.camera
        robots = {name: self._robot(embodiment) for name, embodiment in low.embodiments.items()}
        if len(robots) != 1:
            raise ActuoError(f"A policy with a high level drives one robot, not {', '.join(robots)}.")
        [self._embodiment] = robots.values()
        self.metadata = low.metadata | {
            "high_level": "scratch" if description.siglip is None else "siglip",
            "wordings": sorted(wording.example for wording in self._book.wordings),
            "subtasks": True,
            "instruction": True,
            "embodiment": to_plain(self._embodiment),
            "embodiments": to_plain(robots),
            "trained_on": " ".join(description.trained_on),
        }

    def infer(
        self, observation: Mapping[str, Any], *, seed: int | None = None, noise: np.ndarray | None = None
    ) -> dict[str, Any]:
        return answered(self.infer_prepared([self.prepare(observation, seed=seed, noise=noise)])[0])

    def prepare(
        self, observation: Mapping[str, Any], *, seed: int | None = None, noise: np.ndarray | None = None
    ) -> _Request:
        check_is_mapping(observation)
        if ASK_KEY in observation:
            raise ActuoError(NO_ANSWERS)
        return _Request(observation, seed, noise)

    def infer_prepared(self, requests: Sequence[_Request]) -> list[Reply]:
        """The low level acts on the subtask so far. Only if that is done does it act again, on the next."""
        began, subtasks = time.perf_counter(), [attempt(self._so_far, request) for request in requests]
        replies = self._act(requests, subtasks)
        following = {
            number: attempt(self._after, subtask, request.observation)
            for number, (request, subtask, reply) in enumerate(zip(requests, subtasks, replies, strict=True))
            if isinstance(subtask, _Subtask) and isinstance(reply, dict) and reply["subtask_done"]
            if not read_text(request.observation, "subtask").strip()
        }
        anew = dict(
            zip(following, self._act([requests[n] for n in following], [*following.values()]), strict=True)
        )
        timing = {"policy_timing": {"infer_ms": 1000 * (time.perf_counter() - began)}}
        replies = [anew.get(number, reply) for number, reply in enumerate(replies)]
        return [reply | timing if isinstance(reply, dict) else reply for reply in replies]

    def warm_up(self, max_batch: int = 1) -> None:
        self._low.warm_up(max_batch)
        picture = blank_observation(self._embodiment, 1, self.metadata["image_size"])[self._camera.key][0]
        self._high.candidates(picture)
        self._high.choose(picture, np.array([[0.0, 0.0, 1.0, 1.0]]), "warm up")

    def _so_far(self, request: _Request) -> _Subtask:
        """The subtask that the caller gives, or the one that was under way, or else the first."""
        observation = request.observation
        if given := read_text(observation, "subtask").strip():
            if (subtask := self._parse(given)).step and not _NOTED.fullmatch(given):
                return self._seek(subtask.step, [subtask.name], 0, observation)
            return subtask
        prompt, last = read_text(observation, "prompt"), read_text(observation, "last_subtask").strip()
        names, steps = self._book.parse(prompt)
        if last == _FINISHED + plain(prompt):
            return _Subtask(last)
        # After a change of instruction, the last subtask is no part of the new one.
        if last and (subtask := self._parse(last)).name in names[subtask.place : subtask.place + 1]:
            if subtask.step in steps and _NOTED.fullmatch(last):
                return subtask
            return self._seek(steps[0], names, subtask.place, observation)
        return self._seek(steps[0], names, 0, observation)

    def _after(self, done: _Subtask, observation: Mapping[str, Any]) -> _Subtask:
        prompt = read_text(observation, "prompt")
        names, steps = self._book.parse(prompt)
        for step in steps[steps.index(done.step) + 1 :]:
            return _Subtask.of(step, names, done.place, done.point)
        boxes = self._high.candidates(self._picture(observation))
        if (
            ((boxes[:, :2] < done.point) & (boxes[:, 2:] > done.point)).all(axis=1).any()
        ):  # It is still there.
            return self._seek(steps[0], names, done.place, observation)
        if done.place + 1 < len(names):
            return self._seek(steps[0], names, done.place + 1, observation)
        return _Subtask(_FINISHED + plain(prompt))

    def _seek(self, step: str, names: Sequence[str], place: int, observation: Mapping[str, Any]) -> _Subtask:
        picture = self._picture(observation)
        box = self._high.choose(picture, self._high.candidates(picture), names[place])
        if box is None:
            return _Subtask(f"{_MISSING}{names[place]} ({place + 1} of {len(names)})")
        return replace(_Subtask.of(step, names, place, (box[:2] + box[2:]) / 2), box=tuple(box.tolist()))

    def _parse(self, text: str) -> _Subtask:
        if text.startswith(_FINISHED):
            return _Subtask(text)
        noted = _NOTED.fullmatch(text)
        words, place = (noted[1], int(noted[2]) - 1) if noted else (text, 0)
        if words.startswith(_MISSING):
            return _Subtask(text, None, words.removeprefix(_MISSING), place)
        subtask = _Subtask(text, *self._book.split(words), place)
        if noted and not noted[3]:
            raise ActuoError(
                f"The subtask {text!r:.200} has lost its place. Pass it on as the policy gave it."
            )
        return replace(subtask, point=(float(noted[3]), float(noted[4]))) if noted else subtask

    def _picture(self, observation: Mapping[str, Any]) -> np.ndarray:
        """The newest frame."""
        key = self._camera.key
        if observation.get(key) is None:
            raise ActuoError(
                f"To find its target, this policy needs the picture {key!r}. Send that, or the `subtask` of "
                "its last reply."
            )
        frames = as_hwc(read_array(observation, key), repr(key))
        return as_uint8(frames.reshape(-1, *frames.shape[-3:])[-1], repr(key))

    def _act(self, requests: Sequence[_Request], subtasks: Sequence[_Subtask | ActuoError]) -> list[Reply]:
        pairs = list(zip(requests, subtasks, strict=True))
        lowered = [s if isinstance(s, ActuoError) else attempt(self._lowered, r, s) for r, s in pairs]
        chunks = iter(
            self._low.infer_prepared([each for each in lowered if not isinstance(each, ActuoError)])
        )
        replies = [each if isinstance(each, ActuoError) else next(chunks) for each in lowered]
        return [
            self._reply(reply["actions"], subtask, request.observation)
            if isinstance(reply, dict) and isinstance(subtask, _Subtask)
            else reply
            for reply, (request, subtask) in zip(replies, pairs, strict=True)
        ]

    def _lowered(self, request: _Request, subtask: _Subtask) -> Any:
        """The low level's request. To hold still, it is given a last step, whose hand is open at the end."""
        step = subtask.step or self._book.wordings[0].steps[-1]
        point = np.tile(subtask.point, (self.metadata["history"], 1))
        told = {"prompt": with_name(step), TARGET_KEY: point}
        for key in ("committed", "planned"):
            if request.observation.get(key) is not None:
                rows, size = read_array(request.observation, key), len(self._embodiment.action_names)
                if rows.ndim != 2 or rows.shape[1] != size:
                    raise ActuoError(f"{key!r} has shape {list(rows.shape)}; send [steps, {size}].")
                told[key] = np.pad(rows, ((0, 0), (0, 1)))
        return self._low.prepare({**request.observation, **told}, seed=request.seed, noise=request.noise)

    def _reply(self, chunk: np.ndarray, subtask: _Subtask, observation: Mapping[str, Any]) -> dict[str, Any]:
        committed = 0 if observation.get("committed") is None else len(observation["committed"])
        actions, done = chunk[:, :-1].copy(), chunk[committed, -1] > 0.5
        if subtask.step is None:
            last = actions[max(committed - 1, 0)]
            actions[committed:], done = hold_after(self._embodiment.action, last), False
        boxes = [{"label": subtask.name, "box": list(subtask.box)}] if subtask.box else []
        return {"actions": actions, "subtask": subtask.text, "subtask_done": bool(done), "boxes": boxes}

    def _robot(self, low: Embodiment) -> Embodiment:
        """Without what passes between the levels, and with the high level's camera."""
        is_shared = self._camera.key in low.observation_keys
        return replace(
            low,
            cameras=low.cameras if is_shared else (*low.cameras, self._camera),
            state=tuple(part for part in low.state if part.key != TARGET_KEY),
            action=low.action[:-1],
            widths={key: width for key, width in low.widths.items() if key not in (TARGET_KEY, DONE_KEY)},
        )
