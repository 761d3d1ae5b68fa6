"""The sizes and schedules of RT-2 and π0.5. A π0.5 here has no expert yet: its recipe adds that."""

from collections.abc import Sequence
from dataclasses import replace

from actuo.checkpoint import Manifest
from actuo.codec.language import Wording
from actuo.errors import ActuoError
from actuo.models.pi05 import Pi05Config
from actuo.models.vla import Augmentation, VlaConfig
from actuo.nn.backbone import BackboneConfig
from actuo.nn.pretrained import Pretrained
from actuo.nn.transformer import TransformerConfig
from actuo.nn.vit import VitConfig, siglip_layers
from actuo.recipes.choices import Choices, steps_for
from actuo.training.plan import Plan, Schedule
from actuo.training.sources import Source
from actuo.training.teaching import Teaching

BACKBONES = {"smol": "HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "paper": "google/paligemma-3b-pt-224"}
_COMPACT = BackboneConfig(
    VitConfig(siglip_layers(64, 1, 128, 2), patch=16, grid=4, stem=(16, 32, 64)),
    TransformerConfig(96, 3, 128, heads=4, key_heads=2, head_size=24, activation="silu", rope_base=1000.0),
    vocabulary=1,  # Until one is fitted to the data.
    merge=2,
)
_COMPACT_PI05 = Pi05Config(
    _COMPACT,
    expert=None,
    sampling_steps=5,
    temperature=0.5,
    max_committed=4,
    draws=2,
    masks_padding=True,
    predicts_clean=True,
    discount=0.6,
)
_COMPACT_TEACHING = Teaching(Wording("brief", max_prompt=512), fast_size=512, image_text_ratio=0.125)
_AUGMENTATION = Augmentation(crop=0.95, degrees=5.0, jitter=0.3)


def preset(family: str, sources: Sequence[Source], choices: Choices) -> Plan:
    if choices.preset in BACKBONES:
        return _pretrained(family, choices.backbone or BACKBONES[choices.preset], choices)
    if choices.preset not in (None, "compact") or choices.backbone:
        raise ActuoError(f"{family} has the presets compact, smol and paper. The last two take a --backbone.")
    schedule, teaching = _compact_schedule(family, sources), _COMPACT_TEACHING
    if family == "rt2":
        return Plan(family, VlaConfig(_COMPACT), 1, 1, 1, 64, "range", True, schedule, teaching=teaching)
    return Plan(family, _COMPACT_PI05, 1, 8, 2, 64, "quantile", True, schedule, teaching=teaching)


def fine_tuning(parent: Manifest, sources: Sequence[Source], choices: Choices) -> Plan:
    """The architecture and the vocabulary are the parent's."""
    assert parent.wording is not None
    if choices.backbone or (choices.fast and parent.vocabulary and parent.vocabulary.fast):
        raise ActuoError("--from keeps its own backbone and vocabulary. Leave out --backbone and --fast.")
    teaching, schedule = Teaching(parent.wording), _pretrained_schedule(parent.model.backbone, choices)
    if is_compact(parent.model):
        if choices.preset in BACKBONES:
            raise ActuoError(
                f"--from is a compact policy, and stays one. Leave out --preset {choices.preset}."
            )
        teaching, schedule = (
            replace(_COMPACT_TEACHING, wording=parent.wording),
            _compact_schedule(parent.family, sources),
        )
        schedule = replace(schedule, learning_rate=schedule.learning_rate / 3)
    shapes, scaling = parent.shapes, parent.codecs[0].scaling
    sizes = (shapes.history, shapes.horizon, parent.execute, shapes.image_size)
    return Plan(parent.family, parent.model, *sizes, scaling, True, schedule, teaching=teaching)


def is_compact(model: VlaConfig) -> bool:
    return bool(model.backbone.vision.stem)


def expert_for(language: TransformerConfig) -> TransformerConfig:
    """Half as wide, as Gemma 300M is beside Gemma 2B."""
    width = language.width // 4 * 2
    return replace(language, width=width, mlp=min(4 * width, language.mlp), norm="adaptive")


def _compact_schedule(family: str, sources: Sequence[Source]) -> Schedule:
    """Learns in minutes on a laptop. The number of steps grows with the data, within bounds."""
    batch_size = 32
    steps = steps_for(sources, 4, batch_size, least=6000 if family == "pi05" else 3000)
    return Schedule(steps, batch_size, 2e-3, weight_decay=0.05, warmup=200)


def _pretrained(family: str, source: str, choices: Choices) -> Plan:
    pretrained = Pretrained(source)
    size, schedule = pretrained.image_size, _pretrained_schedule(pretrained.config, choices)
    if family == "rt2":
        model = VlaConfig(pretrained.config, augmentation=_AUGMENTATION)
        teaching = Teaching(Wording("question", answers=True), source)
        return Plan(family, model, 1, 1, 1, size, "range", True, schedule, teaching=teaching)
    model = Pi05Config(pretrained.config, expert=None, masks_padding=True, augmentation=_AUGMENTATION)
    teaching = Teaching(Wording("released", answers=True), source)
    plan = Plan(family, model, 1, 50, 25, size, "quantile", True, schedule, teaching=teaching)
    if choices.preset == "paper":
        return replace(plan, least_action=32)
    # Numbers are spelt digit by digit, and this backbone is cheap enough for a humanoid's whole state.
    teaching = replace(teaching, wording=replace(teaching.wording, max_prompt=512))
    return replace(plan, model=replace(model, max_committed=8), horizon=16, execute=8, teaching=teaching)


def _pretrained_schedule(backbone: BackboneConfig, choices: Choices) -> Schedule:
    """At PaliGemma's width, openpi's peak rate. Narrower layers and adapters take larger steps."""
    large = backbone.language.width > 1024
    rate = (2.5e-5 if large else 1e-4) * (4 if choices.lora else 1)
    return Schedule(30_000 if large else 10_000, 32, rate, 1e-10, warmup=1000, betas=(0.9, 0.95), ema=0.0)
