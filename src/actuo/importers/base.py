"""What the importers share: their options, their result, and other projects' ways to scale numbers."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np

from actuo.batch import Shapes
from actuo.checkpoint import Manifest
from actuo.codec import Codec, Scaling
from actuo.codec.statistics import Statistics
from actuo.embodiment import Embodiment
from actuo.errors import ActuoError
from actuo.models import Model
from actuo.schema import from_plain

T = TypeVar("T")
Allocate = Callable[[Model], object]

CONFIG = "config.json"


@dataclass(frozen=True)
class Options:
    embodiment: str | Path | None = None  # For openpi, whose checkpoints do not say what their keys are.
    tokenizer: str | Path | None = None
    lerobot_version: Literal["0.4", "0.5"] | None = None
    training: bool = False  # Statistics will be fitted anew, so a base model that has none will do.


@dataclass(frozen=True)
class Import:
    manifest: Manifest
    # Takes the manifest's model on the meta device. Checks its shapes against the file's, only then has it
    # given memory, and sets every tensor.
    fill: Callable[[Model, Allocate], None]


def pick(kind: type[T], entries: dict[str, Any], where: object) -> T:
    """The dataclass `kind` from those of `entries` that it has fields for."""
    known = {field.name for field in fields(kind)}  # type: ignore[arg-type]
    return from_plain(kind, {name: entries[name] for name in known & entries.keys()}, f"{where}")


def scaled_by(centre: np.ndarray, scale: np.ndarray, what: str) -> Statistics:
    """For an imported codec, whose model space is exactly (value - centre) / scale."""
    _check_pair(centre, scale, what)
    if not scale.all():
        raise ActuoError(f"The statistics of {what} would divide by zero.")
    low, high = centre - scale, centre + scale
    return Statistics(*(tuple(values.tolist()) for values in (centre, scale, low, high, low, high)))


def scaled_between(low: np.ndarray, high: np.ndarray, least: float, what: str) -> Statistics:
    """`low` goes to -1, and `high` to 1. Where they are equal, the span is `least`."""
    _check_pair(low, high, what)
    centre = low + np.where(high == low, least, high - low) / 2
    # From the rounded centre, so that `low` gives -1 exactly: a hair less is another of π0.5's bins.
    return scaled_by(centre, centre - low, what)


def _check_pair(first: np.ndarray, second: np.ndarray, what: str) -> None:
    if first.shape != second.shape or not np.isfinite([first, second]).all():
        raise ActuoError(f"The statistics of {what} are damaged: they differ in length, or are not finite.")


def unscaled(width: int) -> Statistics:
    return scaled_by(np.zeros(width), np.ones(width), "")


def imported_codec(
    embodiment: Embodiment, shapes: Shapes, scaling: Scaling, state: Statistics, actions: Statistics
) -> Codec:
    """`scaling` is the nearest of our own to the source's, for fine-tuning to use."""
    widths = {part.key: part.columns.stop for part in embodiment.parts} | embodiment.widths
    return Codec(
        replace(embodiment, widths=widths),
        shapes,
        scaling,
        state,
        actions,
        middle=actions.mean,
        slots=tuple(range(len(embodiment.cameras))),
        needs_prompt=shapes.instruction,
        imported=True,
    )
