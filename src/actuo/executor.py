"""The caller's side of a stateless policy: the recent frames, the subtask, and the actions still to run.

The executor counts steps and reads no clock, so evaluation runs it on simulated time and `actuo run` on the
wall clock. In each step its caller gives it a frame, sends what it asks for, hands it the replies that have
come, and takes one action.
"""

import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from actuo.embodiment import Part, split_parts
from actuo.embodiment.adapter import Adapter
from actuo.errors import ActuoError

# While a reply is computed, the robot goes on and tells the policy which actions it is running (realtime),
# goes on without telling (naive), or stands still (pause).
Chunking = Literal["realtime", "naive", "pause"]

SUBTASK_PERIOD_S = 1.0
_RECENT_CALLS = 8  # The next reply is expected to be as late as the latest of so many.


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


@dataclass(frozen=True)
class Pace:
    """How a policy is called. Counts are in steps."""

    history: int
    execute: int
    max_committed: int = 0
    subtask_every: int = 0  # 0 for a policy without subtasks.
    chunking: Chunking = "realtime"
    subtask_only: tuple[str, ...] = ()  # Keys that a request for actions goes without.

    @staticmethod
    def of(
        metadata: Mapping[str, Any],
        fps: float | None,
        execute: int | None = None,
        chunking: Chunking = "realtime",
        subtask_period_s: float = SUBTASK_PERIOD_S,
    ) -> "Pace":
        if execute is not None and not 1 <= execute <= metadata["horizon"]:
            raise ActuoError(f"--execute must be from 1 to the policy's horizon, {metadata['horizon']}.")
        if not 0 < subtask_period_s < math.inf:
            raise ActuoError(f"--subtask-period-s must be above 0, not {subtask_period_s}.")
        execute = execute or metadata["execute"]
        subtask_every = steps_in(subtask_period_s, fps) if fps else execute
        return Pace(
            metadata["history"],
            execute,
            metadata.get("max_committed", 0) if chunking == "realtime" else 0,
            max(subtask_every, 1) if metadata.get("subtasks") else 0,
            chunking,
            tuple(metadata.get("subtask_only", ())),
        )


@dataclass(frozen=True, eq=False)
class Request:
    observation: dict[str, Any]
    step: int  # When it was made,
    executed: int  # and how many of the policy's actions had run by then.


