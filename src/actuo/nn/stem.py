"""Convolutions in place of a ViT's plain patches, for a backbone that learns from scratch."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from actuo.errors import ActuoError


class Stem(nn.Module):
    """The first layer reads 4 × 4 pixels, and those after it halve the resolution until it is a patch's.

    As in RT-1, the prompt's words scale each layer's features. Attention alone takes far longer to connect a
    word with what it names.
    """

    def __init__(self, widths: tuple[int, ...], patch: int, words: int) -> None:
        super().__init__()
        layers, cell = [nn.Conv2d(3, widths[0], 4, 4)], 4
        for inputs, outputs in pairwise(widths):
            stride = 2 if cell < patch else 1
            layers.append(nn.Conv2d(inputs, outputs, 3, stride, 1))
            cell *= stride
        if cell != patch:
            raise ActuoError(f"A stem of {len(widths)} layers cannot make patches of {patch} pixels.")
        for layer in layers:
            nn.init.kaiming_normal_(layer.weight)
        self.layers, self._widths = nn.ModuleList(layers), list(widths)
        self.gains = nn.Parameter(torch.zeros(sum(widths), words))

    def forward(self, pixels: Tensor, words: Tensor | None) -> Tensor:
        """[N, P, P, 3], and [N, words], to [N, p, p, the last width]."""
        features = pixels.permute(0, 3, 1, 2)
        gains = None if words is None else (1 + words @ self.gains.T)[..., None, None].split(self._widths, 1)
        for number, layer in enumerate(self.layers):
            features = layer(features).relu_()
            features = features if gains is None else features * gains[number]
        return features.permute(0, 2, 3, 1)


def smooth_positions(grid: int, width: int) -> Tensor:
    """[grid², width]: random mixes of x and y, from which attending to a patch tells where it is."""
    steps = torch.linspace(-1, 1, grid)
    return (torch.cartesian_prod(steps, steps) @ torch.randn(2, width) + 6.3 * torch.rand(width)).sin()
