"""The arithmetic of denoising diffusion: x_t = √ᾱ·a + √(1−ᾱ)·ε, and the DDPM and DDIM steps back."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from operator import mul
from typing import Literal

import torch
from torch import Tensor

from actuo.errors import ActuoError

# leading: 90, 80 ... 0 for ten steps, as published. trailing: 99, 89 ... 9, which starts from pure noise.
Spacing = Literal["leading", "trailing"]


@dataclass(frozen=True)
class NoiseSchedule:
    """Each step replaces a share β of the signal's power with noise."""

    # cosine: ᾱ follows a squared cosine. The others go from `first` to `last`: β in a straight line, √β in a
    # straight line, or β along a sigmoid.
    shape: Literal["cosine", "linear", "scaled_linear", "sigmoid"] = "cosine"
    steps: int = 100
    first: float = 1e-4
    last: float = 0.02

    def __post_init__(self) -> None:
        if not (2 <= self.steps <= 4000 and 0 < self.first < 1 and 0 < self.last < 1):
            raise ActuoError(
                f"A noise schedule needs from 2 to 4000 steps, and betas between 0 and 1: {self}."
            )

    @cached_property
    def alpha_bars(self) -> tuple[float, ...]:
        """ᾱ for each step: the share of the signal's power that is left."""
        return tuple(accumulate(self._kept(), mul))

    def visited(self, count: int, spacing: Spacing) -> list[int]:
        """The steps at which to sample, noisiest first."""
        if spacing == "leading":
            return [number * (self.steps // count) for number in reversed(range(count))]
        return [round(self.steps - number * self.steps / count) - 1 for number in range(count)]

    def _kept(self) -> list[float]:
        """1 − β for each step."""
        if self.shape == "cosine":  # No step removes over 99.9% of the signal.
            angles = ((step / self.steps + 0.008) / 1.008 * math.pi / 2 for step in range(self.steps + 1))
            return [max(then / now, 0.001) for now, then in pairwise(math.cos(a) ** 2 for a in angles)]
        shares = [step / (self.steps - 1) for step in range(self.steps)]
        if self.shape == "sigmoid":
            shares = [1 / (1 + math.exp(6 - 12 * share)) for share in shares]
        power = 2 if self.shape == "scaled_linear" else 1
        first, last = self.first ** (1 / power), self.last ** (1 / power)
        return [1 - (first + share * (last - first)) ** power for share in shares]


def add_noise(clean: Tensor, noise: Tensor, alpha_bar: Tensor | float) -> Tensor:
    return alpha_bar**0.5 * clean + (1 - alpha_bar) ** 0.5 * noise


def estimate_clean(noisy: Tensor, noise: Tensor, alpha_bar: float) -> Tensor:
    return torch.sub(noisy, noise, alpha=(1 - alpha_bar) ** 0.5) / alpha_bar**0.5


def ddim_step(clean: Tensor, noise: Tensor, next_alpha_bar: float) -> Tensor:
    """Puts the estimated noise back on the clean estimate, at the next level."""
    return add_noise(clean, noise, next_alpha_bar)


def ddpm_step(noisy: Tensor, clean: Tensor, fresh: Tensor, alpha_bar: float, next_alpha_bar: float) -> Tensor:
    """A draw from the posterior q(x_next | x_t, clean), given `fresh` unit noise."""
    alpha = alpha_bar / next_alpha_bar
    mean = next_alpha_bar**0.5 * (1 - alpha) * clean + alpha**0.5 * (1 - next_alpha_bar) * noisy
    variance = (1 - next_alpha_bar) / (1 - alpha_bar) * (1 - alpha)
    return mean / (1 - alpha_bar) + variance**0.5 * fresh
