"""The whole path in one go: collect demonstrations, train, evaluate, and write a report."""

import logging
from dataclasses import replace
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from actuo.checkpoint import HIGH_LEVEL
from actuo.data.formats import open_dataset
from actuo.envs import find_task
from actuo.envs.collect import IMAGE_TEXT, collect
from actuo.errors import ActuoError
from actuo.evaluation.closed_loop import TaskResult, evaluate_on_task
from actuo.evaluation.reports import Curves, write_task_report
from actuo.loading import load_policy
from actuo.recipes import Choices, make_plan
from actuo.recipes.two_level import HIGH_LEVEL_STEPS, train_two_levels
from actuo.schema import to_plain
from actuo.training.machine import Machine
from actuo.training.run_folder import RunFolder
from actuo.training.sources import open_sources, open_texts
from actuo.training.trainer import train

logger = logging.getLogger(__name__)

REPORT = "report.html"
_DEMONSTRATIONS = 480  # One for each seen product.
_NEW_PRODUCT_DEMONSTRATIONS = 800  # Three in five are single picks, and the rest orders.
_READER = "google/siglip-base-patch16-224"
_NEW_PRODUCT_TRIALS = {
    **{split: {"split": split} for split in ("seen", "catalogue", "unseen")},
    "order of 3 unseen": {"split": "unseen", "task": "order-3"},
}
_MEND = "Delete it, or choose another --out."


def run_store_demo(
    out: Path, episodes: int | None, seed: int, steps: int | None, demonstrations: int | None
) -> dict[str, TaskResult]:
    """`out` becomes the policy, with its dataset inside. Repeating the call goes on where it stopped."""
    folder, data, count = RunFolder(out), out / "data", demonstrations or _DEMONSTRATIONS
    begun = folder.record()
    _check_is_ours(folder)
    if begun is None:  # Once training has begun, its data must not change.
        logger.info("1 of 3: a scripted expert shows how to put the named product into the named tote.")
        with folder.claim():
            collect(find_task("darkstore"), count, data, seed, shelves=0)
    logger.info("2 of 3: a flow policy learns that from two cameras, the arm's state and the instruction.")
    sources = open_sources([str(data)])
    plan = make_plan("flow", sources, Choices("tiny", seed=seed, steps=steps))
    recorded = sum(len(table.episodes) for table in (sources[0].training, sources[0].held_out) if table)
    if begun and (recorded, begun["schedule"]) != (count, to_plain(plan.schedule)):
        raise ActuoError(f"{out} was begun with other --demonstrations, --steps or --seed. {_MEND}")
    train(plan, sources, out, Machine())
    logger.info("3 of 3: it is tried on fresh scenes, and then asked for another product in each.")
    results = {"flow": evaluate_on_task(load_policy(out), "darkstore", episodes=episodes or 100, seed=seed)}
    write_task_report(out / REPORT, "Picking by name in the dark store", results, _losses(folder.logs))
    return results


def run_new_products_demo(
    out: Path, episodes: int | None, seed: int, steps: int | None, demonstrations: int | None
) -> dict[str, TaskResult]:
    """Builds a two-level policy for the standard level, and tries it on each split and on orders."""
    folder, count = RunFolder(out), demonstrations or _NEW_PRODUCT_DEMONSTRATIONS
    orders, picks = out / "data" / "orders", out / "data" / "picks"
    share = -(-2 * count // 5)
    singles = max(count - share, 1)
    _check_is_ours(folder)
    logger.info("1 of 3: an expert fills orders of `seen` products, and shelves are pictured.")
    with folder.claim():
        if not (folder.record() or (out / HIGH_LEVEL).exists()):  # Once training has begun, its data stays.
            collect(find_task("darkstore", "standard", task="order"), share, orders, 2 * seed, shelves=0)
            collect(find_task("darkstore", "standard"), singles, picks, 2 * seed + 1, share)
    logger.info("2 of 3: a high level learns to find labels for SigLIP, and a low level to pick.")
    if [len(open_dataset(path).episodes) for path in (orders, picks)] != [share, singles]:
        raise ActuoError(f"{out} was begun with other --demonstrations. {_MEND}")
    data = [str(orders), str(picks), str(picks / IMAGE_TEXT)]
    choices = Choices(seed=seed, steps=steps, high_level=_READER, closeup="large", action_cameras=("wrist",))
    choices = replace(choices, high_level_steps=steps and min(steps, HIGH_LEVEL_STEPS))
    train_two_levels("flow", open_sources(data), open_texts(data), choices, out, Machine())
    logger.info("3 of 3: it is tried on fresh scenes. No demonstration held a product of the last three.")
    policy, results = load_policy(out), {}
    for name, options in _NEW_PRODUCT_TRIALS.items():
        results[name] = evaluate_on_task(
            policy, "darkstore", options=options, episodes=episodes or 200, seed=seed, swap_prompts=False
        )
        logger.info("%s: %.1f%%", name, 100 * results[name].summary["success_rate"])
    write_task_report(out / REPORT, "Picking new products in the dark store", results, _losses(folder.logs))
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


def _check_is_ours(folder: RunFolder) -> None:
    if (folder.path / "data").exists() and not folder.logs.exists():
        raise ActuoError(f"{folder.path} holds something other than this demo. {_MEND}")


def _losses(logs: Path) -> Curves:
    logging.getLogger("tensorboard").setLevel(logging.ERROR)  # It warns of every run that was resumed.
    events = EventAccumulator(str(logs)).Reload()
    series = {tag: events.Scalars(tag) for tag in events.Tags()["scalars"] if tag.startswith("loss/")}
    return {tag: ([p.step for p in points], [p.value for p in points]) for tag, points in series.items()}
