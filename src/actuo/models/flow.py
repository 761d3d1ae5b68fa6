"""Flow matching: x_t = t·ε + (1−t)·a. The network predicts the velocity ε − a; Euler steps go from 1 to 0."""

import torch
from torch import Tensor

from actuo.batch import Batch, Observation
from actuo.models.chunk import ChunkModel, GenerativeConfig


class Flow(ChunkModel):
    Config = GenerativeConfig
    config: GenerativeConfig

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        targets = self.targets(batch, self.config.draws)
        noise = torch.randn_like(targets.actions)
        levels = torch.rand(len(noise), 1, device=noise.device)
        noisy = targets.actions.lerp(noise, levels[..., None])
        output = self.predict(noisy, levels, targets.context, targets.action_mask)
        wanted = targets.actions if self.config.predicts_clean else noise - targets.actions
        return {"flow": targets.mean((output - wanted).square())}

    def sample(self, observation: Observation, noise: Tensor) -> Tensor:
        context, steps = self.encoder(observation), self.config.sampling_steps
        chunk = noise[:, 0] * self.config.temperature
        for step in range(steps):
            levels = torch.full((len(chunk), 1), 1 - step / steps, device=chunk.device)
            output = self.predict(chunk, levels, context, observation.action_mask)
            velocity = (chunk - output) / levels[..., None] if self.config.predicts_clean else output
            chunk = chunk - velocity / steps
        return chunk
