"""openpi's PyTorch π0.5 checkpoints, onto our own π0.5.

openpi keeps a robot's keys and conventions in Python code. Here they come from an embodiment.
"""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from actuo.batch import Shapes
from actuo.checkpoint import Manifest
from actuo.codec.language import Wording
from actuo.codec.statistics import Statistics
from actuo.embodiment import Embodiment, Part, load_embodiment, total_size
from actuo.errors import ActuoError
from actuo.files import read_json
from actuo.images import Framing
from actuo.importers.base import CONFIG, Import, Options, imported_codec, pick, scaled_between, unscaled
from actuo.importers.pi05 import Pi05Weights
from actuo.nn.pretrained_files import TensorFiles

STATISTICS = "norm_stats.json"

logger = logging.getLogger(__name__)

# Not DROID: its models for joint velocities and for joint positions have files that look alike.
_RECOGNISED = ("libero", "aloha")
_EPS = 1e-6  # Added to the span between the quantiles.
_DEFAULT_HORIZON = 50


@dataclass(frozen=True)
class _Config:
    """Its converter writes one. Its trainer writes a pickle in its place, which is never read."""

    action_horizon: int | None = None


@dataclass(frozen=True)
class _Quantiles:
    q01: tuple[float, ...]
    q99: tuple[float, ...]


@dataclass(frozen=True)
class _Asset:
    norm_stats: dict[str, dict[str, Any]]


def import_openpi(folder: Path, entries: dict[str, Any], files: TensorFiles, options: Options) -> Import:
    weights, horizon = Pi05Weights(files), pick(_Config, entries, folder / CONFIG).action_horizon
    assets = {
        path.parent.relative_to(folder).as_posix().removeprefix("assets/"): path
        for path in sorted([*folder.glob(STATISTICS), *folder.glob(f"assets/**/{STATISTICS}")])
    }
    embodiment = _embodiment(folder, list(assets), horizon, options)
    conventions = embodiment.conventions
    assert conventions is not None
    state, actions = (unscaled(total_size(parts)) for parts in (embodiment.state, embodiment.action))
    if not options.training:
        path = _choose_asset(assets, conventions.statistics, folder)
        actions = _read_scales(path, "actions", embodiment.action)
        state = _read_scales(path, "state", embodiment.state) if conventions.state_in_prompt else state
    size = weights.image_size
    shapes = Shapes(
        state=max(weights.action_width, len(state.mean)),
        action=weights.action_width,
        cameras=len(embodiment.cameras),
        history=1,
        horizon=horizon or conventions.horizon or _DEFAULT_HORIZON,
        image_size=size,
        instruction=True,
        framing=Framing(size, size, resizer="pillow"),
    )
    manifest = Manifest(
        "pi05",
        weights.config(sampling_steps=10),
        (shapes.horizon + 1) // 2,  # As openpi's examples run them: 8 of 15, 5 of 10, 25 of 50.
        (imported_codec(embodiment, shapes, "quantile", state, actions),),
        wording=Wording("released" if conventions.state_in_prompt else "stateless", max_prompt=200),
        vocabulary=weights.vocabulary(options.tokenizer),
    )
    return Import(manifest, weights.fill)


def _embodiment(folder: Path, assets: list[str], horizon: int | None, options: Options) -> Embodiment:
    """One with conventions. A file that has none only declares meanings, as it does for any policy."""
    if options.embodiment and (given := load_embodiment(options.embodiment)).conventions:
        return given
    for released in map(load_embodiment, _RECOGNISED):
        conventions = released.conventions
        if conventions and ([conventions.statistics], conventions.horizon) == (assets, horizon):
            logger.info("Reading %s as openpi's pi05_%s, whose statistics it has.", folder, released.name)
            return released
    if options.training:  # The robot comes from the new data, so any with three cameras will do.
        return load_embodiment("aloha")
    raise ActuoError(
        f"{folder} is an openpi checkpoint, which does not say what its robot sends and takes. Give "
        "--embodiment droid (joint velocities), droid-positions, libero or aloha, or a TOML file that has a "
        "[conventions] table."
    )


def _choose_asset(assets: dict[str, Path], wanted: str | None, folder: Path) -> Path:
    if not assets:
        raise ActuoError(
            f"{folder} has no assets/*/{STATISTICS}. Copy the folder `assets` from the checkpoint that it "
            "was converted from."
        )
    if wanted in assets or len(assets) == 1:
        return assets.get(wanted or "") or next(iter(assets.values()))
    raise ActuoError(
        f"{folder} has statistics for {', '.join(assets)}. Name one as `statistics` in the embodiment's "
        "[conventions]."
    )


def _read_scales(path: Path, key: str, parts: tuple[Part, ...]) -> Statistics:
    entries = pick(_Asset, read_json(path), path).norm_stats.get(key, {})
    quantiles, width = pick(_Quantiles, entries, f"{path}: {key}"), total_size(parts)
    low, high = np.array(quantiles.q01), np.array(quantiles.q99)
    # Statistics may be padded with zeros to the model's width.
    if min(len(low), len(high)) < width or (np.abs([*low[width:], *high[width:]]) > 1e-4).any():
        raise ActuoError(
            f"{path} is for another robot: its {key} do not have the embodiment's {width} numbers."
        )
    return scaled_between(low[:width], high[:width] + _EPS, _EPS, f"{key!r} in {path}")
