"""LeRobot's drivers as robots. Nothing else in Actuo imports LeRobot."""

import math
import pkgutil
import time
from contextlib import suppress
from dataclasses import fields, is_dataclass
from importlib import import_module
from itertools import groupby
from typing import Any, NamedTuple

import draccus
import numpy as np
from lerobot.motors import MotorNormMode
from lerobot.motors.motors_bus import SerialMotorsBus
from lerobot.robots import RobotConfig, make_robot_from_config
from lerobot.utils.import_utils import register_third_party_plugins

from actuo.control import Arm, Command, Limits
from actuo.embodiment import UNITS, Embodiment, Part
from actuo.errors import ActuoError, choices_hint
from actuo.runtime.robot import Picture, Reading, Robot
from actuo.runtime.robot_file import RobotFile

_RATE = 100.0  # A serial bus takes a few milliseconds to read.
_CROSSING_S = 1.5  # Without a speed limit in the file, a joint takes so long to cross its range.
_GRIPPER_OPEN = 100.0


class _Range(NamedTuple):
    """What a motor reports, once calibrated."""

    unit: str
    lower: float
    upper: float


class LeRobot(Robot):
    """Joints in degrees are radians to the controller. Those in shares of their range stay as they are."""

    def __init__(self, file: RobotFile) -> None:
        self._driver = driver = _make_driver(file.lerobot or {})
        self.settings, self.home = file.settings(_RATE, law=None), file.home
        features = list(driver.action_features)
        ranges = {side + name: r for side, arm in _arms(driver).items() for name, r in _ranges(arm).items()}
        self._passed = [name for name in features if name in file.passthrough]
        self._grippers = [
            name for name in ranges if "gripper" in name and ranges[name] == ("percent", 0, _GRIPPER_OPEN)
        ]
        self._joints = [name for name in features if name not in self._passed + self._grippers]
        for name in (name for name in self._joints if not name.endswith(".pos")):
            raise ActuoError(
                f'{name} is no joint. Give its limits in the robot\'s file: [passthrough."{name}"].'
            )
        is_described = set(self._joints) <= ranges.keys()
        if is_described and file.unit:
            raise ActuoError(f"The motors of {driver.name} state their unit. Leave `unit` out of the file.")
        if not is_described and not (file.unit and (file.arm or {"lower", "upper"} <= file.limits.keys())):
            raise ActuoError(
                f"{driver.name} does not say what its joints' numbers mean. In the robot's file, give their "
                "`unit`, and [limits] with `lower` and `upper`."
            )
        unit = file.unit or " or ".join(sorted({ranges[name].unit for name in self._joints}))
        quantity, self._scale = UNITS.get(unit, (None, 1.0))
        self.unit = {"angle": "rad", "length": "m", None: unit}[quantity]
        self.body = self._on_arm(file.load_arm(), ranges) if file.arm else self._limits(file, ranges)
        self.joint_names, self.grippers = self._joints, [name.removesuffix(".pos") for name in self._grippers]
        shapes = {name: s for name, s in driver.observation_features.items() if isinstance(s, tuple)}
        self.cameras = [name for name, shape in shapes.items() if shape[2:] == (3,)]
        if [name for name in driver.observation_features if name not in shapes] == features:
            action, state = (self._parts(key, features, unit) for key in ("action", "observation.state"))
            self.recorded_as = Embodiment(driver.name, action, state)
        self._pictures: dict[str, Picture] = {}

    def connect(self) -> None:
        self._driver.connect(calibrate=False)  # Calibrating would let the arm go limp.
        for arm in _arms(self._driver).values():
            if not arm.is_calibrated:
                raise _uncalibrated(arm)

    def read(self) -> Reading | None:
        try:
            seen = self._driver.get_observation()
        except (OSError, RuntimeError):  # A garbled packet, or a camera whose newest frame is old.
            return None
        # Drivers give no times, but they give the same array until there is a new one.
        for name in self.cameras:
            if name not in self._pictures or seen[name] is not self._pictures[name].image:
                self._pictures = self._pictures | {name: Picture(seen[name], time.monotonic())}
        others = {name.removesuffix(".pos"): seen[name] / _GRIPPER_OPEN for name in self._grippers}
        others |= {name: seen[name] for name in self._passed if name in seen}
        return Reading(self._scale * np.array([seen[name] for name in self._joints]), None, others)

    def write(self, command: Command) -> None:
        action = dict(zip(self._joints, (command.position / self._scale).tolist(), strict=True))
        # A base's driver wants its speeds with every command, even from a policy that only moves the arm.
        action |= {name: 0.0 for name in self._passed if name.endswith(".vel")}
        for name, value in command.others.items():
            if name in self._passed:
                action[name] = value.item()
            else:
                action[f"{name}.pos"] = _GRIPPER_OPEN * value.item()
        self._driver.send_action(action)

    def look(self) -> dict[str, Picture]:
        return self._pictures

    def close(self) -> None:
        if self._driver.is_connected:
            self._driver.disconnect()

    def _bounds(self, ranges: dict[str, _Range]) -> np.ndarray:
        """[2, joints]: the calibrated ranges, in the controller's unit."""
        unbounded = _Range("", -math.inf, math.inf)
        return self._scale * np.array([ranges.get(name, unbounded)[1:] for name in self._joints]).T

    def _limits(self, file: RobotFile, ranges: dict[str, _Range]) -> Limits:
        lower, upper = self._bounds(ranges)
        given = Limits(**{"lower": lower, "upper": upper} | file.limits | {"velocity": 1})
        lower, upper = np.maximum(given.lower, lower), np.minimum(given.upper, upper)
        return Limits(
            **{"velocity": (upper - lower) / _CROSSING_S} | file.limits | {"lower": lower, "upper": upper}
        )

    def _on_arm(self, arm: Arm, ranges: dict[str, _Range]) -> Arm:
        names = [f"{joint}.pos" for joint in arm.joints]
        if sorted(names) != sorted(self._joints):
            raise ActuoError(f"{arm.name} has the joints {list(arm.joints)}, and the driver {self._joints}.")
        if self.unit != "rad":
            raise ActuoError(
                "With an `arm`, the driver must give angles: set `use_degrees = true` in [lerobot]."
            )
        self._joints = names
        lower, upper = self._bounds(ranges)
        return arm.with_limits(
            lower=np.maximum(arm.limits.lower, lower), upper=np.minimum(arm.limits.upper, upper)
        )

    def _parts(self, key: str, features: list[str], unit: str) -> tuple[Part, ...]:
        """As LeRobot records them: in the driver's order and units."""
        parts: list[Part] = []
        for other, run in groupby(features, lambda name: None if name in self._joints else name):
            names, start = tuple(run), sum(part.size for part in parts)
            meaning: dict[str, Any] = {"name": f"joints_{start}" if start else "joints", "unit": unit}
            if other in self._grippers:
                meaning = {
                    "name": names[0].removesuffix(".pos"),
                    "kind": "gripper",
                    "open": _GRIPPER_OPEN,
                    "closed": 0.0,
                }
            elif other:
                meaning = {"name": other, "mode": "velocity" if other.endswith(".vel") else "absolute"}
            parts.append(Part(key, start=start, dimensions=names, **meaning))
        return tuple(parts)


