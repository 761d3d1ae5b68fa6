"""The whole path in one go: collect demonstrations, train, evaluate, and write a report."""

import logging
from dataclasses import replace
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from actuo.envs import find_task
from actuo.envs.collect import collect
from actuo.evaluation.closed_loop import TaskResult, evaluate_on_task
from actuo.evaluation.reports import Curves, write_task_report
from actuo.loading import load_policy
from actuo.models.chunk import NetworkConfig
from actuo.nn.encoders import VisionConfig
from actuo.recipes import Choices, make_plan
from actuo.training.machine import Machine
from actuo.training.plan import Plan
from actuo.training.run_folder import RunFolder
from actuo.training.sources import Source, open_sources
from actuo.training.trainer import train

logger = logging.getLogger(__name__)

REPORT = "report.html"
_DEMONSTRATIONS, _STEPS = 600, 4000


def run_store_demo(
    out: Path, episodes: int | None, seed: int, steps: int | None, demonstrations: int | None
) -> dict[str, TaskResult]:
    """`out` becomes the policy, with its dataset inside. Repeating the call goes on where it stopped."""
    task, folder = find_task("darkstore"), RunFolder(out)
    logger.info("1 of 3: a scripted expert shows how to put the named product into the named tote.")
    with folder.claim():
        collect(task, demonstrations or _DEMONSTRATIONS, out / "data", seed, shelves=0)
    logger.info("2 of 3: a flow policy learns that from two cameras, the arm's state and the instruction.")
    sources = open_sources([str(out / "data")])
    train(_store_plan(sources, seed, steps or _STEPS), sources, out, Machine())
    logger.info("3 of 3: it is tried on fresh scenes, and then asked for another product in each.")
    results = {"flow": evaluate_on_task(load_policy(out), "darkstore", episodes=episodes or 100, seed=seed)}
    write_task_report(out / REPORT, "Picking by name in the dark store", results, _losses(folder.logs))
    return results


def run_detour_demo(
    out: Path, episodes: int | None, seed: int, steps: int | None, demonstrations: int | None
) -> dict[str, TaskResult]:
    """Trains each compact family on the same demonstrations, in a folder of its own, and compares them."""
    collect(find_task("detour"), demonstrations or 200, out / "data", seed)
    sources = open_sources([str(out / "data")])
    results = {}
    for family in ("regression", "diffusion", "flow"):
        train(make_plan(family, sources, Choices(seed=seed, steps=steps)), sources, out / family, Machine())
        policy = load_policy(out / family)
        results[family] = evaluate_on_task(policy, "detour", episodes=episodes or 200, seed=seed)
    write_task_report(out / REPORT, "Past the obstacle: three ways to learn the same demonstrations", results)
    return results


def _store_plan(sources: list[Source], seed: int, steps: int) -> Plan:
    """The compact flow recipe, cut down to what minutes on two cores can train."""
    choices = Choices(
        horizon=4, execute=2, image_size=64, steps=steps, batch_size=32, learning_rate=3e-3, seed=seed
    )
    plan = make_plan("flow", sources, choices)
    model = replace(
        plan.model,
        vision=VisionConfig(widths=(16, 32), shift=0, jitter=0),
        network=NetworkConfig("mlp", width=192, depth=3),
        max_committed=0,
    )
    return replace(plan, model=model, schedule=replace(plan.schedule, weight_decay=0.01, ema=0.99))


def _losses(logs: Path) -> Curves:
    events = EventAccumulator(str(logs)).Reload()
    series = {tag: events.Scalars(tag) for tag in events.Tags()["scalars"] if tag.startswith("loss/")}
    return {tag: ([p.step for p in points], [p.value for p in points]) for tag, points in series.items()}
