"""Diffusion Policy's 1-D U-Net over time, conditioned by FiLM."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from actuo.nn.levels import step_embedding

_KERNEL = 5
_GROUPS = 8


def _convolution(inputs: int, outputs: int) -> nn.Sequential:
    convolution = nn.Conv1d(inputs, outputs, _KERNEL, padding="same")
    return nn.Sequential(convolution, nn.GroupNorm(_GROUPS, outputs), nn.Mish())


class FilmBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, condition: int) -> None:
        super().__init__()
        self.first = _convolution(inputs, outputs)
        self.second = _convolution(outputs, outputs)
        self.film = nn.Linear(condition, 2 * outputs)
        self.skip = nn.Identity() if inputs == outputs else nn.Conv1d(inputs, outputs, 1)

    def forward(self, features: Tensor, condition: Tensor) -> Tensor:
        """`condition` is [B, 1 or H, width]; at a coarser rate, neighbouring steps are averaged."""
        if condition.shape[1] > 1:
            condition = condition.unflatten(1, (features.shape[-1], -1)).mean(dim=2)
        gain, shift = self.film(condition).transpose(1, 2).chunk(2, dim=1)
        return self.second(gain * self.first(features) + shift) + self.skip(features)


class Stage(nn.Module):
    """Two blocks, and the change of rate that follows them."""

    def __init__(self, inputs: int, outputs: int, condition: int, resample: nn.Module) -> None:
        super().__init__()
        self.first = FilmBlock(inputs, outputs, condition)
        self.second = FilmBlock(outputs, outputs, condition)
        self.resample = resample

    def forward(self, features: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        """The features after and before the change of rate."""
        features = self.second(self.first(features, condition), condition)
        return self.resample(features), features


class ChunkUNet(nn.Module):
    def __init__(self, action: int, context: int, widths: tuple[int, ...], level_width: int) -> None:
        """`context` is the width of the whole history's features."""
        super().__init__()
        self.level_width, condition = level_width, level_width + context
        self.level = nn.Sequential(
            nn.Linear(level_width, 4 * level_width), nn.Mish(), nn.Linear(4 * level_width, level_width)
        )
        halve = [*(nn.Conv1d(width, width, 3, 2, 1) for width in widths[:-1]), nn.Identity()]
        self.down = nn.ModuleList(
            Stage(inputs, outputs, condition, resample)
            for (inputs, outputs), resample in zip(pairwise((action, *widths)), halve, strict=True)
        )
        self.middle = Stage(widths[-1], widths[-1], condition, nn.Identity())
        self.up = nn.ModuleList(
            Stage(2 * inputs, outputs, condition, nn.ConvTranspose1d(outputs, outputs, 4, 2, 1))
            for inputs, outputs in pairwise(widths[::-1])
        )
        self.output = nn.Sequential(_convolution(widths[0], widths[0]), nn.Conv1d(widths[0], action, 1))

    def forward(self, chunk: Tensor, levels: Tensor, context: Tensor) -> Tensor:
        horizon = chunk.shape[1]
        padding = -horizon % 2 ** len(self.up)  # Each halving needs an even length.
        if levels.shape[1] > 1:
            levels = torch.cat([levels, levels[:, -1:].expand(-1, padding)], dim=1)
        history = context.flatten(1)[:, None].expand(-1, levels.shape[1], -1)
        condition = functional.mish(
            torch.cat([self.level(step_embedding(levels, self.level_width)), history], -1)
        )
        features = functional.pad(chunk.transpose(1, 2), (0, padding))
        skips = []
        for stage in self.down:
            features, skip = stage(features, condition)
            skips.append(skip)
        features, _ = self.middle(features, condition)
        for stage in self.up:  # As published, the shallowest skip goes unused.
            features, _ = stage(torch.cat([features, skips.pop()], dim=1), condition)
        return self.output(features).transpose(1, 2)[:, :horizon]
