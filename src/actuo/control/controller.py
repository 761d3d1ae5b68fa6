"""Actions in, at a policy's rate; one limited joint command out, every tick."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from actuo.control.actions import Layout
from actuo.control.arm import Arm
from actuo.control.events import Events
from actuo.control.guide import Guide
from actuo.control.kinematics import Pose
from actuo.control.laws import Law, make_servo
from actuo.control.limits import Box, Limits, finite_vector
from actuo.control.passthrough import Channel
from actuo.embodiment import Part
from actuo.errors import ActuoError
from actuo.rotations import wrap_angle

_HOMING_SHARE = 0.25  # Of the speed limits.


@dataclass(frozen=True)
class Settings:
    rate: float = 1000.0  # Ticks a second.
    law: Law | None = None  # None gives set-points only, for an arm that closes its own torque loop.
    workspace: Box | None = None  # By default the tool stays above the base's plane, if it is so at home.
    passthrough: Mapping[str, Limits] = field(default_factory=dict)  # By the name of an action's part.
    delta_from: Literal["target", "measured"] = "target"  # What a delta adds to.
    tool_speed: float = 1.0  # m/s and rad/s: how fast the tool pursues a pose.
    tool_turn_speed: float = 2.5
    target_timeout: float | None = None  # Seconds. By default 2.5 periods of the actions, and at least 0.25.
    camera_timeout: float = 0.5
    log_events: bool = True  # They are counted either way.

    def __post_init__(self) -> None:
        for name in ("rate", "tool_speed", "tool_turn_speed", "target_timeout", "camera_timeout"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise ActuoError(f"`{name}` must be positive, not {value}.")
        if not 1 <= self.rate <= 100_000:
            raise ActuoError(f"`rate` must be from 1 to 100,000 ticks a second, not {self.rate}.")
        if self.delta_from not in ("target", "measured"):
            raise ActuoError(f'`delta_from` must be "target" or "measured", not {self.delta_from!r}.')


class Command(NamedTuple):
    """One tick's output. Its arrays are never changed afterwards, and are not to be changed."""

    position: np.ndarray  # [joints]: the set-point,
    velocity: np.ndarray  # and its rate of change.
    torque: np.ndarray | None  # With a law.
    others: dict[str, np.ndarray]  # By part: a gripper's opening, 0 (closed) to 1, or what passes through.


