"""Runs episodes side by side, so that the policy is called on batches."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np

from actuo.adapter import Adapter
from actuo.embodiment import Embodiment
from actuo.envs import Task, episode_seed
from actuo.errors import ActuoError
from actuo.executor import ChunkExecutor
from actuo.interface import Policy
from actuo.report import encode_video

_NOISE_STREAM = 1


@dataclass
class Rollout:
    index: int
    success: bool = False
    score: float = 0.0
    steps: int = 0
    outcome: str | None = None
    prompt: str | None = None
    can_swap_prompt: bool = False
    path: list[np.ndarray] = field(default_factory=list)  # The robot's positions, if the task gives them.
    video: bytes | None = None  # mp4


@dataclass(frozen=True)
class Driver:
    """A policy, as it is run on one task."""

    policy: Policy
    embodiment: Embodiment
    adapter: Adapter
    execute: int


class _Episode:
    def __init__(
        self,
        env: gymnasium.Env,
        task: Task,
        driver: Driver | None,
        index: int,
        seed: int,
        film: bool,
        swap: bool,
    ) -> None:
        self.env, self._task, self._driver = env, task, driver
        sensed, info = env.reset(seed=episode_seed(seed, index))
        self._told = {"prompt": info["other_prompt"]} if swap else {}
        self.rollout = Rollout(
            index, prompt=(sensed | self._told).get("prompt"), can_swap_prompt="other_prompt" in info
        )
        self.noise_seeds = np.random.default_rng(episode_seed(seed, index, _NOISE_STREAM))
        self.executor = (
            ChunkExecutor(driver.policy.metadata["history"], driver.execute)
            if driver
            else ChunkExecutor(1, 1)
        )
        self._pictures: list[Any] | None = [] if film and env.render_mode == "rgb_array" else None
        self._record(sensed, info)

    def step(self) -> bool:
        """Whether the episode has ended."""
        space, rollout = self.env.action_space, self.rollout
        assert isinstance(space, gymnasium.spaces.Box)
        action = np.clip(self.executor.next_action(), space.low, space.high)
        sensed, reward, terminated, truncated, info = self.env.step(action)
        rollout.steps += 1
        rollout.success |= bool(info.get("is_success", info.get("success", False)))
        rollout.score = float(info.get("score", rollout.score + float(reward)))
        rollout.outcome = info.get("outcome")
        self._record(sensed, info)
        if (terminated or truncated) and self._pictures:
            rollout.video = encode_video(self._pictures, self._task.embodiment.fps or 10)
        return terminated or truncated

    def _record(self, sensed: dict[str, Any], info: dict[str, Any]) -> None:
        if self._driver:
            self.executor.history.add(self._driver.adapter.observation(sensed | self._told))
        if self._task.draw_scene:
            self.rollout.path.append(info["position"])
        if self._pictures is not None:
            try:
                self._pictures.append(self.env.render())
            except Exception as error:  # Each simulator fails in its own way where there is no display.
                raise ActuoError(
                    f"{self._task.name} cannot be filmed here ({error}). Add --videos 0."
                ) from error


def roll_out(
    task: Task,
    driver: Driver | None,
    episodes: int,
    seed: int,
    batch_size: int,
    videos: int = 0,
    swap_prompts: bool = False,
    advance: Callable[[int], None] = lambda _: None,
) -> list[Rollout]:
    """Without a `driver`, the task's expert acts. Starts and noise depend on seed and index alone."""
    if episodes < 1 or batch_size < 1:
        raise ActuoError("--episodes and --batch-size must be at least 1.")
    envs = [task.make() for _ in range(min(batch_size, episodes))]
    idle = list(envs)
    running: list[_Episode] = []
    finished: list[Rollout] = []
    try:
        while len(finished) < episodes:
            while idle and (index := len(finished) + len(running)) < episodes:
                running.append(_Episode(idle.pop(), task, driver, index, seed, index < videos, swap_prompts))
            _plan(running, task, driver)
            for episode in list(running):  # Each runs its whole chunk, so that all ask again together.
                while not (ended := episode.step()) and not episode.executor.needs_chunk:
                    pass
                if ended:
                    running.remove(episode)
                    idle.append(episode.env)
                    finished.append(episode.rollout)
                    advance(1)
    finally:
        for env in envs:
            env.close()
    return sorted(finished, key=lambda rollout: rollout.index)


def _plan(episodes: list[_Episode], task: Task, driver: Driver | None) -> None:
    if driver is None:
        chunks = [task.expert(episode.env)()[None] for episode in episodes]
    else:
        observations = [
            e.executor.history.observation() | {"embodiment": driver.embodiment.name} for e in episodes
        ]
        replies = driver.policy.infer_batch(
            observations, [int(e.noise_seeds.integers(2**63)) for e in episodes]
        )
        chunks = [driver.adapter.actions(reply["actions"]) for reply in replies]
    for episode, chunk in zip(episodes, chunks, strict=True):
        episode.executor.accept(chunk)
