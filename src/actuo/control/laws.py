"""From a set-point and a measurement to joint torques. Every law compensates gravity and the arm's motion."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from actuo.control.arm import Arm
from actuo.control.dynamics import Dynamics
from actuo.control.limits import vector
from actuo.control.tracker import Tracker
from actuo.errors import ActuoError

_MOST_PER_TICK = 0.4  # The highest frequency, in radians a tick, that feedback follows with room to spare.
_WEAK_LEVERAGE = 0.1  # A singular value of the Jacobian, with lengths in reaches.
_DAMPING_AGE_S = 0.02  # Impedance damping follows the pose, which changes little in this time.


@dataclass(frozen=True)
class PID:
    """Stiff tracking. The gains are scaled by the arm's inertia, so one setting serves any arm and pose."""

    bandwidth: float = 40.0  # rad/s. A slow tick lowers it to 0.4 radians a tick.
    damping_ratio: float = 1.0
    integral: float = 5.0  # 1/s: the rate at which a steady error, as from a payload, dies away.


@dataclass(frozen=True)
class JointImpedance:
    """A spring in each joint."""

    stiffness: ArrayLike  # N·m/rad or N/m: one number, or one per joint.
    damping_ratio: float = 1.0


@dataclass(frozen=True)
class CartesianImpedance:
    """A spring at the tool, along and about the base's axes: one number each, or three.

    Motions that leave the tool in place get joint springs as stiff as `rotation`. With under six joints
    those also hold the orientation, which so yields to position.
    """

    translation: ArrayLike = 500.0  # N/m
    rotation: ArrayLike = 20.0  # N·m/rad
    damping_ratio: float = 1.0


Law = PID | JointImpedance | CartesianImpedance


