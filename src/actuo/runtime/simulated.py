"""An arm in MuJoCo, behind the same interface as hardware."""

import time
from typing import TYPE_CHECKING

import mujoco

from actuo.control import Arm, Command, Controller, Settings, SimulatedArm, delta_pose_action
from actuo.runtime.robot import Picture, Reading, Robot

if TYPE_CHECKING:
    from actuo.control.cameras import Cameras

PICTURE_SIZE = 224


class SimulatedRobot(Robot):
    """It starts at home, and its time advances by one tick with each command."""

    def __init__(self, arm: Arm, settings: Settings) -> None:
        self.body, self.settings = arm, settings
        self.grippers = ["gripper"] if arm.gripper else []
        # This controller only sets the time step and names the gripper. The run brings its own.
        unused = Controller(arm, delta_pose_action(), 1.0, Settings(settings.rate, settings.law))
        self._arm = SimulatedArm(unused)
        model = self._arm.model
        self.cameras = [name for i in range(model.ncam) if (name := model.camera(i).name)]
        self._posed = mujoco.MjData(model)  # Cameras draw this copy, while the control thread goes on.
        self._pose = self._arm.data.qpos.copy()
        self._drawing: Cameras | None = None

    def read(self) -> Reading:
        arm = self._arm
        self._pose = arm.data.qpos.copy()
        return Reading(arm.position, arm.velocity, dict.fromkeys(self.grippers, arm.opening))

    def write(self, command: Command) -> None:
        self._arm.apply(command)

    def look(self) -> dict[str, Picture]:
        from actuo.control.cameras import Cameras

        self._drawing = self._drawing or Cameras(self._arm.model, self._posed)
        self._posed.qpos, taken_at = self._pose, time.monotonic()
        mujoco.mj_fwdPosition(self._arm.model, self._posed)
        return {name: Picture(self._drawing.take(name, PICTURE_SIZE), taken_at) for name in self.cameras}

    def close(self) -> None:
        if self._drawing:
            self._drawing.close()
