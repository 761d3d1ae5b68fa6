"""What is left of the chunk that a robot is running, as a caller gives it and as a model takes it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from actuo import rotations
from actuo.codec.codec import Codec
from actuo.codec.reading import read_array
from actuo.embodiment import Embodiment, split_parts
from actuo.errors import ActuoError


@dataclass(frozen=True)
class Running:
    """float32 [steps, action size] each, in robot units."""

    committed: np.ndarray  # These will run before the reply is back.
    planned: np.ndarray  # These follow, and may still change.

    def encode(self, codec: Codec, state: np.ndarray) -> tuple[Tensor, Tensor]:
        """The rows in model space [1, H, A], as seen from `state` [1, size], and their weights [1, H]."""
        horizon, settled = codec.shapes.horizon, len(self.committed)
        rows = np.concatenate([self.committed, self.planned])[:horizon]
        steps = np.arange(horizon)
        fading = np.clip((len(rows) - steps) / (len(rows) - settled + 1), 0, 1)
        weights = np.where(steps < settled, 1, fading * np.expm1(fading) / (math.e - 1)).astype(np.float32)
        whole = rows[np.minimum(steps, len(rows) - 1)]
        return codec.encode_actions(whole[None], state), torch.from_numpy(weights[None])


def read_running(observation: Mapping[str, Any], robot: Embodiment, max_committed: int) -> Running | None:
    """None if the caller gives no such rows, or the policy has no use for them."""
    if not max_committed:
        return None
    committed, planned = (_read_rows(observation, key, robot) for key in ("committed", "planned"))
    if len(committed) > max_committed:
        raise ActuoError(f"'committed' has {len(committed)} rows; this policy takes at most {max_committed}.")
    return Running(committed, planned) if len(committed) or len(planned) else None


def _read_rows(observation: Mapping[str, Any], key: str, embodiment: Embodiment) -> np.ndarray:
    width = len(embodiment.action_names)
    rows = np.zeros(0) if observation.get(key) is None else read_array(observation, key)
    if not rows.size:
        return np.zeros((0, width), np.float32)
    with np.errstate(over="ignore"):  # Too large a value turns infinite, and is refused.
        rows = rows.astype(np.float32)
    if rows.ndim != 2 or rows.shape[1] != width or not np.isfinite(rows).all():
        raise ActuoError(f"{key!r} must be finite actions of shape [steps, {width}], not {list(rows.shape)}.")
    for part, values in split_parts(embodiment.action, rows):
        if part.rotation and not rotations.is_valid(values, part.rotation).all():
            raise ActuoError(f"{key!r}: {part.name} is no {part.rotation} rotation.")
    return rows