class Servo:
    """What the laws share: the arm's dynamics, and the torque limit."""

    def __init__(self, arm: Arm, dt: float) -> None:
        self._dynamics, self._dt = Dynamics(arm), dt
        self._size = len(arm.joints)
        self._most, self._least = arm.limits.torque, -arm.limits.torque
        self.reset()

    def reset(self) -> None:
        self.is_saturated = False

    def torque(self, reference: Tracker, position: np.ndarray, velocity: np.ndarray) -> np.ndarray:
        wanted = self._wanted(reference, position, velocity)
        torque = np.minimum(np.maximum(wanted, self._least), self._most)
        self.is_saturated = torque.tolist() != wanted.tolist()
        if self.is_saturated:
            # The other joints' torques count on an acceleration that the clipped ones will not reach, and
            # would fling the arm about. They get what they need for the acceleration that will come about.
            clipped, inertia = torque != wanted, self._dynamics.inertia()
            lost = np.linalg.solve(inertia[np.ix_(clipped, clipped)], (torque - wanted)[clipped])
            return (wanted + inertia[:, clipped] @ lost).clip(self._least, self._most)
        return torque

    def _wanted(self, reference: Tracker, position: np.ndarray, velocity: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class _PIDServo(Servo):
    def __init__(self, law: PID, arm: Arm, dt: float) -> None:
        super().__init__(arm, dt)
        bandwidth = _positive("bandwidth", law.bandwidth, 1)[0]
        ratio = _positive("damping_ratio", law.damping_ratio, 1)[0]
        if not 0 <= law.integral <= bandwidth / 2:
            raise ActuoError(f"`integral` must be from 0 to half the bandwidth, not {law.integral}.")
        slowed = min(1.0, _MOST_PER_TICK / (dt * bandwidth * max(ratio, 1.0)))
        self._p, self._d = (slowed * bandwidth) ** 2, 2 * ratio * slowed * bandwidth
        self._i = slowed * law.integral * dt
        # The sum may stand for only a small error, so that pressing on something winds up little.
        self._most_sum = 0.008 * arm.limits.velocity
        self._least_sum = -self._most_sum

    def reset(self) -> None:
        super().reset()
        self._sum = np.zeros(self._size)

    def _wanted(self, reference: Tracker, position: np.ndarray, velocity: np.ndarray) -> np.ndarray:
        error = reference.position - position
        if not self.is_saturated:
            self._sum = np.minimum(np.maximum(self._sum + self._i * error, self._least_sum), self._most_sum)
        feedback = self._p * (error + self._sum) + self._d * (reference.velocity - velocity)
        return self._dynamics.torque(position, velocity, reference.acceleration + feedback)


class _ImpedanceServo(Servo):
    def __init__(self, law: JointImpedance | CartesianImpedance, arm: Arm, dt: float) -> None:
        super().__init__(arm, dt)
        self._ratio = _positive("damping_ratio", law.damping_ratio, 1)[0]
        self._is_cartesian = isinstance(law, CartesianImpedance)
        if isinstance(law, CartesianImpedance):
            turning = _positive("rotation", law.rotation, 3)
            self._stiffness = np.concatenate([_positive("translation", law.translation, 3), turning])
            self._stiffness = self._stiffness[: 6 if self._size >= 6 else 3]
            self._spare_stiffness = turning.mean()
            self._weights = np.repeat([arm.reach**-2, 1.0], 3)[: len(self._stiffness), None]
        else:
            self._stiffness = _positive("stiffness", law.stiffness, self._size)
        self._dynamics.torque(arm.home, 0 * arm.home, 0 * arm.home)
        if (frequency := self._tune()) * dt > 2 * _MOST_PER_TICK:
            raise ActuoError(
                f"{arm.name} would shake with this stiffness at {1 / dt:g} ticks a second. Divide the "
                f"stiffness by {(frequency * dt / (2 * _MOST_PER_TICK)) ** 2:.2g} or more, or tick faster."
            )

    def reset(self) -> None:
        super().reset()
        self._age = np.inf

    def _wanted(self, reference: Tracker, position: np.ndarray, velocity: np.ndarray) -> np.ndarray:
        dynamics, error = self._dynamics, reference.position - position
        if self._is_cartesian:
            wanted, pose = dynamics.pose(reference.position), dynamics.pose(position)
        torque = dynamics.torque(position, velocity, reference.acceleration)
        self._age += self._dt
        if self._age > _DAMPING_AGE_S:
            self._tune()
            self._age = 0.0
        if self._is_cartesian:
            rows = len(self._stiffness)
            offset = np.concatenate([wanted.position - pose.position, pose.rotation @ pose.turn_to(wanted)])
            torque += (self._stiffness * offset[:rows]) @ dynamics.jacobian()[:rows]
        return torque + self._joint_springs @ error + self._damping @ (reference.velocity - velocity)

    def _tune(self) -> float:
        """Damps each mode of vibration at this pose by the set ratio. Returns the highest, in rad/s."""
        if self._is_cartesian:
            jacobian = self._dynamics.jacobian()[: len(self._stiffness)]
            # Joint springs hold what the tool's spring cannot: spare motions, and those near a singularity.
            leverage, motions = np.linalg.eigh(jacobian.T @ (self._weights * jacobian))
            unheld = np.maximum(1 - leverage / _WEAK_LEVERAGE**2, 0.0)
            self._joint_springs = (self._spare_stiffness * unheld * motions) @ motions.T
            stiffness = (jacobian.T * self._stiffness) @ jacobian + self._joint_springs
        else:
            stiffness = self._joint_springs = np.diag(self._stiffness)
        root = np.linalg.cholesky(self._dynamics.inertia())
        inverse = np.linalg.inv(root)
        squares, modes = np.linalg.eigh(inverse @ stiffness @ inverse.T)
        frequencies = np.sqrt(np.abs(squares))
        shapes = root @ modes
        self._damping = (shapes * np.minimum(2 * self._ratio * frequencies, 1 / self._dt)) @ shapes.T
        return float(frequencies[-1])


def make_servo(law: Law, arm: Arm, dt: float) -> Servo:
    return _PIDServo(law, arm, dt) if isinstance(law, PID) else _ImpedanceServo(law, arm, dt)


def _positive(name: str, values: ArrayLike, size: int) -> np.ndarray:
    result = vector(f"`{name}`", values, size)
    if not (np.isfinite(result) & (result > 0)).all():
        raise ActuoError(f"`{name}` must be positive and finite, not {result}.")
    return result
