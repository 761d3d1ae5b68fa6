"""Keeps the tool point inside a box, along whole trajectories."""

import mujoco
import numpy as np
import ruckig

from actuo.control.arm import Arm
from actuo.control.kinematics import Kinematics
from actuo.control.limits import Box
from actuo.errors import ActuoError

# Metres inside the box. Paths keep a margin for the arm's tracking error; targets keep a wider one, since
# the path between two of them is a little curved.
_PATH_MARGIN, _TARGET_MARGIN = 0.002, 0.005
_LEAST_ROOM = 0.0002  # With less, a check would take too many samples, and the next move could not start.


class Workspace:
    def __init__(self, box: Box, arm: Arm) -> None:
        self._box, self._kinematics = box, Kinematics(arm)
        self._lower, self._upper = np.add(box.lower, _TARGET_MARGIN), np.subtract(box.upper, _TARGET_MARGIN)
        # A generous figure for the tool's acceleration: three joints at their limits and at full reach.
        limits = arm.limits
        lever = np.where(arm.model.jnt_type == mujoco.mjtJoint.mjJNT_SLIDE, 1.0, arm.reach)
        self._acceleration = float(np.sort(lever * (limits.acceleration + limits.velocity**2))[-3:].sum())
        self._excused = 0.0
        if self._room(arm.home.tolist()) < _LEAST_ROOM:
            point = self._kinematics.point(arm.home).round(3)
            raise ActuoError(
                f"At home the tool is at {point}, outside {box}. Widen the box, or give a `home`."
            )

    def reset(self, joints: np.ndarray) -> None:
        """An arm that starts outside may come in. The box is widened to hold it, and closes behind it."""
        self._excused = 0.0
        if (room := self._room(joints.tolist())) < _LEAST_ROOM:
            self._excused = _TARGET_MARGIN - room

    def nearest(self, point: np.ndarray) -> np.ndarray:
        return point.clip(self._lower, self._upper)

    def admit(self, trajectory: ruckig.Trajectory) -> bool:
        """Whether the tool stays inside throughout.

        Between two samples Δt apart it strays at most a·Δt²/8 from their chord, so intervals are halved
        only near a side, until that is less than the room at both ends.
        """

        def sample(time: float) -> tuple[float, float]:
            return time, self._room(trajectory.at_time(time)[0])

        (time, room), ahead = sample(0.0), [sample(trajectory.duration)]
        least = room
        while ahead:
            next_time, next_room = ahead[-1]
            if next_room < _LEAST_ROOM:
                return False
            if self._acceleration * (next_time - time) ** 2 / 8 <= max(min(room, next_room), _LEAST_ROOM):
                time, room = ahead.pop()
                least = min(least, room)
            else:
                ahead.append(sample((time + next_time) / 2))
        self._excused = max(0.0, self._excused - max(0.0, least - _TARGET_MARGIN))
        return True

    def _room(self, joints: list[float]) -> float:
        return self._box.clearance(self._kinematics.point(joints)) - _PATH_MARGIN + self._excused
