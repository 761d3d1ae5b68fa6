"""Several policies on the same starts of a task, and the time that each takes to reply."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from statistics import median
from typing import Any

from actuo.errors import ActuoError
from actuo.evaluation.closed_loop import TaskResult, connect, evaluate_on_task
from actuo.evaluation.differences import naming
from actuo.evaluation.episode import TIMED_QUESTIONS, Question
from actuo.interface import Policy

_FEWEST_TIMINGS, _TIMING_S = 3, 2.0  # A slow policy is timed no longer than it takes to have so many.


def compare_on_task(
    policies: Mapping[str, Policy | None],
    env: str,
    *,
    level: str | None = None,
    options: Mapping[str, Any] | None = None,
    swap_prompts: bool = False,
    **settings: Any,
) -> dict[str, TaskResult]:
    """As `evaluate_on_task` for each policy, whose summary gains `request_ms` and `subtask_ms`."""
    _check_one_task(policies, env, level, options or {})
    results = {}
    for name, policy in policies.items():
        result = evaluate_on_task(
            policy, env, level=level, options=options, swap_prompts=swap_prompts, **settings
        )
        times = {
            "request_ms": _median_ms(policy, result.rollouts[0].chunk_questions),
            # Only the first is sure to be worked out in full, and not carried on from the last.
            "subtask_ms": _median_ms(policy, result.rollouts[0].subtask_questions[:1]),
        }
        results[name] = replace(result, summary=result.summary | times)
    return results


def _check_one_task(
    policies: Mapping[str, Policy | None], env: str, level: str | None, options: Mapping[str, Any]
) -> None:
    """Before any episode. A policy remembers its own level, arm and task, and so may default to others."""
    chosen = {}
    for name, policy in policies.items():
        with naming(name, policies):
            chosen[name] = connect(policy, env, level, options)[0].options
    for one, other in combinations(chosen, 2):
        for option, value in chosen[one].items():
            if value != chosen[other][option]:
                raise ActuoError(
                    f"{one} would run with --{option} {value}, and {other} with {chosen[other][option]}. "
                    f"Give --{option}, so that they meet the same starts."
                )


def _median_ms(policy: Policy | None, questions: Sequence[Question]) -> float | None:
    """One request at a time, as a robot sends them, and so not as the episodes did."""
    if policy is None or not questions:
        return None
    seconds: list[float] = []
    for number in range(1 + TIMED_QUESTIONS):
        observation, seed = questions[number % len(questions)]
        began = time.perf_counter()
        policy.infer(observation, seed=seed)
        seconds.append(time.perf_counter() - began)
        if number >= _FEWEST_TIMINGS and sum(seconds[1:]) > _TIMING_S:
            break
    return 1000 * median(seconds[1:])  # The first call warms up.
