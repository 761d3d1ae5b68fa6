"""The baseline: mean squared error on the chunk. Where demonstrations differ, it learns their mean."""

import torch
from torch import Tensor

from actuo.batch import Batch, Observation
from actuo.models.chunk import ChunkConfig, ChunkModel


class Regression(ChunkModel):
    Config = ChunkConfig

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        targets = self.targets(batch)
        chunk = self._chunk(targets.context, targets.action_mask)
        return {"action": targets.mean((chunk - targets.actions).square())} | targets.terms

    def sample(self, observation: Observation, noise: Tensor) -> Tensor:
        return self._chunk(self.encoder(observation), observation.action_mask)

    def _chunk(self, context: Tensor, action_mask: Tensor) -> Tensor:
        blank = torch.zeros(len(context), self.shapes.horizon, self.shapes.action, device=context.device)
        return self.predict(blank, blank[:, :1, 0], context, action_mask)
