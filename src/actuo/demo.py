"""The whole path in one go: collect demonstrations, train, evaluate, and write a report."""

import logging
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from actuo.envs import find_task
from actuo.envs.collect import collect
from actuo.errors import ActuoError
from actuo.evaluation.closed_loop import TaskResult, evaluate_on_task
from actuo.evaluation.reports import Curves, write_task_report
from actuo.loading import load_policy
from actuo.recipes import Choices, make_plan
from actuo.schema import to_plain
from actuo.training.machine import Machine
from actuo.training.run_folder import RunFolder
from actuo.training.sources import open_sources
from actuo.training.trainer import train

logger = logging.getLogger(__name__)

REPORT = "report.html"
_DEMONSTRATIONS = 480  # One for each seen product.


def run_store_demo(
    out: Path, episodes: int | None, seed: int, steps: int | None, demonstrations: int | None
) -> dict[str, TaskResult]:
    """`out` becomes the policy, with its dataset inside. Repeating the call goes on where it stopped."""
    folder, data, count = RunFolder(out), out / "data", demonstrations or _DEMONSTRATIONS
    begun, mend = folder.record(), "Delete it, or choose another --out."
    if data.exists() and not folder.logs.exists():
        raise ActuoError(f"{out} holds something other than this demo. {mend}")
    if begun is None:  # Once training has begun, its data must not change.
        logger.info("1 of 3: a scripted expert shows how to put the named product into the named tote.")
        with folder.claim():
            collect(find_task("darkstore"), count, data, seed, shelves=0)
    logger.info("2 of 3: a flow policy learns that from two cameras, the arm's state and the instruction.")
    sources = open_sources([str(data)])
    plan = make_plan("flow", sources, Choices("tiny", seed=seed, steps=steps))
    recorded = sum(len(table.episodes) for table in (sources[0].training, sources[0].held_out) if table)
    if begun and (recorded, begun["schedule"]) != (count, to_plain(plan.schedule)):
        raise ActuoError(f"{out} was begun with other --demonstrations, --steps or --seed. {mend}")
    train(plan, sources, out, Machine())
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


def _losses(logs: Path) -> Curves:
    logging.getLogger("tensorboard").setLevel(logging.ERROR)  # It warns of every run that was resumed.
    events = EventAccumulator(str(logs)).Reload()
    series = {tag: events.Scalars(tag) for tag in events.Tags()["scalars"] if tag.startswith("loss/")}
    return {tag: ([p.step for p in points], [p.value for p in points]) for tag, points in series.items()}
