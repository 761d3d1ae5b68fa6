"""`--high-level`: a chunk policy that is told where its target is, under a model that finds the target."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from actuo.checkpoint import HIGH_LEVEL
from actuo.data.stored import key_of
from actuo.devices import pick_device
from actuo.embodiment import Camera
from actuo.errors import ActuoError
from actuo.files import check_outside
from actuo.grounding.high_level import DESCRIPTION, read_description, save_high_level
from actuo.grounding.phrasebook import find_steps
from actuo.recipes import make_plan
from actuo.recipes.choices import Choices, camera_names
from actuo.training.cuts import cut_source
from actuo.training.high_level import HighLevelPlan, describe_high_level, labelled_boxes, train_high_level
from actuo.training.machine import Machine
from actuo.training.plan import Plan
from actuo.training.run_folder import RunFolder
from actuo.training.sources import Source, TextSource
from actuo.training.trainer import check_run, train

_EPOCHS = 3.5  # Of the cuts, which overlap.
HIGH_LEVEL_STEPS = 1000


def train_two_levels(
    family: str,
    sources: Sequence[Source],
    texts: Sequence[TextSource],
    choices: Choices,
    out: Path,
    machine: Machine,
) -> None:
    """`out` is the low level's run, with the high level inside. Repeating the call resumes."""
    _check(family, sources, choices, out)
    labelled = labelled_boxes(texts)
    names = {box.label for things in labelled.values() for box in things}
    steps = find_steps((subtask for source in sources for subtask in source.training.subtasks), names)
    acting = _cameras(choices.action_cameras, sources[0])
    high = _high_level_plan(sources[0], acting, choices)
    digests = [source.digest(subtasks=True) for source in sources]
    digests += [text.digest() + text.file.pictures_fingerprint for text in texts]
    description = describe_high_level(high, sources, steps, key_of(repr(high), *digests))
    cuts = [cut_source(source, steps, high.box_key, acting) for source in sources]
    low, folder = _low_level_plan(family, cuts, choices), RunFolder(out)
    with folder.claim():
        if folder.record():  # Neither level is touched unless the low level is of these data and options.
            check_run(low, cuts, folder)
        if not (out / HIGH_LEVEL / DESCRIPTION).exists():
            save_high_level(out, train_high_level(high, description, labelled, pick_device(machine.device)))
        elif read_description(out).origin != description.origin:
            raise ActuoError(
                f"{out} has a high level from other data or options. Choose another --out, or delete "
                f"{out / HIGH_LEVEL} to train a new one over the same low level."
            )
    train(low, cuts, out, machine)


def _check(family: str, sources: Sequence[Source], choices: Choices, out: Path) -> None:
    choices.check(family)
    if len({source.embodiment.name for source in sources}) > 1:
        raise ActuoError("--high-level takes the demonstrations of one robot.")
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise ActuoError("--high-level trains in one process. Start it without torchrun.")
    for source in sources:
        check_outside(out, source.path, "Choose an --out elsewhere.")


def _cameras(given: Sequence[str], source: Source) -> tuple[Camera, ...]:
    """All of them, where none is given."""
    names = camera_names(given, [source])
    return tuple(camera for camera in source.embodiment.cameras if camera.name in names or not names)


def _high_level_plan(source: Source, acting: Sequence[Camera], choices: Choices) -> HighLevelPlan:
    boxed = [camera for camera in _cameras(choices.subtask_cameras, source) if camera.box]
    if not boxed or len(choices.subtask_cameras) > 1:
        raise ActuoError(
            "A high level looks through one camera, which needs the target's `box` in the embodiment. "
            "Name that camera with --subtask-cameras."
        )
    camera = boxed[0]
    assert choices.high_level
    if choices.closeup:
        family, dot, _ = camera.key.rpartition(".")
        camera = replace(camera, key=family + dot + choices.closeup, name=choices.closeup)
    # Only a request for a subtask needs it, unless the low level looks through it too.
    camera = replace(camera, optional=camera not in acting)
    steps = HIGH_LEVEL_STEPS if choices.high_level_steps is None else choices.high_level_steps
    if steps < 1:
        raise ActuoError(f"--high-level-steps must be at least 1, not {steps}.")
    return HighLevelPlan(choices.high_level, camera, boxed[0].box or "", steps, choices.seed or 0)


def _low_level_plan(family: str, cuts: Sequence[Source], choices: Choices) -> Plan:
    """By default `tiny`, with larger pictures and more steps, as its targets lie at any angle."""
    if choices.preset is None:
        steps = _EPOCHS * sum(len(source.training) for source in cuts) / (choices.batch_size or 32)
        usual = Choices("tiny", image_size=96, steps=int(min(max(round(steps, -2), 3000), 30_000)))
        choices = choices.applied_to(usual)
    plan = make_plan(family, cuts, choices)
    vision = plan.model.vision
    return replace(plan, model=replace(plan.model, vision=replace(vision, expects=vision.points)))
