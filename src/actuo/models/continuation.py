"""Real-time chunking: a new chunk must continue the actions that run while it is being computed.

The trained form (arXiv 2512.05964) shows the network those actions, clean, among the noisy ones. The guided
form (arXiv 2506.07339) steers each sampling step towards them, for weights that were trained without.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from actuo.batch import Observation

_MAX_GAIN = 5.0


@dataclass(frozen=True)
class Committed:
    """The first steps of each chunk, which are settled already."""

    actions: Tensor  # [B, H, A]
    mask: Tensor  # bool [B, H]

    @staticmethod
    def draw(actions: Tensor, most: int | None, rarity: int = 2) -> "Committed | None":
        """For training: from none to `most` steps of each chunk, the fewer the greater `rarity`."""
        if not most:
            return None
        counts = ((most + 1) * torch.rand(len(actions), 1, device=actions.device) ** rarity).floor()
        return Committed(actions, torch.arange(actions.shape[1], device=actions.device) < counts)

    @staticmethod
    def of(observation: Observation) -> "Committed | None":
        if observation.previous is None or observation.previous_weights is None:
            return None
        return Committed(observation.previous, observation.previous_weights == 1)


def show(committed: Committed | None, chunk: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
    """A noisy chunk [B, H, A] and its levels [B, 1], with the committed steps clean and at level 0."""
    if committed is None:
        return chunk, levels
    return committed.actions.where(committed.mask[..., None], chunk), levels * ~committed.mask


def guided_clean(
    estimate: Callable[[Tensor], Tensor], chunk: Tensor, signal: float, noise: float, observation: Observation
) -> tuple[Tensor, Tensor]:
    """The clean `estimate` of chunk = signal·a + noise·ε, and the change that draws it to the last chunk."""
    assert observation.previous is not None
    assert observation.previous_weights is not None
    weights = observation.previous_weights[..., None] * observation.action_mask[:, None]
    with torch.enable_grad():
        chunk = chunk.detach().requires_grad_()
        clean = estimate(chunk)
        # A scalar, since given `grad_outputs` torch imports sympy, which stalls the first chunk for a second.
        drawn = (clean * (weights * (observation.previous - clean)).detach()).sum()
    (pull,) = torch.autograd.grad(drawn, chunk)
    gain = min(_MAX_GAIN, (signal**2 + noise**2) / max(signal * noise, 1e-9))
    return clean.detach(), noise * gain * pull
