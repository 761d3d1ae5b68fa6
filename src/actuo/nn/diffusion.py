"""The arithmetic of denoising diffusion: x_t = √ᾱ·a + √(1−ᾱ)·ε, and the DDPM and DDIM steps back."""

import math
from typing import Literal

import torch
from torch import Tensor

STEPS = 100

# leading: 90, 80 ... 0 for ten steps, as published. trailing: 99, 89 ... 9, which starts from pure noise.
Spacing = Literal["leading", "trailing"]


def _cosine_schedule() -> tuple[float, ...]:
    """ᾱ for each step, following a squared cosine, with no step removing over 99.9% of the signal."""
    curve = [math.cos((step / STEPS + 0.008) / 1.008 * math.pi / 2) ** 2 for step in range(STEPS + 1)]
    kept = [max(curve[step + 1] / curve[step], 0.001) for step in range(STEPS)]
    return tuple(math.prod(kept[: step + 1]) for step in range(STEPS))


ALPHA_BARS = _cosine_schedule()


def sampling_steps(count: int, spacing: Spacing) -> list[int]:
    """The steps to visit, noisiest first."""
    if spacing == "leading":
        return [number * (STEPS // count) for number in reversed(range(count))]
    return [round(STEPS - number * STEPS / count) - 1 for number in range(count)]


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
