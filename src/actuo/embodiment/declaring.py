"""What a policy leaves open about its robot, and the embodiment file that declares it. Nothing is guessed."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from actuo.embodiment import Conventions, Embodiment, Part, load_embodiment
from actuo.errors import ActuoError
from actuo.files import read_toml
from actuo.schema import to_plain

if TYPE_CHECKING:
    from actuo.interface import Policy

_MEANINGS = ("kind", "unit", "mode", "rotation", "frame", "open", "closed")


def undeclared(embodiments: Iterable[Embodiment]) -> list[str]:
    """What motion needs, and an imported checkpoint does not say."""
    imported = [embodiment for embodiment in embodiments if embodiment.conventions]
    vague = [p for e in imported for p in e.action if not p.unit and p.kind not in ("gripper", "rotation")]
    is_open = {
        "rate": any(embodiment.fps is None for embodiment in imported),
        "units": bool(vague),
        "action mode": any((part.kind, part.mode) == ("value", "absolute") for part in vague),
    }
    return [name for name in is_open if is_open[name]]


def declare(policy: "Policy", file: Path | str) -> Embodiment:
    """Puts the file's meanings in the policy's metadata. No action changes, as the model is not told.

    The file is all there is to know of an openpi server, which describes no robot. A `str` is built in.
    """
    given = load_embodiment(file)
    is_ours = "embodiments" in policy.metadata and not any(e.conventions for e in policy.embodiments.values())
    if isinstance(file, Path) and not is_ours:
        _check_modes_are_stated(file)
    declared = replace(given, conventions=given.conventions or Conventions())
    if "embodiments" in policy.metadata:
        own = policy.embodiments
        if len(own) > 1 and given.name not in own:
            raise ActuoError(
                f"This policy drives several robots. Set `name` in {file} to one of {list(own)}."
            )
        declared = _merged(own.get(given.name) or next(iter(own.values())), given, file)
    widths = {part.key: part.columns.stop for part in declared.parts} | declared.widths
    plain = to_plain(replace(declared, widths=widths))
    policy.metadata |= {"embodiment": plain, "embodiments": {declared.name: plain}}
    policy.metadata["undeclared"] = undeclared([declared])
    return declared


def require_declared(policy: "Policy") -> None:
    """For whatever is about to move a robot."""
    if missing := _left_open(policy):
        robots = list(policy.embodiments.values()) if "embodiments" in policy.metadata else []
        raise ActuoError(
            f"This policy does not state its {', '.join(missing)}. Declare them as they were in its training "
            f"data, in a file given as --embodiment FILE.toml.{_starter(robots[0]) if robots else ''}"
        )


def _left_open(policy: "Policy") -> list[str]:
    if "embodiments" not in policy.metadata:
        return ["keys", "rate", "units", "action mode"]
    return policy.metadata.get("undeclared", [])


def _check_modes_are_stated(file: Path) -> None:
    """Deltas taken for places would send the arm across its range, so the default is not enough here."""
    for part in read_toml(file)["action"]:
        if "mode" not in part and part.get("kind") != "gripper":
            name = part.get("name", part["key"])
            raise ActuoError(
                f'In {file}, give the action {name!r} a `mode`: "absolute", "delta" or "velocity".'
            )


def _merged(own: Embodiment, given: Embodiment, file: Path | str) -> Embodiment:
    """The file may leave out the cameras or the state, which then stay as they are."""
    state, named = given.state or own.state, {camera.key: camera.name for camera in given.cameras}
    if difference := _difference(own, replace(given, state=state)):
        raise ActuoError(f"{file} does not describe this policy: {difference}.{_starter(own)}")
    cameras = tuple(replace(camera, name=named.get(camera.key, camera.name)) for camera in own.cameras)
    return replace(
        own, fps=given.fps or own.fps, state=state, action=given.action, cameras=cameras, view=None
    )


def _difference(own: Embodiment, given: Embodiment) -> str | None:
    if own.differs_in_rate(given.fps):
        return f"the policy acts at {own.fps:g} Hz"
    if len(own.action_names) != len(given.action_names):
        return f"the policy gives {len(own.action_names)} numbers, not {len(given.action_names)}"
    cameras = [camera.key for camera in own.cameras]
    for camera in (camera for camera in given.cameras if cameras and camera.key not in cameras):
        return f"the policy has no camera {camera.key!r}"
    state = _columns(given.state)
    for key, column in (place for place in _columns(own.state) if place not in state):
        return f"the policy also sees column {column} of {key!r}"
    pairs = [(part, state[place]) for place, part in _columns(own.state).items()]
    pairs += zip(_columns(own.action).values(), _columns(given.action).values(), strict=True)
    for ours, theirs in pairs:
        for entry in _MEANINGS:
            if getattr(ours, entry) not in (getattr(Part, entry), getattr(theirs, entry)):
                return f"the {entry} of {ours.name} is {getattr(ours, entry)}, not {getattr(theirs, entry)}"
    return None


def _columns(parts: tuple[Part, ...]) -> dict[tuple[str, int], Part]:
    return {(part.key, part.start + column): part for part in parts for column in range(part.size)}


def _starter(embodiment: Embodiment) -> str:
    """Not valid TOML until each ? is filled in."""
    tables = [" Start from:", "fps = ?", *(f"[[cameras]]\nkey = {c.key!r}" for c in embodiment.cameras)]
    for table, parts in (("state", embodiment.state), ("action", embodiment.action)):
        for part in parts:
            place = f"name = {part.name!r}\nkey = {part.key!r}\nstart = {part.start}\nsize = {part.size}"
            tables.append(f"[[{table}]]\n{place}\nunit = ?  # such as 'rad', 'deg' or 'm'")
            tables[-1] += "\nmode = ?  # 'absolute', 'delta' or 'velocity'" * (table == "action")
    return "\n\n".join(tables)
