"""Planar positions as seen from an embodiment's `view`, which is a pose in the state.

From an object's own pose, touching it looks the same wherever it lies, so each demonstration teaches the
model about every placement.
"""

from dataclasses import dataclass

import numpy as np

from actuo.embodiment import Embodiment, Part, split_parts


@dataclass(frozen=True)
class Viewpoint:
    """The view's pose in some states. Points are complex numbers [..., 1], so turning is multiplying."""

    part: Part
    origin: complex
    position: np.ndarray
    direction: np.ndarray

    @staticmethod
    def of(embodiment: Embodiment, state: np.ndarray) -> "Viewpoint | None":
        """`state` is [..., state size]."""
        if (view := embodiment.view) is None:
            return None
        parts = {part.name: (part, values) for part, values in split_parts(embodiment.state, state)}
        (part, position), (heading, angle) = parts[view.position], parts[view.heading]
        return Viewpoint(part, complex(*view.origin), _complex(position), np.exp(1j * heading.to_si * angle))

    def enter(self, part: Part, values: np.ndarray) -> np.ndarray:
        """A part's features [..., size] from the fixed frame into the view's. Other kinds pass unchanged."""
        if not self._covers(part):
            return values
        return _pairs((_complex(values) - self._zero(part)) / self.direction)

    def leave(self, part: Part, values: np.ndarray) -> np.ndarray:
        """The inverse of `enter`."""
        if not self._covers(part):
            return values
        return _pairs(_complex(values) * self.direction + self._zero(part))

    def _covers(self, part: Part) -> bool:
        return (part.kind, part.size, part.unit, part.frame) == ("position", 2, self.part.unit, "base")

    def _zero(self, part: Part) -> np.ndarray | complex:
        if part is self.part:  # Seen from itself it would always be zero, so it says where the origin is.
            return self.origin
        return 0 if part.is_difference else self.position


def _complex(pairs: np.ndarray) -> np.ndarray:
    return pairs[..., :1] + 1j * pairs[..., 1:]


def _pairs(points: np.ndarray) -> np.ndarray:
    return np.concatenate([points.real, points.imag], axis=-1)
