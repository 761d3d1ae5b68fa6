"""Says a robot's joints, grippers and cameras in a policy's terms, or refuses before anything moves."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace

import mujoco
import numpy as np

from actuo.control import Arm
from actuo.control.actions import plain_unit, si_factor
from actuo.control.kinematics import Kinematics
from actuo.embodiment import UNITS, Embodiment, Part
from actuo.embodiment.adapter import is_undeclared
from actuo.errors import ActuoError, choices_hint
from actuo.runtime.robot import Reading, Robot

logger = logging.getLogger(__name__)

_ASK_FOR_FILE = "Declare it in an embodiment file, and give that as --embodiment FILE"

Source = Callable[[Reading], np.ndarray]  # In metres, radians, or else the robot's own unit.


class Terms:
    """A part's kind and size say what it is: the tool's position or rotation, a gripper, or joints.

    `embodiment` is the policy's, with the joints in the robot's order. `action` is the same action with the
    grippers under the robot's names, for its controller. `cameras` has the robot's name for each key.
    """

    def __init__(self, policy: Embodiment, robot: Robot) -> None:
        self._robot = robot
        self._arm = robot.body if isinstance(robot.body, Arm) else None
        self._size = len(robot.body.limits if isinstance(robot.body, Arm) else robot.body)
        self._names = [_bare(name) for name in (self._arm.joints if self._arm else robot.joint_names)]
        self._kinematics = Kinematics(self._arm) if self._arm else None
        if policy.fps is None:
            raise ActuoError(f"its rate is not stated. {_ASK_FOR_FILE}")
        if policy.fps > robot.settings.rate:
            raise ActuoError(f"it acts at {policy.fps:g} Hz, and the robot ticks at {robot.settings.rate:g}")
        self.cameras = self._pair_cameras(policy)
        meant = _meaning(policy, robot.recorded_as)
        self.embodiment = Embodiment(
            policy.name,
            action=tuple(map(self._in_robot_order, meant.action)),
            state=tuple(map(self._in_robot_order, meant.state)),
            cameras=tuple(replace(c, box=None) for c in policy.cameras if c.key in self.cameras),
            fps=policy.fps,
            history=policy.history,
        )
        self.action = self._with_gripper_names(self.embodiment.action)
        passed = robot.settings.passthrough  # A base or a lift that the policy leaves alone gets no command.
        driven = {part.name: passed[part.name] for part in self.action if part.name in passed}
        self.settings = replace(robot.settings, passthrough=driven)
        self._check_joints([part for part in self.action if self._is_joints(part)], whole=False)
        for part in self.action:
            _check_position(part)
        self._check_passed_units()
        self._sources = self._find_sources(self._with_gripper_names(self.embodiment.state))

    def state(self, reading: Reading) -> dict[str, np.ndarray]:
        return scatter(self.embodiment.state, [source(reading) for source in self._sources])

    def _pair_cameras(self, policy: Embodiment) -> dict[str, str]:
        """By name, or by the name's last word: `observation.images.top` is `top`."""
        offered = self._robot.cameras
        pairs: dict[str, str] = {}
        for camera in policy.cameras:
            for name in (camera.name.replace("/", ".").rpartition(".")[2], camera.name):
                pairs |= {camera.key: name} if name in offered else {}
            if camera.key not in pairs and not camera.optional:
                raise ActuoError(f"it needs the camera {camera.name!r}. {choices_hint(camera.name, offered)}")
        return pairs

    def _is_joints(self, part: Part) -> bool:
        is_tool = part.kind == "position" and part.size == 3
        is_passed = part.name in self._robot.settings.passthrough
        return not (is_tool or is_passed or part.kind in ("rotation", "gripper"))

    def _in_robot_order(self, part: Part) -> Part:
        if not self._is_joints(part) or not set(map(_bare, part.dimensions)) <= set(self._names):
            return part
        return replace(
            part, dimensions=tuple(sorted(part.dimensions, key=lambda d: self._names.index(_bare(d))))
        )

    def _with_gripper_names(self, parts: tuple[Part, ...]) -> tuple[Part, ...]:
        """Grippers pair by name, unless each side has just one."""
        grippers, offered = [part for part in parts if part.kind == "gripper"], list(self._robot.grippers)
        if len(grippers) == len(offered) == 1:
            return tuple(replace(part, name=offered[0]) if part in grippers else part for part in parts)
        for part in (part for part in grippers if part.name not in offered):
            raise ActuoError(f"it needs the gripper {part.name!r}. {choices_hint(part.name, offered)}")
        return parts

    def _check_joints(self, parts: list[Part], whole: bool) -> None:
        """`whole`: whether they must be all the joints. An action's parts are counted by the controller."""
        names = [_bare(name) for part in parts for name in part.dimensions]
        for part in parts:
            unit = plain_unit(part) or ("rad" if part.kind == "angle" else "")
            if not unit:
                raise ActuoError(f"the unit of {part.name} is not stated. {_ASK_FOR_FILE}")
            if _quantity(unit) not in map(_quantity, self._units()):
                raise ActuoError(f"{part.name} is in {unit}, and the joints are in {self._units()[0]}")
        if whole and parts and len(names) != self._size:
            sizes = {part.name: part.size for part in parts}
            raise ActuoError(f"it sees the joints {sizes}, and the robot has {self._size}")
        if sorted(names) == sorted(self._names) and names != self._names:
            raise ActuoError(f"its parts list the joints as {names}, and the robot as {self._names}")

    def _check_passed_units(self) -> None:
        """The controller gives metres and radians, which a driver that states no unit may not take."""
        recorded = self._robot.recorded_as.action if self._robot.recorded_as else ()
        unitless = {part.name for part in recorded if part.unit is None and part.kind != "gripper"}
        for part in self.embodiment.state + self.action:
            if part.name in unitless and si_factor(part) != 1:
                raise ActuoError(f"{part.name} is passed on in the driver's own unit, so leave its unit out")

    def _units(self) -> list[str]:
        if self._arm is None:
            return [self._robot.unit]
        return [
            "m" if kind == int(mujoco.mjtJoint.mjJNT_SLIDE) else "rad" for kind in self._arm.model.jnt_type
        ]

    def _find_sources(self, parts: tuple[Part, ...]) -> list[Source]:
        sources: dict[Part, Source] = {}
        for mode, entry in (("absolute", "position"), ("velocity", "velocity")):
            joints, start = [part for part in parts if self._is_joints(part) and part.mode == mode], 0
            self._check_joints(joints, whole=True)
            for part in joints:
                sources[part] = _joint_source(part, entry, slice(start, start := start + part.size))
        for part in parts:
            is_opening = part.kind == "gripper" and part.mode == "absolute"
            if is_opening or part.name in self._robot.settings.passthrough:
                sources[part] = _other_source(part)
            elif part not in sources:
                # A second position or rotation is something else's, such as an object's.
                is_alone = sum(other.kind == part.kind for other in parts) == 1
                if not (is_alone and part.mode == "absolute" and (part.rotation or part.size == 3)):
                    raise ActuoError(f"it sees {part.name}, which is not the joints, the tool or a gripper")
                sources[part] = self._tool_source(part)
        return [sources[part] for part in parts]

    def _tool_source(self, part: Part) -> Source:
        if (kinematics := self._kinematics) is None:
            raise ActuoError(f"it sees the tool's {part.kind}, which needs the arm's MJCF or URDF file")
        _check_position(part)

        def source(reading: Reading) -> np.ndarray:
            pose = kinematics.pose(np.asarray(reading.position, float))
            return part.from_matrix(pose.rotation) if part.rotation else pose.position / part.to_si

        return source


