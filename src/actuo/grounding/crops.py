"""Close pictures of the things in a large one, each turned until its label is upright."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

SQUARE = 224  # Pixels a side.
_MARGIN = 1.4  # A square is so many times its box's longer side, and so can be turned with no corner lost.


def squares_around(picture: np.ndarray, boxes: np.ndarray) -> Tensor:
    """uint8 [H, W, 3], and boxes [N, 4] as shares of it, to uint8 [N, 3, SQUARE, SQUARE]."""
    image, squares = Image.fromarray(picture), []
    for box in boxes * np.tile(image.size, 2):
        centre, reach = (box[:2] + box[2:]) / 2, max(_MARGIN * (box[2:] - box[:2]).max() / 2, 1)
        square = image.crop((*(centre - reach).round().tolist(), *(centre + reach).round().tolist()))
        squares.append(np.asarray(square.resize((SQUARE, SQUARE), Image.Resampling.BICUBIC)))
    return torch.from_numpy(np.stack(squares)).permute(0, 3, 1, 2)


def upright(squares: Tensor, turns: Tensor, size: tuple[int, int], wobble: float = 0.0) -> Tensor:
    """Float [N, 3, *size] in 0-255, as wide as the box's longer side, of things turned clockwise by `turns`.

    Those are in radians. For training, `wobble` moves and scales each crop by about that share of its width.
    """
    height, width = size
    # Sampling alone would skip pixels.
    pixels = halved(squares) if width <= SQUARE / 2 < squares.shape[-1] else squares.float()
    noise = (
        wobble * torch.randn(3, len(turns), device=turns.device) if wobble else turns.new_zeros(3, len(turns))
    )
    cos, sin, aspect = (1 + noise[0]) * turns.cos(), (1 + noise[0]) * turns.sin(), height / width
    mapping = torch.stack([cos, -sin * aspect, noise[1], sin, cos * aspect, noise[2]], dim=1) / _MARGIN
    grid = functional.affine_grid(mapping.view(-1, 2, 3), [len(turns), 3, *size], align_corners=False)
    return functional.grid_sample(pixels, grid, align_corners=False)


def halved(squares: Tensor) -> Tensor:
    """Float, at half the size, which is enough for all but SigLIP."""
    return functional.avg_pool2d(squares.float(), 2)


def scaled(pixels: Tensor) -> Tensor:
    """From 0-255 to -1 to 1."""
    return pixels / 127.5 - 1
