"""A frozen description of one robot, shared by data, codec, environments and server."""

import tomllib
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from actuo import rotations
from actuo.errors import ActuoError
from actuo.rotations import RotationForm
from actuo.schema import from_plain

Kind = Literal["value", "position", "angle", "rotation", "gripper"]
Mode = Literal["absolute", "delta", "velocity"]

# Each convertible unit: its quantity, and its size in that quantity's SI unit.
UNITS = {
    "m": ("length", 1.0),
    "cm": ("length", 0.01),
    "mm": ("length", 0.001),
    "rad": ("angle", 1.0),
    "deg": ("angle", np.pi / 180),
}
MAX_FILE_BYTES = 1 << 20
MAX_PART_SIZE = 4096
_MAX_KEY_WIDTH = 1 << 24
_BUILT_IN = Path(__file__).parent / "embodiments"


@dataclass(frozen=True)
class Camera:
    key: str
    name: str = ""  # Pairs a policy's camera with a robot's. Defaults to the key.
    optional: bool = False
    # The key of the target's box in this camera: x0, y0, x1, y1 as shares of the frame, or zeros for none.
    box: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or self.key)


@dataclass(frozen=True)
class Part:
    """Adjacent columns of one key that mean one thing, such as a position or the arm's joints."""

    key: str
    name: str = ""  # Pairs a policy's part with a robot's. Defaults to the key.
    start: int = 0  # The first column within the key.
    size: int = 0  # Defaults to the number of `dimensions`, or the width of the rotation form.
    dimensions: tuple[str, ...] = ()
    kind: Kind = "value"  # An `angle` wraps around; a joint with end stops is a `value`.
    unit: str | None = None
    mode: Mode = "absolute"
    rotation: RotationForm | None = None
    frame: Literal["base", "tool"] = "base"  # The frame of a delta or a velocity.
    open: float | None = None  # A gripper's value when open, and when closed.
    closed: float | None = None
    relative_to: str | None = None  # The state part that this action is learned as an offset from.

    def __post_init__(self) -> None:
        name = self.name or self.key
        size = self.size or len(self.dimensions) or (rotations.WIDTHS[self.rotation] if self.rotation else 0)
        if not 0 < size <= MAX_PART_SIZE or not 0 <= self.start < _MAX_KEY_WIDTH:
            raise ActuoError(
                f"Part {name!r} needs `dimensions` or a `size` from 1 to {MAX_PART_SIZE}, and `start` ≥ 0."
            )
        numbered = (name,) if size == 1 else tuple(f"{name}_{i}" for i in range(size))
        for attribute, value in (("name", name), ("size", size), ("dimensions", self.dimensions or numbered)):
            object.__setattr__(self, attribute, value)
        if problem := self._problem():
            raise ActuoError(f"Part {name!r} {problem}.")

    def _problem(self) -> str | None:
        if len(self.dimensions) != self.size:
            return f"has size {self.size} but names {len(self.dimensions)} dimensions"
        if (self.kind == "rotation") != (self.rotation is not None):
            return 'needs kind = "rotation" and a `rotation` form together, or neither'
        if self.rotation and self.size != rotations.WIDTHS[self.rotation]:
            return f"has size {self.size}, but {self.rotation} takes {rotations.WIDTHS[self.rotation]}"
        if self.rotation and self.mode == "velocity":
            return 'is an angular velocity, which is a plain vector: use kind = "value"'
        plain_unit = unicodedata.normalize("NFKC", self.unit or "").casefold().strip(" .")
        if plain_unit in UNITS and plain_unit != self.unit:
            return f'has unit {self.unit!r}; write "{plain_unit}"'
        if self.kind in ("angle", "rotation") and self.unit not in (None, "rad", "deg"):
            return f'has unit {self.unit!r}; angles are in "rad" or "deg"'
        if self.rotation and self.size != 3 and self.unit:
            return f"is {self.rotation}, which has no unit"
        if self.kind == "gripper" and (self.open is None or self.closed is None or self.open == self.closed):
            return "is a gripper, so it needs different `open` and `closed` values"
        if self.kind != "gripper" and (self.open is not None or self.closed is not None):
            return 'has `open` or `closed`, so it needs kind = "gripper"'
        return None

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + self.size)

    @property
    def is_difference(self) -> bool:
        """Whether a model sees it as a change, and not as a place."""
        return self.relative_to is not None or self.mode != "absolute"

    @property
    def to_si(self) -> float:
        """The factor that gives metres or radians; 1 for any other unit."""
        return UNITS[self.unit][1] if self.unit in UNITS else 1.0

    def to_matrix(self, values: np.ndarray) -> np.ndarray:
        """A rotation part's values [..., size] as matrices [..., 3, 3]."""
        assert self.rotation is not None
        return rotations.to_matrix(values * self.to_si, self.rotation)

    def from_matrix(self, matrix: np.ndarray) -> np.ndarray:
        assert self.rotation is not None
        return rotations.from_matrix(matrix, self.rotation) / self.to_si

    def chunk_from_matrices(self, matrices: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        """[..., H, 3, 3] to [..., H, size], with each step written close to the one before.

        A robot that interpolates between steps would otherwise swing round where q turns to -q. `start`
        [..., 1, size] is what comes before the first step.
        """
        assert self.rotation is not None
        values = rotations.from_matrix(matrices, self.rotation)
        previous = values[..., 0, :] if start is None else start[..., 0, :] * self.to_si
        for step in range(values.shape[-2] if self.mode == "absolute" else 0):
            previous = values[..., step, :] = rotations.nearest(values[..., step, :], previous, self.rotation)
        return values / self.to_si


@dataclass(frozen=True)
class View:
    """A planar pose in the state, an object's or a mobile base's, from which a model sees the rest."""

    position: str  # The names of two state parts: x and y,
    heading: str  # and the angle from x towards y.
    origin: tuple[float, ...] = (0.0, 0.0)  # The middle of the workspace.


@dataclass(frozen=True)
class Conventions:
    """Those of a model that was trained elsewhere. It sees numbers as they are, whatever their kind."""

    relative: tuple[int, ...] = ()  # Action columns that it gives as offsets from the same of the state.
    aloha: bool = False  # Whether it sees ALOHA's joints and grippers as openpi's `adapt_to_pi` has them.
    # The rest are what an openpi checkpoint may not say.
    state_in_prompt: bool = True
    horizon: int | None = None
    statistics: str | None = None  # The folder under `assets`.

    def check(self, state: int, action: int) -> None:
        """Against the numbers that a robot has of each."""
        if not all(0 <= column < min(state, action) for column in self.relative):
            raise ActuoError(f"`relative` needs columns that the state ({state}) and action ({action}) have.")
        if self.aloha and (state, action) != (14, 14):
            raise ActuoError(f"`aloha` needs a state and an action of 14 numbers, not {state} and {action}.")


@dataclass(frozen=True)
class Embodiment:
    name: str
    action: tuple[Part, ...]
    state: tuple[Part, ...] = ()
    cameras: tuple[Camera, ...] = ()
    fps: float | None = None
    history: int = 1  # Frames that a compact policy sees: 2 where one frame hides how things move.
    view: View | None = None
    labels: tuple[Part, ...] = ()  # Known only in training: never inputs, but the model learns to tell them.
    # How a simulated task was set up for the demonstrations, such as its level. Evaluation defaults to it.
    settings: dict[str, str] = field(default_factory=dict, compare=False)
    widths: dict[str, int] = field(default_factory=dict)  # Each key's whole width, filled in from the data.
    conventions: Conventions | None = None

    def __post_init__(self) -> None:
        if not self.action or not (self.state or self.cameras):
            raise ActuoError(f"Embodiment {self.name!r} needs an [[action]], and a [[state]] or [[cameras]].")
        if (self.fps is not None and self.fps <= 0) or self.history < 1:
            raise ActuoError(f"Embodiment {self.name!r} needs a positive `fps` and `history`.")
        for group in (self.action, self.state, self.cameras, self.labels):
            names = [item.name for item in group]
            if repeated := [name for name in names if names.count(name) > 1]:
                raise ActuoError(f"Two entries are called {repeated[0]!r}: give each its own `name`.")
        if not all(0 <= width <= _MAX_KEY_WIDTH for width in self.widths.values()):
            raise ActuoError(f"Embodiment {self.name!r} has a key of over {_MAX_KEY_WIDTH:,} numbers.")
        _check_column_order(self.action)
        _check_column_order(self.state)
        for part in self.state:
            if part.relative_to:
                raise ActuoError(f"State part {part.name!r} has `relative_to`, which is for actions only.")
        for part in self.action:
            self.anchor(part)
        if self.conventions:
            self.conventions.check(sum(part.size for part in self.state), len(self.action_names))
        if self.view:
            found = {(part.name, part.kind, part.size) for part in self.state if not part.is_difference}
            wanted = {(self.view.position, "position", 2), (self.view.heading, "angle", 1)}
            if not wanted <= found or len(self.view.origin) != 2:
                raise ActuoError(
                    '[view] needs `position` to name a state part of kind "position" and size 2, `heading` '
                    'to name one of kind "angle" and size 1, and `origin` to be two numbers.'
                )

    def anchor(self, action: Part) -> Part | None:
        """The state part that `action` is relative to, if any."""
        if action.relative_to is None:
            return None
        anchor = next((part for part in self.state if part.name == action.relative_to), None)
        prefix = f"Action {action.name!r} is relative to {action.relative_to!r}"
        if anchor is None:
            raise ActuoError(f"{prefix}, which is not a state part ({[part.name for part in self.state]}).")
        if action.mode != "absolute" or anchor.mode != "absolute":
            raise ActuoError(f'{prefix}, so both need mode = "absolute": a delta is relative already.')
        shared = ("kind",) if action.rotation else ("kind", "size", "unit", "open", "closed")
        for entry in shared:
            if getattr(action, entry) != getattr(anchor, entry):
                raise ActuoError(f"{prefix}, so both need the same `{entry}`.")
        return anchor

    def differs_in_rate(self, fps: float | None) -> bool:
        """By over 1%, so that 29.97 passes for 30. An unknown rate differs from none."""
        return bool(self.fps and fps and abs(self.fps / fps - 1) > 0.01)

    @property
    def parts(self) -> tuple[Part, ...]:
        """All that is read from a dataset's columns."""
        return self.state + self.action + self.labels

    @property
    def observation_keys(self) -> list[str]:
        return list(dict.fromkeys([part.key for part in self.state] + [c.key for c in self.cameras]))

    @property
    def action_names(self) -> list[str]:
        return [name for part in self.action for name in part.dimensions]

    @property
    def control_mode(self) -> str:
        """The space and mode of the first action that is no gripper, such as `joint-velocity`."""
        lead = next((part for part in self.action if part.kind != "gripper"), self.action[0])
        return f"{'cartesian' if lead.kind in ('position', 'rotation') else 'joint'}-{lead.mode}"


def join_parts(parts: tuple[Part, ...], values: Mapping[str, np.ndarray]) -> np.ndarray:
    """Each part's columns of `values[key]` [..., width], side by side: [..., total size]."""
    return np.concatenate([values[part.key][..., part.columns] for part in parts], axis=-1)


def split_parts(parts: tuple[Part, ...], joined: np.ndarray) -> Iterator[tuple[Part, np.ndarray]]:
    """Each part with its share [..., size] of a joined vector."""
    start = 0
    for part in parts:
        yield part, joined[..., start : start + part.size]
        start += part.size


def built_in_names() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def check_file_size(path: Path) -> None:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ActuoError(f"{path} is too large for an embodiment: the limit is {MAX_FILE_BYTES >> 20} MiB.")


def load_embodiment(source: str | Path) -> Embodiment:
    """A built-in embodiment by name, or a TOML file."""
    path = _BUILT_IN / f"{source}.toml" if source in built_in_names() else Path(source).expanduser()
    if not path.is_file():
        raise ActuoError(f"{str(source)!r} is neither a file nor one of {', '.join(built_in_names())}.")
    check_file_size(path)
    try:
        entries = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return from_plain(Embodiment, entries | {"name": entries.get("name") or path.stem}, "embodiment")
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ActuoError(f"{path} is not valid UTF-8 TOML: {error}") from error
    except ActuoError as error:
        raise ActuoError(f"{path}: {error}") from error


def _check_column_order(parts: tuple[Part, ...]) -> None:
    """A joined vector follows the parts' order, so any other order would permute the source's columns."""
    ends: dict[str, int] = {}
    for part in parts:
        if part.start < ends.get(part.key, 0):
            raise ActuoError(
                f"Part {part.name!r} starts at column {part.start} of {part.key!r}, before the end of the "
                f"part above it. List parts in column order, here with `start = {ends[part.key]}` or later."
            )
        ends[part.key] = part.columns.stop
