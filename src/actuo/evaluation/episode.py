"""One episode on simulated time, where a reply comes a fixed number of steps after its request."""

from collections.abc import Generator
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np

from actuo.embodiment import Embodiment
from actuo.embodiment.adapter import Adapter
from actuo.envs import Task, episode_seed
from actuo.errors import ActuoError
from actuo.executor import Executor, Pace, Request
from actuo.report import Film

EXPERT_HORIZON = 16
TIMED_QUESTIONS = 30
_NOISE_STREAM = 1
_TRACED = ("joints", "joint_targets")

Question = tuple[dict[str, Any], int]  # An observation, and the seed of its reply's noise.


@dataclass
class Rollout:
    index: int
    success: bool = False
    score: float = 0.0
    steps: int = 0
    held: int = 0  # Steps in which the robot waited for a reply.
    outcome: str | None = None
    limit_violations: int | None = None  # Where an arm moves.
    prompt: str | None = None
    can_swap_prompt: bool = False
    other_success: bool | None = None  # Whether it did what the task's other prompt asks for.
    subtasks: list[tuple[int, str]] = field(default_factory=list)  # Each new one, with its first step.
    path: list[np.ndarray] = field(default_factory=list)  # The robot's positions, if the task gives them.
    traces: dict[str, list[np.ndarray]] = field(default_factory=dict)  # A filmed episode's, by `_TRACED` key.
    video: bytes | None = None  # mp4
    # Episode 0 keeps its first few of each kind, for the policy to be timed on.
    chunk_questions: list[Question] = field(default_factory=list)
    subtask_questions: list[Question] = field(default_factory=list)


@dataclass(frozen=True)
class Trial:
    """All that decides an episode, but for its index and the policy's replies."""

    task: Task
    embodiment: Embodiment | None  # The policy's; None where the task's expert acts.
    pace: Pace
    seed: int
    delay: int = 0  # Steps from a request to its reply.
    videos: int = 0
    swap_prompts: bool = False


class Episode:
    def __init__(self, env: gymnasium.Env, trial: Trial, index: int) -> None:
        self._env, self._trial = env, trial
        robot = trial.task.embodiment
        self._executor = Executor(trial.pace, Adapter(trial.embodiment or robot, robot))
        self._noise_seeds = np.random.default_rng(episode_seed(trial.seed, index, _NOISE_STREAM))
        self._under_way: list[tuple[Request, dict[str, Any]]] = []
        self._filmed = index < trial.videos
        self._film: Film | None = None
        sensed, info = env.reset(seed=episode_seed(trial.seed, index))
        self._told = {"prompt": info["other_prompt"]} if trial.swap_prompts else {}
        self._rollout = Rollout(
            index, prompt=(sensed | self._told).get("prompt"), can_swap_prompt="other_prompt" in info
        )
        self._record(sensed, info)

    def play(self) -> Generator[Question, dict[str, Any], Rollout]:
        """Yields each call of the policy, and is sent its reply. The robot starts with the first chunk."""
        executor, ended = self._executor, False
        while not ended:
            self._deliver()
            if request := executor.subtask_request(getattr(self._env.unwrapped, "closeup", dict)):
                yield from self._ask(request, self._rollout.subtask_questions)
            if request := executor.chunk_request():
                yield from self._ask(request, self._rollout.chunk_questions)
            action = executor.next_action()
            ended = action is not None and self._step(action)
        self._rollout.held = executor.held
        if self._film:
            self._rollout.video, self._film = self._film.finish(), None
        return self._rollout

    def _ask(self, request: Request, kept: list[Question]) -> Generator[Question, dict[str, Any], None]:
        seed = int(self._noise_seeds.integers(2**63))
        if self._rollout.index == 0 and len(kept) < TIMED_QUESTIONS:
            kept.append((request.observation, seed))
        if self._trial.embodiment:
            reply = yield request.observation, seed
        else:
            reply = {"actions": self._expert_chunk(request, seed)}
        self._under_way.append((request, reply))
        self._deliver()

    def _deliver(self) -> None:
        while self._under_way and self._under_way[0][0].step + self._trial.delay <= self._executor.step:
            self._executor.accept(*self._under_way.pop(0))

    def _expert_chunk(self, request: Request, seed: int) -> np.ndarray:
        """The next action alone if it comes at once. Else a plan, made from the scene as it is now."""
        task, scene = self._trial.task, self._env.unwrapped
        if not self._trial.delay:
            return task.expert(scene)()[None]
        size = len(task.embodiment.action_names)
        committed = request.observation.get("committed", np.empty((0, size), np.float32))
        if hasattr(scene, "expert_chunk"):
            return scene.expert_chunk(committed)
        imagined = deepcopy(scene)
        imagined.np_random = np.random.default_rng(seed)  # The expert cannot foresee the real scene's noise.
        actions = []
        for step in range(EXPERT_HORIZON):
            actions.append(committed[step] if step < len(committed) else task.expert(imagined)())
            imagined.step(actions[-1])
        return np.stack(actions)

    def _step(self, action: np.ndarray) -> bool:
        """Whether the episode has ended."""
        space, rollout, subtask = self._env.action_space, self._rollout, self._executor.subtask
        assert isinstance(space, gymnasium.spaces.Box)
        if subtask is not None and (not rollout.subtasks or rollout.subtasks[-1][1] != subtask):
            rollout.subtasks.append((rollout.steps, subtask))
        sensed, reward, terminated, truncated, info = self._env.step(np.clip(action, space.low, space.high))
        rollout.steps += 1
        rollout.success |= bool(info.get("is_success", info.get("success", False)))
        rollout.score = float(info.get("score", rollout.score + float(reward)))
        rollout.outcome = info.get("outcome")
        if "limit_violations" in info:
            rollout.limit_violations = int(info["limit_violations"])
        if "other_success" in info:
            rollout.other_success = bool(rollout.other_success or info["other_success"])
        self._record(sensed, info)
        return terminated or truncated

    def _record(self, sensed: dict[str, Any], info: dict[str, Any]) -> None:
        task = self._trial.task
        self._executor.observe(sensed | self._told)
        if task.draw_scene:
            self._rollout.path.append(info["position"])
        for key in info.keys() & _TRACED if self._filmed else ():
            self._rollout.traces.setdefault(key, []).append(np.array(info[key]))
        if self._filmed and self._env.render_mode == "rgb_array":
            try:
                picture: Any = self._env.render()
            except Exception as error:  # Each simulator fails in its own way where there is no display.
                raise ActuoError(f"{task.name} cannot be filmed here ({error}). Add --videos 0.") from error
            self._film = self._film or Film(picture.shape[0], picture.shape[1], task.embodiment.fps or 10)
            self._film.add(picture)
