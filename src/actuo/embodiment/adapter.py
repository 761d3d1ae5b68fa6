"""Joins a policy to a robot described otherwise: converts what is declared, and refuses the rest."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from actuo.embodiment import UNITS, Embodiment, Part, split_parts
from actuo.errors import ActuoError

Conversion = Callable[[np.ndarray], np.ndarray]  # [steps, size] to [steps, size]


class Adapter:
    """Parts and cameras pair up by name. Every mismatch is raised on construction, before anything moves.

    A part with no declared meaning (as inferred from most datasets) is passed through under its key.
    """

    def __init__(self, policy: Embodiment, robot: Embodiment) -> None:
        self.policy, self.robot = policy, robot
        try:
            if policy.differs_in_rate(robot.fps):
                raise ActuoError(f"it acts at {policy.fps:g} Hz, and the robot at {robot.fps:g} Hz")
            self._cameras = _pair_cameras(policy, robot)
            self._state = [(part, *_state_source(part, robot)) for part in policy.state]
            self._actions = _pair_actions(policy, robot)
        except ActuoError as error:
            raise ActuoError(f"The policy for {policy.name} does not fit {robot.name}: {error}.") from error

    def observation(self, sensed: Mapping[str, Any]) -> dict[str, Any]:
        """One frame in the robot's terms, to the policy's. Nothing that the policy did not declare passes."""
        frame = self.pictures(sensed)
        for part, source, convert in self._state:
            values = np.asarray(sensed[source.key], dtype=np.float32).reshape(1, -1)[:, source.columns]
            width = self.policy.widths.get(part.key) or max(
                p.columns.stop for p in self.policy.state if p.key == part.key
            )
            frame.setdefault(part.key, np.zeros(width, np.float32))[part.columns] = convert(values)[0]
        return frame | ({"prompt": sensed["prompt"]} if "prompt" in sensed else {})

    def pictures(self, sensed: Mapping[str, Any]) -> dict[str, Any]:
        return {key: sensed[source] for key, source in self._cameras.items() if source in sensed}

    def actions(self, chunk: np.ndarray) -> np.ndarray:
        """[H, the policy's action size] to [H, the robot's]."""
        given = {part.name: values for part, values in split_parts(self.policy.action, chunk)}
        return np.concatenate(
            [convert(given[name]) for name, convert in self._actions], axis=-1, dtype=np.float32
        )


def is_undeclared(part: Part) -> bool:
    return (part.kind, part.unit, part.mode) == ("value", None, "absolute")


def _pair_cameras(policy: Embodiment, robot: Embodiment) -> dict[str, str]:
    offered = {camera.name: camera.key for camera in robot.cameras}
    for camera in policy.cameras:
        if camera.name not in offered and not camera.optional:
            raise ActuoError(f"it needs the camera {camera.name!r}, and the robot has {list(offered)}")
    return {camera.key: offered[camera.name] for camera in policy.cameras if camera.name in offered}


def _state_source(part: Part, robot: Embodiment) -> tuple[Part, Conversion]:
    for offered in robot.state:
        if offered.name == part.name and not is_undeclared(part):
            return offered, _conversion(offered, part)
        if offered.name == part.name and offered.size == part.size:
            return offered, partial(np.take, indices=_order(offered.dimensions, part.dimensions), axis=-1)
    width = max((offered.columns.stop for offered in robot.state if offered.key == part.key), default=0)
    if is_undeclared(part) and (part.start, part.size) == (0, width):
        return part, np.asarray
    names = ", ".join(f"{offered.name} ({offered.size})" for offered in robot.state)
    raise ActuoError(f"it needs the state {part.name} ({part.size}), and the robot has {names or 'none'}")


def _pair_actions(policy: Embodiment, robot: Embodiment) -> list[tuple[str, Conversion]]:
    given = {part.name: part for part in policy.action}
    if len(given) == 1 and is_undeclared(policy.action[0]):
        if len(policy.action_names) == len(robot.action_names):
            order = _order(policy.action_names, robot.action_names)
            return [(policy.action[0].name, partial(np.take, indices=order, axis=-1))]
    elif given.keys() == {part.name for part in robot.action}:
        return [(part.name, _conversion(given[part.name], part)) for part in robot.action]
    raise ActuoError(f"it gives the actions {policy.action_names}, and the robot takes {robot.action_names}")


def _conversion(source: Part, target: Part) -> Conversion:
    must_match = ["kind", "mode"]
    must_match += [] if source.rotation else ["size"]
    must_match += [] if source.mode == "absolute" else ["frame"]
    for entry in must_match:
        if getattr(source, entry) != getattr(target, entry):
            raise _mismatch(source, target, entry)
    if source.rotation and (source.rotation, source.to_si) == (target.rotation, target.to_si):
        return np.asarray
    if source.rotation:
        return lambda values: target.chunk_from_matrices(source.to_matrix(values))
    order = _order(source.dimensions, target.dimensions)
    gain, offset = (
        _gripper_map(source, target) if source.kind == "gripper" else (_unit_ratio(source, target), 0.0)
    )
    return lambda values: values[..., order] * gain + offset


def _order(source: Sequence[str], target: Sequence[str]) -> list[int]:
    """The source's column for each of the target's: by name if both use the same names, else by position."""
    if sorted(source) == sorted(target) and len(set(source)) == len(source):
        return [source.index(name) for name in target]
    return list(range(len(source)))


def _gripper_map(source: Part, target: Part) -> tuple[float, float]:
    (source_open, source_closed), (target_open, target_closed) = np.array(
        [[source.open, source.closed], [target.open, target.closed]]
    ).tolist()
    gain = (target_closed - target_open) / (source_closed - source_open)
    return gain, target_open - gain * source_open if source.mode == "absolute" else 0.0


def _unit_ratio(source: Part, target: Part) -> float:
    if source.unit == target.unit or source.kind == "angle":
        return source.to_si / target.to_si
    if source.unit in UNITS and target.unit in UNITS and UNITS[source.unit][0] == UNITS[target.unit][0]:
        return source.to_si / target.to_si
    raise _mismatch(source, target, "unit")


def _mismatch(source: Part, target: Part, entry: str) -> ActuoError:
    ours, theirs = (getattr(part, entry) or "not stated" for part in (source, target))
    return ActuoError(f"the {entry} of {source.name} is {ours} on one side, and {theirs} on the other")
