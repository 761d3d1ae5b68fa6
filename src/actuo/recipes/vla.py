"""The presets of RT-2 and π0.5, and π0.5's ways to train."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from actuo.checkpoint import Manifest
from actuo.codec.language import Wording
from actuo.errors import ActuoError, choices_hint
from actuo.models.pi05 import Pi05Config
from actuo.models.vla import Augmentation, VlaConfig
from actuo.nn.backbone import BackboneConfig
from actuo.nn.pretrained import Pretrained
from actuo.nn.transformer import TransformerConfig
from actuo.nn.vit import VitConfig, siglip_layers
from actuo.recipes.choices import Choices, Method
from actuo.training.plan import Plan, Schedule, Stage
from actuo.training.sources import Source, TextSource
from actuo.training.teaching import Teaching

logger = logging.getLogger(__name__)

FAMILIES = ("rt2", "pi05")
BACKBONES = {"smol": "HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "paper": "google/paligemma-3b-pt-224"}
_COMPACT = BackboneConfig(
    VitConfig(siglip_layers(64, 1, 128, 2), patch=16, grid=4, stem=(24, 48, 64)),
    TransformerConfig(96, 3, 128, heads=4, key_heads=2, head_size=24, activation="silu", rope_base=1000.0),
    vocabulary=1,  # Until one is fitted to the data.
    merge=2,
)
_SECOND_STAGE_FLOW_WEIGHT = 10.0


def stages(
    family: str,
    sources: Sequence[Source],
    choices: Choices,
    parent: Manifest | None,
    texts: Sequence[TextSource],
) -> list[Stage]:
    plan = _preset(family, sources, choices) if parent is None else _fine_tuning(parent, sources, choices)
    method = choices.method or _usual_method(plan, parent)
    plan = replace(plan, teaching=_teaching(plan, sources, texts, choices, method))
    plan = choices.applied_to(replace(plan, schedule=choices.applied_to(plan.schedule)))
    if choices.execute is None:
        plan = replace(plan, execute=min(plan.execute, plan.horizon))
    _check_image_sizes(plan)
    if method != "stages" and (choices.target or choices.first_stage_steps is not None):
        raise ActuoError("--target and --first-stage-steps are for --method stages.")
    if family == "rt2":
        return [Stage(plan, sources, texts)]
    model = replace(
        plan.model,
        expert=plan.model.expert or expert_for(plan.model.backbone.language),
        insulated=method == "insulated",
        flow_weight=_SECOND_STAGE_FLOW_WEIGHT if method in ("stages", "joint") else 1.0,
    )
    plan = replace(plan, model=model)
    return _two_stages(plan, sources, texts, choices) if method == "stages" else [Stage(plan, sources, texts)]


def _preset(family: str, sources: Sequence[Source], choices: Choices) -> Plan:
    if choices.preset in BACKBONES:
        return _pretrained(family, choices.backbone or BACKBONES[choices.preset], choices)
    if choices.preset not in (None, "compact") or choices.backbone:
        raise ActuoError(f"{family} has the presets compact, smol and paper. The last two take a --backbone.")
    teaching = Teaching(Wording("brief", max_prompt=512), fast_size=512, image_text_ratio=0.125)
    schedule = _compact_schedule(sources)
    if family == "rt2":
        return Plan(family, VlaConfig(_COMPACT), 1, 1, 1, 64, "range", True, schedule, teaching=teaching)
    model = Pi05Config(
        _COMPACT, None, 5, temperature=0.5, max_committed=4, draws=2, masks_padding=True, predicts_clean=True
    )
    return Plan(family, model, 1, 8, 2, 64, "quantile", True, schedule, teaching=teaching)


def _compact_schedule(sources: Sequence[Source]) -> Schedule:
    """Learns in minutes on a laptop. The number of steps grows with the data, within bounds."""
    frames, batch_size = sum(len(source.training) for source in sources), 32
    steps = min(max(round(4 * frames / batch_size, -2), 3000), 30_000)
    return Schedule(int(steps), batch_size, 2e-3, weight_decay=0.05, warmup=200)


def _pretrained(family: str, source: str, choices: Choices) -> Plan:
    pretrained, paper = Pretrained(source), choices.preset == "paper"
    changes = Augmentation(crop=0.95, degrees=5.0, jitter=0.3)
    if family == "rt2":
        model: VlaConfig = VlaConfig(pretrained.config, augmentation=changes)
        wording, horizon, execute = Wording("question"), 1, 1
    else:
        model = Pi05Config(
            pretrained.config, None, max_committed=0 if paper else 8, masks_padding=True, augmentation=changes
        )
        # SmolVLM2 spells a number digit by digit, as PaliGemma does, and is cheap enough for a long state.
        wording, horizon, execute = (
            Wording("released", 200 if paper else 512),
            *((50, 25) if paper else (16, 8)),
        )
    return Plan(
        *(family, model, 1, horizon, execute, pretrained.image_size),
        "range" if family == "rt2" else "quantile",
        True,
        _pretrained_schedule(pretrained.config, choices),
        least_action=32 if paper and family == "pi05" else 0,
        teaching=Teaching(replace(wording, answers=True), source),
    )


def _pretrained_schedule(backbone: BackboneConfig, choices: Choices) -> Schedule:
    """At PaliGemma's width, openpi's. Narrower layers and adapters take larger steps."""
    large = backbone.language.width > 1024
    rate = (2.5e-5 if large else 1e-4) * (4 if choices.lora else 1)
    return Schedule(30_000 if large else 10_000, 32, rate, 1e-10, warmup=1000, betas=(0.9, 0.95), ema=0.0)


def _fine_tuning(parent: Manifest, sources: Sequence[Source], choices: Choices) -> Plan:
    """The architecture and the vocabulary are the parent's."""
    assert parent.wording is not None
    assert parent.vocabulary is not None
    if choices.backbone or (choices.fast and parent.vocabulary.fast):
        raise ActuoError(
            "--from keeps the policy's backbone and vocabulary. Leave out --backbone and --fast."
        )
    shapes, teaching = parent.shapes, Teaching(parent.wording)
    schedule = _pretrained_schedule(parent.model.backbone, choices)
    if parent.vocabulary.kind == "fitted":
        compact = _preset(parent.family, sources, Choices())
        assert compact.teaching is not None
        schedule = replace(compact.schedule, learning_rate=compact.schedule.learning_rate / 3)
        teaching = replace(compact.teaching, wording=parent.wording)
    sizes = (shapes.history, shapes.horizon, parent.execute, shapes.image_size)
    return Plan(
        parent.family, parent.model, *sizes, parent.codecs[0].scaling, True, schedule, teaching=teaching
    )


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
        action_cameras=_camera_names(choices.action_cameras, sources) or wording.action_cameras,
        subtask_cameras=_camera_names(choices.subtask_cameras, sources) or wording.subtask_cameras,
        text_image_size=wording.text_image_size
        if choices.text_image_size is None
        else choices.text_image_size,
    )
    if texts and choices.weights:
        ratio = sum(text.weight for text in texts) / sum(source.weight for source in sources)
        if ratio > 16:
            raise ActuoError("--weights may give image-text examples at most 16 times the robots' share.")
        teaching = replace(teaching, image_text_ratio=ratio)
    return replace(teaching, wording=wording, fast=choices.fast)


