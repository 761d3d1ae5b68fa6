"""A vision transformer in SigLIP's form: patches, learned positions, no class token."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from actuo.errors import ActuoError
from actuo.nn.transformer import Transformer, TransformerConfig


@dataclass(frozen=True)
class VitConfig:
    transformer: TransformerConfig
    patch: int  # Pixels a side.
    grid: int  # The patches a side that it has positions for.
    # The widths of convolutions before the patches' projection. From scratch, they learn far sooner than it.
    stem: tuple[int, ...] = ()


def siglip_layers(width: int, depth: int, mlp: int, heads: int, eps: float = 1e-6) -> TransformerConfig:
    return TransformerConfig(
        width, depth, mlp, heads, heads, width // heads, "layer", "gelu", False, True, None, eps
    )


class Vit(nn.Module):
    def __init__(self, config: VitConfig) -> None:
        super().__init__()
        self.config = config
        width = config.transformer.width
        self.stem = _stem(config.stem, config.patch) if config.stem else None
        # Without a stem, over rows, columns and colours, in that order.
        self.patches = nn.Linear(config.stem[-1] if config.stem else config.patch**2 * 3, width)
        self.positions = nn.Parameter(0.02 * torch.randn(config.grid**2, width))
        self.transformer = Transformer(config.transformer)

    def forward(self, images: Tensor) -> Tensor:
        """[N, P, P, 3] in 0-255, as bytes or floats, to [N, patches, width], row by row."""
        count, patch, grid = len(images), self.config.patch, images.shape[1] // self.config.patch
        pixels = images / 127.5 - 1
        if self.stem is None:
            patches = pixels.reshape(count, grid, patch, grid, patch * 3).transpose(2, 3)
        else:
            patches = self.stem(pixels.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        tokens = self.patches(patches.reshape(count, grid**2, self.patches.in_features)) + self._positions(
            grid
        )
        return self.transformer(tokens, self.transformer.layout(tokens))[0]

    def _positions(self, grid: int) -> Tensor:
        """On another grid, each patch takes the position in which its corner lies."""
        native = self.config.grid
        if grid == native:
            return self.positions
        steps = torch.arange(grid, device=self.positions.device) * native // grid
        return self.positions[(steps[:, None] * native + steps).flatten()]


def _stem(widths: tuple[int, ...], patch: int) -> nn.Sequential:
    """The first layer reads 4 × 4 pixels, and those after it halve the resolution until it is a patch's."""
    layers, cell = [nn.Conv2d(3, widths[0], 4, 4)], 4
    for inputs, outputs in pairwise(widths):
        stride = 2 if cell < patch else 1
        layers.append(nn.Conv2d(inputs, outputs, 3, stride, 1))
        cell *= stride
    if cell != patch:
        raise ActuoError(f"A stem of {len(widths)} layers cannot make patches of {patch} pixels.")
    for layer in layers:
        nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(*(module for layer in layers for module in (layer, nn.ReLU(inplace=True))))
