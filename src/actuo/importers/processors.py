"""What LeRobot does before and after a model: its processors, or the statistics that older weights hold.

A processor's file lists steps. They are read as data, and a step that is not known here is refused.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from actuo.codec.statistics import Statistics
from actuo.errors import ActuoError
from actuo.files import read_json
from actuo.hub import member
from actuo.importers.base import pick, scaled_between, scaled_by, unscaled
from actuo.nn.pretrained_files import WEIGHTS, TensorFiles
from actuo.schema import from_plain
from actuo.weights import read_small_tensors

Mode = Literal["IDENTITY", "MEAN_STD", "MIN_MAX", "QUANTILES", "QUANTILE10"]

PROCESSOR_FILES = ["policy_preprocessor*", "policy_postprocessor*"]
BUFFERS = ("normalize_inputs.buffer_", "normalize_targets.buffer_", "unnormalize_outputs.buffer_")

_STATISTICS = {
    "MEAN_STD": ("mean", "std"),
    "MIN_MAX": ("min", "max"),
    "QUANTILES": ("q01", "q99"),
    "QUANTILE10": ("q10", "q90"),
}
_WITHOUT_EFFECT = ("to_batch_processor", "device_processor")
# In the order in which they must come.
_BEFORE = (
    "rename_observations_processor",
    "relative_actions_processor",
    "normalizer_processor",
    "pi05_prepare_state_tokenizer_processor_step",
    "tokenizer_processor",
)
_AFTER = ("unnormalizer_processor", "absolute_actions_processor")
_FORMER_NAMES = {"delta_actions_processor": "relative_actions_processor"}


@dataclass(frozen=True)
class _Step:
    """The settings of every kind of step."""

    rename_map: dict[str, str] = field(default_factory=dict)
    enabled: bool = False
    exclude_joints: tuple[str, ...] = ()
    action_names: tuple[str, ...] | None = None
    eps: float = 1e-8
    features: dict[str, Any] = field(default_factory=dict)
    norm_map: dict[str, Mode] = field(default_factory=dict)
    normalize_observation_keys: tuple[str, ...] | None = None
    max_length: int = 200
    tokenizer_name: str | None = None
    state_file: str | None = None


@dataclass(frozen=True)
class _Pipeline:
    steps: tuple[dict[str, Any], ...]


@dataclass(frozen=True)
class Normaliser:
    path: Path
    modes: dict[str, Mode]  # By the type of feature.
    # By feature, then statistic. In older weights a feature's dots are underscores, and LeRobot's migration
    # turns all of those into dots, so neither is told from the other.
    statistics: dict[str, dict[str, np.ndarray]]
    keys: set[str] | None = None  # The features that it touches, if not all.
    eps: float = 1e-8

    def knows(self, key: str) -> bool:
        return _spelling(key) in self.statistics

    def mode(self, key: str, kind: str) -> Mode:
        return self.modes.get(kind, "IDENTITY") if self.keys is None or key in self.keys else "IDENTITY"

    def scales(self, key: str, kind: str, width: int) -> Statistics:
        """Where the configuration's `width` is a padded one, the statistics are narrower."""
        mode, known = self.mode(key, kind), self.statistics.get(_spelling(key), {})
        if mode == "IDENTITY":
            return unscaled(len(known["mean"]) if "mean" in known and kind != "VISUAL" else width)
        for name in (name for name in _STATISTICS[mode] if name not in known):
            raise ActuoError(
                f"{self.path} has no {name!r} of {key!r}, which {mode} normalisation needs. A base model "
                "has no statistics: fine-tune it first, with `actuo train --from`."
            )
        first, second = (known[name] for name in _STATISTICS[mode])
        if mode == "MEAN_STD":
            return scaled_by(first, second + self.eps, f"{key!r} in {self.path}")
        return scaled_between(first, second, self.eps, f"{key!r} in {self.path}")


