"""Diffusion Policy (arXiv 2303.04137): the model predicts the noise in a noised chunk."""

from dataclasses import dataclass, field, replace
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from actuo.batch import Batch, Observation, Shapes
from actuo.errors import ActuoError
from actuo.models.chunk import ChunkModel, GenerativeConfig, discounted
from actuo.models.continuation import Committed, guided_clean
from actuo.nn import diffusion
from actuo.nn.diffusion import NoiseSchedule, Spacing

Sampler = Literal["ddpm", "ddim"]

_STEPS_PER_LEVEL = 100  # The networks embed a level as that many steps, however long the schedule is.


@dataclass(frozen=True)
class DiffusionConfig(GenerativeConfig):
    sampler: Sampler = "ddim"
    spacing: Spacing = "trailing"
    clip: float | None = 1.0  # The clean estimate is kept within ± this.
    # Near pure noise, ε is almost the input itself, and the little that differs decides the whole plan.
    # A preconditioned model is handed that part, ε = √(1−ᾱ)·x + √ᾱ·network, and its error is divided by ᾱ,
    # so that a small network spends as much effort on the noisiest steps as on the others.
    preconditioned: bool = False
    schedule: NoiseSchedule = field(default_factory=NoiseSchedule)
    # Steps before now that the network's chunk begins with, as LeRobot's do. They are sampled and dropped.
    past_steps: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.clip is not None and not 0 < self.clip <= 1e9:
            raise ActuoError(f"Samples must be clipped to a range from above 0 to 1e9, not {self.clip}.")
        if self.past_steps and not (0 < self.past_steps < 64 and self.network.kind == "unet"):
            raise ActuoError("Only a U-Net's chunk can begin in the past, and by at most 63 steps.")
        if self.past_steps and self.max_committed:
            raise ActuoError("A chunk that begins in the past cannot be trained on committed steps.")

    @property
    def most_sampling_steps(self) -> int:
        return self.schedule.steps


class Diffusion(ChunkModel):
    Config = DiffusionConfig
    config: DiffusionConfig
    alpha_bars: Tensor

    def __init__(self, config: DiffusionConfig, shapes: Shapes) -> None:
        super().__init__(config, shapes)
        self.register_buffer("alpha_bars", torch.tensor(config.schedule.alpha_bars))

    @property
    def noise_shape(self) -> tuple[int, int]:
        return self.config.past_steps + self.shapes.horizon, self.shapes.action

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
        output = self.predict(noisy, steps / _STEPS_PER_LEVEL, context, action_mask, committed)
        if not (self.config.predicts_clean or self.config.preconditioned):
            return output
        alpha_bar = self.alpha_bars[steps, None]
        if self.config.predicts_clean:
            return (noisy - alpha_bar.sqrt() * output) / (1 - alpha_bar).sqrt()
        return diffusion.add_noise(output, noisy, alpha_bar)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        targets = self.targets(batch, self.config.draws)
        past = self.config.past_steps
        if past:  # A batch has no past actions. The first stands in for them, as at an episode's start.
            rows = torch.arange(-past, self.shapes.horizon, device=targets.actions.device).clamp(min=0)
            targets = replace(targets, actions=targets.actions[:, rows])
        noise = torch.randn_like(targets.actions)
        steps = torch.randint(self.config.schedule.steps, (len(noise), 1), device=noise.device)
        alpha_bar = self.alpha_bars[steps, None]
        noisy = diffusion.add_noise(targets.actions, noise, alpha_bar)
        committed = self.draw_committed(targets.actions)
        predicted = self.predict_noise(noisy, steps, targets.context, targets.action_mask, committed)
        errors = (predicted - noise).square()
        if self.config.predicts_clean:  # This weight makes it the error of the clean chunk.
            errors = errors * (1 - alpha_bar) / alpha_bar
        elif self.config.preconditioned:
            errors = errors / alpha_bar
        if past:  # They share its weight too.
            errors = torch.cat([errors[:, : past + 1].mean(1, keepdim=True), errors[:, past + 1 :]], dim=1)
        errors = discounted(errors, self.config.discount, committed)
        return {"noise": targets.mean(errors, committed)} | targets.terms

    def sample(self, observation: Observation, noise: Tensor) -> Tensor:
        config, context = self.config, self.encoder(observation)
        observation = _begun_earlier(observation, config.past_steps)
        visited = config.schedule.visited(config.sampling_steps, config.spacing)
        alpha_bars = [*(config.schedule.alpha_bars[step] for step in visited), 1.0]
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
        return chunk[:, config.past_steps :]

    def _denoise(
        self, chunk: Tensor, step: int, context: Tensor, observation: Observation
    ) -> tuple[Tensor, Tensor]:
        """The clipped estimate of the clean chunk, and that of the noise."""
        committed, guide = self.continuation(observation)
        steps = torch.full((len(chunk), 1), step, device=chunk.device)
        alpha_bar, clip = self.config.schedule.alpha_bars[step], self.config.clip or torch.inf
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


def _begun_earlier(observation: Observation, steps: int) -> Observation:
    """With so many rows of no weight before those of the running chunk."""
    if not steps or observation.previous is None or observation.previous_weights is None:
        return observation
    return replace(
        observation,
        previous=functional.pad(observation.previous, (0, 0, steps, 0)),
        previous_weights=functional.pad(observation.previous_weights, (steps, 0)),
    )
