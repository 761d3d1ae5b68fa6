"""Flow matching: x_t = t·ε + (1−t)·a. The network predicts the velocity ε − a; Euler steps go from 1 to 0."""

from collections.abc import Callable

import torch
from torch import Tensor

from actuo.batch import Batch, Observation
from actuo.models.chunk import ChunkModel, GenerativeConfig, discounted
from actuo.models.continuation import guided_clean


def flow_levels(steps: int) -> list[float]:
    """The time at which each Euler step starts."""
    return [1 - step / steps for step in range(steps)]


def integrate(
    velocity: Callable[[Tensor, int], Tensor], chunk: Tensor, steps: int, guide: Observation | None = None
) -> Tensor:
    """From noise to a chunk. `velocity` takes the step's number; `guide` has a chunk to be steered to."""
    for step, level in enumerate(flow_levels(steps)):
        if guide is None:
            chunk = chunk.sub(velocity(chunk, step), alpha=1 / steps)
            continue

        def estimate(noisy: Tensor, step: int = step, level: float = level) -> Tensor:
            return noisy - level * velocity(noisy, step)

        clean, change = guided_clean(estimate, chunk, 1 - level, level, guide)
        chunk = chunk.lerp(clean + change, 1 / (level * steps))
    return chunk


class Flow(ChunkModel):
    Config = GenerativeConfig
    config: GenerativeConfig

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        targets = self.targets(batch, self.config.draws)
        noise = torch.randn_like(targets.actions)
        levels = torch.rand(len(noise), 1, device=noise.device)
        committed = self.draw_committed(targets.actions)
        noisy = targets.actions.lerp(noise, levels[..., None])
        output = self.predict(noisy, levels, targets.context, targets.action_mask, committed)
        wanted = targets.actions if self.config.predicts_clean else noise - targets.actions
        errors = discounted((output - wanted).square(), self.config.discount, committed)
        return {"flow": targets.mean(errors, committed)} | targets.terms

    def sample(self, observation: Observation, noise: Tensor) -> Tensor:
        context, levels = self.encoder(observation), flow_levels(self.config.sampling_steps)
        committed, guide = self.continuation(observation)

        def velocity(chunk: Tensor, step: int) -> Tensor:
            level = torch.full((len(chunk), 1), levels[step], device=chunk.device)
            output = self.predict(chunk, level, context, observation.action_mask, committed)
            return (chunk - output) / levels[step] if self.config.predicts_clean else output

        return integrate(velocity, noise[:, 0] * self.config.temperature, len(levels), guide)
