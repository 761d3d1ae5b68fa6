"""Diffusion Policy (arXiv 2303.04137): the model predicts the noise in a noised chunk."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from actuo.batch import Batch, Observation, Shapes
from actuo.models.chunk import ChunkModel, GenerativeConfig
from actuo.nn import diffusion
from actuo.nn.diffusion import ALPHA_BARS, STEPS, Spacing

Sampler = Literal["ddpm", "ddim"]


@dataclass(frozen=True)
class DiffusionConfig(GenerativeConfig):
    sampler: Sampler = "ddim"
    spacing: Spacing = "trailing"
    clip: float = 1.0  # The clean estimate is kept within ± this.
    # Near pure noise, ε is almost the input itself, and the little that differs decides the whole plan.
    # A preconditioned model is handed that part, ε = √(1−ᾱ)·x + √ᾱ·network, and its error is divided by ᾱ,
    # so that a small network spends as much effort on the noisiest steps as on the others.
    preconditioned: bool = False


class Diffusion(ChunkModel):
    Config = DiffusionConfig
    config: DiffusionConfig
    alpha_bars: Tensor

    def __init__(self, config: DiffusionConfig, shapes: Shapes) -> None:
        super().__init__(config, shapes)
        self.register_buffer("alpha_bars", torch.tensor(ALPHA_BARS))

    @property
    def noise_draws(self) -> int:
        return 1 + self.config.sampling_steps if self.config.sampler == "ddpm" else 1

    def predict_noise(self, noisy: Tensor, steps: Tensor, context: Tensor, action_mask: Tensor) -> Tensor:
        """`steps` of the schedule are int64 [B, H], or [B, 1] for one that the whole chunk shares."""
        output = self.predict(noisy, steps / STEPS, context, action_mask)
        alpha_bar = self.alpha_bars[steps, None]
        if self.config.predicts_clean:
            return (noisy - alpha_bar.sqrt() * output) / (1 - alpha_bar).sqrt()
        return diffusion.add_noise(output, noisy, alpha_bar) if self.config.preconditioned else output

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        targets = self.targets(batch, self.config.draws)
        noise = torch.randn_like(targets.actions)
        steps = torch.randint(STEPS, (len(noise), 1), device=noise.device)
        alpha_bar = self.alpha_bars[steps, None]
        noisy = diffusion.add_noise(targets.actions, noise, alpha_bar)
        errors = (self.predict_noise(noisy, steps, targets.context, targets.action_mask) - noise).square()
        if self.config.predicts_clean:  # This weight makes it the error of the clean chunk.
            return {"noise": targets.mean(errors * (1 - alpha_bar) / alpha_bar)}
        return {"noise": targets.mean(errors / alpha_bar if self.config.preconditioned else errors)}

    def sample(self, observation: Observation, noise: Tensor) -> Tensor:
        config, context = self.config, self.encoder(observation)
        visited = diffusion.sampling_steps(config.sampling_steps, config.spacing)
        alpha_bars = [*(ALPHA_BARS[step] for step in visited), 1.0]
        chunk = noise[:, 0] * config.temperature
        for number, step in enumerate(visited):
            now, then = alpha_bars[number : number + 2]
            steps = torch.full((len(chunk), 1), step, device=chunk.device)
            predicted = self.predict_noise(chunk, steps, context, observation.action_mask)
            clean = diffusion.estimate_clean(chunk, predicted, now).clamp(-config.clip, config.clip)
            if config.sampler == "ddim":
                chunk = diffusion.ddim_step(clean, predicted, then)
            else:
                chunk = diffusion.ddpm_step(
                    chunk, clean, noise[:, 1 + number] * config.temperature, now, then
                )
        return chunk
