"""Success and score on a task."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from actuo.embodiment import Embodiment
from actuo.embodiment.adapter import Adapter
from actuo.embodiment.choosing import choose
from actuo.envs import Task, find_task
from actuo.errors import ActuoError
from actuo.evaluation.episode import EXPERT_HORIZON, Rollout, Trial
from actuo.evaluation.intervals import mean_margin, wilson_interval
from actuo.evaluation.rollouts import roll_out
from actuo.executor import SUBTASK_PERIOD_S, Chunking, Pace, steps_in
from actuo.interface import Policy
from actuo.parallel import cores
from actuo.progress import progress

MAX_LATENCY_MS = 60_000
# An expert is asked as often as its latency allows, and its plans continue the actions that are under way.
_EXPERT = {"history": 1, "horizon": EXPERT_HORIZON, "execute": 1, "max_committed": EXPERT_HORIZON // 2}
_EPISODES_PER_PROCESS = 4  # Fewer do not repay its start.


@dataclass(frozen=True)
class TaskResult:
    task: Task
    rollouts: list[Rollout]
    summary: dict[str, Any]  # Plain data.


def evaluate_on_task(
    policy: Policy | None,
    env: str,
    *,
    level: str | None = None,
    options: Mapping[str, Any] | None = None,
    episodes: int = 100,
    seed: int = 0,
    batch_size: int = 32,
    videos: int = 4,
    execute: int | None = None,
    latency_ms: float = 0,
    chunking: Chunking = "realtime",
    subtask_period_s: float = SUBTASK_PERIOD_S,
    processes: int | None = None,
    swap_prompts: bool = True,
) -> TaskResult:
    """`policy` None stands for the task's expert. `options` are the task's own, such as `split`.

    With `swap_prompts`, where the task has instructions, the same starts are run again with another and
    judged by the original one: a policy that listens then fails, and one that does not scores as before.
    """
    task, embodiment = connect(policy, env, level, options or {})
    metadata = policy.metadata if policy else _EXPERT
    pace = Pace.of(metadata, task.embodiment.fps, execute, chunking, subtask_period_s)
    trial = Trial(task, embodiment, pace, seed, _delay(task, latency_ms), videos)
    if processes is None:
        processes = max(1, min(cores(), episodes // _EPISODES_PER_PROCESS)) if task.is_costly else 1

    def run(label: str, trial: Trial) -> list[Rollout]:
        with progress(label, episodes) as advance:
            return roll_out(trial, policy, episodes, batch_size, processes, advance)

    rollouts = run("Evaluating", trial)
    summary: dict[str, Any] = {"env": env, "level": task.level, **task.options, "seed": seed}
    summary |= {"latency_ms": latency_ms, "latency_steps": trial.delay, "chunking": chunking}
    summary |= _summarise(rollouts) | {"swapped_prompts": None}
    if policy and swap_prompts and all(rollout.can_swap_prompt for rollout in rollouts):
        swapped = run("With swapped prompts", replace(trial, videos=0, swap_prompts=True))
        summary["swapped_prompts"] = _summarise(swapped) | _followed(swapped)
    return TaskResult(task, rollouts, summary)


def connect(
    policy: Policy | None, env: str, level: str | None, options: Mapping[str, Any]
) -> tuple[Task, Embodiment | None]:
    """The task, and the one embodiment of the policy that fits it."""
    if policy is None:
        return find_task(env, level, **options), None

    def fit(embodiment: Embodiment) -> Task:
        task = find_task(env, level, embodiment, **options)
        Adapter(embodiment, task.embodiment)
        return task

    embodiment, task = choose(policy.embodiments.values(), fit, lambda task: task.embodiment.name)
    return task, embodiment


def _delay(task: Task, latency_ms: float) -> int:
    if not 0 <= latency_ms <= MAX_LATENCY_MS:
        raise ActuoError(f"--latency-ms must be from 0 to {MAX_LATENCY_MS}, not {latency_ms:g}.")
    if latency_ms and not task.embodiment.fps:
        raise ActuoError("--latency-ms needs the length of a step. Train with an embodiment that has `fps`.")
    return steps_in(latency_ms / 1000, task.embodiment.fps or 0)


def _summarise(rollouts: Sequence[Rollout]) -> dict[str, Any]:
    successes, scores = sum(rollout.success for rollout in rollouts), [rollout.score for rollout in rollouts]
    violations = [rollout.limit_violations for rollout in rollouts if rollout.limit_violations is not None]
    return {
        "episodes": len(rollouts),
        "success_rate": successes / len(rollouts),
        "success_interval": list(wilson_interval(successes, len(rollouts))),
        "score": fmean(scores),
        "score_margin": mean_margin(scores),
        "outcomes": dict(sorted(Counter(rollout.outcome for rollout in rollouts if rollout.outcome).items())),
        "limit_violations": sum(violations) if violations else None,
        "held_share": sum(rollout.held for rollout in rollouts) / sum(rollout.steps for rollout in rollouts),
        "scores": scores,
        "successes": [rollout.success for rollout in rollouts],
    }


def _followed(swapped: Sequence[Rollout]) -> dict[str, Any]:
    """How often the policy did what the swapped prompt asked, where the task can tell."""
    if any(rollout.other_success is None for rollout in swapped):
        return {"followed_rate": None, "followed_interval": None}
    count = sum(bool(rollout.other_success) for rollout in swapped)
    return {
        "followed_rate": count / len(swapped),
        "followed_interval": list(wilson_interval(count, len(swapped))),
    }
