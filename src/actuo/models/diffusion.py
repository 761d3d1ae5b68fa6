"""Diffusion Policy (arXiv 2303.04137): the model predicts the noise in a noised chunk."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from actuo.batch import Batch, Observation, Shapes
from actuo.models.chunk import ChunkModel, GenerativeConfig
from actuo.models.continuation import Committed, guided_clean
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

    def predict_noise(
        self,
        noisy: Tensor,
        steps: Tensor,
        context: Tensor,
        action_mask: Tensor,
        committed: Committed | None = None,
    ) -> Tensor:
        """`steps` of the schedule are int64 [B, 1]. What it gives for committed steps means nothing."""
        output = self.predict(noisy, steps / STEPS, context, action_mask, committed)
        if not (self.config.predicts_clean or self.config.preconditioned):
            return output
        alpha_bar = self.alpha_bars[steps, None]
        if self.config.predicts_clean:
            return (noisy - alpha_bar.sqrt() * output) / (1 - alpha_bar).sqrt()
        return diffusion.add_noise(output, noisy, alpha_bar)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        targets = self.targets(batch, self.config.draws)
        noise = torch.randn_like(targets.actions)
        steps = torch.randint(STEPS, (len(noise), 1), device=noise.device)
        alpha_bar = self.alpha_bars[steps, None]
        noisy = diffusion.add_noise(targets.actions, noise, alpha_bar)
        committed = Committed.draw(targets.actions, self.max_committed)
        predicted = self.predict_noise(noisy, steps, targets.context, targets.action_mask, committed)
        errors = (predicted - noise).square()
        if self.config.predicts_clean:  # This weight makes it the error of the clean chunk.
            errors = errors * (1 - alpha_bar) / alpha_bar
        elif self.config.preconditioned:
            errors = errors / alpha_bar
        return {"noise": targets.mean(errors, committed)} | targets.terms

    def sample(self, observation: Observation, noise: Tensor) -> Tensor:
        config, context = self.config, self.encoder(observation)
        visited = diffusion.sampling_steps(config.sampling_steps, config.spacing)
        alpha_bars = [*(ALPHA_BARS[step] for step in visited), 1.0]
        chunk = noise[:, 0] * config.temperature
        for number, step in enumerate(visited):
            now, then = alpha_bars[number : number + 2]
            clean, predicted = self._denoise(chunk, step, context, observation)
            if config.sampler == "ddim":
                chunk = diffusion.ddim_step(clean, predicted, then)
            else:
                chunk = diffusion.ddpm_step(
                    chunk, clean, noise[:, 1 + number] * config.temperature, now, then
                )
        return chunk

    def _denoise(
        self, chunk: Tensor, step: int, context: Tensor, observation: Observation
    ) -> tuple[Tensor, Tensor]:
        """The clipped estimate of the clean chunk, and that of the noise."""
        committed, guide = self.continuation(observation)
        steps = torch.full((len(chunk), 1), step, device=chunk.device)
        alpha_bar, clip = ALPHA_BARS[step], self.config.clip
        predicted = chunk

        def estimate(noisy: Tensor) -> Tensor:
            nonlocal predicted
            predicted = self.predict_noise(noisy, steps, context, observation.action_mask, committed)
            return diffusion.estimate_clean(noisy, predicted, alpha_bar).clamp(-clip, clip)

        if guide is None:
            return estimate(chunk), predicted
        signal, noise = alpha_bar**0.5, (1 - alpha_bar) ** 0.5
        clean, change = guided_clean(estimate, chunk, signal, noise, guide)
        steered = (clean + change).clamp(-clip, clip)
        return steered, predicted.detach() - signal / noise * (steered - clean)