class Controller:
    """Call `reset` with the measured joints, `send` for each action, and `tick` at a steady rate.

    Its clock is the count of ticks, so simulated runs repeat exactly. Use it from one thread at a time.
    `robot` is an arm, or only its joints' limits, which is enough for joint targets and set-points. `action`
    is an embodiment's action, and `fps` the rate at which actions come.
    """

    def __init__(
        self,
        robot: Arm | Limits,
        action: tuple[Part, ...],
        fps: float | None,
        settings: Settings | None = None,
    ) -> None:
        self.settings = settings = settings or Settings()
        self.arm = arm = robot if isinstance(robot, Arm) else None
        self.limits = robot.limits if isinstance(robot, Arm) else robot
        if fps is None or not 0.01 <= fps < math.inf:
            raise ActuoError(f"The controller needs the rate of the actions, as a positive `fps`, not {fps}.")
        if arm is None and (settings.law or settings.workspace):
            raise ActuoError("Torques and a workspace need the arm's MJCF or URDF file, not only its limits.")
        self.dt, self.period = 1 / settings.rate, 1 / fps
        self.action, self.events = action, Events()
        self.events.is_logged = settings.log_events
        self.workspace = settings.workspace or (arm.default_workspace() if arm else None)
        self._layout = layout = Layout(action, len(self.limits), arm is not None, settings.passthrough)
        self._wrapping = layout.wrapping()
        speeds = settings.tool_speed, settings.tool_turn_speed
        self._guide = Guide(self.limits, arm, self.workspace, self.dt, speeds, self.events)
        self._channels = [
            Channel(slot, settings.passthrough.get(slot.part.name), self.dt, self.events)
            for slot in layout.grippers + layout.passed
        ]
        self._servo = make_servo(settings.law, arm, self.dt) if arm and settings.law else None
        self._timeout = settings.target_timeout or max(2.5 * self.period, 0.25)
        self._is_started = False

    def reset(self, position: ArrayLike, others: Mapping[str, ArrayLike] | None = None) -> None:
        """Starts at rest at the measured joints.

        `others` gives by part each gripper's opening, and the position of whatever else has one.
        """
        self._is_started = False
        self._measured = finite_vector("The joints' starting position", position, len(self.limits))
        self._guide.reset(self._measured)
        self._began_at = self._measured  # An action with no rotation keeps the orientation of these joints.
        for channel in self._channels:
            channel.reset((others or {}).get(channel.name))
        if self._servo:
            self._servo.reset()
        self.time, self._deadline = 0.0, math.inf
        self._frame_times: dict[str, float] = {}
        self._camera_deadline = math.inf
        self._is_blind = self._is_lost = False
        self._is_started = True

    def send(self, action: ArrayLike) -> bool:
        """Takes the next action, in the embodiment's units. False if it was rejected, or a sensor is out."""
        self._check_started()
        values = self._layout.checked(action)
        if values is None:
            self.events.note("rejected")
            return False
        if self._is_blind or self._is_lost:
            return False
        guide, from_measured = self._guide, self.settings.delta_from == "measured"
        if self._layout.position:
            pose = guide.pose(self._measured) if from_measured else guide.last_pose()
            if not self._layout.rotation:
                pose = Pose(pose.position, guide.pose(self._began_at).quaternion)
            guide.head_for(self._layout.pose_target(values, pose, self.period), self.period)
        else:
            origin = self._measured if from_measured else guide.last_joints()
            target = self._layout.joint_target(values, origin, self.period)
            if self._wrapping.any():
                near = origin + wrap_angle(target - origin)
                fits = (self.limits.lower <= near) & (near <= self.limits.upper)
                target = np.where(self._wrapping & fits, near, target)
            guide.head_for(target, self.period)
        for channel in self._channels:
            channel.send(values, self.period)
        self._deadline = self.time + self._timeout
        return True

    def saw(self, camera: str, age: float = 0.0) -> None:
        """Notes a frame taken `age` seconds ago. A camera is watched from its first mention."""
        self._check_started()
        self._frame_times[camera] = self.time - (max(age, 0.0) if math.isfinite(age) else math.inf)
        self._camera_deadline = min(self._frame_times.values()) + self.settings.camera_timeout
        self._is_blind &= self.time > self._camera_deadline

    def stop(self, event: str | None = None) -> None:
        """Brakes smoothly and holds. The next action resumes from there. `event` is counted as the cause."""
        if event:
            self.events.note(event)
        self._guide.stop(at_once=event != "watchdog")  # After silence the last waypoint is still good.
        for channel in self._channels:
            channel.stop()
        self._deadline = math.inf

    def go_home(self, joints: ArrayLike | None = None) -> None:
        """Heads for `joints`, or the arm's home, at a quarter of the speed limits. Tick until `at_rest`."""
        self._check_started()
        if joints is None:
            if self.arm is None:
                raise ActuoError("Only the limits of this robot are known, so say where its home is.")
            joints = self.arm.home
        home = finite_vector("The home position", joints, len(self.limits))
        self.stop()
        distance = np.abs(home.clip(self.limits.lower, self.limits.upper) - self._guide.tracker.end)
        duration = max(float((distance / (_HOMING_SHARE * self.limits.velocity)).max()), 0.5)
        self._guide.head_for(home, duration)
        self._began_at = home

    def tick(self, position: np.ndarray | None = None, velocity: np.ndarray | None = None) -> Command:
        """The command for the next `dt`, given the measured joints. Only a law needs the measurements."""
        self._check_started()
        reference = self._guide.tracker
        if self._servo and (position is None or velocity is None):
            raise ActuoError("Torque control needs the joints' measured position and velocity at every tick.")
        if not self._watch(position, velocity):  # Open loop is the best that is left: it bears the weight.
            position, velocity = reference.position, reference.velocity
        self._measured = reference.position if position is None else position.copy()
        torque = None
        if self._servo and velocity is not None:
            # The measurement is compared with the set-point of its own instant, before that moves on.
            was_saturated = self._servo.is_saturated
            torque = self._servo.torque(reference, self._measured, velocity)
            if self._servo.is_saturated and not was_saturated:
                self.events.note("torque_limit")
        self._guide.tick(position)
        self.time += self.dt
        others = {channel.name: channel.tick() for channel in self._channels}
        return Command(reference.position, reference.velocity, torque, others)

    @property
    def at_rest(self) -> bool:
        """Whether every set-point has stopped, with nowhere left to go."""
        return self._guide.at_rest and all(channel.at_rest for channel in self._channels)

    @property
    def usual_others(self) -> dict[str, np.ndarray]:
        """A start for a simulation: grippers open, and the rest as near zero as their limits allow."""
        return {channel.name: channel.usual_start for channel in self._channels}

    @property
    def target(self) -> Pose:
        """The tool pose that the next delta adds to."""
        self._check_arm()
        return self._guide.last_pose()

    def tool_pose(self, joints: np.ndarray) -> Pose:
        self._check_arm()
        return self._guide.pose(joints)

    def _check_arm(self) -> None:
        if self.arm is None:
            raise ActuoError("A tool pose needs the arm's MJCF or URDF file, not only its limits.")

    def _watch(self, position: np.ndarray | None, velocity: np.ndarray | None) -> bool:
        """Stops the arm when targets, cameras or measurements fail. False if the measurement is no use."""
        is_sound = True
        for values in (position, velocity):
            if values is not None:
                if getattr(values, "shape", None) != self._measured.shape:
                    raise ActuoError(f"A measurement must be an array of {len(self.limits)} numbers.")
                is_sound &= sum(map(abs, values.tolist())) < 1e9
        if not is_sound and not self._is_lost:
            self.stop("bad_state")
        self._is_lost = not is_sound
        if self.time > self._deadline:
            self.stop("watchdog")
        if self.time > self._camera_deadline and not self._is_blind:
            self._is_blind = True
            self.stop("stale_camera")
        return is_sound

    def _check_started(self) -> None:
        if not self._is_started:
            raise ActuoError(
                "The controller does not know where the joints are: call `reset` with them first."
            )
