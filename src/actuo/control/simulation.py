"""A controller driving an arm in MuJoCo: alone, or within a scene's own model."""

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from actuo.control.controller import Command, Controller
from actuo.control.kinematics import Pose
from actuo.control.limits import vector
from actuo.control.monitor import Monitor
from actuo.errors import ActuoError


class SimulatedArm:
    """`model` is a scene to which `arm.spec()` was attached, upright, with `prefix` before its names.

    The model's time step must divide the controller's tick. Without a model, the arm stands alone.
    """

    def __init__(
        self,
        controller: Controller,
        model: mujoco.MjModel | None = None,
        data: mujoco.MjData | None = None,
        prefix: str = "",
    ) -> None:
        arm = controller.arm
        if arm is None or controller.settings.law is None:
            raise ActuoError("A simulated arm is driven by torques: give its controller an arm and a `law`.")
        if model is None:
            model = arm.spec().compile()
            model.opt.timestep = controller.dt / np.ceil(controller.dt / 0.01 - 1e-9)
        self.controller, self.arm, self.model = controller, arm, model
        self.data = mujoco.MjData(model) if data is None else data
        self._substeps = round(controller.dt / model.opt.timestep)
        if not np.isclose(self._substeps * model.opt.timestep, controller.dt):
            raise ActuoError(
                f"The time step, {model.opt.timestep} s, must divide the tick, {controller.dt} s."
            )
        try:
            joints = [model.joint(prefix + name) for name in arm.joints]
            self._servos = (
                [model.actuator(prefix + name).id for name in arm.gripper.actuators] if arm.gripper else []
            )
        except KeyError as error:
            raise ActuoError(f"The scene has no {arm.name} with the prefix {prefix!r}: {error}") from error
        self._positions = np.array([joint.qposadr[0] for joint in joints])
        self._velocities = np.array([joint.dofadr[0] for joint in joints])
        self._fingers = [
            model.jnt_qposadr[model.actuator_trnid[servo, 0]]
            for servo in self._servos
            if model.actuator_trntype[servo] == mujoco.mjtTrn.mjTRN_JOINT
        ]
        self._gripper_part = next((part.name for part in controller.action if part.kind == "gripper"), None)
        self._qpos, self._qvel, self._applied = self.data.qpos, self.data.qvel, self.data.qfrc_applied
        self.monitor = Monitor(arm.limits, controller.dt, arm, controller.workspace)
        self.reset()

    def reset(self, joints: ArrayLike | None = None, opening: float = 1.0) -> None:
        """Puts the arm at rest, by default at home, and clears the counts. The rest of the scene is kept."""
        position = self.arm.home if joints is None else vector("`joints`", joints, len(self.arm.joints))
        gripper = {self._gripper_part: np.array([opening])} if self._gripper_part else {}
        self.controller.reset(position, self.controller.usual_others | gripper)
        self.controller.events.clear()
        self.monitor.reset(position)
        self._qpos[self._positions], self._qvel[self._velocities] = position, 0.0
        self._applied[self._velocities] = 0.0
        self._opening = -1.0
        self._grip(opening)
        if self._fingers:
            self._qpos[self._fingers] = self.data.ctrl[self._servos[0]]
            self._qvel[self.model.jnt_dofadr[self.model.actuator_trnid[self._servos, 0]]] = 0.0
        self._owed_ticks = 0.0
        mujoco.mj_forward(self.model, self.data)

    def step(self, action: ArrayLike) -> None:
        """Sends one action, and simulates one period of the actions."""
        self.controller.send(action)
        self._owed_ticks += self.controller.period / self.controller.dt
        while self._owed_ticks > 0.5:
            self._owed_ticks -= 1
            self.tick()

    def tick(self) -> Command:
        measured = self._qpos[self._positions], self._qvel[self._velocities]
        command = self.controller.tick(*measured)
        self.monitor.record(command, measured)
        self.apply(command)
        return command

    def apply(self, command: Command) -> None:
        """Simulates one tick under a command from any controller. The monitor does not see it."""
        self._applied[self._velocities] = command.torque
        if self._gripper_part and self._gripper_part in command.others:
            self._grip(command.others[self._gripper_part].item(0))
        mujoco.mj_step(self.model, self.data, self._substeps)

    @property
    def position(self) -> np.ndarray:
        return self._qpos[self._positions]

    @property
    def velocity(self) -> np.ndarray:
        return self._qvel[self._velocities]

    @property
    def tool_pose(self) -> Pose:
        """Measured, in the arm's base frame."""
        return self.controller.tool_pose(self.position)

    @property
    def opening(self) -> float:
        """From 0 (closed) to 1: measured where the gripper's actuators drive joints, or else as commanded."""
        gripper = self.arm.gripper
        if not (gripper and self._fingers):
            return self._opening
        return float((self._qpos[self._fingers].mean() - gripper.closed) / (gripper.open - gripper.closed))

    def _grip(self, opening: float) -> None:
        if opening != self._opening and (gripper := self.arm.gripper):
            self.data.ctrl[self._servos] = gripper.closed + opening * (gripper.open - gripper.closed)
        self._opening = opening
