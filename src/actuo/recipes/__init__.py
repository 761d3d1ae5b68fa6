"""Presets: each turns a family's name and the data into plans for the trainer."""

from collections.abc import Sequence

from actuo.checkpoint import Manifest
from actuo.errors import ActuoError
from actuo.recipes import chunk, vla
from actuo.recipes.choices import Choices
from actuo.training.plan import Plan, Stage
from actuo.training.sources import Source, TextSource

__all__ = ["Choices", "make_plan", "make_stages"]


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
        raise ActuoError(f"{texts[0].path} holds image-text examples, which only rt2 and pi05 learn from.")
    return [Stage(chunk.make_plan(family, sources, choices, parent), sources)]