def _make_driver(entries: dict[str, Any]) -> Any:
    for package in ("lerobot.robots", "lerobot.cameras"):  # Importing a driver is what registers its type.
        for module in pkgutil.iter_modules(import_module(package).__path__, f"{package}."):
            with suppress(ImportError):  # It needs a maker's library, which only its users have.
                import_module(module.name)
    register_third_party_plugins()
    kind, known = str(entries.get("type")), RobotConfig.get_known_choices()
    if kind not in known:
        raise ActuoError(f"[lerobot] needs a `type` that LeRobot knows. {choices_hint(kind, known)}")
    try:
        config = draccus.decode(RobotConfig, entries)
        _keep_torque(config, entries)
        return make_robot_from_config(config)
    except Exception as error:  # From the parser, or from any driver.
        raise ActuoError(f"LeRobot refuses the [lerobot] table: {' '.join(str(error).split())}") from error


def _keep_torque(config: Any, entries: dict[str, Any]) -> None:
    """LeRobot's default cuts the motors on disconnecting, which would drop an arm from where it stopped."""
    for entry in fields(config):
        if entry.name == "disable_torque_on_disconnect" and entry.name not in entries:
            config.disable_torque_on_disconnect = False
        elif is_dataclass(inner := getattr(config, entry.name)):
            _keep_torque(inner, entries.get(entry.name, {}))


def _arms(driver: Any) -> dict[str, Any]:
    """The drivers that it is made of, by what their features' names begin with."""
    if hasattr(driver, "left_arm") and hasattr(driver, "right_arm"):
        return {"left_": driver.left_arm, "right_": driver.right_arm}
    return {"": driver}


def _ranges(driver: Any) -> dict[str, _Range]:
    """By feature, for the motors of a serial bus."""
    bus, ranges = getattr(driver, "bus", None), {}
    for name, motor in bus.motors.items() if isinstance(bus, SerialMotorsBus) else ():
        if name not in driver.calibration:
            raise _uncalibrated(driver)
        if motor.norm_mode is MotorNormMode.DEGREES:  # Zero is the middle of the calibrated range.
            counts = driver.calibration[name].range_max - driver.calibration[name].range_min
            half = 180 * counts / (driver.bus.model_resolution_table[motor.model] - 1)
            ranges[f"{name}.pos"] = _Range("deg", -half, half)
        else:
            lower = 0 if motor.norm_mode is MotorNormMode.RANGE_0_100 else -100
            ranges[f"{name}.pos"] = _Range("percent", lower, 100)
    return ranges


def _uncalibrated(driver: Any) -> ActuoError:
    return ActuoError(
        f"{driver.calibration_fpath} is missing, or differs from the motors' calibration. "
        "Check the `id` in [lerobot], or run `lerobot-calibrate`."
    )
