"""The whole path in one go: record `detour`, train each family on it, and compare them."""

import logging
from pathlib import Path

from actuo.envs import find_task
from actuo.envs.collect import collect
from actuo.evaluation.closed_loop import TaskResult, evaluate_on_task
from actuo.evaluation.reports import write_task_report
from actuo.loading import load_policy
from actuo.recipes import Choices, make_plan
from actuo.training.sources import open_sources
from actuo.training.trainer import Machine, train

logger = logging.getLogger(__name__)

REPORT = "report.html"


def run_demo(out: Path, episodes: int, seed: int, steps: int | None = None) -> dict[str, TaskResult]:
    """Repeating the call goes on where it stopped."""
    collect(find_task("detour"), 200, out / "data", seed)
    sources = open_sources([str(out / "data")])
    results = {}
    for family in ("regression", "diffusion", "flow"):
        train(make_plan(family, sources, Choices(seed=seed, steps=steps)), sources, out / family, Machine())
        results[family] = evaluate_on_task(load_policy(out / family), "detour", episodes=episodes, seed=seed)
    write_task_report(out / REPORT, "Past the obstacle: three ways to learn the same demonstrations", results)
    return results