def _camera_names(given: Sequence[str], sources: Sequence[Source]) -> tuple[str, ...]:
    """Each is given by its name or by its key."""
    cameras = [camera for source in sources for camera in source.embodiment.cameras]
    names = {camera.key: camera.name for camera in cameras} | {camera.name: camera.name for camera in cameras}
    for name in (name for name in given if name not in names):
        raise ActuoError(f"No robot has a camera {name!r}. {choices_hint(name, names)}")
    return tuple(names[name] for name in given)


def _check_image_sizes(plan: Plan) -> None:
    assert plan.teaching is not None
    cell = plan.model.backbone.vision.patch * plan.model.backbone.merge
    sizes = {"--image-size": plan.image_size, "--text-image-size": plan.teaching.wording.text_image_size or 0}
    for option in (option for option, size in sizes.items() if size % cell):
        raise ActuoError(f"{option} must be a multiple of {cell}, the pixels a side that make one token.")


def expert_for(language: TransformerConfig) -> TransformerConfig:
    """Half as wide, as Gemma 300M is beside Gemma 2B."""
    width = language.width // 4 * 2
    return replace(language, width=width, mlp=min(4 * width, language.mlp), norm="adaptive")


def _two_stages(
    plan: Plan, sources: Sequence[Source], texts: Sequence[TextSource], choices: Choices
) -> list[Stage]:
    """The first has no expert, and all the robots. The second adds the expert, and may keep to one robot."""
    total, from_scratch = plan.schedule.steps, bool(plan.model.backbone.vision.stem)
    # The paper's first stage has 280,000 of 360,000 steps. From scratch, the expert needs most of the time.
    first = max(1, round(total * (0.2 if from_scratch else 7 / 9)))
    first = first if choices.first_stage_steps is None else choices.first_stage_steps
    if not 0 < first < total:
        raise ActuoError(f"Each of the two stages needs some of the {total} --steps; the first has {first}.")
    robots = [source.embodiment.name for source in sources]
    if choices.target is not None and choices.target not in robots:
        raise ActuoError(
            f"--target: there is no robot {choices.target!r}. {choices_hint(choices.target, robots)}"
        )
    targets = [source for source in sources if choices.target in (None, source.embodiment.name)]
    opening = replace(
        plan, model=replace(plan.model, expert=None), schedule=replace(plan.schedule, steps=first)
    )
    closing = replace(plan, schedule=replace(plan.schedule, steps=total - first))
    return [Stage(opening, sources, texts), Stage(closing, targets, texts)]