class Processors:
    def __init__(self, folder: Path, modes: dict[str, Mode], weights: TensorFiles) -> None:
        """`modes` are those of config.json, which count only where there are no processors."""
        before, after = folder / "policy_preprocessor.json", folder / "policy_postprocessor.json"
        self._steps: dict[str, _Step] = {}
        if not before.exists() and any(name.startswith(BUFFERS) for name in weights.shapes):
            self.inputs, self.outputs = (
                Normaliser(folder / WEIGHTS, modes, _read_statistics(folder / WEIGHTS, prefix))
                for prefix in (BUFFERS[0], BUFFERS[2])
            )
            return
        self._steps = _read_steps(before, _BEFORE) | _read_steps(after, _AFTER)
        self.inputs = self._normaliser(before, "normalizer_processor")
        self.outputs = self._normaliser(after, "unnormalizer_processor")
        if self._step("relative_actions_processor").enabled != self._step(_AFTER[1]).enabled:
            raise ActuoError(f"Only one of {before.name} and {after.name} has relative actions enabled.")

    @property
    def tokenizer_name(self) -> str | None:
        return self._step("tokenizer_processor").tokenizer_name

    @property
    def max_prompt(self) -> int:
        return self._step("tokenizer_processor").max_length

    def source_key(self, key: str) -> str:
        """The name that the training data had for one of the model's features."""
        renames = self._step("rename_observations_processor").rename_map
        return next((source for source, target in renames.items() if target == key), key)

    def relative_columns(self, width: int) -> tuple[int, ...]:
        """Those of the action that are offsets from the state."""
        step = self._step("relative_actions_processor")
        kept = {
            column
            for column, name in enumerate(step.action_names or ())
            if any(word and word.lower() in name.lower() for word in step.exclude_joints)
        }
        return tuple(column for column in range(width) if step.enabled and column not in kept)

    def _step(self, name: str) -> _Step:
        return self._steps.get(name, _Step())

    def _normaliser(self, pipeline: Path, name: str) -> Normaliser:
        if name not in self._steps:
            raise ActuoError(f"{pipeline} has no step {name!r}, and so no statistics.")
        step = self._steps[name]
        path = pipeline if step.state_file is None else member(pipeline.parent, step.state_file)
        keys = set(step.features)
        if step.normalize_observation_keys is not None:
            keys &= set(step.normalize_observation_keys)
        statistics = {} if step.state_file is None else _read_statistics(path)
        return Normaliser(path, step.norm_map, statistics, keys | {"action"}, step.eps)


def _read_steps(path: Path, known: tuple[str, ...]) -> dict[str, _Step]:
    steps, allowed = {}, known
    for entry in pick(_Pipeline, read_json(path), path).steps:
        name = str(entry.get("registry_name") or entry.get("class"))
        name = _FORMER_NAMES.get(name, name)
        if name in _WITHOUT_EFFECT:
            continue
        if name not in allowed:
            raise ActuoError(
                f"{path} has the step {name[:200]!r}, which Actuo does not do"
                f"{' at that place' * (name in known)}. It reads {', '.join(known)}, in that order."
            )
        allowed = known[known.index(name) + 1 :]
        settings = from_plain(dict[str, Any], entry.get("config", {}), f"{path}: {name}")
        steps[name] = pick(_Step, {**settings, "state_file": entry.get("state_file")}, f"{path}: {name}")
    return steps


def _read_statistics(path: Path, prefix: str = "") -> dict[str, dict[str, np.ndarray]]:
    statistics: dict[str, dict[str, np.ndarray]] = {}
    for name, values in read_small_tensors(path, prefix).items():
        key, _, statistic = name.removeprefix(prefix).rpartition(".")
        statistics.setdefault(_spelling(key), {})[statistic] = values.double().numpy().ravel()
    return statistics


def _spelling(key: str) -> str:
    return key.replace(".", "_")
