"""Features of a noise level."""

import math

import torch
from torch import Tensor


def sinusoids(levels: Tensor, width: int, fastest: float, slowest: float) -> Tensor:
    """[...] to [..., width]: sines then cosines, at rates (radians per unit level) in geometric steps."""
    rates = torch.linspace(math.log(fastest), math.log(slowest), width // 2, device=levels.device).exp()
    angles = levels[..., None] * rates
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


def step_embedding(levels: Tensor, width: int) -> Tensor:
    """The transformer's position code of the step number, for a schedule of 100 steps."""
    return sinusoids(levels, width, fastest=100, slowest=0.01)
