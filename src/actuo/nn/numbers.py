"""Embeddings for tokens that stand for numbers, in a language model that learns from scratch.

Pretraining has taught a large model that 130 lies next to 131. A small one would need most of its data to
find that out, so here a number's embedding is a smooth function of its value: a learned mix of cosines.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from actuo.batch import pad_length
from actuo.errors import ActuoError

_STATE_WAVES = 12
_SCALE_WAVES = 48
_ANSWER_PLACES = 32


@dataclass(frozen=True)
class Scale:
    """Consecutive token ids that count up."""

    first: int
    count: int


@dataclass(frozen=True)
class NumbersConfig:
    state: Scale  # The numbers with which a prompt begins,
    dimensions: int  # and how many of those it may have.
    scales: tuple[Scale, ...]  # What answers are made of: the edges of boxes, and the bins of actions.

    def check(self, vocabulary: int) -> None:
        within = all(0 <= s.first < s.first + s.count <= vocabulary for s in (self.state, *self.scales))
        if not (within and 0 <= self.dimensions <= 1 << 16 and len(self.scales) <= 16):
            raise ActuoError(f"The tokens for numbers do not fit a vocabulary of {vocabulary}: {self}.")


class Numbers(nn.Module):
    def __init__(self, config: NumbersConfig, width: int) -> None:
        super().__init__()
        self.config = config
        self.state = nn.Parameter(torch.randn(config.dimensions, _STATE_WAVES, width) * width**-0.5)
        self.scales = nn.Parameter(torch.randn(len(config.scales), _SCALE_WAVES, width) * width**-0.5)
        self.places = nn.Parameter(torch.randn(_ANSWER_PLACES, width) * width**-0.5)
        self._gain = width**0.5

    def fill(self, table: Tensor) -> Tensor:
        """An embedding table [vocabulary, width], with the rows of each scale replaced."""
        for scale, weights in zip(self.config.scales, self.scales, strict=True):
            values = torch.arange(scale.count, device=table.device)
            rows = _waves(values, scale.count, _SCALE_WAVES, 0.5) @ weights
            table = table.slice_scatter(rows.to(table.dtype), 0, scale.first, scale.first + scale.count)
        return table

    def read_state(self, ids: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """`tokens` [B, T, width] with a state's replaced, and which those are. Each dimension has its own."""
        scale, values = self.config.state, ids[:, : self.config.dimensions] - self.config.state.first
        count = values.shape[1]
        read = torch.einsum("bdk,dkw->bdw", _waves(values, scale.count, _STATE_WAVES, 1), self.state[:count])
        is_number = (values >= 0) & (values < scale.count)
        state = (read * self._gain).where(is_number[..., None], tokens[:, :count])
        return torch.cat([state, tokens[:, count:]], dim=1), pad_length(is_number, ids.shape[1])

    def place(self, places: Tensor) -> Tensor:
        """[T] to [T, width]. A token's place in an answer tells which dimension or which edge it is."""
        # The first place holds the prompt's last token, which must be read as it was there.
        return self.places[places.clamp(max=_ANSWER_PLACES - 1)] * (self._gain * (places > 0)[:, None])


def _waves(values: Tensor, count: int, waves: int, decay: float) -> Tensor:
    """[...] from 0 to `count`, to [..., waves] of about unit length. Fast waves are weak, and learn last."""
    orders = torch.arange(waves, device=values.device)
    strengths = (orders + 2.0) ** -decay
    return ((values[..., None] + 0.5) * (math.pi / count) * orders).cos() * (strengths / strengths.norm())
