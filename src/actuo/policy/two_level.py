"""A high level that says what to do next and where, over a low level that does it."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from actuo.codec.running import Running, read_running
from actuo.embodiment import Camera, Embodiment
from actuo.errors import ActuoError
from actuo.executor import hold_after
from actuo.grounding import DONE_KEY, TARGET_KEY
from actuo.grounding.high_level import HighLevel
from actuo.grounding.phrasebook import with_name
from actuo.grounding.planner import Planner
from actuo.grounding.subtask import Subtask
from actuo.interface import ASK_KEY, NO_ANSWERS, BatchingPolicy, check_is_mapping
from actuo.policy.local import LocalPolicy, Reply
from actuo.policy.requests import Question, Request, attempt
from actuo.schema import to_plain


@dataclass(frozen=True)
class _Call:
    observation: Mapping[str, Any]
    seed: int | None
    noise: np.ndarray | None
    running: Running | None
    given: Subtask | None  # By the caller, and so never moved on from.

    @property
    def is_slow(self) -> bool:
        """Whether labels may have to be read."""
        return not (self.given and (self.given.point or self.given.waits))


@dataclass(frozen=True)
class _Order:
    """A call with its subtask, ready for the low level."""

    call: _Call
    subtask: Subtask
    request: Request | Question


class TwoLevelPolicy(BatchingPolicy):
    def __init__(self, high: HighLevel, low: LocalPolicy) -> None:
        self._planner, self._low, description = Planner(high), low, high.description
        if len(low.embodiments) != 1:
            raise ActuoError(
                f"A policy with a high level drives one robot, not {', '.join(low.embodiments)}."
            )
        [embodiment] = low.embodiments.values()
        added = () if description.camera.key in embodiment.observation_keys else (description.camera,)
        self._robot = _robot_of(embodiment, added)
        self.metadata = low.metadata | {
            "high_level": "scratch" if description.siglip is None else "siglip",
            "wordings": sorted(wording.example for wording in description.phrasebook.wordings),
            "subtasks": True,
            "subtask_only": [camera.key for camera in added],
            "shrink_to": None,  # Labels are read from the whole frame.
            "instruction": True,
            "embodiment": to_plain(self._robot),
            "embodiments": {self._robot.name: to_plain(self._robot)},
            "trained_on": " ".join(description.trained_on),
        }

    def prepare(
        self, observation: Mapping[str, Any], *, seed: int | None = None, noise: np.ndarray | None = None
    ) -> _Call:
        check_is_mapping(observation)
        if ASK_KEY in observation:
            raise ActuoError(NO_ANSWERS)
        running = read_running(observation, self._robot, self.metadata["max_committed"])
        return _Call(observation, seed, noise, running, self._planner.given(observation))

    def infer_prepared(self, requests: Sequence[_Call]) -> list[Reply]:
        """The low level acts on the subtask so far. Only if that is done does it act again, on the next."""
        began = time.perf_counter()
        orders = [attempt(self._so_far, call) for call in requests]
        replies = self._act(orders)
        done = {
            number: attempt(self._after, order)
            for number, (order, reply) in enumerate(zip(orders, replies, strict=True))
            if isinstance(order, _Order) and isinstance(reply, dict)
            if reply["subtask_done"] and not order.call.given
        }
        for number, reply in zip(done, self._act([*done.values()]), strict=True):
            replies[number] = reply
        timing = {"policy_timing": {"infer_ms": 1000 * (time.perf_counter() - began)}}
        return [reply | timing if isinstance(reply, dict) else reply for reply in replies]

    def warm_up(self, max_batch: int = 1) -> None:
        self._low.warm_up(max_batch)
        picture, high = np.zeros((64, 64, 3), np.uint8), self._planner.high
        high.candidates(picture)
        high.choose(picture, np.array([[0.0, 0.0, 1.0, 1.0]]), "warm up")

    def _so_far(self, call: _Call) -> _Order:
        return self._order(call, self._planner.so_far(call.observation))

    def _after(self, done: _Order) -> _Order:
        return self._order(done.call, self._planner.after(done.subtask, done.call.observation))

    def _order(self, call: _Call, subtask: Subtask) -> _Order:
        """To wait, the low level is given a last step. With nothing in hand, it takes that for done."""
        step = self._planner.book.wordings[0].steps[-1] if subtask.waits else subtask.step
        point = np.tile(subtask.point or (0.5, 0.5), (self.metadata["history"], 1))
        told = {"prompt": with_name(step), TARGET_KEY: point}
        if call.running:  # With the step not done.
            told |= {key: np.pad(rows, ((0, 0), (0, 1))) for key, rows in vars(call.running).items()}
        request = self._low.prepare({**call.observation, **told}, seed=call.seed, noise=call.noise)
        return _Order(call, subtask, request)

    def _act(self, orders: Sequence[_Order | ActuoError]) -> list[Reply]:
        chunks = iter(self._low.infer_prepared([o.request for o in orders if isinstance(o, _Order)]))
        return [self._reply(order, next(chunks)) if isinstance(order, _Order) else order for order in orders]

    def _reply(self, order: _Order, low: Reply) -> Reply:
        if isinstance(low, ActuoError):
            return low
        subtask, running = order.subtask, order.call.running
        first, actions = len(running.committed) if running else 0, low["actions"][:, :-1].copy()
        if subtask.waits:
            actions[first:] = hold_after(self._robot.action, actions[max(first - 1, 0)])
        return {
            "actions": actions,
            "subtask": subtask.text,
            "subtask_label": subtask.words,
            "subtask_done": bool(low["actions"][first, -1] > 0.5) and not subtask.waits,
            "hold": subtask.waits,
            "boxes": [{"label": subtask.name, "box": list(subtask.box)}] if subtask.box else [],
        }


def _robot_of(low: Embodiment, added: tuple[Camera, ...]) -> Embodiment:
    """Without what passes between the levels, and with the cameras that the high one has `added`."""
    return replace(
        low,
        cameras=low.cameras + added,
        state=tuple(part for part in low.state if part.key != TARGET_KEY),
        action=low.action[:-1],
        widths={key: width for key, width in low.widths.items() if key not in (TARGET_KEY, DONE_KEY)},
    )
