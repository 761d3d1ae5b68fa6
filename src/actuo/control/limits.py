"""What a robot may not exceed."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from actuo.errors import ActuoError

# For limits that are not given: the time to cross the range, to reach full speed, and full acceleration.
_CROSSING_S, _SPEEDING_UP_S, _RAMP_S = 3.0, 0.25, 0.05


class Limits:
    """Bounds per joint, in radians, metres or the robot's own unit, and seconds. A number serves all joints.

    Without `velocity`, a joint takes 3 s to cross its range; without `acceleration`, 0.25 s to reach that
    speed; without `jerk`, 0.05 s to reach that acceleration. Only torque control needs `torque`.
    """

    def __init__(
        self,
        lower: ArrayLike = -np.inf,
        upper: ArrayLike = np.inf,
        velocity: ArrayLike | None = None,
        acceleration: ArrayLike | None = None,
        jerk: ArrayLike | None = None,
        torque: ArrayLike = np.inf,
    ) -> None:
        given = (lower, upper, velocity, acceleration, jerk, torque)
        size = max(_floats("Each limit", value).size for value in given if value is not None)
        self.lower, self.upper = vector("`lower`", lower, size), vector("`upper`", upper, size)
        if not (self.lower < self.upper).all():
            raise ActuoError(f"Each lower limit must be below its upper limit: {self.lower}, {self.upper}.")
        self.velocity = self._rate("velocity", velocity, (self.upper - self.lower) / _CROSSING_S)
        self.acceleration = self._rate("acceleration", acceleration, self.velocity / _SPEEDING_UP_S)
        self.jerk = self._rate("jerk", jerk, self.acceleration / _RAMP_S)
        self.torque = vector("`torque`", torque, size)
        if not (self.torque > 0).all():
            raise ActuoError(f"Each torque limit must be positive, not {self.torque}.")

    def __len__(self) -> int:
        return len(self.lower)

    def replace(self, **changes: ArrayLike) -> "Limits":
        return Limits(**(vars(self) | changes))

    def checked_home(self, joints: ArrayLike) -> np.ndarray:
        home = finite_vector("`home`", joints, len(self))
        if ((home < self.lower) | (home > self.upper)).any():
            raise ActuoError(f"`home` must lie between {self.lower} and {self.upper}, not at {home}.")
        return home

    def _rate(self, name: str, given: ArrayLike | None, default: np.ndarray) -> np.ndarray:
        values = default if given is None else vector(f"`{name}`", given, len(self))
        if not (np.isfinite(values) & (values > 0)).all():
            raise ActuoError(f"Give each joint a positive, finite `{name}` limit, not {values}.")
        return values


@dataclass(frozen=True)
class Box:
    """Where the tool point may be: two corners, in metres in the base frame. A side may be infinite."""

    lower: tuple[float, ...]
    upper: tuple[float, ...]

    def __post_init__(self) -> None:
        lower, upper = (vector("A box's corner", corner, 3) for corner in (self.lower, self.upper))
        if not (upper >= lower + 0.02).all():
            raise ActuoError(f"A box's upper corner {upper} must be 0.02 m or more above its lower, {lower}.")
        object.__setattr__(self, "lower", tuple(lower.tolist()))
        object.__setattr__(self, "upper", tuple(upper.tolist()))

    def clearance(self, point: np.ndarray) -> float:
        """The distance to the nearest side, which is negative outside."""
        (x, y, z), low, high = point.tolist(), self.lower, self.upper
        return min(x - low[0], y - low[1], z - low[2], high[0] - x, high[1] - y, high[2] - z)


def vector(name: str, values: ArrayLike, size: int) -> np.ndarray:
    """A new array of `size` floats, from as many or from one."""
    result = _floats(name, values)
    if len(result) not in (1, size):
        raise ActuoError(f"{name} must be one number or {size}, not {len(result)}.")
    return np.resize(result, size)


def finite_vector(name: str, values: ArrayLike, size: int) -> np.ndarray:
    """A new array of exactly `size` finite floats: one number does not stand for all of a position."""
    result = _floats(name, values)
    if len(result) != size:
        raise ActuoError(f"{name} must be {size} numbers, not {len(result)}.")
    if not np.isfinite(result).all():
        raise ActuoError(f"{name} must be finite, not {result}.")
    return result


def _floats(name: str, values: ArrayLike) -> np.ndarray:
    try:
        result = np.array(values, dtype=np.float64)
        return result.reshape(len(result) if result.ndim else 1)
    except (TypeError, ValueError, OverflowError) as error:
        raise ActuoError(f"{name} must be a number or a flat list of them, not {values!r:.200}.") from error
