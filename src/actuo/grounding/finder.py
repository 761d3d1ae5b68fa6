"""Two small networks that know no names: one finds every thing in a picture, one tells how each is turned."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from actuo.grounding.crops import scaled, upright
from actuo.images import Framing, fit_image
from actuo.nn.resnet import ResNet

MAX_THINGS = 64  # In one picture. Beyond it, the least certain are left out.
_OVERVIEW = Framing(192, 192, stretch=True)
_CELLS = 24  # A side of the finder's heatmap.
_FOUND_ABOVE = 0.3  # A thing too many costs a reading, but one too few is never picked.
_TURNER_SIZE = (64, 64)
_SURE_FROM = 0.85  # A direction's length. It is near 1 for a label of a known layout, and less for others.


def overview(picture: np.ndarray) -> Tensor:
    """uint8 [H, W, 3] to uint8 [3, P, P]."""
    return torch.tensor(fit_image(picture, _OVERVIEW)).permute(2, 0, 1)


class Finder(nn.Module):
    """Each cell says whether a thing's centre is near, and gives that thing's box (arXiv 1904.07850)."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = ResNet((16, 32), (1, 2), "patch", "group")
        self.head = nn.Conv2d(32, 5, 1)

    def forward(self, overviews: Tensor) -> tuple[Tensor, Tensor]:
        """[N, 3, P, P] to logits [N, h, w], and boxes [N, h, w, 4] as x, y, width and height in cells."""
        maps = self.head(self.backbone(scaled(overviews))).permute(0, 2, 3, 1)
        centres = _cell_centres(maps.device) + maps[..., 1:3]
        return maps[..., 0] - 3, torch.cat([centres, 3 * maps[..., 3:].exp()], dim=-1)

    def find(self, overview: Tensor) -> np.ndarray:
        """Boxes [things, 4]: left, top, right and bottom, as shares of the picture."""
        [logits], [boxes] = self(overview[None])
        peaks = logits == functional.max_pool2d(logits[None], 3, 1, 1)[0]
        kept = peaks & (logits.sigmoid() > _FOUND_ABOVE)
        found = boxes[kept][logits[kept].argsort(descending=True)[:MAX_THINGS]].cpu().numpy() / _CELLS
        return np.hstack([found[:, :2] - found[:, 2:] / 2, found[:, :2] + found[:, 2:] / 2]).clip(0, 1)

    def loss(self, overviews: Tensor, boxes: Tensor) -> Tensor:
        """`boxes` [N, things, 4] are as `find` gives them, and padded with zeros."""
        logits, given = self(overviews)
        low, high = (_CELLS * boxes).chunk(2, dim=-1)
        wanted, real = torch.cat([(low + high) / 2, high - low], dim=-1), (high > low).all(dim=-1)
        apart = (_cell_centres(boxes.device)[:, :, None] - wanted[:, None, None, :, :2]).square().sum(dim=-1)
        heat, nearest = ((-apart / 2).exp() * real[:, None, None]).max(dim=-1)
        wanted = wanted[torch.arange(len(boxes), device=boxes.device)[:, None, None], nearest]
        misses = functional.binary_cross_entropy_with_logits(logits, heat, reduction="none")
        errors = (given - wanted).abs().mean(dim=-1) * heat
        return (misses + errors).sum() / real.sum().clamp(min=1)


def _cell_centres(device: torch.device) -> Tensor:
    """[h, w, 2]: x and y."""
    places = torch.arange(_CELLS, device=device) + 0.5
    return torch.stack(torch.meshgrid(places, places, indexing="xy"), dim=-1)


class Turner(nn.Module):
    """Gives an axis and a direction apart, so that doubt about the direction cannot spoil the axis."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = ResNet((16, 32, 48), (1, 1, 1), "patch", "group")
        self.head = nn.Linear(48 * 4 * 4, 4)

    def forward(self, crops: Tensor) -> Tensor:
        return self.head(self.backbone(scaled(crops)).flatten(1))

    def turns(self, squares: Tensor) -> tuple[Tensor, Tensor]:
        """[N] radians, clockwise from upright, and whether each may as well be half a turn out."""
        told = self(upright(squares, torch.zeros(len(squares), device=squares.device), _TURNER_SIZE))
        axes = torch.atan2(told[:, 1], told[:, 0]) / 2
        along = axes.cos() * told[:, 2] + axes.sin() * told[:, 3]
        return axes + math.pi * (along < 0), along.abs() < _SURE_FROM

    def loss(self, squares: Tensor, turns: Tensor) -> Tensor:
        """Each is shown at a new angle."""
        left = 2 * math.pi * torch.rand_like(turns)
        wanted = torch.stack([(2 * left).cos(), (2 * left).sin(), left.cos(), left.sin()], dim=1)
        return functional.mse_loss(self(upright(squares, turns - left, _TURNER_SIZE, wobble=0.05)), wanted)
