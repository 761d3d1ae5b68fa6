"""What every LeRobot checkpoint says of its robot: keys, widths and statistics, but no meanings."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, TypeVar

from actuo.codec import Scaling
from actuo.codec.statistics import Statistics
from actuo.embodiment import Camera, Conventions, Embodiment, Part
from actuo.errors import ActuoError
from actuo.importers.base import CONFIG, pick, unscaled
from actuo.importers.processors import Mode, Normaliser, Processors
from actuo.nn.pretrained_files import WEIGHTS, TensorFiles

STATE, ACTION = "observation.state", "action"

# Entries of config.json that change no action: by name, and by how they begin.
_IDLE = {
    *("type", "device", "use_amp", "push_to_hub", "repo_id", "private", "tags", "license", "dtype"),
    *("gradient_checkpointing", "drop_n_last_frames", "do_mask_loss_for_padding", "rtc_config"),
    *("freeze_vision_encoder", "train_expert_only", "tokenizer_max_length", "empty_cameras"),
    *("use_relative_actions", "relative_exclude_joints"),  # The processors have their own.
}
_IDLE_BEGINNINGS = ("optimizer_", "scheduler_", "compile_", "pretrained_", "time_sampling_")
_SCALINGS: dict[Mode, Scaling] = {"MEAN_STD": "standard", "QUANTILES": "quantile", "QUANTILE10": "quantile"}


@dataclass(frozen=True)
class Feature:
    type: Literal["STATE", "VISUAL", "ENV", "ACTION", "REWARD", "LANGUAGE"]
    shape: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class PolicyConfig:
    input_features: dict[str, Feature]
    output_features: dict[str, Feature]
    normalization_mapping: dict[str, Mode]
    n_action_steps: int

    def keys_of(self, kind: str) -> list[str]:
        return [key for key, feature in self.input_features.items() if feature.type == kind]


Config = TypeVar("Config", bound=PolicyConfig)


def read_config(kind: type[Config], entries: dict[str, Any], folder: Path) -> Config:
    """An entry that is unknown and switched on is refused: it comes from a fork or a later version."""
    known = _IDLE | {field.name for field in fields(kind)}
    for name, value in entries.items():
        if value and name not in known and not name.startswith(_IDLE_BEGINNINGS):
            raise ActuoError(
                f"{folder / CONFIG} sets {name!r}, which Actuo does not know. If it changes nothing that the "
                "model computes, remove it from the file."
            )
    return pick(kind, entries, folder / CONFIG)


class Checkpoint:
    def __init__(self, folder: Path, config: PolicyConfig, training: bool) -> None:
        self.folder, self._config, self._training = folder, config, training
        self.weights = TensorFiles(folder / WEIGHTS)
        self.processors = Processors(folder, config.normalization_mapping, self.weights)
        self.actions = self._scales(self.processors.outputs, ACTION, config.output_features)
        self.scaling = _SCALINGS.get(self.processors.outputs.mode(ACTION, "ACTION"), "range")

    def scales(self, key: str) -> Statistics:
        """Of an input. A camera's are for each colour, in 0-1."""
        return self._scales(self.processors.inputs, key, self._config.input_features)

    def camera(self, key: str, optional: bool = False) -> Camera:
        return Camera(self.processors.source_key(key), optional=optional)

    def embodiment(
        self, state: Sequence[str], cameras: Sequence[Camera], action_names: tuple[str, ...] = ()
    ) -> Embodiment:
        parts = tuple(Part(self.processors.source_key(k), size=len(self.scales(k).mean)) for k in state)
        width = len(self.actions.mean)
        return Embodiment(
            "lerobot",
            (Part(ACTION, size=width, dimensions=action_names if len(action_names) == width else ()),),
            parts,
            tuple(cameras),
            conventions=Conventions(relative=self.processors.relative_columns(width)),
        )

    def _scales(self, normaliser: Normaliser, key: str, features: dict[str, Feature]) -> Statistics:
        feature = features.get(key)
        if feature is None or len(feature.shape) != (3 if feature.type == "VISUAL" else 1):
            raise ActuoError(f"{self.folder / CONFIG} needs the feature {key!r}, as a vector or an image.")
        width = feature.shape[0]
        if not 0 < width <= 4096 or (feature.type == "VISUAL" and width != 3):
            raise ActuoError(
                f"{self.folder / CONFIG}: {key!r} has shape {list(feature.shape)}. Actuo reads vectors of up "
                "to 4096 numbers, and colour images as [3, height, width]."
            )
        if self._training and feature.type != "VISUAL" and not normaliser.knows(key):
            return unscaled(width)
        scales = normaliser.scales(key, feature.type, width)
        if len(scales.mean) > width or (feature.type == "VISUAL" and len(scales.mean) != width):
            raise ActuoError(
                f"{normaliser.path} has statistics for {len(scales.mean)} numbers of {key!r}, not {width}."
            )
        return scales
