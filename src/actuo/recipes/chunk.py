"""The presets of regression, diffusion and flow."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from actuo.checkpoint import Manifest
from actuo.codec import geometry
from actuo.codec.statistics import STANDARD_BOUND
from actuo.errors import ActuoError
from actuo.files import read_json
from actuo.hub import locate
from actuo.models.chunk import ChunkConfig, GenerativeConfig, NetworkConfig, NetworkKind
from actuo.models.diffusion import DiffusionConfig
from actuo.nn.encoders import VisionConfig
from actuo.nn.pretrained_config import CONFIG
from actuo.nn.siglip import read_siglip_config
from actuo.nn.siglip_encoder import TOWERS
from actuo.recipes.choices import Choices, steps_for
from actuo.training.plan import Plan, Schedule
from actuo.training.sources import Source

_COMPACT_NETWORKS = {
    "mlp": NetworkConfig("mlp", width=192, depth=5),
    "unet": NetworkConfig("unet", width=32, depth=3),
    "transformer": NetworkConfig("transformer", width=96, depth=3),
}
_LARGE_NETWORKS = {
    "mlp": NetworkConfig("mlp", width=768, depth=6),
    "unet": NetworkConfig("unet", width=128, depth=3),
    "transformer": NetworkConfig("transformer", width=256, depth=6),
}
# Serve the steps that run: committed steps are shown less often, and a chunk's later ones count less.
_FIRST_STEPS: dict[str, Any] = {"rarity": 4, "discount": 0.85}
_RESNET_18: dict[str, Any] = {"widths": (64, 128, 256, 512), "blocks": 2, "stem": "classic"}


def make_plan(family: str, sources: Sequence[Source], choices: Choices, parent: Manifest | None) -> Plan:
    if choices.preset == "smol":
        raise ActuoError(f"--preset smol is for rt2 and pi05, not {family}.")
    preset = {"paper": _paper, "large": _large, "tiny": _tiny}.get(choices.preset or "", _compact)
    plan = preset(family, sources, choices.network)
    if parent is not None:
        plan = _fine_tuning(plan, parent, choices)
    if choices.vision_weights:
        if not _has_cameras(sources):
            raise ActuoError("--vision-weights needs an embodiment with a camera.")
        plan = _with_pretrained_encoders(plan, choices.vision_weights)
    plan = choices.applied_to(replace(plan, schedule=choices.applied_to(plan.schedule)))
    if siglip := plan.model.vision.siglip:
        if plan.image_size % siglip.vision.patch or plan.image_size < 4 * siglip.vision.patch:
            raise ActuoError(f"--image-size must be 4 or more of SigLIP's patches of {siglip.vision.patch}.")
        if not (plan.lora or plan.freeze):  # Tuned in full on a few demonstrations, they would forget.
            plan = replace(plan, freeze=TOWERS[: 1 + plan.instruction])
    elif _has_cameras(sources) and plan.image_size < plan.model.vision.smallest_image:
        raise ActuoError(
            f"--image-size must be at least {plan.model.vision.smallest_image} for this encoder."
        )
    plan = replace(plan, model=_suited_to(plan, _action_width(sources)))
    return replace(plan, execute=min(plan.execute, plan.horizon)) if choices.execute is None else plan


def _with_pretrained_encoders(plan: Plan, source: str) -> Plan:
    schedule = replace(plan.schedule, learning_rate=min(plan.schedule.learning_rate, 3e-4))
    folder = locate(source, "model", [CONFIG])
    if (folder / CONFIG).is_file() and "model_type" in read_json(folder / CONFIG):  # timm's have none.
        siglip = read_siglip_config(source)
        vision = replace(plan.model.vision, siglip=siglip, points=False)
        plan = replace(plan, image_size=siglip.vision.grid * siglip.vision.patch)
    else:  # A ResNet's weights only work with the statistics that they were trained under.
        vision = replace(plan.model.vision, **_RESNET_18, norm="frozen")
    return replace(plan, model=replace(plan.model, vision=vision), schedule=schedule)


def _suited_to(plan: Plan, action_width: int) -> ChunkConfig:
    """The model, with the settings that follow from the final scaling and the size of a chunk."""
    model, network = plan.model, plan.model.network
    if isinstance(model, DiffusionConfig):  # The clean estimate is clipped to where the data lies.
        model = replace(model, clip=1.0 if plan.scaling == "range" else STANDARD_BOUND)
    at_once = action_width * (plan.horizon if network.kind == "mlp" else 1)
    if isinstance(model, GenerativeConfig) and at_once > 0.75 * network.width:
        model = replace(model, predicts_clean=True)
    return model


def _compact(family: str, sources: Sequence[Source], kind: NetworkKind | None) -> Plan:
    """Learns in minutes on a laptop."""
    cameras = _has_cameras(sources)
    network, vision = _COMPACT_NETWORKS[kind or "mlp"], VisionConfig()
    generative: dict[str, Any] = {"temperature": 0.5, "draws": 4 if cameras else 1, "max_committed": 8}
    if not cameras:  # With the compact encoder, these brought no gain on Push-T.
        generative |= _FIRST_STEPS
    model = {
        "regression": ChunkConfig(network, vision),
        "flow": GenerativeConfig(network, vision, **generative),
        "diffusion": DiffusionConfig(network, vision, **generative, preconditioned=True),
    }[family]
    batch_size, epochs = (64, 30) if cameras else (256, 170)
    steps = steps_for(sources, epochs, batch_size, least=1500)
    schedule = Schedule(steps, batch_size, 1e-3 if cameras else 3e-3, weight_decay=0.1, warmup=300)
    history = max(source.embodiment.history for source in sources)
    return Plan(family, model, history, 16, 4, 96, "standard", _has_instructions(sources), schedule)


def _tiny(family: str, sources: Sequence[Source], kind: NetworkKind | None) -> Plan:
    """The compact recipe cut down until it learns from cameras in minutes on two cores, given boxes."""
    plan = _compact(family, sources, kind)
    points = any(camera.box for source in sources for camera in source.embodiment.cameras)
    vision = VisionConfig((16, 32), keypoints=16, shift=0, jitter=0, points=points)
    model = replace(plan.model, network=replace(plan.model.network, depth=3), vision=vision)
    if isinstance(model, GenerativeConfig):
        model = replace(model, max_committed=0, discount=1.0)
    steps = steps_for(sources, epochs=6.5, batch_size=32, least=1500)
    schedule = Schedule(steps, 32, 3e-3, weight_decay=0.01, warmup=300, ema=0.99)
    return replace(plan, model=model, horizon=4, execute=2, image_size=64, schedule=schedule)


def _large(family: str, sources: Sequence[Source], kind: NetworkKind | None) -> Plan:
    """The compact recipe with wider networks, which learns in minutes on a GPU."""
    plan = _compact(family, sources, kind)
    vision = VisionConfig((64, 128, 256), blocks=2, stem="classic", crop=84 / 96, shift=6 / 96)
    model = replace(plan.model, network=_LARGE_NETWORKS[kind or "mlp"], vision=vision)
    if isinstance(model, GenerativeConfig):
        model = replace(model, draws=8, **_FIRST_STEPS)
    steps = steps_for(sources, epochs=60, batch_size=128, least=3000, most=100_000)
    schedule = replace(plan.schedule, steps=steps, batch_size=128, learning_rate=6e-4)
    return replace(plan, model=model, schedule=schedule)


def _paper(family: str, sources: Sequence[Source], kind: NetworkKind | None) -> Plan:
    """Diffusion Policy's published sizes for Push-T. The other families get the same networks."""
    cameras = _has_cameras(sources)
    if kind == "mlp":
        raise ActuoError("The paper's networks are `unet` and `transformer`; `mlp` is the compact preset's.")
    network = NetworkConfig(
        "unet", width=512 if cameras else 256, depth=3, level_width=128 if cameras else 256
    )
    if kind == "transformer":
        network = NetworkConfig("transformer", width=256, depth=8, heads=4, dropout=0.1)
    vision = VisionConfig(**_RESNET_18, crop=84 / 96, shift=6 / 96, jitter=0.0)
    model = {
        "regression": ChunkConfig(network, vision),
        "flow": GenerativeConfig(network, vision),
        "diffusion": DiffusionConfig(network, vision, sampling_steps=100, sampler="ddpm"),
    }[family]
    schedule = Schedule(
        200_000, 64 if cameras else 256, 1e-4, 1e-6, warmup=500, betas=(0.95, 0.999), ema=0.9999
    )
    return Plan(family, model, 2, 16, 8, 96, "range", _has_instructions(sources), schedule)


