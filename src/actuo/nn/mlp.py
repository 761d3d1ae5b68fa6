"""A residual MLP over the whole chunk: the cheapest network here, and the default."""

import torch
from torch import Tensor, nn

from actuo.nn.levels import sinusoids

_LEVEL_WIDTH = 16


class ChunkMLP(nn.Module):
    def __init__(self, action: int, horizon: int, context: int, width: int, depth: int) -> None:
        """`context` is the width of the whole history's features."""
        super().__init__()
        self.input = nn.Linear(horizon * action + context, width)
        # A large chunk is turned down to the strength of 32 numbers, or its noise would drown a small state.
        self.chunk_gain = min(1.0, (32 / (horizon * action)) ** 0.5)
        # One matrix per step, so that the network can tell which steps are clean.
        self.level_weights = nn.Parameter(torch.randn(horizon, _LEVEL_WIDTH, width) * 0.1)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
            for _ in range(depth)
        )
        self.output = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, horizon * action))

    def forward(self, chunk: Tensor, levels: Tensor, context: Tensor) -> Tensor:
        features = sinusoids(levels, _LEVEL_WIDTH, fastest=32, slowest=1)
        if levels.shape[1] == 1:
            hidden = features[:, 0] @ self.level_weights.mean(dim=0)
        else:
            hidden = features.flatten(1) @ self.level_weights.flatten(0, 1) / levels.shape[1]
        hidden = hidden + self.input(
            torch.cat([self.chunk_gain * chunk.flatten(1), context.flatten(1)], dim=1)
        )
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.output(hidden).view(chunk.shape)
