"""Leads the joints to a goal by waypoints: in a straight line, and without stopping between goals."""

import math

import numpy as np

from actuo.control.arm import Arm
from actuo.control.dynamics import Dynamics
from actuo.control.events import Events
from actuo.control.kinematics import InverseKinematics, Pose, length
from actuo.control.limits import Box, Limits
from actuo.control.tracker import Tracker
from actuo.control.workspace import Workspace

_STEP_S = 0.07  # Between waypoints. Joints move linearly from one to the next, so they must be near.
# The share of a period by which the next goal may be late before the arm brakes.
_LEAST_GRACE, _FIRST_GRACE, _MOST_GRACE = 0.04, 0.14, 0.33
# A joint is blocked when it trails its set-point by this much travel at full speed, and share of its range.
_FOLLOWING_S, _FOLLOWING_SHARE = 0.1, 0.025
_MOST_TURN_LEAD = 0.5  # rad
_TORQUE_SHARE, _LEAST_EFFORT = 0.9, 0.1
_REACHED_M, _REACHED_RAD = 5e-4, 4e-3


class Guide:
    """Each waypoint's trajectory ends at rest on it, so nothing overshoots. But it is stretched in time so
    that the arm still cruises, at the speed of the goals, when the next waypoint replaces it.

    Waypoints are due one step apart, whenever they come. So a late goal slows the arm once, and leaves it
    that much further behind, which absorbs the same lateness from then on.
    """

    def __init__(
        self,
        limits: Limits,
        arm: Arm | None,
        box: Box | None,
        dt: float,
        tool_speeds: tuple[float, float],
        events: Events,
    ) -> None:
        self._workspace = Workspace(box, arm) if arm and box else None
        self.tracker = Tracker(limits, dt, self._workspace.admit) if self._workspace else Tracker(limits, dt)
        self._solver = InverseKinematics(arm) if arm else None
        self._dynamics = Dynamics(arm) if arm else None
        self._limits, self._dt, self._tool_speeds, self._events = limits, dt, tool_speeds, events
        span = np.nan_to_num(limits.upper - limits.lower, posinf=0.0)
        self._most_lead = np.maximum(_FOLLOWING_S * limits.velocity, _FOLLOWING_SHARE * span)
        self.reset(self.tracker.position)

    def reset(self, joints: np.ndarray) -> None:
        self.tracker.reset(joints)
        if self._workspace:
            self._workspace.reset(joints)
        self._goal: np.ndarray | Pose | None = None
        self._is_active = self._is_braking = self._fell_short = False
        self._steps_left = self._ticks_to_step = 0
        self._step_s = self._period = 0.0
        self._due_in = 0.0  # Seconds until the last waypoint would be passed at cruising speed.

    @property
    def at_rest(self) -> bool:
        return self.tracker.at_rest and not self._is_active

    def pose(self, joints: np.ndarray) -> Pose:
        assert self._solver is not None
        return self._solver.forward.pose(joints)

    def last_joints(self) -> np.ndarray:
        """The last goal, or as much of it as was accepted: what a delta adds to."""
        return self._goal if isinstance(self._goal, np.ndarray) and not self._fell_short else self.tracker.end

    def last_pose(self) -> Pose:
        if not isinstance(self._goal, Pose) or self._fell_short:
            return self.pose(self.tracker.end)
        if self._solver is None or self._solver.holds_orientation:
            return self._goal
        # An orientation that yields is kept, so that it returns when it can, but only so far ahead.
        reached = self.pose(self.tracker.end)
        turn = reached.turn_to(self._goal)
        if length(turn) <= _MOST_TURN_LEAD:
            return self._goal
        return reached.moved(self._goal.position - reached.position, turn * _MOST_TURN_LEAD / length(turn))

    def head_for(self, goal: np.ndarray | Pose, period: float) -> None:
        """Covers the way to `goal` in `period` seconds, if the limits allow."""
        if not isinstance(goal, Pose):
            if ((goal < self._limits.lower) | (goal > self._limits.upper)).any():
                self._events.note("joint_limit")
            goal = goal.clip(self.tracker.lower, self.tracker.upper)
        elif self._workspace:
            inside = self._workspace.nearest(goal.position)
            if length(inside - goal.position) > _REACHED_M:
                self._events.note("workspace")
            goal = Pose(inside, goal.quaternion)
        self._goal, self._is_active, self._is_braking, self._fell_short = goal, True, False, False
        self._steps_left = max(round(period / max(_STEP_S, self._dt)), 1)
        self._step_s, self._ticks_to_step = max(period / self._steps_left, self._dt), 0
        self._period = min(period, 0.4)  # A longer grace would only cut corners.

    def stop(self, at_once: bool) -> None:
        """Brakes at once, or else comes to rest on the last waypoint."""
        self._goal, self._is_active, self._is_braking = None, False, at_once

    def tick(self, measured: np.ndarray | None) -> None:
        if self._is_braking:  # Where the shortest stop would leave the box, the checked trajectory goes on.
            self._is_braking = not self.tracker.brake()
        elif self._is_active:
            if self._ticks_to_step <= 0:
                self._step(measured)
                self._ticks_to_step = math.ceil(self._step_s / self._dt - 1e-6)
            self._ticks_to_step -= 1
        self._due_in -= self._dt
        self.tracker.tick()

    def _step(self, measured: np.ndarray | None) -> None:
        tracker, last = self.tracker, self.tracker.end
        share = 1 / max(self._steps_left, 1)
        self._steps_left -= 1
        lower, upper, is_blocked = self._bounds(measured)
        if isinstance(self._goal, Pose):
            waypoint, trouble = self._towards_pose(self._goal, share, lower, upper)
        else:
            assert self._goal is not None
            wanted = last + share * (self._goal - last)
            waypoint = wanted.clip(lower, upper)
            trouble = "speed_limit" if (waypoint != wanted).any() else None
        speed = np.abs(waypoint - last) / self._step_s
        is_moving = bool((speed > 1e-5 * tracker.max_velocity).any())
        if is_moving:
            tracker.effort = self._affordable_effort(waypoint)
            duration = self._schedule(speed)
            for part in (1.0, 0.5, 0.25):
                if tracker.move(last + part * (waypoint - last), duration):
                    break
                trouble = "workspace" if self._workspace else "joint_limit"
            else:
                is_moving = not tracker.at_rest  # Once slower, it may find a way.
        if trouble := "blocked" if is_blocked else trouble:
            self._events.note(trouble)
        self._is_active = self._steps_left > 0 or is_blocked or (trouble is not None and is_moving)
        # A pose lies inside the box, so a path that would leave the box only puts it off.
        is_put_off = trouble == "workspace" and is_moving and isinstance(self._goal, Pose)
        self._fell_short = trouble is not None and not is_put_off

    def _affordable_effort(self, waypoint: np.ndarray) -> float:
        """The share of full acceleration that the motors can give all joints at once, here and at `waypoint`.

        An outstretched arm has much inertia, and little torque left after bearing its weight.
        """
        if self._dynamics is None:
            return 1.0
        tracker, effort, still = self.tracker, 1.0, np.zeros_like(waypoint)
        for joints in (tracker.position, waypoint):
            borne = np.abs(self._dynamics.torque(joints, tracker.velocity, still))
            needed = np.abs(self._dynamics.inertia()) @ tracker.max_acceleration
            effort = min(effort, ((_TORQUE_SHARE * self._limits.torque - borne) / needed).min())
        return max(effort, _LEAST_EFFORT)

    def _schedule(self, speed: np.ndarray) -> float:
        """How long the way to a new waypoint is to take, its braking included."""
        delay = self.tracker.braking_time(speed) / 2  # What braking costs over cruising on.
        grace = (self._due_in - delay) / self._period
        grace = _FIRST_GRACE if self.tracker.at_rest else min(max(grace, _LEAST_GRACE), _MOST_GRACE)
        self._due_in = self._step_s + grace * self._period + delay
        return self._due_in + delay

    def _bounds(self, measured: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, bool]:
        """Where the next waypoint may lie, and whether something holds the arm back."""
        tracker = self.tracker
        travel = tracker.max_velocity * self._step_s
        least, most = tracker.end - travel, tracker.end + travel
        lower, upper = tracker.lower.clip(least, most), tracker.upper.clip(least, most)
        if measured is not None:
            lead = (tracker.position - measured) / self._most_lead
            if np.abs(lead).max() > 1:  # A set-point that ran on would make the arm leap once it is free.
                here = tracker.position.clip(lower, upper)
                return np.where(lead < -1, here, lower), np.where(lead > 1, here, upper), True
        return lower, upper, False

    def _towards_pose(
        self, goal: Pose, share: float, lower: np.ndarray, upper: np.ndarray
    ) -> tuple[np.ndarray, str | None]:
        """The next waypoint, and the event that kept it short, if any."""
        solver, last = self._solver, self.tracker.end
        assert solver is not None
        start = self.pose(last)
        shift, turn = share * (goal.position - start.position), share * start.turn_to(goal)
        too_fast = [
            max(length(change) / (speed * self._step_s), 1.0)
            for change, speed in zip((shift, turn), self._tool_speeds, strict=True)
        ]
        wanted = start.moved(shift / too_fast[0], turn / too_fast[1])
        waypoint = solver.solve(wanted, last, lower, upper)
        reached = self.pose(waypoint)
        if length(reached.position - wanted.position) < _REACHED_M and (
            not solver.holds_orientation or length(reached.turn_to(wanted)) < _REACHED_RAD
        ):
            turned = length(start.turn_to(reached)) > _REACHED_RAD
            return waypoint, "speed_limit" if too_fast[0] > 1 or (too_fast[1] > 1 and turned) else None
        if (np.abs(waypoint - last) < 0.999 * self.tracker.max_velocity * self._step_s).all():
            return waypoint, "unreachable"
        return waypoint, "singularity" if solver.is_near_singularity(waypoint) else "speed_limit"