def _fine_tuning(plan: Plan, parent: Manifest, choices: Choices) -> Plan:
    """The architecture is the parent's; the preset gives only the schedule, at a third of its rate."""
    if choices.network or choices.vision_weights:
        raise ActuoError("--from keeps the policy's architecture. Leave out --network and --vision-weights.")
    shapes, schedule = parent.shapes, plan.schedule
    is_compact = parent.model.network.width < 256 and parent.model.vision.stem == "patch"
    learning_rate = min(schedule.learning_rate / 3, 1.0 if is_compact else 1e-4)
    return replace(
        plan,
        model=parent.model,
        history=shapes.history,
        horizon=shapes.horizon,
        execute=parent.execute,
        image_size=shapes.image_size,
        scaling=parent.codecs[0].scaling,
        # A text tower that the parent lacks could only start at random.
        instruction=shapes.instruction or (plan.instruction and not parent.siglip),
        schedule=replace(schedule, learning_rate=learning_rate),
    )


def _action_width(sources: Sequence[Source]) -> int:
    return max(geometry.action_width(source.embodiment) for source in sources)


def _has_cameras(sources: Sequence[Source]) -> bool:
    return any(source.embodiment.cameras for source in sources)


def _has_instructions(sources: Sequence[Source]) -> bool:
    """An instruction that never changes tells the model nothing."""
    return (
        len({prompt.strip().casefold() for source in sources for prompt in source.training.prompts} - {""})
        > 1
    )
