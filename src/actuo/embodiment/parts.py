"""What the columns of a state or an action mean: their kind, unit and mode."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from actuo import rotations
from actuo.errors import ActuoError
from actuo.rotations import RotationForm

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
MAX_PART_SIZE = 4096
MAX_KEY_WIDTH = 1 << 24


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
        if not 0 < size <= MAX_PART_SIZE or not 0 <= self.start < MAX_KEY_WIDTH:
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


def total_size(parts: Iterable[Part]) -> int:
    return sum(part.size for part in parts)


def join_parts(parts: tuple[Part, ...], values: Mapping[str, np.ndarray]) -> np.ndarray:
    """Each part's columns of `values[key]` [..., width], side by side: [..., total size]."""
    return np.concatenate([values[part.key][..., part.columns] for part in parts], axis=-1)


def split_parts(parts: tuple[Part, ...], joined: np.ndarray) -> Iterator[tuple[Part, np.ndarray]]:
    """Each part with its share [..., size] of a joined vector."""
    start = 0
    for part in parts:
        yield part, joined[..., start : start + part.size]
        start += part.size
