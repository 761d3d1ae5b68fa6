"""Presets: each turns a family's name and the data into plans for the trainer."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from actuo.checkpoint import Manifest
from actuo.errors import ActuoError
from actuo.recipes import chunk, vla
from actuo.recipes.choices import Choices
from actuo.training.plan import Plan, Stage
from actuo.training.sources import Source, TextSource

__all__ = ["Choices", "default_preset", "make_plan", "make_stages"]


def default_preset(
    family: str,
    sources: Sequence[Source],
    choices: Choices,
    parent: Manifest | None,
    device: torch.device,
    record: Mapping[str, Any] | None,
) -> str:
    """`large` to learn to see from scratch on CUDA. A run with a `record` keeps its own on any device."""
    if record is not None:
        return "large" if record.get("preset") == "large" else "compact"
    sees = family not in vla.FAMILIES and any(source.embodiment.cameras for source in sources)
    vision_is_chosen = parent or choices.vision_weights or choices.image_size
    return "large" if device.type == "cuda" and sees and not vision_is_chosen else "compact"


def make_plan(
    family: str, sources: Sequence[Source], choices: Choices, parent: Manifest | None = None
) -> Plan:
    """That of the last stage, which for most recipes is the only one."""
    return make_stages(family, sources, choices, parent)[-1].plan


def make_stages(
    family: str,
    sources: Sequence[Source],
    choices: Choices,
    parent: Manifest | None = None,
    texts: Sequence[TextSource] = (),
) -> list[Stage]:
    if parent is not None and parent.family != family:
        raise ActuoError(f"--from is a {parent.family} policy. Use `actuo train {parent.family}`.")
    choices.check(family)
    if family in vla.FAMILIES:
        return vla.stages(family, sources, choices, parent, texts)
    if texts:
        raise ActuoError(
            f"{texts[0].path} holds image-text examples, which only rt2, pi05 and --high-level learn from."
        )
    return [Stage(chunk.make_plan(family, sources, choices, parent), sources)]
