"""Parts of an action that are not the arm's: grippers, a mobile base, a lift."""

import numpy as np
from numpy.typing import ArrayLike

from actuo.control.actions import Slot
from actuo.control.events import Events
from actuo.control.limits import Limits, finite_vector, vector
from actuo.control.tracker import Tracker
from actuo.errors import ActuoError

_GRIPPER = Limits(0.0, 1.0, velocity=5.0, acceleration=100.0, jerk=5000.0)  # In whole strokes.


class Channel:
    """One part, within limits of its own. Its value is a gripper's opening from 0 (closed) to 1, a velocity
    for a part that is one, or else a position."""

    def __init__(self, slot: Slot, limits: Limits | None, dt: float, events: Events) -> None:
        self._slot, self._events, part = slot, events, slot.part
        self.name = part.name
        self._is_gripper = part.kind == "gripper"
        given = vars(limits or _GRIPPER)
        limits = Limits(**{k: vector(f"`{k}` of {part.name!r}", given[k], part.size) for k in given})
        if self._is_gripper:
            limits = limits.replace(lower=limits.lower.clip(0, 1), upper=limits.upper.clip(0, 1))
        self._gives_velocity = part.mode == "velocity" and not self._is_gripper
        # A velocity with end stops is summed to a position. Without any, it is tracked as it is, and so each
        # limit moves down one derivative.
        self._tracks_velocity = self._gives_velocity and bool(np.isinf([limits.lower, limits.upper]).all())
        if self._tracks_velocity:
            limits = Limits(-limits.velocity, limits.velocity, limits.acceleration, limits.jerk)
        self.tracker = Tracker(limits, dt, margin_s=0.0)
        # Where a simulation starts it. Real hardware is wherever it is measured to be.
        self.usual_start = np.clip(float(self._is_gripper), self.tracker.lower, self.tracker.upper)
        self.reset(self.usual_start)

    def reset(self, value: ArrayLike | None) -> None:
        if self._tracks_velocity:
            value = 0.0
        elif value is None:  # A guess would be commanded at the first tick, as a jump.
            raise ActuoError(f"The controller must be told where {self.name!r} is at the start: measure it.")
        name, size = f"The position of {self.name!r}", self._slot.part.size
        self._target = finite_vector(name, vector(name, value, size), size)
        self.tracker.reset(self._target)
        self._duration, self._is_pending = 0.0, False

    def send(self, action: np.ndarray, period: float) -> None:
        part, tracker = self._slot.part, self.tracker
        if self._tracks_velocity:
            wanted = self._slot.read(action)
        elif part.open is not None and part.closed is not None:
            share = action[self._slot.columns] / (part.open - part.closed)
            origin = -part.closed / (part.open - part.closed) if part.mode == "absolute" else self._target
            wanted = origin + share * (period if part.mode == "velocity" else 1.0)
        else:
            wanted = self._slot.target(action, self._target, period)
            if part.mode != "absolute":  # What cannot be done in time is dropped, not saved up.
                travel = period * tracker.max_velocity
                wanted = wanted.clip(self._target - travel, self._target + travel)
        target = wanted.clip(tracker.lower, tracker.upper)
        # A learned gripper command strays a little past its ends all the time, which is no event.
        if np.abs(target - wanted).max() > (0.25 if self._is_gripper else 1e-9):
            self._events.note("passthrough_limit")
        if (target != self._target).any():
            spread = not (self._is_gripper or self._tracks_velocity)
            speed = np.minimum(np.abs(target - self._target) / period, tracker.max_velocity)
            self._duration = period + tracker.braking_time(speed) if spread else 0.0
            self._target, self._is_pending = target, True

    def stop(self) -> None:
        """A velocity falls to zero and a position brakes. A gripper keeps its command, and so its hold."""
        if self._tracks_velocity:
            self._target, self._is_pending = np.zeros_like(self._target), True
        elif not self._is_gripper:
            self.tracker.brake()
            self._target, self._is_pending = self.tracker.end, False

    def tick(self) -> np.ndarray:
        if self._is_pending:
            self._is_pending = not self.tracker.move(self._target, self._duration)
        self.tracker.tick()
        if self._gives_velocity and not self._tracks_velocity:
            return self.tracker.velocity
        return self.tracker.position

    @property
    def at_rest(self) -> bool:
        is_driving = self._tracks_velocity and self._target.any()
        return self.tracker.at_rest and not (self._is_pending or is_driving)
