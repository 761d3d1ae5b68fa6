"""A ResNet, under the names that timm and torchvision give their weights."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

Norm = Literal["group", "frozen"]
Stem = Literal["patch", "classic"]

_NARROWING = 4  # Of a bottleneck's inner layers.


class FrozenBatchNorm(nn.Module):
    """Batch norm that keeps its pretrained statistics, so that no output depends on the rest of the batch."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))

    def forward(self, features: Tensor) -> Tensor:
        return functional.batch_norm(features, self.running_mean, self.running_var, self.weight, self.bias)


def _norm(kind: Norm, channels: int) -> nn.Module:
    return FrozenBatchNorm(channels) if kind == "frozen" else nn.GroupNorm(max(1, channels // 16), channels)


def _shortcut(inputs: int, outputs: int, stride: int, norm: Norm) -> nn.Module:
    if stride == 1 and inputs == outputs:
        return nn.Identity()
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), _norm(norm, outputs))


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, norm: Norm) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = _norm(norm, outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = _norm(norm, outputs)
        self.downsample = _shortcut(inputs, outputs, stride, norm)

    def forward(self, features: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu()))
        return (branch + self.downsample(features)).relu()


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, norm: Norm) -> None:
        super().__init__()
        narrow = outputs // _NARROWING
        self.conv1 = nn.Conv2d(inputs, narrow, 1, bias=False)
        self.bn1 = _norm(norm, narrow)
        self.conv2 = nn.Conv2d(narrow, narrow, 3, stride, 1, bias=False)
        self.bn2 = _norm(norm, narrow)
        self.conv3 = nn.Conv2d(narrow, outputs, 1, bias=False)
        self.bn3 = _norm(norm, outputs)
        self.downsample = _shortcut(inputs, outputs, stride, norm)

    def forward(self, features: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu())).relu()
        return (self.bn3(self.conv3(branch)) + self.downsample(features)).relu()


class ResNet(nn.Module):
    """The stem divides the resolution by 4, and each stage after the first by 2 more."""

    def __init__(
        self,
        widths: tuple[int, ...],
        depths: tuple[int, ...],
        stem: Stem,
        norm: Norm,
        bottleneck: bool = False,
    ) -> None:
        """`widths` are the channels that each stage gives, and `depths` its blocks."""
        super().__init__()
        block, inputs = (Bottleneck, widths[0] // _NARROWING) if bottleneck else (BasicBlock, widths[0])
        classic = stem == "classic"
        kernel, stride, padding = (7, 2, 3) if classic else (4, 4, 0)
        self.conv1 = nn.Conv2d(3, inputs, kernel, stride, padding, bias=False)
        self.bn1 = _norm(norm, inputs)
        self.pool = nn.MaxPool2d(3, 2, 1) if classic else nn.Identity()
        self.stage_names = [f"layer{number + 1}" for number in range(len(widths))]
        for number, (outputs, depth) in enumerate(zip(widths, depths, strict=True)):
            first = block(inputs, outputs, 2 if number else 1, norm)
            rest = [block(outputs, outputs, 1, norm) for _ in range(depth - 1)]
            self.add_module(self.stage_names[number], nn.Sequential(first, *rest))
            inputs = outputs

    def forward(self, images: Tensor, film: tuple[Tensor, ...] = ()) -> Tensor:
        """[N, 3, H, W] to [N, last width, h, w]. `film` has a gain and a shift, [N, 2 × width], per stage."""
        features = self.pool(self.bn1(self.conv1(images)).relu())
        for number, name in enumerate(self.stage_names):
            features = self.get_submodule(name)(features)
            if film:
                gain, shift = film[number][..., None, None].chunk(2, dim=1)
                features = torch.addcmul(shift, features, 1 + gain)
        return features
