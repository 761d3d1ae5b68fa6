"""Jerk-limited motion. The limits are applied here, after everything else."""

import math
from collections.abc import Callable

import numpy as np
import ruckig

from actuo.control.limits import Limits

# Plans use these shares of the limits, which leaves the rest for feedback to correct errors with.
_SPEED_SHARE, _ACCELERATION_SHARE, _JERK_SHARE = 0.9, 0.8, 0.9
_SHORTEST_RAMP_S = 0.03  # A quicker rise to full acceleration is a knock, even where the limits allow it.
_MARGIN_S = 0.004  # Targets stay this much travel at full speed inside the range, and paths half.


class Tracker:
    """Follows one trajectory at a time, which ends at rest and was checked from start to end beforehand.

    A new trajectory replaces it only if that passes too. So whatever is asked, and if nothing more is ever
    asked, the motion stays within the limits.
    """

    def __init__(
        self,
        limits: Limits,
        dt: float,
        is_allowed: Callable[[ruckig.Trajectory], bool] = lambda _: True,
        margin_s: float = _MARGIN_S,
    ) -> None:
        margin = np.minimum(margin_s * limits.velocity, (limits.upper - limits.lower) / 100)
        self.lower, self.upper = limits.lower + margin, limits.upper - margin  # For targets.
        self.max_velocity = _SPEED_SHARE * limits.velocity
        self.max_acceleration = _ACCELERATION_SHARE * limits.acceleration
        max_jerk = np.minimum(_JERK_SHARE * limits.jerk, self.max_acceleration / _SHORTEST_RAMP_S)
        self._ramp_s = self.max_acceleration / max_jerk
        self._range = np.stack([limits.lower + margin / 2, limits.upper - margin / 2], axis=1).tolist()
        self._dt, self._is_allowed = dt, is_allowed
        self._generator = ruckig.Ruckig(len(limits))
        # Never set `intermediate_positions`: ruckig would send them to a cloud service.
        self._input = ruckig.InputParameter(len(limits))
        self._input.max_velocity = self.max_velocity.tolist()
        self._input.max_jerk = max_jerk.tolist()
        self.reset(np.clip(0.0, self.lower, self.upper))

    def reset(self, position: np.ndarray) -> None:
        self._trajectory: ruckig.Trajectory | None = None
        self._time = 0.0
        self.effort = 1.0  # The share of `max_acceleration` that the next trajectories may use.
        self.end = position.copy()  # Where the trajectory comes to rest.
        self._rest()

    @property
    def at_rest(self) -> bool:
        return self._trajectory is None

    def tick(self) -> None:
        """Moves `position`, `velocity` and `acceleration` on by one tick. They are new arrays if changed."""
        if self._trajectory is None:
            return
        self._time += self._dt
        if self._time < self._trajectory.duration:
            state = np.array(self._trajectory.at_time(self._time))
            self.position, self.velocity, self.acceleration = state[0], state[1], state[2]
        else:
            self._trajectory = None
            self._rest()

    def move(self, target: np.ndarray, duration: float = 0.0) -> bool:
        """Heads for rest at `target`, in no less than `duration`. False if that would break a limit."""
        self._input.control_interface = ruckig.ControlInterface.Position
        self._input.target_position = target.tolist()
        self._input.minimum_duration = duration
        return self._adopt(target)

    def brake(self) -> bool:
        """Heads for rest by the shortest way. False if that would break a limit."""
        if self.at_rest:
            return True
        self._input.control_interface = ruckig.ControlInterface.Velocity
        self._input.minimum_duration = None
        return self._adopt(None)

    def braking_time(self, speed: np.ndarray) -> float:
        return float((speed / (self.effort * self.max_acceleration) + self._ramp_s).max())

    def _rest(self) -> None:
        self.position = self.end
        self.velocity = self.acceleration = np.zeros_like(self.end)

    def _adopt(self, end: np.ndarray | None) -> bool:
        start = self.position.tolist()
        self._input.max_acceleration = (self.effort * self.max_acceleration).tolist()
        self._input.current_position = start
        self._input.current_velocity = self.velocity.tolist()
        self._input.current_acceleration = self.acceleration.tolist()
        trajectory = ruckig.Trajectory(len(start))
        try:
            if self._generator.calculate(self._input, trajectory) != ruckig.Result.Working:
                return False
        except ruckig.RuckigError:  # Its root finding fails now and then. The last trajectory still holds.
            return False
        for now, profile, (lower, upper) in zip(start, trajectory.profiles[0], self._range, strict=True):
            turns = _turning_points(profile)
            # A joint that starts outside its range may come in, but go no further out.
            if min(turns) < min(lower, now) - 1e-10 or max(turns) > max(upper, now) + 1e-10:
                return False
        if not self._is_allowed(trajectory):
            return False
        self._trajectory, self._time = trajectory, 0.0
        reached = np.array(trajectory.at_time(trajectory.duration)[0])
        # Rounding is dropped, so that a stop is exactly zero. Any more, dropped in one tick, would be a jerk.
        self.end = end if end is not None and np.abs(end - reached).max() < 1e-12 else reached
        return True


def _turning_points(profile: ruckig.Profile) -> list[float]:
    """Positions of one joint that include its least and its greatest.

    ruckig's own `position_extrema` misses a turn made at constant acceleration, as after hard braking.
    """
    points = profile.p
    for part in (profile.brake, profile) if profile.brake.duration else (profile,):
        for duration, p, v, a, j in zip(part.t, part.p, part.v, part.a, part.j, strict=False):
            if duration <= 0:
                continue
            if j:
                root = math.sqrt(max(a * a - 2 * j * v, 0.0))
                times: tuple[float, ...] = ((-a - root) / j, (-a + root) / j)
            else:
                times = (-v / a,) if a else ()
            for t in times:
                if 0 < t <= duration:
                    points.append(p + t * (v + t * (a / 2 + t * j / 6)))
    return points
