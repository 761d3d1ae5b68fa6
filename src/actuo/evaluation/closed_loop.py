"""Success and score on a task."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from actuo.adapter import Adapter
from actuo.envs import Task, find_task
from actuo.errors import ActuoError
from actuo.evaluation.intervals import mean_margin, wilson_interval
from actuo.evaluation.rollouts import Driver, Rollout, roll_out
from actuo.interface import Policy
from actuo.progress import progress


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
    episodes: int = 100,
    seed: int = 0,
    batch_size: int = 32,
    videos: int = 4,
    execute: int | None = None,
) -> TaskResult:
    """`policy` None stands for the task's expert.

    Where the task has instructions, the same starts are run again with a different instruction and judged by
    the original one: a policy that listens then fails, and one that does not scores as before.
    """
    task, driver = (find_task(env, level), None) if policy is None else _connect(policy, env, level, execute)
    with progress("Evaluating", episodes) as advance:
        rollouts = roll_out(task, driver, episodes, seed, batch_size, videos, advance=advance)
    summary = {"env": env, "level": task.level, "seed": seed, **_summarise(rollouts), "swapped_prompts": None}
    if driver and all(rollout.can_swap_prompt for rollout in rollouts):
        with progress("With swapped prompts", episodes) as advance:
            swapped = roll_out(task, driver, episodes, seed, batch_size, swap_prompts=True, advance=advance)
        summary["swapped_prompts"] = _summarise(swapped)
    return TaskResult(task, rollouts, summary)


def _connect(policy: Policy, env: str, level: str | None, execute: int | None) -> tuple[Task, Driver]:
    """Finds the one embodiment of the policy that fits the task."""
    embodiments, horizon = policy.embodiments.values(), policy.metadata["horizon"]
    if execute is not None and not 1 <= execute <= horizon:
        raise ActuoError(f"--execute must be from 1 to the policy's horizon, {horizon}.")
    fitting, faults = [], []
    for embodiment in embodiments:
        try:
            task = find_task(env, level, embodiment)
            adapter = Adapter(embodiment, task.embodiment)
            fitting.append((task, Driver(policy, embodiment, adapter, execute or policy.metadata["execute"])))
        except ActuoError as error:
            faults.append(str(error))
    if not fitting:
        raise ActuoError(" ".join(dict.fromkeys(faults)))
    if len(fitting) > 1:
        names = ", ".join(driver.embodiment.name for _, driver in fitting)
        raise ActuoError(f"Several of the policy's robots fit {env}. Pick one of {names} with --embodiment.")
    return fitting[0]


def _summarise(rollouts: Sequence[Rollout]) -> dict[str, Any]:
    successes, scores = sum(rollout.success for rollout in rollouts), [rollout.score for rollout in rollouts]
    return {
        "episodes": len(rollouts),
        "success_rate": successes / len(rollouts),
        "success_interval": list(wilson_interval(successes, len(rollouts))),
        "score": fmean(scores),
        "score_margin": mean_margin(scores),
        "outcomes": dict(sorted(Counter(rollout.outcome for rollout in rollouts if rollout.outcome).items())),
        "scores": scores,
    }
