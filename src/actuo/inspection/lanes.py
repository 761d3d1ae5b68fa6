"""Plots each dimension of an episode in a lane of its own, as an SVG path in a box of 1000 by 100."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from actuo.data.dataset import Episode
from actuo.embodiment import Embodiment, Part
from actuo.errors import ActuoError

_MAX_LANES = {"action": 14, "state": 6}
_MAX_BINS = 150


@dataclass(frozen=True)
class Lane:
    role: str  # `action` or `state`.
    key: str
    name: str
    extent: str  # The lowest and highest value.
    path: str


@np.errstate(over="ignore")
def lanes_of(episode: Episode, embodiment: Embodiment | None) -> tuple[list[Lane], int]:
    """The lanes, and how many dimensions have none. Broken ones are preferred, then moving ones."""
    if embodiment:
        roles = {"action": list(_columns(episode, embodiment.action))}
        roles["state"] = list(_columns(episode, embodiment.state))
    else:
        keys = [
            key for key, values in episode.columns.items() if "action" in key and values.dtype.kind == "f"
        ]
        numbered = ((key, i, row) for key in keys for i, row in enumerate(episode.vectors(key).T))
        roles = {"action": [(key, f"{key}_{i}", row) for key, i, row in numbered]}
    lanes = []
    for role, columns in roles.items():
        dullness = [(np.isfinite(values).all(), (values == values[0]).all()) for _, _, values in columns]
        chosen = sorted(range(len(columns)), key=dullness.__getitem__)[: _MAX_LANES[role]]
        lanes += [_lane(role, *columns[at]) for at in sorted(chosen)]
    return lanes, sum(map(len, roles.values())) - len(lanes)


def _columns(episode: Episode, parts: Sequence[Part]) -> Iterator[tuple[str, str, np.ndarray]]:
    for part in parts:
        with suppress(ActuoError):  # The column's check has reported it.
            for name, values in zip(part.dimensions, episode.vectors(part.key).T[part.columns], strict=False):
                yield part.key, name, values


def _lane(role: str, key: str, name: str, values: np.ndarray) -> Lane:
    values = np.where(np.isfinite(values), values, np.nan).astype(np.float64)
    if np.isnan(values).all():
        return Lane(role, key, name, "no numbers", "")
    low, high = np.nanmin(values), np.nanmax(values)
    heights = (high - values) / (high - low) if high > low else values * 0 + 0.5
    # Each bin keeps its extremes, so that a spike shows however long the episode is. Both find a NaN first.
    bins = np.array_split(np.arange(len(values)), min(len(values), _MAX_BINS))
    frames = sorted({int(b[pick(values[b])]) for b in bins for pick in (np.argmin, np.argmax)})
    steps, pen = [], "M"
    for frame in frames:
        if drawn := not np.isnan(heights[frame]):
            steps.append(f"{pen}{1000 * (frame + 0.5) / len(values):.0f} {10 + 80 * heights[frame]:.0f}")
        pen = "L" if drawn else "M"
    digits = next((n for n in range(3, 9) if f"{low:.{n}g}" != f"{high:.{n}g}"), None)
    extent = f"{low:.{digits}g} to {high:.{digits}g}" if digits else f"{low:.3g}"
    return Lane(role, key, name, extent, "".join(steps))
