"""What a run drives, a step at a time: here, a robot behind its controller."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from actuo.control import Controller, Monitor
from actuo.embodiment import Embodiment
from actuo.embodiment.adapter import Adapter
from actuo.errors import ActuoError
from actuo.runtime.clock import Flag
from actuo.runtime.control_loop import ControlLoop, driver_faults
from actuo.runtime.robot import Reading, Robot
from actuo.runtime.terms import Terms

logger = logging.getLogger(__name__)

_FIRST_READING_S = 2.0
_HOMING_SLACK_S = 20.0  # Beyond the time that the way home takes at a tenth of the speed limits.
_SETTLING_S = 0.2  # Joints trail their set-points.
_POLL_S = 0.02


class Plant(ABC):
    adapter: Adapter  # Its `robot` gives the terms of `sense` and `act`.
    silent: str | None = None  # The sensor for whose sake `sense` last gave None.

    @abstractmethod
    def connected(self, stopping: Flag, dry_run: bool) -> AbstractContextManager[None]:
        """Nothing moves on entry, and all is at rest on exit. A failure within sets `stopping`."""

    @abstractmethod
    def begin(self, episode: int, home: bool) -> None:
        """Gets ready for an episode."""

    @abstractmethod
    def sense(self) -> dict[str, Any] | None:
        """None, with the robot stopping, while a sensor is stale."""

    @abstractmethod
    def act(self, action: np.ndarray, is_hold: bool) -> bool:
        """Whether the episode has ended."""

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """At least `events` and `limit_violations`."""

    def idle(self, guess: np.ndarray) -> bool:
        """In place of `act`, to stay put before any command. A simulator's time only passes by an action."""
        return self.act(guess, is_hold=True)

    def closeup(self) -> dict[str, np.ndarray]:
        return {}

    def end(self) -> None:  # noqa: B027
        """Stops what the episode's last action left moving."""


class ControlledRobot(Plant):
    def __init__(self, robot: Robot, policy: Embodiment) -> None:
        try:
            self._terms = Terms(policy, robot)
            self._controller = Controller(robot.body, self._terms.action, policy.fps, self._terms.settings)
        except ActuoError as error:
            raise ActuoError(f"The policy does not fit this robot: {str(error).rstrip('.')}.") from error
        self.adapter = Adapter(policy, self._terms.embodiment)
        self._robot, controller = robot, self._controller
        self._monitor = Monitor(controller.limits, controller.dt)
        self._given_home = _home_of(robot, controller)
        self._is_holding = False

    @contextmanager
    def connected(self, stopping: Flag, dry_run: bool) -> Iterator[None]:
        robot, self._stopping = self._robot, stopping
        with ExitStack() as stack:
            stack.callback(driver_faults("close")(robot.close))
            with driver_faults("connect"):
                robot.connect()
            first = self._first_reading()
            self._controller.reset(first.position, first.others)
            start = np.array(first.position, float)
            self._monitor.reset(start)
            limits = self._controller.limits
            self._home = (
                start.clip(limits.lower, limits.upper) if self._given_home is None else self._given_home
            )
            self._loop = ControlLoop(robot, self._controller, first, stopping, dry_run)
            with self._loop.running():
                yield

    def begin(self, episode: int, home: bool) -> None:
        self._is_holding, controller, limits = False, self._controller, self._controller.limits
        self._loop.post(partial(controller.go_home, self._home) if home else controller.stop)
        way_s = (np.abs(self._loop.latest[0].position - self._home) / (0.1 * limits.velocity)).max()
        deadline = time.monotonic() + np.nan_to_num(way_s) + _HOMING_SLACK_S
        while not (self._loop.at_rest or self._silent_joints() or time.monotonic() > deadline):
            self._check_commands()
            if self._stopping.wait(_POLL_S):
                return
        if self._stopping.wait(_SETTLING_S) or not home:
            return
        away = np.abs(self._loop.latest[0].position - self._home)
        if not (self._loop.at_rest and (away <= _SETTLING_S * limits.velocity).all()):
            raise ActuoError("The robot does not reach its home. See that it is powered, and free to move.")

    def sense(self) -> dict[str, Any] | None:
        self._check_commands()
        with driver_faults("look"):
            pictures = self._robot.look() if self._terms.cameras else {}
        # Not through `Controller.saw`: no picture is taken between episodes, and that would stop the homing.
        cameras = self._terms.cameras
        stale = [n for n in cameras.values() if n not in pictures or self._is_old(pictures[n].taken_at)]
        state = self._terms.state(self._loop.latest[0])
        is_lost = self._silent_joints() or not all(np.isfinite(values).all() for values in state.values())
        silent = "the joints" if is_lost else f"the camera {stale[0]!r}" if stale else None
        if silent and not self.silent:
            self._loop.post(partial(self._controller.stop, "bad_state" if is_lost else "stale_camera"))
        self.silent = silent
        return None if silent else state | {key: pictures[name].image for key, name in cameras.items()}

    def act(self, action: np.ndarray, is_hold: bool) -> bool:
        # One hold ends the motion. The silence after it lets the watchdog stop an arm with far to go.
        if not (is_hold and self._is_holding):
            self._loop.post(partial(self._controller.send, action))
        self._is_holding = is_hold
        return False

    def idle(self, guess: np.ndarray) -> bool:
        return False

    def end(self) -> None:
        self._loop.post(self._controller.stop)

    def summary(self) -> dict[str, Any]:
        self._check_commands()
        if self._loop.metronome.missed_many:
            logger.warning("Many ticks were missed, which slows the robot. Lower its `rate`, or free a core.")
        return {
            "events": dict(self._controller.events),
            "limit_violations": self._monitor.violations.total(),
            "ticks": self._loop.metronome.summary(),
        }

    def _first_reading(self) -> Reading:
        deadline = time.monotonic() + _FIRST_READING_S
        while time.monotonic() < deadline:
            with driver_faults("read"):
                reading = self._robot.read()
            if reading is not None:
                return reading
            time.sleep(_POLL_S)
        raise ActuoError("The robot gives no reading of its joints. Check its power and its cables.")

    def _silent_joints(self) -> bool:
        return self._is_old(self._loop.latest[1])

    def _is_old(self, taken_at: float) -> bool:
        return time.monotonic() - taken_at > self._robot.settings.camera_timeout

    def _check_commands(self) -> None:
        while self._loop.commands:
            self._monitor.record(self._loop.commands.popleft())


def _home_of(robot: Robot, controller: Controller) -> np.ndarray | None:
    if robot.home is None:
        return controller.arm.home if controller.arm else None
    return controller.limits.checked_home(robot.home)