class Executor:
    """One episode's state. At most one chunk and one subtask are asked for at a time.

    `least_delay` is the fewest steps to allow for a reply: on the wall clock none comes at once.
    """

    def __init__(self, pace: Pace, adapter: Adapter, least_delay: int = 0) -> None:
        self._pace, self._adapter, self._least_delay = pace, adapter, least_delay
        self._history = History(pace.history)
        self._delays: deque[int] = deque(maxlen=_RECENT_CALLS)
        self._chunk = self._actions = np.empty((0, 0))  # The same rows in the policy's and the robot's terms.
        self._row = 0
        self._last: np.ndarray | None = None
        self._holds = False  # Whether the chunk came with `hold`.
        self._chunk_request: Request | None = None
        self._subtask_request: Request | None = None
        self._subtask_due = 0
        self.subtask: str | None = None
        self.label: str | None = None  # The subtask as a dataset should have it.
        self.step = 0
        self.executed = 0
        self.held = 0  # Steps without an action after the first, or under a reply's `hold`.

    @property
    def actions_left(self) -> int:
        return len(self._actions) - self._row

    @property
    def has_nothing_to_hold(self) -> bool:
        """Told to keep still before any command. Absolute targets in the chunk are then only guesses."""
        return self._holds and self._last is None

    def observe(self, sensed: Mapping[str, Any]) -> None:
        """This step's frame, in the robot's terms."""
        self._history.add(self._adapter.observation(sensed))

    def subtask_request(self, closeup: Callable[[], Mapping[str, np.ndarray]] = dict) -> Request | None:
        """A request without `subtask`, when it is time for the policy to name one.

        `closeup` takes the pictures that are too costly for every step, such as one that shows labels.
        """
        if not self._pace.subtask_every or self._subtask_request or self.step < self._subtask_due:
            return None
        pictures = History(self._pace.history)
        pictures.add(self._adapter.pictures(closeup()))
        so_far = {} if self.subtask is None else {"last_subtask": self.subtask}
        self._subtask_request = self._request(pictures.observation() | so_far)
        return self._subtask_request

    def chunk_request(self) -> Request | None:
        """A request, if one must leave now for its reply to come before row `execute` of this chunk."""
        if self._chunk_request or (self._pace.subtask_every and self.subtask is None):
            return None
        delay = 0 if self._pace.chunking == "pause" else max([self._least_delay, *self._delays])
        # With a longer lead, this chunk could outlast the next, whose rows would then all be past.
        lead = min(delay, len(self._chunk) // 2)
        if self.actions_left and self._row < max(self._pace.execute - lead, lead):
            return None
        extras: dict[str, Any] = {} if self.subtask is None else {"subtask": self.subtask}
        if not self._holds and (count := min(delay, self._pace.max_committed, self.actions_left)):
            extras["committed"], planned = np.split(self._chunk[self._row :], [count])
            extras |= {"planned": planned} if len(planned) else {}
        self._chunk_request = self._request(extras, without=self._pace.subtask_only)
        return self._chunk_request

    def accept(self, request: Request, reply: Mapping[str, Any]) -> None:
        """Leaves out as many rows as have run since the request. Steps spent holding use up no row."""
        if request is self._subtask_request:
            if not isinstance(reply.get("subtask"), str):
                raise ActuoError("The policy's reply has no `subtask`, though its metadata promises one.")
            self.subtask, self._subtask_due = reply["subtask"], request.step + self._pace.subtask_every
            label = reply.get("subtask_label")
            self.label = label if isinstance(label, str) else self.subtask
        elif request is self._chunk_request:
            chunk = checked_chunk(reply, len(self._adapter.policy.action_names))
            self._chunk = chunk[: self._pace.execute] if self._pace.chunking == "pause" else chunk
            self._actions = self._adapter.actions(self._chunk)
            self._holds = reply.get("hold") is True
            if self._holds and self._last is not None:  # Only the caller knows its last command.
                self._actions[:] = hold_after(self._adapter.robot.action, self._last)
            self._row = min(self.executed - request.executed, len(self._chunk))
            self._delays.append(self.step - request.step)
            if reply.get("subtask_done") is True and reply.get("subtask") == self.subtask:
                self._subtask_due = self.step
        self.abandon(request)

    def abandon(self, request: Request) -> None:
        """Its reply will not come, so another request may be made."""
        if request is self._chunk_request:
            self._chunk_request = None
        if request is self._subtask_request:
            self._subtask_request = None

    def halt(self) -> None:
        """Forgets the frames, and every action planned or asked for: the robot has stopped seeing."""
        self._history = History(self._pace.history)
        self._row = len(self._actions)
        self._chunk_request = self._subtask_request = self._last = None

    def next_action(self) -> np.ndarray | None:
        """Ends the step. In the robot's terms: the chunk's next row, or else a hold, if any row has run."""
        self.step += 1
        if self.actions_left:
            action = self._actions[self._row]
            self._last = None if self.has_nothing_to_hold else action
            self._row += 1
            self.executed += not self._holds
            self.held += self._holds
            return action
        if self._last is None:
            return None
        self.held += 1
        return hold_after(self._adapter.robot.action, self._last)

    def _request(self, extras: dict[str, Any], without: tuple[str, ...] = ()) -> Request:
        seen = {key: value for key, value in self._history.observation().items() if key not in without}
        return Request(seen | {"embodiment": self._adapter.policy.name} | extras, self.step, self.executed)


def steps_in(seconds: float, fps: float) -> int:
    """Rounded up, since what comes during a step is used from the next."""
    return math.ceil(round(seconds * fps, 6))


def hold_after(parts: tuple[Part, ...], last: np.ndarray) -> np.ndarray:
    """The action that stays where `last` led: targets stay, and deltas and velocities move nothing."""
    action = last.copy()
    for part, values in split_parts(parts, action):
        if part.mode != "absolute":
            values[:] = part.from_matrix(np.eye(3)) if part.rotation else 0
    return action


def checked_chunk(reply: Mapping[str, Any], size: int) -> np.ndarray:
    """A reply's actions, [steps, size]. It may come from any server."""
    chunk = reply.get("actions")
    if not isinstance(chunk, np.ndarray) or chunk.dtype.kind not in "iuf":
        raise ActuoError("The policy's reply has no array of numbers under `actions`.")
    if chunk.shape[1:] != (size,) or not len(chunk):
        raise ActuoError(f"The policy gave actions of shape {list(chunk.shape)}, not [steps, {size}].")
    if not np.isfinite(chunk).all():
        raise ActuoError("The policy gave actions that are not finite.")
    return chunk
