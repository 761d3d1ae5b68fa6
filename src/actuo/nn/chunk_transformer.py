"""Diffusion Policy's transformer: a token per step, attending causally and across to the observations."""

import torch
from torch import Tensor, nn

from actuo.nn.levels import step_embedding


class ChunkTransformer(nn.Module):
    def __init__(
        self,
        action: int,
        horizon: int,
        history: int,
        context: int,
        width: int,
        depth: int,
        heads: int,
        dropout: float,
    ) -> None:
        """`context` is the width of one frame's features."""
        super().__init__()
        self.input = nn.Linear(action, width)
        self.context = nn.Linear(context, width)
        self.step_positions = nn.Parameter(0.02 * torch.randn(horizon, width))
        self.frame_positions = nn.Parameter(0.02 * torch.randn(history, width))
        self.memory = nn.Sequential(nn.Linear(width, 4 * width), nn.Mish(), nn.Linear(4 * width, width))
        self.level = nn.Linear(width, width)
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(
                width, heads, 4 * width, dropout, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(depth)
        )
        self.output = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, action))

    def forward(self, chunk: Tensor, levels: Tensor, context: Tensor) -> Tensor:
        horizon, width = self.step_positions.shape
        # The paper has one level token among the observations; here each step carries its own.
        tokens = self.input(chunk) + self.step_positions + self.level(step_embedding(levels, width))
        memory = self.memory(self.context(context) + self.frame_positions)
        later = torch.ones(horizon, horizon, dtype=torch.bool, device=chunk.device).triu(1)
        for layer in self.layers:
            tokens = layer(tokens, memory, tgt_mask=later, tgt_is_causal=True)
        return self.output(tokens)
