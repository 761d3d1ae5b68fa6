"""What a model is given: tensors in model space, with masks so that one batch can mix robots.

Shapes use B batch, T history, C cameras, P pixels a side, S state features, H horizon, A action features.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from actuo.errors import ActuoError
from actuo.images import Framing

MAX_EMBODIMENTS = 256
CONTROL_MODES = tuple(f"{s}-{m}" for s in ("joint", "cartesian") for m in ("absolute", "delta", "velocity"))
_MOST = dict.fromkeys(("state", "action", "labels"), 1 << 16)
_MOST |= {"cameras": 64, "history": 64, "horizon": 1024, "image_size": 2048}
_NEVER_ZERO = ("action", "history", "horizon", "image_size")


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
    labels: int = 0  # Numbers that it learns to predict besides, which are known only in training.
    framing: Framing | None = None  # Where frames are not simply fitted to a square of `image_size`.

    def __post_init__(self) -> None:
        for name, most in _MOST.items():
            if not (name in _NEVER_ZERO) <= getattr(self, name) <= most:
                raise ActuoError(f"A model's {name} cannot be {getattr(self, name)}; the limit is {most}.")

    @property
    def frame(self) -> Framing:
        return self.framing or Framing.of(self.image_size)


class Tensors:
    """A dataclass of tensors that share their first axis. Entries may be None, or such groups themselves."""

    def __len__(self) -> int:
        return len(next(self.tensors()))

    def tensors(self) -> Iterator[Tensor]:
        for entry in vars(self).values():
            if entry is not None:
                yield from entry.tensors() if isinstance(entry, Tensors) else [entry]

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        def changed(entry: Any) -> Any:
            return entry.map(change) if isinstance(entry, Tensors) else change(entry)

        return type(self)(**{name: None if e is None else changed(e) for name, e in vars(self).items()})

    def to(self, device: torch.device) -> Self:
        return self.map(lambda tensor: _move(tensor, device))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Zeros stand in for an entry that only some parts have, and pad second axes that differ."""
        if len(parts) == 1:
            return parts[0]
        counts = [len(part) for part in parts]
        return cls(**{name: _join([vars(part)[name] for part in parts], counts) for name in vars(parts[0])})


@dataclass(frozen=True)
class Observation(Tensors):
    state: Tensor  # float32 [B, T, S]
    state_mask: Tensor  # bool [B, S]: the features that this robot has
    images: Tensor  # [B, T, C, P, P, 3] in 0-255: uint8, or float32 from another project's resizer
    camera_mask: Tensor  # bool [B, C]
    prompt: Tensor  # int64 [B, length], padded with 0
    tags: Tensor  # int64 [B, 2]: the embodiment and the control mode
    action_mask: Tensor  # bool [B, A]: the features that this robot has
    previous: Tensor | None = None  # float32 [B, H, A]: what is left of the chunk that is running
    previous_weights: Tensor | None = None  # float32 [B, H]: 1 where it is committed, then fading to 0

    def through(self, slots: list[int]) -> "Observation":
        """With only those cameras."""
        if len(slots) == self.camera_mask.shape[1]:
            return self
        return replace(self, images=self.images[:, :, slots], camera_mask=self.camera_mask[:, slots])


@dataclass(frozen=True)
class Exchange(Tensors):
    """Pictures with a question, and what a model should reply."""

    observation: Observation
    answer: Tensor  # int64 [B, length]: token ids plus 1, padded with 0


@dataclass(frozen=True)
class Batch(Tensors):
    observation: Observation
    actions: Tensor  # float32 [B, H, A]
    step_mask: Tensor  # bool [B, H]: false past the episode's end
    rest: Tensor  # float32 [B, A]: the action that holds the robot where the chunk's last real step left it
    labels: Tensor | None = None  # float32 [B, labels]
    label_mask: Tensor | None = None  # bool [B, labels]
    tokens: Tensor | None = None  # int64 [B, length]: the chunk as token ids plus 1, padded with 0
    points: Tensor | None = None  # float32 [B, C, 2]: x and y of the target, as shares of the frame, or zeros
    # These two have samples, and so a first axis, of their own.
    subtasks: Exchange | None = None
    image_text: Exchange | None = None

    @property
    def point_mask(self) -> Tensor | None:
        """bool [B, C]: the cameras that show the target."""
        return None if self.points is None else self.points.any(dim=-1) & self.observation.camera_mask

    @property
    def exchanges(self) -> dict[str, Exchange]:
        return {name: entry for name, entry in vars(self).items() if isinstance(entry, Exchange)}


def _join(entries: Sequence[Any], counts: Sequence[int]) -> Any:
    given = [entry for entry in entries if entry is not None]
    if not given:
        return None
    if isinstance(given[0], Tensors):
        blanks = [given[0].map(partial(_zeros_like, count=count)) for count in counts]
        return type(given[0]).concatenate(
            [b if e is None else e for e, b in zip(entries, blanks, strict=True)]
        )
    tensors = [_zeros_like(given[0], n) if e is None else e for e, n in zip(entries, counts, strict=True)]
    if given[0].ndim > 1:
        length = max(tensor.shape[1] for tensor in tensors)
        tensors = [pad_length(tensor, length) for tensor in tensors]
    return torch.cat(tensors)


def _zeros_like(tensor: Tensor, count: int) -> Tensor:
    return tensor.new_zeros(()).expand(count, *tensor.shape[1:])


def pad_length(tensor: Tensor, length: int) -> Tensor:
    """With zeros, at the end of the second axis."""
    if tensor.shape[1] == length:
        return tensor
    return functional.pad(tensor, (0, 0) * (tensor.ndim - 2) + (0, length - tensor.shape[1]))


def _move(tensor: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, a copy to CUDA does not make the host wait for the work queued before it."""
    if device.type == "cuda" and tensor.is_cpu and tensor.numel():
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
