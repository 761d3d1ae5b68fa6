"""Planar positions as seen from an embodiment's `view`, which is a pose in the state.

From an object's own pose, touching it looks the same wherever it lies, so each demonstration teaches the
model about every placement.
"""

from dataclasses import dataclass

import numpy as np

from actuo.embodiment import Embodiment, Part, View, split_parts


@dataclass(frozen=True)
class Viewpoint:
    """The view's pose in some states. Points are complex numbers [..., 1], so turning is multiplying."""

    view: View
    parts: tuple[Part, ...]  # Of the state.
    radians: float  # In one unit of the heading.
    position: np.ndarray
    direction: np.ndarray

    @staticmethod
    def of(embodiment: Embodiment, state: np.ndarray) -> "Viewpoint | None":
        """`state` is [..., state size]."""
        if (view := embodiment.view) is None:
            return None
        parts = {part.name: (part, values) for part, values in split_parts(embodiment.state, state)}
        (_, position), (heading, angle) = parts[view.position], parts[view.heading]
        direction = np.exp(1j * heading.to_si * angle)
        return Viewpoint(view, embodiment.state, heading.to_si, _complex(position), direction)

    def enter(self, part: Part, values: np.ndarray) -> np.ndarray:
        """A part's features [..., size] from the fixed frame into the view's. Other kinds pass unchanged."""
        if not self.view.covers(part, self.parts):
            return values
        return _pairs((_complex(values) - self._zero(part)) / self.direction)

    def leave(self, part: Part, values: np.ndarray) -> np.ndarray:
        """The inverse of `enter`."""
        if not self.view.covers(part, self.parts):
            return values
        return _pairs(_complex(values) * self.direction + self._zero(part))

    def closeup(self) -> np.ndarray:
        """[..., 3]: the error in x, y and heading from the goal, levelling off beyond `near`.

        On the workspace's scale, the error that the last push must mend is too small to learn from.
        """
        (x, y, heading), (distance, angle) = self.view.goal, self.view.near
        offset = _pairs((self.position - complex(x, y)) / self.direction)
        turn = (self.direction / np.exp(1j * self.radians * heading)).imag
        return np.tanh(np.concatenate([offset / distance, turn / (self.radians * angle)], axis=-1))

    def _zero(self, part: Part) -> np.ndarray | complex:
        if any(part is own for own in self.parts if own.name == self.view.position):
            return complex(*self.view.origin)  # Seen from itself it would always be zero.
        return 0 if part.is_difference else self.position


def mirrored(embodiment: Embodiment, parts: tuple[Part, ...], values: np.ndarray) -> np.ndarray:
    """States or actions [..., size] in the view's `mirror`. Their `parts` are positions or its heading."""
    view = embodiment.view
    assert view is not None
    x, y, heading = view.goal
    radians = next(part.to_si for part in embodiment.state if part.name == view.heading)
    axis = np.exp(1j * radians * heading) * (1j if view.mirror == "y" else 1)
    images = []
    for part, own in split_parts(parts, values):
        zero = complex(x, y) if part.mode == "absolute" else 0
        is_heading = part.kind == "angle"
        images.append(
            2 * heading - own if is_heading else _pairs(zero + axis**2 * (_complex(own) - zero).conj())
        )
    return np.concatenate(images, axis=-1)


def moved_to_goal(
    embodiment: Embodiment, parts: tuple[Part, ...], values: np.ndarray, last: np.ndarray
) -> np.ndarray:
    """The same, shifted and turned so that the pose in the states `last` [..., state size] is the goal."""
    view = embodiment.view
    assert view is not None
    x, y, heading = view.goal
    ends = {part.name: own for part, own in split_parts(embodiment.state, last)}
    radians = next(part.to_si for part in embodiment.state if part.name == view.heading)
    turn = heading - ends[view.heading]
    moved = []
    for part, own in split_parts(parts, values):
        old, new = (_complex(ends[view.position]), complex(x, y)) if part.mode == "absolute" else (0, 0)
        is_heading = part.kind == "angle"
        moved.append(
            own + turn if is_heading else _pairs(new + np.exp(1j * radians * turn) * (_complex(own) - old))
        )
    return np.concatenate(moved, axis=-1)


def _complex(pairs: np.ndarray) -> np.ndarray:
    return pairs[..., :1] + 1j * pairs[..., 1:]


def _pairs(points: np.ndarray) -> np.ndarray:
    return np.concatenate([points.real, points.imag], axis=-1)
