"""What a model is given: tensors in model space, with masks so that one batch can mix robots.

Shapes use B batch, T history, C cameras, P pixels a side, S state features, H horizon, A action features.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

MAX_EMBODIMENTS = 256
CONTROL_MODES = tuple(f"{s}-{m}" for s in ("joint", "cartesian") for m in ("absolute", "delta", "velocity"))


@dataclass(frozen=True)
class Shapes:
    """The sizes that a model is built for: the largest over its embodiments."""

    state: int
    action: int
    cameras: int
    history: int
    horizon: int
    image_size: int
    instruction: bool = False  # Whether the model reads the prompt.
    tagged: bool = False  # Whether it is told the embodiment and the control mode.


@dataclass(frozen=True)
class Observation:
    state: Tensor  # float32 [B, T, S]
    state_mask: Tensor  # bool [B, S]: the features that this robot has
    images: Tensor  # uint8 [B, T, C, P, P, 3]
    camera_mask: Tensor  # bool [B, C]
    prompt: Tensor  # int64 [B, length], padded with 0
    tags: Tensor  # int64 [B, 2]: the embodiment and the control mode
    action_mask: Tensor  # bool [B, A]: the features that this robot has

    def __len__(self) -> int:
        return len(self.state)

    def to(self, device: torch.device) -> "Observation":
        return Observation(**{name: _move(tensor, device) for name, tensor in vars(self).items()})

    @staticmethod
    def concatenate(parts: Sequence["Observation"]) -> "Observation":
        if len(parts) == 1:
            return parts[0]
        length = max(part.prompt.shape[1] for part in parts)
        padded = [
            vars(part) | {"prompt": functional.pad(part.prompt, (0, length - part.prompt.shape[1]))}
            for part in parts
        ]
        return Observation(**{name: torch.cat([part[name] for part in padded]) for name in padded[0]})


@dataclass(frozen=True)
class Batch:
    observation: Observation
    actions: Tensor  # float32 [B, H, A]
    step_mask: Tensor  # bool [B, H]: false past the episode's end
    rest: Tensor  # float32 [B, A]: the action that holds the robot where the chunk's last real step left it

    def to(self, device: torch.device) -> "Batch":
        tensors = (_move(tensor, device) for tensor in (self.actions, self.step_mask, self.rest))
        return Batch(self.observation.to(device), *tensors)

    @staticmethod
    def concatenate(parts: Sequence["Batch"]) -> "Batch":
        return Batch(
            Observation.concatenate([part.observation for part in parts]),
            torch.cat([part.actions for part in parts]),
            torch.cat([part.step_mask for part in parts]),
            torch.cat([part.rest for part in parts]),
        )


def _move(tensor: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, a copy to CUDA does not make the host wait for the work queued before it."""
    if device.type == "cuda" and tensor.numel():
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
