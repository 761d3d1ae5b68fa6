"""Gives a dataset's columns and cameras the keys that LeRobot trains on."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from actuo.data.recording.features import RESERVED
from actuo.embodiment import Embodiment, Part, total_size

_CAMERA_PREFIX = "observation.images."
_ACTION, _STATE = "action", "observation.state"


@dataclass(frozen=True)
class KeyMap:
    renamed: Mapping[str, str]  # The new key of each of the source's.
    joined: Mapping[str, tuple[Part, ...]]  # New columns, made of parts of the source's.
    embodiment: Embodiment | None  # Under the new keys.


def map_keys(columns: Sequence[str], cameras: Sequence[str], embodiment: Embodiment | None) -> KeyMap:
    """An action or state that is one whole column is renamed. Any other is added beside its sources."""
    renamed: dict[str, str] = {}
    joined: dict[str, tuple[Part, ...]] = {}
    if embodiment:
        for target, parts in ((_ACTION, embodiment.action), (_STATE, embodiment.state)):
            keys = {part.key for part in parts}
            whole = len(keys) == 1 and total_size(parts) == embodiment.widths[parts[0].key]
            if whole and parts[0].key not in renamed:
                renamed[parts[0].key] = target
            elif parts:
                joined[target] = parts
    wishes = {key: _camera_key(key) if key in cameras else _plain(key) for key in (*cameras, *columns)}
    taken = {*RESERVED, *joined, *renamed.values()}
    for key in sorted(wishes, key=lambda key: wishes[key] != key):  # Keys that can stay choose first.
        if key not in renamed:
            renamed[key] = _unused(wishes[key], taken, is_camera=key in cameras)
            taken.add(renamed[key])
    return KeyMap(renamed, joined, embodiment and _under_new_keys(embodiment, renamed))


def _plain(key: str) -> str:
    return key.replace("/", ".").replace("\\", ".")


def _camera_key(key: str) -> str:
    name = _plain(key)
    if name == "observation.image" or name.startswith(_CAMERA_PREFIX):
        return name
    for prefix in ("observations.", "observation.", "obs.", "images.", "image."):
        name = name.removeprefix(prefix)
    return _CAMERA_PREFIX + name


def _unused(key: str, taken: Collection[str], is_camera: bool) -> str:
    while key in taken:
        key = f"{key}_" if is_camera else f"source.{key}"
    return key


def _under_new_keys(embodiment: Embodiment, renamed: Mapping[str, str]) -> Embodiment:
    """Parts and cameras keep their names, which are what pairs a policy with a robot."""

    def side_by_side(parts: tuple[Part, ...], key: str) -> tuple[Part, ...]:
        return tuple(replace(part, key=key, start=total_size(parts[:i])) for i, part in enumerate(parts))

    widths = {_ACTION: total_size(embodiment.action), _STATE: total_size(embodiment.state)}
    widths |= {renamed[part.key]: embodiment.widths[part.key] for part in embodiment.labels}
    cameras = (
        replace(c, key=renamed.get(c.key, _camera_key(c.key)), box=c.box and renamed.get(c.box, c.box))
        for c in embodiment.cameras
    )
    return replace(
        embodiment,
        action=side_by_side(embodiment.action, _ACTION),
        state=side_by_side(embodiment.state, _STATE),
        cameras=tuple(cameras),
        labels=tuple(replace(part, key=renamed[part.key]) for part in embodiment.labels),
        widths={key: width for key, width in widths.items() if width},
    )
