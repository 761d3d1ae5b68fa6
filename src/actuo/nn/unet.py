"""Diffusion Policy's 1-D U-Net over time, conditioned by FiLM. Features are [B, steps, channels]."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from actuo.kernels.plain import Convolution, Fusable
from actuo.nn.levels import step_embedding


class Unit(nn.Sequential, Fusable):
    """A convolution, a group norm and Mish, then a gain and a shift."""

    def __init__(self, inputs: int, outputs: int, kernel: int, groups: int) -> None:
        super().__init__(
            nn.Conv1d(inputs, outputs, kernel, padding=kernel // 2), nn.GroupNorm(groups, outputs)
        )

    def matrices(self) -> Iterable[nn.Module]:
        return [self[0]]

    def forward(self, features: Tensor, gain: Tensor | None = None, shift: Tensor | None = None) -> Tensor:
        convolution, norm = self
        assert isinstance(convolution, nn.Conv1d)
        assert isinstance(norm, nn.GroupNorm)
        return self.operations.convolve_norm(features, convolution, norm, gain, shift)


class FilmBlock(Fusable):
    def __init__(
        self, inputs: int, outputs: int, condition: int, kernel: int, groups: int, gains: bool
    ) -> None:
        super().__init__()
        self.first = Unit(inputs, outputs, kernel, groups)
        self.second = Unit(outputs, outputs, kernel, groups)
        self.gains = gains
        self.film = nn.Linear(condition, (1 + gains) * outputs)
        self.skip = None if inputs == outputs else nn.Conv1d(inputs, outputs, 1)

    def matrices(self) -> Iterable[nn.Module]:
        return [] if self.skip is None else [self.skip]

    def forward(self, features: Tensor, condition: Tensor) -> Tensor:
        """`condition` is [B, 1 or H, width]; at a coarser rate, neighbouring steps are averaged."""
        if condition.shape[1] > 1:
            condition = condition.unflatten(1, (features.shape[1], -1)).mean(dim=2)
        film = self.film(condition)
        gain, shift = film.chunk(2, dim=2) if self.gains else (None, film)
        skip = features if self.skip is None else self.operations.convolve(features, self.skip)
        return self.second(self.first(features, gain, shift), shift=skip)


class Stage(Fusable):
    """Two blocks, and the change of rate that follows them."""

    def __init__(
        self, block: Callable[[int, int], FilmBlock], inputs: int, outputs: int, resample: Convolution | None
    ) -> None:
        super().__init__()
        self.first = block(inputs, outputs)
        self.second = block(outputs, outputs)
        self.resample = resample

    def matrices(self) -> Iterable[nn.Module]:
        return [] if self.resample is None else [self.resample]

    def forward(self, features: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        """The features after and before the change of rate."""
        features = self.second(self.first(features, condition), condition)
        return features if self.resample is None else self.operations.convolve(
            features, self.resample
        ), features


class ChunkUNet(nn.Module):
    def __init__(
        self,
        action: int,
        context: int,
        widths: tuple[int, ...],
        level_width: int,
        kernel: int = 5,
        groups: int = 8,
        gains: bool = True,
    ) -> None:
        """`context` is the width of the whole history's features. Without `gains`, FiLM only shifts."""
        super().__init__()
        self.level_width = level_width
        self.level = nn.Sequential(
            nn.Linear(level_width, 4 * level_width), nn.Mish(), nn.Linear(4 * level_width, level_width)
        )
        block = partial(FilmBlock, condition=level_width + context, kernel=kernel, groups=groups, gains=gains)
        halve = [*(nn.Conv1d(width, width, 3, 2, 1) for width in widths[:-1]), None]
        self.down = nn.ModuleList(
            Stage(block, inputs, outputs, resample)
            for (inputs, outputs), resample in zip(pairwise((action, *widths)), halve, strict=True)
        )
        self.middle = Stage(block, widths[-1], widths[-1], None)
        self.up = nn.ModuleList(
            Stage(block, 2 * inputs, outputs, nn.ConvTranspose1d(outputs, outputs, 4, 2, 1))
            for inputs, outputs in pairwise(widths[::-1])
        )
        self.output = nn.Sequential(  # As published, this unit has 8 groups whatever the others have.
            Unit(widths[0], widths[0], kernel, 8), nn.Conv1d(widths[0], action, 1)
        )

    def forward(self, chunk: Tensor, levels: Tensor, context: Tensor) -> Tensor:
        horizon = chunk.shape[1]
        padding = -horizon % 2 ** len(self.up)  # Each halving needs an even length.
        if levels.shape[1] > 1:
            levels = torch.cat([levels, levels[:, -1:].expand(-1, padding)], dim=1)
        history = context.flatten(1)[:, None].expand(-1, levels.shape[1], -1)
        condition = functional.mish(
            torch.cat([self.level(step_embedding(levels, self.level_width)), history], -1)
        )
        features = functional.pad(chunk, (0, 0, 0, padding)) if padding else chunk
        skips = []
        for stage in self.down:
            features, skip = stage(features, condition)
            skips.append(skip)
        features, _ = self.middle(features, condition)
        for stage in self.up:  # As published, the shallowest skip goes unused.
            features, _ = stage(torch.cat([features, skips.pop()], dim=2), condition)
        unit, last = self.output
        assert isinstance(last, nn.Conv1d)
        return functional.linear(unit(features).float(), last.weight[..., 0], last.bias)[:, :horizon]
