"""A vision transformer in SigLIP's form: patches, learned positions, no class token."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from actuo.errors import ActuoError
from actuo.nn.stem import Stem, smooth_positions
from actuo.nn.transformer import Transformer, TransformerConfig


@dataclass(frozen=True)
class VitConfig:
    transformer: TransformerConfig
    patch: int  # Pixels a side.
    grid: int  # The patches a side that it has positions for.
    # The widths of convolutions before the patches' projection. From scratch, they learn far sooner than it.
    stem: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if not (0 < self.patch <= 256 and 0 < self.grid <= 256):
            raise ActuoError(
                f"A ViT's patch and grid must be from 1 to 256, not {self.patch} and {self.grid}."
            )
        fits = len(self.stem) > 1 and 2 << len(self.stem) == self.patch
        if self.stem and not (fits and all(0 < width <= 8192 for width in self.stem)):
            raise ActuoError(f"A stem of the widths {self.stem} cannot make patches of {self.patch} pixels.")


def siglip_layers(width: int, depth: int, mlp: int, heads: int, eps: float = 1e-6) -> TransformerConfig:
    return TransformerConfig(
        width, depth, mlp, heads, heads, width // heads, "layer", "gelu", False, True, None, eps
    )


class Vit(nn.Module):
    def __init__(self, config: VitConfig, words: int = 0) -> None:
        """`words` is the width of the prompt's summary, which a stem is given."""
        super().__init__()
        self.config = config
        width = config.transformer.width
        self.stem = Stem(config.stem, words) if config.stem else None
        # Without a stem, over rows, columns and colours, in that order.
        self.patches = nn.Linear(config.stem[-1] if config.stem else config.patch**2 * 3, width)
        self.positions = nn.Parameter(
            smooth_positions(config.grid, width) if config.stem else 0.02 * torch.randn(config.grid**2, width)
        )
        self.transformer = Transformer(config.transformer)

    def forward(self, images: Tensor) -> Tensor:
        """[N, P, P, 3] in 0-255, as bytes or floats, to [N, patches, width], row by row."""
        return self.look(images)[0]

    def look(self, images: Tensor, words: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """The same, and the stem's finer maps."""
        count, patch, grid = len(images), self.config.patch, images.shape[1] // self.config.patch
        pixels, maps = images / 127.5 - 1, None
        if self.stem is None:
            patches = pixels.reshape(count, grid, patch, grid, patch * 3).transpose(2, 3)
        else:
            patches, maps = self.stem(pixels, words)
        tokens = self.patches(patches.reshape(count, grid**2, -1)) + self._positions(grid)
        return self.transformer(tokens, self.transformer.layout(tokens))[0], maps

    def _positions(self, grid: int) -> Tensor:
        """On another grid, each patch takes the position in which its corner lies."""
        native = self.config.grid
        if grid == native:
            return self.positions
        steps = torch.arange(grid, device=self.positions.device) * native // grid
        return self.positions[(steps[:, None] * native + steps).flatten()]
