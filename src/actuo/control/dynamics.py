"""The torques that a motion takes."""

import mujoco
import numpy as np

from actuo.control.arm import Arm
from actuo.control.kinematics import Kinematics


class Dynamics(Kinematics):
    def __init__(self, arm: Arm) -> None:
        super().__init__(arm)
        self._armature, self._drag = arm.model.dof_armature, arm.model.dof_damping
        self._size = len(arm.joints)

    def torque(self, position: np.ndarray, velocity: np.ndarray, acceleration: np.ndarray) -> np.ndarray:
        """Against gravity, inertia and the joints' damping."""
        model, data = self.model, self.data
        self.point(position)
        data.qvel, data.qacc = velocity, acceleration
        mujoco.mj_comPos(model, data)
        mujoco.mj_comVel(model, data)
        torque = np.empty(self._size)
        mujoco.mj_rne(model, data, 1, torque)
        return torque + self._armature * acceleration + self._drag * velocity

    def inertia(self) -> np.ndarray:
        """[joints, joints], at the position last given to `torque`."""
        inertia = np.empty((self._size, self._size))
        mujoco.mj_makeM(self.model, self.data)
        mujoco.mj_fullM(self.model, self.data, inertia)
        return inertia
