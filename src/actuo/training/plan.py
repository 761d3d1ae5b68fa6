"""Everything that decides a run's result, and how it becomes a policy's manifest for given data."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import Any

from actuo.batch import Shapes
from actuo.checkpoint import Manifest
from actuo.codec import Codec, Scaling, geometry
from actuo.codec.text import tokenise
from actuo.data.table import Table
from actuo.embodiment import Embodiment
from actuo.errors import ActuoError
from actuo.tokens import SiglipTokeniser
from actuo.training.sources import Source, TextSource
from actuo.training.symmetry import as_learned
from actuo.training.teaching import Teaching, with_language

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Schedule:
    """AdamW, with a linear warm-up and a cosine decay to zero."""

    steps: int
    batch_size: int  # Over all processes.
    learning_rate: float
    weight_decay: float
    warmup: int  # Steps; never more than a tenth of the run.
    betas: tuple[float, ...] = (0.9, 0.99)
    ema: float = 0.999  # The decay of the averaged weights, which are the ones that the policy uses.
    seed: int = 0

    def __post_init__(self) -> None:
        _require_positive(steps=self.steps, batch_size=self.batch_size, learning_rate=self.learning_rate)
        if not 0 <= self.seed < 2**63:
            raise ActuoError(f"--seed must be from 0 up, not {self.seed}.")


@dataclass(frozen=True)
class Plan:
    family: str
    model: Any  # The family's `Config`.
    history: int  # Frames observed,
    horizon: int  # steps predicted,
    execute: int  # and steps run before predicting again.
    image_size: int
    scaling: Scaling
    instruction: bool
    schedule: Schedule
    vision_weights: str | None = None
    preset: str = "compact"
    lora: int = 0  # The rank of the adapters; 0 trains the weights themselves.
    freeze: tuple[str, ...] = ()  # Parts that are left as they are.
    least_action: int = 0  # Actions are padded to so many features.
    teaching: Teaching | None = None  # For a model that reads and writes tokens.

    def __post_init__(self) -> None:
        _require_positive(history=self.history, horizon=self.horizon, execute=self.execute)
        _require_positive(image_size=self.image_size)
        if max(self.horizon, self.image_size) > 1024 or self.history > 64:
            raise ActuoError("--horizon and --image-size may be at most 1024, and --history at most 64.")


@dataclass(frozen=True)
class Stage:
    """A run is one of these, or several, each going on from the weights of the one before."""

    plan: Plan
    sources: Sequence[Source]
    texts: Sequence[TextSource] = ()


def fit_manifest(
    plan: Plan, sources: Sequence[Source], parent: Manifest | None = None, texts: Sequence[TextSource] = ()
) -> Manifest:
    """Fits a codec to each embodiment. Fine-tuning keeps the parent's sizes and tags, not statistics."""
    embodiments = {source.embodiment.name: source.embodiment for source in sources}
    shapes = Shapes(
        state=max(map(geometry.state_width, embodiments.values())),
        action=max(plan.least_action, *map(geometry.action_width, embodiments.values())),
        cameras=max(len(embodiment.cameras) for embodiment in embodiments.values()),
        history=plan.history,
        horizon=plan.horizon,
        image_size=plan.image_size,
        instruction=plan.instruction,
        tagged=len(embodiments) > 1,
        labels=max(sum(part.size for part in embodiment.labels) for embodiment in embodiments.values()),
    )
    inherited = parent.codecs if parent else ()
    if parent is not None:
        sizes = ("state", "action", "cameras", "tagged")
        shapes = replace(shapes, **{n: max(getattr(shapes, n), getattr(parent.shapes, n)) for n in sizes})
        if parent.shapes.framing and parent.shapes.image_size == plan.image_size:
            shapes = replace(shapes, framing=parent.shapes.framing.for_training())
    tags = {codec.embodiment.name: codec.tag for codec in inherited}
    slots = {
        c.name: s for codec in inherited for c, s in zip(codec.embodiment.cameras, codec.slots, strict=True)
    }
    codecs = []
    for name, embodiment in embodiments.items():
        if inherited and embodiment not in [codec.embodiment for codec in inherited]:
            logger.warning("%s is described unlike any robot of --from, so expect to train for longer.", name)
        tables = [source.training for source in sources if source.embodiment.name == name]
        pooled = tables[0] if len(tables) == 1 else Table([e for t in tables for e in t.episodes], embodiment)
        pooled = as_learned(pooled, embodiment)
        tag = tags.setdefault(name, next(number for number in count() if number not in tags.values()))
        codecs.append(
            Codec.fit(pooled, embodiment, shapes, plan.scaling, tag, _camera_slots(embodiment, slots))
        )
    seen = {mark for source in sources for mark in source.trained}
    seen |= set(parent.trained_on if parent else ())
    excluded = {mark for part in (*sources, parent) if part for mark in part.excluded}
    manifest = Manifest(
        plan.family, plan.model, plan.execute, tuple(codecs), tuple(sorted(seen)), tuple(sorted(excluded))
    )
    if plan.teaching is not None:
        return with_language(manifest, plan.teaching, sources, texts, parent)
    if plan.instruction:
        if manifest.siglip and plan.vision_weights:
            manifest = replace(
                manifest, tokeniser=SiglipTokeniser(plan.vision_weights, manifest.siglip.length)
            )
        elif parent is not None:
            manifest = replace(manifest, tokeniser=parent.tokeniser)
        for prompt in (prompt for source in sources for prompt in source.training.prompts):
            (manifest.tokeniser or tokenise)([prompt])  # One that is too long is refused now, not hours in.
    return manifest


def _camera_slots(embodiment: Embodiment, slots: dict[str, int]) -> tuple[int, ...]:
    """Cameras of one name share an encoder, across robots and with the parent. New names join `slots`."""
    names = [camera.name for camera in embodiment.cameras]
    chosen: dict[str, int] = {}
    for name in sorted(names, key=lambda name: name not in slots):
        wishes = chain([slots[name]] if name in slots else [], count())
        chosen[name] = next(slot for slot in wishes if slot not in chosen.values())
        slots.setdefault(name, chosen[name])
    return tuple(chosen[name] for name in names)


def _require_positive(**options: float) -> None:
    for name, value in options.items():
        if not 0 < value < float("inf"):
            raise ActuoError(f"--{name.replace('_', '-')} must be above 0, not {value}.")
