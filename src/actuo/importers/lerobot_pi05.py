"""LeRobot's `pi05` policies, onto our own π0.5."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from actuo.batch import Shapes
from actuo.checkpoint import Manifest
from actuo.codec.language import Wording
from actuo.embodiment import Camera
from actuo.errors import ActuoError
from actuo.images import Framing
from actuo.importers.base import CONFIG, Import, Options, imported_codec
from actuo.importers.lerobot import STATE, Checkpoint, PolicyConfig, read_config
from actuo.importers.pi05 import Pi05Weights

logger = logging.getLogger(__name__)

_BORDER_OF_V04 = -255  # It padded with -1 where black is 0, and only then mapped 0-1 to ±1.


@dataclass(frozen=True, kw_only=True)
class _Config(PolicyConfig):
    paligemma_variant: Literal["gemma_2b", "gemma_300m"]
    action_expert_variant: Literal["gemma_2b", "gemma_300m"]
    n_obs_steps: Literal[1]
    chunk_size: int
    max_state_dim: int
    max_action_dim: int
    num_inference_steps: int
    min_period: float
    max_period: float
    image_resolution: tuple[int, ...]
    action_feature_names: tuple[str, ...] | None = None


def import_pi05(folder: Path, entries: dict[str, Any], options: Options) -> Import:
    config = read_config(_Config, entries, folder)
    checkpoint = Checkpoint(folder, config, options.training)
    weights = Pi05Weights(checkpoint.weights)
    size = weights.image_size
    for name, supported in (
        ("min_period", 0.004),
        ("max_period", 4.0),
        ("image_resolution", (size, size)),
        ("max_action_dim", weights.action_width),
    ):
        if getattr(config, name) != supported:
            raise ActuoError(f"{folder / CONFIG}: {name} is {getattr(config, name)}; it must be {supported}.")
    is_v04 = (options.lerobot_version or _version(entries, weights, folder)) == "0.4"
    cameras, state = _cameras(config, checkpoint), checkpoint.scales(STATE)
    shapes = Shapes(
        state=max(config.max_state_dim, len(state.mean)),
        action=weights.action_width,
        cameras=len(cameras),
        history=1,
        horizon=config.chunk_size,
        image_size=size,
        instruction=True,
        framing=Framing(size, size, resizer="torch", border=_BORDER_OF_V04 * is_v04),
    )
    embodiment = checkpoint.embodiment([STATE], cameras, config.action_feature_names or ())
    manifest = Manifest(
        "pi05",
        weights.config(config.num_inference_steps),
        config.n_action_steps,
        (imported_codec(embodiment, shapes, checkpoint.scaling, state, checkpoint.actions),),
        wording=Wording(
            "released", max_prompt=checkpoint.processors.max_prompt, state_width=config.max_state_dim * is_v04
        ),
        vocabulary=weights.vocabulary(options.tokenizer, checkpoint.processors.tokenizer_name),
    )
    return Import(manifest, weights.fill)


def _version(entries: dict[str, Any], weights: Pi05Weights, folder: Path) -> str:
    """No file names the version. Up to 0.4 the embeddings were tied, and relative actions came after 0.5.0.

    Weights without the prefix were converted from openpi's, whose conventions are those of 0.5.
    """
    if "use_relative_actions" in entries or not (weights.prefix and weights.ties_embeddings):
        return "0.5"
    logger.warning(
        "%s was written by LeRobot 0.4, so its state and images are padded as that version did in training. "
        "For the actions that later versions give on it, use --lerobot-version 0.5.",
        folder,
    )
    return "0.4"


def _cameras(config: _Config, checkpoint: Checkpoint) -> list[Camera]:
    """LeRobot masks any camera that is absent. Here only those may be that the training data lacked.

    A fine-tuned model keeps its base's list of cameras, but has statistics for those of its data alone.
    """
    processors = checkpoint.processors
    keys = [key for key in config.keys_of("VISUAL") if ".empty_camera_" not in key]
    if not keys or any(processors.inputs.mode(key, "VISUAL") != "IDENTITY" for key in keys):
        raise ActuoError(f"{checkpoint.folder}: π0.5 needs a camera, and IDENTITY normalisation for VISUAL.")
    seen = [key for key in keys if processors.inputs.knows(key) or processors.source_key(key) != key] or keys
    return [checkpoint.camera(key, optional=key not in seen) for key in keys]
