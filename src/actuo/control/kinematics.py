"""Where the tool is for given joints, and which joints put it at a given pose."""

from typing import NamedTuple

import mink
import mujoco
import numpy as np

from actuo.control.arm import Arm

_ITERATIONS = 6
_CONVERGED = 3e-5  # The weighted error, in metres.
_LEAST_DAMPING = 1e-8
_POSTURE_GAIN = 1.5  # How fast spare joints return home, per reach that the tool travels.


class Pose(NamedTuple):
    position: np.ndarray  # [3], metres in the base frame.
    quaternion: np.ndarray  # [4], w first.

    @property
    def rotation(self) -> np.ndarray:
        """[3, 3], whose columns are the tool's axes."""
        matrix = np.empty(9)
        mujoco.mju_quat2Mat(matrix, self.quaternion)
        return matrix.reshape(3, 3)

    def turn_to(self, other: "Pose") -> np.ndarray:
        """The shortest turn to the other's orientation, as axis × angle in this pose's own frame."""
        turn = np.empty(3)
        mujoco.mju_subQuat(turn, other.quaternion, self.quaternion)
        return turn

    def moved(self, shift: np.ndarray, turn: np.ndarray) -> "Pose":
        """Shifted in the base frame, and turned in its own."""
        quaternion = self.quaternion.copy()
        mujoco.mju_quatIntegrate(quaternion, turn, 1.0)
        return Pose(self.position + shift, quaternion)


def quaternion_of(matrix: np.ndarray) -> np.ndarray:
    quaternion = np.empty(4)
    mujoco.mju_mat2Quat(quaternion, matrix.ravel())
    return quaternion


def length(vector: np.ndarray) -> float:
    return float(vector.dot(vector)) ** 0.5  # Several times quicker than `np.linalg.norm`.


class Kinematics:
    """Forward kinematics on a state of its own. `data` holds the last joints that it was given."""

    def __init__(self, arm: Arm) -> None:
        self.model, self.data = arm.model, mujoco.MjData(arm.model)
        self._site = arm.model.site(arm.tool).id
        self._joints, self._point = self.data.qpos, self.data.site_xpos[self._site]
        self._axes = self.data.site_xmat[self._site]

    def point(self, joints: np.ndarray | list[float]) -> np.ndarray:
        """The tool's position, as a view that the next call overwrites."""
        self._joints[:] = joints
        mujoco.mj_kinematics(self.model, self.data)
        return self._point

    def pose(self, joints: np.ndarray) -> Pose:
        return Pose(self.point(joints).copy(), quaternion_of(self._axes))

    def jacobian(self) -> np.ndarray:
        """[6, joints] at the last joints given: the tool's velocity, then its angular velocity."""
        jacobian = np.empty((6, self.model.nv))
        mujoco.mj_comPos(self.model, self.data)
        mujoco.mj_jacSite(self.model, self.data, jacobian[:3], jacobian[3:], self._site)
        return jacobian


def joints_for(arm: Arm, pose: Pose) -> np.ndarray:
    """Joints on home's branch that bring the tool as near to `pose` as it can come."""
    solver, joints = InverseKinematics(arm), arm.home
    margin = np.minimum(0.02, (arm.limits.upper - arm.limits.lower) / 50)
    lower, upper = arm.limits.lower + margin, arm.limits.upper - margin
    for _ in range(30):
        last = joints
        joints = solver.solve(pose, last, np.maximum(lower, last - 0.3), np.minimum(upper, last + 0.3))
        if np.abs(joints - last).max() < 1e-6:
            break
    return joints


class _Bounds(mink.Limit):
    """Keeps a solution between two sets of joint positions."""

    def __init__(self, size: int) -> None:
        self.lower = self.upper = np.zeros(size)
        self._rows = np.vstack([np.eye(size), -np.eye(size)])

    def compute_qp_inequalities(self, configuration: mink.Configuration, dt: float) -> mink.Constraint:
        joints = configuration.data.qpos
        return mink.Constraint(self._rows, np.concatenate([self.upper - joints, joints - self.lower]))


class InverseKinematics:
    """Levenberg-Marquardt steps through mink. Only steps that bring the tool nearer are kept, so the arm
    comes to rest before a target out of reach, and does not shake about a singularity."""

    def __init__(self, arm: Arm) -> None:
        self.forward = Kinematics(arm)
        self._home, self._reach = arm.home, arm.reach
        # With under six joints an orientation gets only what position leaves free.
        self.holds_orientation = len(arm.joints) >= 6
        self._turn_cost = self._reach * (0.15 if self.holds_orientation else 0.005)
        self._task = mink.FrameTask(arm.tool, "site", 1.0, self._turn_cost)
        self._configuration = mink.Configuration(arm.model)
        self._bounds, self._identity = _Bounds(len(arm.joints)), np.eye(len(arm.joints))

    def solve(self, target: Pose, start: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """The joints near `start`, between `lower` and `upper`, that bring the tool nearest to `target`."""
        self._task.set_target(mink.SE3(np.concatenate([target.quaternion, target.position])))
        self._bounds.lower, self._bounds.upper = lower, upper
        best = start.clip(lower, upper)
        error = self._error(best, target)
        if error < _CONVERGED:
            return best
        joints = best
        if len(start) > 6:  # Left alone, the elbow would drift as the tool goes round and round.
            pull = _POSTURE_GAIN * min(error / self._reach, 0.1)
            joints = (best + pull * (self._home - best)).clip(lower, upper)
        damping = _LEAST_DAMPING + 0.1 * error**2
        for _ in range(_ITERATIONS):
            trial = self._step(joints, damping)
            trial_error = self._error(trial, target)
            if trial_error < error:
                gain = error - trial_error
                best, error, damping = trial, trial_error, _LEAST_DAMPING + damping / 100
                if error < _CONVERGED or gain < _CONVERGED / 10:
                    break
            else:
                damping = max(10 * damping, 0.1 * error * self._reach)
            joints = best
        return best

    def is_near_singularity(self, joints: np.ndarray) -> bool:
        self.forward.point(joints)
        jacobian = self.forward.jacobian()[: 6 if self.holds_orientation else 3]
        jacobian[:3] /= self._reach
        return bool(np.linalg.svd(jacobian, compute_uv=False)[-1] < 0.02)

    def _step(self, joints: np.ndarray, damping: float) -> np.ndarray:
        self._configuration.update(joints)
        hessian, gradient = self._task.compute_qp_objective(self._configuration)
        free = joints - np.linalg.solve(hessian + damping * self._identity, gradient)
        if (free.clip(self._bounds.lower, self._bounds.upper) == free).all():
            return free  # No limit binds, as is usual, and so the quadratic program is not needed.
        try:
            step = mink.solve_ik(
                self._configuration, [self._task], 1.0, "daqp", damping, limits=[self._bounds]
            )
        except mink.NoSolutionFound:
            return joints
        return (joints + step).clip(self._bounds.lower, self._bounds.upper)

    def _error(self, joints: np.ndarray, target: Pose) -> float:
        pose = self.forward.pose(joints)
        shift, turn = target.position - pose.position, pose.turn_to(target)
        return float(shift.dot(shift) + self._turn_cost**2 * turn.dot(turn)) ** 0.5
