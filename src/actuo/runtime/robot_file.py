"""A robot's TOML file: the arm, its limits, and the driver if it is hardware."""

from dataclasses import dataclass, field, replace
from inspect import signature
from pathlib import Path
from typing import Any

from actuo.control import (
    ARMS,
    PID,
    Arm,
    Box,
    CartesianImpedance,
    Gripper,
    JointImpedance,
    Limits,
    Settings,
    load_arm,
)
from actuo.control.laws import Law
from actuo.errors import ActuoError
from actuo.files import read_toml
from actuo.schema import from_plain


@dataclass(frozen=True)
class RobotFile:
    arm: str | None = None  # A built-in name, or an MJCF or URDF file.
    tool: str | None = None
    gripper: Gripper | None = None
    home: tuple[float, ...] | None = None
    rate: float | None = None
    limits: dict[str, Any] = field(default_factory=dict)
    passthrough: dict[str, dict[str, Any]] = field(default_factory=dict)
    workspace: Box | None = None
    tool_speed: float = Settings.tool_speed
    tool_turn_speed: float = Settings.tool_turn_speed
    camera_timeout: float = Settings.camera_timeout
    joint_impedance: dict[str, Any] | None = None
    cartesian_impedance: dict[str, Any] | None = None
    lerobot: dict[str, Any] | None = None  # LeRobot's own configuration of the robot.
    unit: str | None = None  # Of a LeRobot driver's joints, where its motors do not say.

    def __post_init__(self) -> None:
        for entries in (self.limits, *self.passthrough.values()):
            _check_entries(Limits, entries, "limits")
        if self.arm is None and self.lerobot is None:
            raise ActuoError("It needs an `arm` to simulate, or a [lerobot] table.")
        if (
            sum(item is not None for item in (self.joint_impedance, self.cartesian_impedance, self.lerobot))
            > 1
        ):
            raise ActuoError(
                "It can have only one of [joint_impedance], [cartesian_impedance] and [lerobot]."
            )

    @staticmethod
    def read(path: Path) -> "RobotFile":
        entries = read_toml(path)
        try:
            file = from_plain(RobotFile, entries, "robot")
        except ActuoError as error:
            raise ActuoError(f"{path}: {error}") from error
        if file.arm is None or file.arm in ARMS:
            return file
        return replace(file, arm=str(path.parent / Path(file.arm).expanduser()))

    def load_arm(self) -> Arm:
        assert self.arm is not None
        return load_arm(self.arm, self.tool, self.home, self.gripper).with_limits(**self.limits)

    def settings(self, usual_rate: float, law: Law | None) -> Settings:
        return Settings(
            rate=usual_rate if self.rate is None else self.rate,
            law=law,
            workspace=self.workspace,
            passthrough={name: Limits(**entries) for name, entries in self.passthrough.items()},
            tool_speed=self.tool_speed,
            tool_turn_speed=self.tool_turn_speed,
            camera_timeout=self.camera_timeout,
        )

    def law(self) -> Law:
        if self.joint_impedance is not None:
            return JointImpedance(**_check_entries(JointImpedance, self.joint_impedance, "joint_impedance"))
        if (entries := self.cartesian_impedance) is not None:
            return CartesianImpedance(**_check_entries(CartesianImpedance, entries, "cartesian_impedance"))
        return PID()


def _check_entries(kind: type, entries: dict[str, Any], table: str) -> dict[str, Any]:
    """For tables whose values may each be one number or several, which their class then checks."""
    try:
        signature(kind).bind(**entries)
    except TypeError as error:
        known = ", ".join(signature(kind).parameters)
        raise ActuoError(f"[{table}]: {error}. Known entries: {known}.") from error
    return entries
