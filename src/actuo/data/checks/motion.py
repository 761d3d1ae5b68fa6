"""Checks on what the robot did: its states and actions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from actuo.data.checks.problems import Problem, listed, or_exclude
from actuo.data.dataset import Episode
from actuo.embodiment import Embodiment, Part, join_parts

_ASSUMED_FPS = 10.0  # For durations, where nothing states the rate.

_IDLE_S = 1.0
_IDLE_FRAMES = 5
_IDLE_SHARE = 0.03  # A steady motion takes 1% of its episode to cover 1% of its travel.
_STILL = 0.01  # Of a dimension's travel.
_STILL_COMMAND = 0.1  # Wider, as a hand on the controls trembles more than the robot follows.
_SAME = 1e-4  # Of a dimension's range in the episode.
_PROBES = 8  # Frames.


@dataclass(frozen=True)
class Signal:
    """The state, or the action, of several episodes."""

    parts: tuple[Part, ...]
    values: dict[Episode, np.ndarray]  # float32 [frames, dimensions].
    travel: np.ndarray  # [dimensions]: the widest range within an episode; infinite if constant or noise.

    @classmethod
    def of(cls, episodes: Sequence[Episode], parts: tuple[Part, ...]) -> "Signal":
        if not parts or not episodes:
            return cls(parts, {e: np.zeros((len(e), 0), np.float32) for e in episodes}, np.zeros(0))
        values = {e: join_parts(parts, {part.key: e.vectors(part.key) for part in parts}) for e in episodes}
        travel, steps, spread = np.zeros((3, sum(part.size for part in parts)))
        for rows in (rows.astype(np.float64) for rows in values.values()):
            travel = np.maximum(travel, np.ptp(rows, axis=0))
            steps += np.square(np.diff(rows, axis=0)).sum(axis=0)
            spread += rows.var(axis=0) * len(rows)
        # A sensor at rest has a tiny range, and its steps are as large as its whole spread.
        noise = (travel < _STILL * travel.max()) & (steps > spread)
        return cls(parts, values, np.where(noise | (travel == 0), np.inf, travel))

    def names_by_key(self, chosen: np.ndarray) -> dict[str, list[str]]:
        """The names of the dimensions that the mask `chosen` picks."""
        names: dict[str, list[str]] = {}
        dimensions = ((part.key, name) for part in self.parts for name in part.dimensions)
        for (key, name), picked in zip(dimensions, chosen, strict=True):
            if picked:
                names.setdefault(key, []).append(name)
        return names

    def distance(self, rows: np.ndarray, origin: np.ndarray) -> np.ndarray:
        """[frames]: how far the furthest dimension is from `origin`, as a share of its travel."""
        gaps = _gap(rows, origin)
        return np.divide(gaps, self.travel, out=gaps).max(axis=1, initial=0)


class Motion:
    """Of episodes whose used columns are all present, of the right width, and finite."""

    def __init__(self, episodes: Sequence[Episode], embodiment: Embodiment) -> None:
        self.episodes = episodes
        self.embodiment = embodiment
        self.fps = embodiment.fps or _ASSUMED_FPS
        self.state = Signal.of(episodes, embodiment.state)
        self.action = Signal.of(episodes, embodiment.action)

    def problems(self) -> Iterator[Problem]:
        if not self.episodes:
            return
        yield from _constant_dimensions(self.action, "A policy learns to repeat that value")
        yield from _constant_dimensions(self.state, "A policy learns nothing from that")
        yield from self._repeats()
        for episode in self.episodes:
            yield from self._copied_state(episode)
            yield from self._frozen_state(episode) or self._idle_opening(episode)

    def _repeats(self) -> Iterator[Problem]:
        firsts: dict[str, Episode] = {}
        field = self.embodiment.action[0].key
        for episode in sorted(self.episodes, key=lambda episode: episode.split != "train"):
            keys = [part.key for part in self.embodiment.action + self.embodiment.state]
            first = firsts.setdefault(episode.fingerprint(keys), episode)
            if first is episode:
                continue
            if first.split == "train" != episode.split:
                message = (
                    f"It is in the split {episode.split!r}, yet has the states and actions of training "
                    f"episode {first.index}, so it cannot test a policy. Replace it, "
                )
                kind = "validation_repeats_training"
            else:
                message = f"It has the states and actions of episode {first.index}. Remove the copy, "
                kind = "duplicate_episode"
            yield Problem(kind, episode.index, field, message + or_exclude(episode.index))

    def _copied_state(self, episode: Episode) -> Iterator[Problem]:
        action, state = self.action.values[episode], self.state.values[episode]
        tolerance = _SAME * _gap(action.max(axis=0), action.min(axis=0))
        moving, copied = tolerance > 0, np.zeros(len(tolerance), dtype=bool)
        # A few frames rule out most pairs of columns. An action that mostly rests needs its extremes too.
        spread = np.linspace(0, len(action) - 1, _PROBES, dtype=np.intp)[:, None].repeat(len(moving), axis=1)
        probes = np.vstack([spread, action.argmin(axis=0), action.argmax(axis=0)])
        gaps = _gap(np.take_along_axis(action, probes, axis=0)[..., None], state[probes]).max(axis=0)
        for a, s in np.argwhere((gaps <= tolerance[:, None]) & moving[:, None]):
            copied[a] = copied[a] or _gap(action[:, a], state[:, s]).max() <= tolerance[a]
        if 2 * copied.sum() <= moving.sum():  # A gripper alone often echoes its command.
            return
        for key, names in self.action.names_by_key(copied).items():
            yield Problem(
                "action_equals_state",
                episode.index,
                key,
                f"The action equals the same frame's state in {listed(names)}, so a policy learns to stay "
                "where it is. Record the commanded target, or use the next frame's state as the action.",
            )

    def _frozen_state(self, episode: Episode) -> list[Problem]:
        state, action = self.state.values[episode], self.action.values[episode]
        stuck = np.isfinite(self.state.travel).any() and (state == state[0]).all()
        if not stuck or len(episode) < _IDLE_FRAMES:
            return []
        if self.action.distance(action, action[0]).max() <= _STILL_COMMAND:
            return []
        message = (
            f"The state never changes, though the action does. Check the sensors, {or_exclude(episode.index)}"
        )
        return [Problem("frozen_state", episode.index, self.state.parts[0].key, message)]

    def _idle_opening(self, episode: Episode) -> list[Problem]:
        state, action = self.state.values[episode], self.action.values[episode]
        # A steady delta or velocity is a motion: such a command is at rest only at zero.
        holds = [p.mode == "absolute" or p.kind == "gripper" for p in self.action.parts for _ in p.dimensions]
        commanded = self.action.distance(action, action[0] * np.array(holds))
        has_state = np.isfinite(self.state.travel).any()
        moved = (self.state.distance(state, state[0]) > _STILL) | (
            commanded > (_STILL_COMMAND if has_state else _STILL)
        )
        idle = int(moved.argmax()) if moved.any() else len(episode)
        if idle <= max(_IDLE_S * self.fps, _IDLE_FRAMES, _IDLE_SHARE * len(episode)):
            return []
        extent = "all" if idle == len(episode) else "the first"
        seconds = f" ({idle / self.fps:.1f} s)" if self.embodiment.fps else ""
        message = (
            f"The robot stands still for {extent} {idle} frames{seconds}, which teaches a policy to wait. "
            f"Trim them, {or_exclude(episode.index)}"
        )
        field = self.action.parts[0].key
        return [Problem("idle_opening", episode.index, field, message, frames=(0, idle - 1))]


def _gap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """In float64, in which no difference of two float32 overflows."""
    difference = np.subtract(first, second, dtype=np.float64)
    return np.abs(difference, out=difference)


def _constant_dimensions(signal: Signal, effect: str) -> Iterator[Problem]:
    first = next(iter(signal.values.values()))[0]
    constant = np.ones(len(first), dtype=bool)
    for rows in signal.values.values():
        constant &= np.isclose(rows, first, rtol=2e-7, atol=0).all(axis=0)  # float32's last bit.
    for key, names in signal.names_by_key(constant).items():
        size = sum(part.size for part in signal.parts if part.key == key)
        yield Problem(
            "constant_dimensions",
            None,
            key,
            f"One value throughout in {len(names)} of {size} dimensions: {listed(names)}. {effect}. If they "
            "should move, check the recording; if not, you may leave them out of the embodiment.",
        )
