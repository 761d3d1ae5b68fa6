"""What RT-2 and π0.5 are taught, and π0.5's ways to train."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from actuo.checkpoint import Manifest
from actuo.errors import ActuoError, choices_hint
from actuo.recipes.choices import Choices, Method, camera_names
from actuo.recipes.vla_presets import expert_for, fine_tuning, is_compact, preset
from actuo.training.plan import Plan, Stage
from actuo.training.sources import Source, TextSource
from actuo.training.teaching import Teaching

logger = logging.getLogger(__name__)

FAMILIES = ("rt2", "pi05")
_SECOND_STAGE_FLOW_WEIGHT = 10.0


def stages(
    family: str,
    sources: Sequence[Source],
    choices: Choices,
    parent: Manifest | None,
    texts: Sequence[TextSource],
) -> list[Stage]:
    plan = preset(family, sources, choices) if parent is None else fine_tuning(parent, sources, choices)
    method = choices.method or _usual_method(plan, parent)
    teaching = _teaching(plan, sources, texts, choices, method)
    plan = replace(plan, teaching=teaching)
    plan = choices.applied_to(replace(plan, schedule=choices.applied_to(plan.schedule)))
    if choices.execute is None:
        plan = replace(plan, execute=min(plan.execute, plan.horizon))
    _check_image_sizes(plan)
    _check_method(plan, choices, method)
    if family == "rt2" or method == "fast":
        return [Stage(plan, sources, texts)]
    model = replace(
        plan.model,
        expert=plan.model.expert or expert_for(plan.model.backbone.language),
        insulated=method == "insulated",
        flow_weight=_SECOND_STAGE_FLOW_WEIGHT if method in ("stages", "joint") else 1.0,
    )
    last = plan = replace(plan, model=model)
    if is_compact(model) and not model.insulated:
        # The flow loss teaches this backbone too, and FAST tokens for every sample would be half of its work.
        last = replace(plan, teaching=replace(teaching, spell_every=4))
    if method != "stages":
        return [Stage(last, sources, texts)]
    first, total = replace(plan, model=replace(model, expert=None)), plan.schedule.steps
    steps = _first_stage_steps(plan, choices)
    return [
        Stage(replace(first, schedule=replace(plan.schedule, steps=steps)), sources, texts),
        Stage(
            replace(last, schedule=replace(plan.schedule, steps=total - steps)),
            _targets(sources, choices),
            texts,
        ),
    ]


def _usual_method(plan: Plan, parent: Manifest | None) -> Method:
    """A parent goes on as it was trained. Insulation is for a backbone that has knowledge to guard."""
    if plan.family == "rt2":
        return "joint"
    if parent is None:
        return "insulated" if plan.teaching and plan.teaching.backbone else "stages"
    if not (parent.wording and parent.wording.action_tokens):
        return "flow"
    return "insulated" if parent.model.insulated else "joint"


def _teaching(
    plan: Plan, sources: Sequence[Source], texts: Sequence[TextSource], choices: Choices, method: Method
) -> Teaching:
    assert plan.teaching is not None
    teaching, wording = plan.teaching, plan.teaching.wording
    unlabelled = [source.path for source in sources if not any(source.training.subtasks)]
    if choices.subtasks and len(unlabelled) == len(sources):
        raise ActuoError("--subtasks needs data with subtask labels. Record them, or leave the option out.")
    usually = plan.family == "pi05" and (wording.subtasks or method != "flow")
    subtasks = usually if choices.subtasks is None else choices.subtasks
    for path in unlabelled if subtasks else ():
        logger.info("%s has no subtask labels, so each task is its own subtask.", path)
    wording = replace(
        wording,
        action_tokens=method != "flow",
        subtasks=subtasks and len(unlabelled) < len(sources),
        answers=wording.answers or bool(texts),
        action_cameras=camera_names(choices.action_cameras, sources) or wording.action_cameras,
        subtask_cameras=camera_names(choices.subtask_cameras, sources) or wording.subtask_cameras,
    )
    if choices.text_image_size is not None:
        wording = replace(wording, text_image_size=choices.text_image_size)
    if texts and choices.weights:
        ratio = sum(text.weight for text in texts) / sum(source.weight for source in sources)
        if ratio > 16:
            raise ActuoError("--weights may give image-text examples at most 16 times the robots' share.")
        teaching = replace(teaching, image_text_ratio=ratio)
    return replace(teaching, wording=wording, fast=choices.fast)


def _check_method(plan: Plan, choices: Choices, method: Method) -> None:
    if method != "stages" and (choices.target or choices.first_stage_steps is not None):
        raise ActuoError("--target and --first-stage-steps are for --method stages.")
    if method in ("stages", "fast") and plan.model.expert is not None:
        raise ActuoError(f"--method {method} would throw away the expert of --from. Use joint or insulated.")


def _check_image_sizes(plan: Plan) -> None:
    assert plan.teaching is not None
    cell = plan.model.backbone.vision.patch * plan.model.backbone.merge
    sizes = {"--image-size": plan.image_size, "--text-image-size": plan.teaching.wording.text_image_size or 0}
    for option in (option for option, size in sizes.items() if size % cell):
        raise ActuoError(f"{option} must be a multiple of {cell}, the pixels a side that make one token.")


def _first_stage_steps(plan: Plan, choices: Choices) -> int:
    """The paper's has 280,000 of 360,000 steps. From scratch, the expert needs most of the time."""
    total, steps = plan.schedule.steps, choices.first_stage_steps
    if steps is None:
        steps = max(1, min(round(total * (0.1 if is_compact(plan.model) else 7 / 9)), total - 1))
    if not 0 < steps < total:
        raise ActuoError(f"Each of the two stages needs some of the {total} --steps; the first has {steps}.")
    return steps


def _targets(sources: Sequence[Source], choices: Choices) -> list[Source]:
    """The second stage's."""
    target, robots = choices.target, [source.embodiment.name for source in sources]
    if target is not None and target not in robots:
        raise ActuoError(f"--target: there is no robot {target!r}. {choices_hint(target, robots)}")
    return [source for source in sources if target in (None, source.embodiment.name)]
