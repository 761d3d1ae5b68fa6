"""A simulated task in place of a robot. Each step is simulated when its action comes, at the real pace."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from actuo.embodiment import Embodiment
from actuo.embodiment.adapter import Adapter
from actuo.envs import episode_seed, find_task
from actuo.errors import ActuoError
from actuo.runtime.clock import Flag
from actuo.runtime.plant import Plant


class Scene(Plant):
    """Its episodes start as those of `actuo eval` with the same seed."""

    def __init__(self, name: str, policy: Embodiment, seed: int) -> None:
        self._task, self._seed = find_task(name, None, policy), seed
        self.adapter = Adapter(policy, self._task.embodiment)
        self._infos: dict[int, dict[str, Any]] = {}  # The newest of each episode that has made a step.

    @contextmanager
    def connected(self, stopping: Flag, dry_run: bool) -> Iterator[None]:
        if dry_run:
            raise ActuoError(f"{self._task.name} is only simulated. Leave --dry-run out.")
        with self._task.make() as self._env:
            self.begin(0, home=True)
            yield

    def begin(self, episode: int, home: bool) -> None:
        self._episode = episode
        self._sensed, _ = self._env.reset(seed=episode_seed(self._seed, episode))

    def sense(self) -> dict[str, Any]:
        return self._sensed

    def closeup(self) -> dict[str, np.ndarray]:
        return getattr(self._env.unwrapped, "closeup", dict)()

    def act(self, action: np.ndarray, is_hold: bool) -> bool:
        space: Any = self._env.action_space
        self._sensed, _, terminated, truncated, info = self._env.step(np.clip(action, space.low, space.high))
        self._infos[self._episode] = info
        return terminated or truncated

    def summary(self) -> dict[str, Any]:
        infos = self._infos.values()
        return {
            "events": {},
            "limit_violations": sum(int(info.get("limit_violations", 0)) for info in infos),
            "successes": sum(bool(info["is_success"]) for info in infos),
        }
