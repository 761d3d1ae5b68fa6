"""A vision transformer in SigLIP's form: patches, learned positions, no class token."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from actuo.nn.transformer import Transformer, TransformerConfig


@dataclass(frozen=True)
class VitConfig:
    transformer: TransformerConfig
    patch: int  # Pixels a side.
    grid: int  # The patches a side that it has positions for.


def siglip_layers(width: int, depth: int, mlp: int, heads: int, eps: float = 1e-6) -> TransformerConfig:
    return TransformerConfig(
        width, depth, mlp, heads, heads, width // heads, "layer", "gelu", False, True, None, eps
    )


class Vit(nn.Module):
    def __init__(self, config: VitConfig) -> None:
        super().__init__()
        self.config = config
        width = config.transformer.width
        self.patches = nn.Linear(config.patch**2 * 3, width)  # Over rows, columns and colours, in that order.
        self.positions = nn.Parameter(0.02 * torch.randn(config.grid**2, width))
        self.transformer = Transformer(config.transformer)

    def forward(self, images: Tensor) -> Tensor:
        """[N, P, P, 3] in 0-255, as bytes or floats, to [N, patches, width], row by row."""
        count, patch, grid = len(images), self.config.patch, images.shape[1] // self.config.patch
        patches = (
            images.reshape(count, grid, patch, grid, patch * 3).transpose(2, 3).reshape(count, grid**2, -1)
        )
        tokens = self.patches(patches / 127.5 - 1) + self._positions(grid)
        return self.transformer(tokens, self.transformer.layout(tokens))[0]

    def _positions(self, grid: int) -> Tensor:
        """On another grid, each patch takes the position in which its corner lies."""
        native = self.config.grid
        if grid == native:
            return self.positions
        steps = torch.arange(grid, device=self.positions.device) * native // grid
        return self.positions[(steps[:, None] * native + steps).flatten()]
