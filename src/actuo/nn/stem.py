"""How a backbone that learns from scratch sees: convolutions in place of a ViT's plain patches.

Attention alone takes very long to connect a word with what it names, and meanwhile learns to act blindly. So,
as in RT-1, the prompt's words modulate the convolutions, and each camera learns from its boxes to point.
"""

import torch
from torch import Tensor, nn

from actuo.nn.resnet import ResNet

_KEYPOINTS = 16
_TARGET_GAIN = 4.0  # Two numbers would else be lost among the rest.


class Stem(nn.Module):
    """The stages of a ResNet, then one convolution that halves the resolution once more."""

    def __init__(self, widths: tuple[int, ...], words: int) -> None:
        super().__init__()
        *stages, last = widths
        self.resnet = ResNet(tuple(stages), (1,) * len(stages), "patch", "group")
        self.film = nn.Parameter(torch.zeros(2 * sum(stages), words))
        self.patches = nn.Conv2d(stages[-1], last, 3, 2, 1)
        self._sizes = [2 * width for width in stages]

    def forward(self, pixels: Tensor, words: Tensor | None) -> tuple[Tensor, Tensor]:
        """[N, P, P, 3] and [N, words] to patches [N, p, p, width], and the finer maps [N, width, 2p, 2p]."""
        film = () if words is None else (words @ self.film.T).split(self._sizes, dim=1)
        maps = self.resnet(pixels.permute(0, 3, 1, 2), film)
        return self.patches(maps).relu().permute(0, 2, 3, 1), maps


class Pointers(nn.Module):
    """A camera's first keypoint is the target. The features under it tell how it lies."""

    def __init__(self, cameras: int, features: int, width: int) -> None:
        super().__init__()
        self.heatmaps = nn.Conv2d(features, _KEYPOINTS, 1)
        found = 2 * _KEYPOINTS + features
        self.outputs = nn.Parameter(torch.randn(cameras, found, width) * found**-0.5)

    def forward(self, maps: Tensor, cameras: int) -> tuple[Tensor, Tensor]:
        """[B × C, features, h, w] to what each camera found [B, C, width], and its logits [B, C, h, w]."""
        heatmaps = self.heatmaps(maps).float()
        weights = heatmaps.flatten(2).softmax(dim=-1)
        under = (maps.flatten(2) * weights[:, :1]).sum(dim=-1)
        places = (weights[..., None] * _places(maps.shape[2], maps.device)).sum(dim=2)  # In float32.
        found = torch.cat([_TARGET_GAIN * places[:, 0], places[:, 1:].flatten(1), under], dim=1)
        embedded = torch.einsum("bcf,cfw->bcw", found.unflatten(0, (-1, cameras)), self.outputs[:cameras])
        return embedded, heatmaps[:, 0].unflatten(0, (-1, cameras))


def smooth_positions(grid: int, width: int) -> Tensor:
    """[grid², width]: random mixes of x and y, from which attending to a patch tells where it is."""
    if torch.get_default_device().type == "meta":  # Arithmetic there would import torch's compiler.
        return torch.empty(grid**2, width)
    return (_places(grid) @ torch.randn(2, width) + 2 * torch.pi * torch.rand(width)).sin()


def _places(grid: int, device: torch.device | None = None) -> Tensor:
    """[grid², 2] from -1 to 1, row by row."""
    steps = torch.linspace(-1, 1, grid, device=device)
    return torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=-1).flatten(0, 1)
