"""Which numbers of an action mean what, as an embodiment's parts declare it."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from actuo import rotations
from actuo.control.kinematics import Pose, quaternion_of
from actuo.embodiment import UNITS, Part, total_size
from actuo.errors import ActuoError, choices_hint

_LARGEST = 1e6  # Beyond any robot, and small enough to square.


def delta_pose_action(key: str = "action") -> tuple[Part, ...]:
    """Seven numbers for any arm: a shift in metres and a turn as axis × angle, both in the base frame, and
    the gripper's opening from 0 (closed) to 1."""
    return (
        Part(key, "position", 0, dimensions=("x", "y", "z"), kind="position", unit="m", mode="delta"),
        Part(key, "rotation", 3, 3, ("rx", "ry", "rz"), "rotation", "rad", "delta", "axis_angle"),
        Part(key, "gripper", 6, 1, kind="gripper", open=1.0, closed=0.0),
    )


def plain_unit(part: Part) -> str:
    """Without a velocity's "/s". Empty where none is stated."""
    return (part.unit or "").removesuffix("/s")


def si_factor(part: Part) -> float:
    """To metres or radians (a second); 1 for any other unit."""
    return UNITS.get(plain_unit(part), ("", 1.0))[1]


@dataclass(frozen=True)
class Slot:
    """A part, and its place in the joined action."""

    part: Part
    columns: slice

    def read(self, action: np.ndarray) -> np.ndarray:
        """In metres or radians (a second), where the unit is one of length or angle."""
        return action[self.columns] * si_factor(self.part)

    def change(self, action: np.ndarray, period: float) -> np.ndarray:
        """What a delta or a velocity adds in one period."""
        return self.read(action) * (period if self.part.mode == "velocity" else 1.0)

    def target(self, action: np.ndarray, origin: np.ndarray, period: float) -> np.ndarray:
        if self.part.mode != "absolute":
            return origin + self.change(action, period)
        return self.read(action)


class Layout:
    """An action's parts, sorted into the tool's pose or the joints, grippers, and what passes through."""

    def __init__(
        self, parts: tuple[Part, ...], joints: int, has_tool: bool, passthrough: Collection[str]
    ) -> None:
        names = [part.name for part in parts]
        for name in (name for name in passthrough if name not in names):
            raise ActuoError(f"The action has no part {name!r} to pass through. {choices_hint(name, names)}")
        ends = np.cumsum([part.size for part in parts]).tolist()
        slots = [Slot(part, slice(end - part.size, end)) for part, end in zip(parts, ends, strict=True)]
        self.size = total_size(parts)
        self.grippers = [slot for slot in slots if slot.part.kind == "gripper"]
        self.passed = [slot for slot in slots if slot.part.name in passthrough and slot not in self.grippers]
        self.joints = [slot for slot in slots if slot not in self.grippers + self.passed]
        self.position = self._take("position") if has_tool else None
        self.rotation = self._take("rotation") if self.position else None
        if self.position and self.position.part.mode == "velocity" and not self.rotation:
            self.rotation = self._take("value", after=self.position)  # An angular velocity.
        self._check(joints, has_tool)

    def _take(self, kind: str, after: Slot | None = None) -> Slot | None:
        for slot in self.joints:
            part = slot.part
            placed = not after or (slot.columns.start, part.mode) == (after.columns.stop, after.part.mode)
            if part.kind == kind and (part.rotation or part.size == 3) and placed:
                self.joints.remove(slot)
                return slot
        return None

    def _check(self, joints: int, has_tool: bool) -> None:
        left = {slot.part.name: slot.part.size for slot in self.joints}
        mend = "Give each part that is not the arm's its limits in `passthrough`."
        if any(slot.part.rotation for slot in self.joints):
            need = 'one part of kind "position" and size 3' if has_tool else "an arm's MJCF or URDF file"
            raise ActuoError(f"An action with a rotation needs {need}, and can move only one tool.")
        if self.position and left:
            raise ActuoError(f"The action moves the tool, and also has the parts {list(left)}. {mend}")
        if not self.position and sum(left.values()) != joints:
            raise ActuoError(f"The arm has {joints} joints, but the action's parts have sizes {left}. {mend}")
        for slot in (*self.joints, self.position, self.rotation) if has_tool else ():
            if slot and plain_unit(slot.part) not in (*UNITS, ""):
                raise ActuoError(
                    f"Part {slot.part.name!r} is in {slot.part.unit!r}, which an arm's model cannot follow. "
                    f"Use one of {', '.join(UNITS)}, with /s for a velocity."
                )

    def checked(self, action: object) -> np.ndarray | None:
        """The action as floats, or None if its values cannot be followed."""
        try:
            values = np.asarray(action, dtype=np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise ActuoError(f"An action must be {self.size} numbers, not {action!r:.200}.") from error
        if values.shape != (self.size,):
            raise ActuoError(f"An action must be {self.size} numbers, not an array of shape {values.shape}.")
        largest = np.abs(values).max()
        if not largest < np.inf:
            return None
        if largest > _LARGEST:
            values = values.clip(-_LARGEST, _LARGEST)
        form = self.rotation and self.rotation.part.rotation
        if self.rotation and form and not rotations.is_valid(values[self.rotation.columns], form):
            return None
        return values

    def joint_target(self, action: np.ndarray, origin: np.ndarray, period: float) -> np.ndarray:
        target, start = origin.copy(), 0
        for slot in self.joints:
            own = slice(start, start := start + slot.part.size)
            target[own] = slot.target(action, origin[own], period)
        return target

    def wrapping(self) -> np.ndarray:
        """[joints] bool: whose targets name an angle only up to whole turns."""
        parts = [slot.part for slot in self.joints]
        return np.array([p.kind == "angle" and p.mode == "absolute" for p in parts for _ in range(p.size)])

    def pose_target(self, action: np.ndarray, origin: Pose, period: float) -> Pose:
        assert self.position is not None
        if self.position.part.mode == "absolute":
            position = self.position.read(action)
        else:
            shift = self.position.change(action, period)
            position = origin.position + (
                origin.rotation @ shift if self.position.part.frame == "tool" else shift
            )
        if self.rotation is None:
            return Pose(position, origin.quaternion)
        part, values = self.rotation.part, self.rotation.change(action, period)
        if part.rotation in (None, "axis_angle") and part.mode != "absolute":  # The usual case, and quick.
            turn = values if part.frame == "tool" else values @ origin.rotation
            return Pose(position, origin.moved(position, turn).quaternion)
        matrix = part.to_matrix(action[self.rotation.columns])
        if part.mode != "absolute":
            matrix = origin.rotation @ matrix if part.frame == "tool" else matrix @ origin.rotation
        return Pose(position, quaternion_of(matrix))