def scatter(parts: tuple[Part, ...], shares: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    """Each part's values in its columns of its key. Parts are in column order, so the last sets the width."""
    keys = {part.key: np.zeros(part.columns.stop, np.float32) for part in parts}
    for part, values in zip(parts, shares, strict=True):
        keys[part.key][part.columns] = values
    return keys


def _meaning(policy: Embodiment, recorded: Embodiment | None) -> Embodiment:
    """The driver's, if the policy states nothing but the names that this driver records, in their order."""

    def columns(parts: tuple[Part, ...]) -> list[tuple[str, str]]:
        return [(part.key, name) for part in parts for name in part.dimensions]

    if recorded is None or not all(map(is_undeclared, policy.state + policy.action)):
        return policy
    is_same = columns(policy.state) in ([], columns(recorded.state))
    if not is_same or policy.action_names != recorded.action_names:
        return policy
    units = " and ".join(sorted({part.unit for part in recorded.action if part.unit}))
    logger.warning("The policy has this driver's names and no units, so it acts in the driver's: %s.", units)
    return recorded


def _joint_source(part: Part, entry: str, joints: slice) -> Source:
    def source(reading: Reading) -> np.ndarray:
        if (values := getattr(reading, entry)) is None:
            raise ActuoError(f"The policy sees {part.name}, but the robot's readings have no `{entry}`.")
        return np.asarray(values)[joints] / si_factor(part)

    return source


def _other_source(part: Part) -> Source:
    def source(reading: Reading) -> np.ndarray:
        if part.name not in reading.others:
            raise ActuoError(f"The policy sees {part.name}, but the robot's readings lack it in `others`.")
        values = np.asarray(reading.others[part.name])
        if part.open is None or part.closed is None:
            return values / si_factor(part)
        return part.closed + values * (part.open - part.closed)

    return source


def _check_position(part: Part) -> None:
    if part.kind == "position" and part.unit is None:
        raise ActuoError(f"the unit of {part.name} is not stated. {_ASK_FOR_FILE}")
    if part.kind == "position" and _quantity(plain_unit(part)) != "length":
        raise ActuoError(f"{part.name} is in {part.unit}, not in m, cm or mm")


def _quantity(unit: str) -> str:
    return UNITS[unit][0] if unit in UNITS else unit


def _bare(name: str) -> str:
    """LeRobot's `elbow_flex.pos` is the joint `elbow_flex`."""
    return name.removesuffix(".pos").removesuffix(".vel")
