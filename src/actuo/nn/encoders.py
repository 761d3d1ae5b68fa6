"""Turns an observation into one feature vector per frame of its history."""

import math
from dataclasses import dataclass
from operator import mul

import numpy as np
import torch
from torch import Tensor, nn

from actuo.batch import CONTROL_MODES, MAX_EMBODIMENTS, Observation, Shapes
from actuo.errors import ActuoError
from actuo.nn import augment
from actuo.nn.resnet import Norm, ResNet, Stem
from actuo.nn.siglip import SiglipConfig

TEXT_WIDTH = 64
_TAG_WIDTH = 16


@dataclass(frozen=True)
class VisionConfig:
    widths: tuple[int, ...] = (24, 48, 96)  # Channels of each ResNet stage.
    blocks: int = 1  # Per stage.
    stem: Stem = "patch"
    norm: Norm = "group"
    keypoints: int = 32
    crop: float = 1.0  # The share of a frame's side that the network sees.
    shift: float = 1 / 24  # How far training moves that window, as a share of the side.
    jitter: float = 0.2  # How far training changes brightness and contrast.
    depths: tuple[int, ...] = ()  # In place of `blocks`, where stages differ.
    bottleneck: bool = False
    window: tuple[float, ...] = ()  # In place of `crop`: top, left, height and width, as shares of the frame.
    siglip: SiglipConfig | None = None  # Pretrained towers, in place of the ResNets and the encoder of bytes.
    points: bool = False  # Each camera learns from its `box` to point at the target. See nn/pointing.py.
    expects: bool = False  # With `points`: the state says roughly where in each picture the target is.

    def __post_init__(self) -> None:
        depths = self.stage_depths
        if not (0 < len(depths) == len(self.widths) <= 8 and all(0 < depth <= 64 for depth in depths)):
            raise ActuoError(f"A ResNet needs from 1 to 8 stages, each of 1 to 64 blocks: {self}.")
        if not all(0 < size <= 8192 for size in (*self.widths, self.keypoints)):
            raise ActuoError(f"A ResNet's widths and keypoints must be from 1 to 8192: {self}.")
        if len(self.window) not in (0, 4) or not all(0 <= share <= 1 for share in (self.crop, *self.window)):
            raise ActuoError(f"A crop is one share from 0 to 1, and a window four: {self}.")
        if self.points and (self.crop != 1 or self.shift or self.window or self.siglip):
            raise ActuoError("To point at boxes, a ResNet must see whole frames that are not moved.")

    @property
    def stage_depths(self) -> tuple[int, ...]:
        return self.depths or (self.blocks,) * len(self.widths)

    def window_of(self, height: int, width: int) -> tuple[int, int, int, int]:
        """Top, left, height and width, in pixels."""
        if self.window:
            top, left, rows, columns = (round(x) for x in map(mul, self.window, (height, width) * 2))
            return top, left, rows, columns
        rows, columns = round(self.crop * height), round(self.crop * width)
        return (height - rows) // 2, (width - columns) // 2, rows, columns

    @property
    def smallest_image(self) -> int:
        """In pixels. Below it the heatmaps shrink towards one cell, whose position says nothing."""
        return math.ceil(2 * 2 ** (len(self.widths) + 1) / self.crop)


class CameraEncoder(nn.Module):
    """A ResNet, then spatial softmax: each keypoint is the expected position under one channel's softmax."""

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, config: VisionConfig, instruction: bool) -> None:
        super().__init__()
        self.config = config
        self.width = 2 * config.keypoints
        self.backbone = ResNet(
            config.widths, config.stage_depths, config.stem, config.norm, config.bottleneck
        )
        self.heatmaps = nn.Conv2d(config.widths[-1], config.keypoints, 1)
        self.output = nn.Linear(self.width, self.width)
        self.film = nn.Linear(TEXT_WIDTH, 2 * sum(config.widths)) if instruction else None
        if self.film is not None:  # At first the instruction leaves pretrained features as they are.
            nn.init.zeros_(self.film.weight)
            nn.init.zeros_(self.film.bias)
        # ImageNet's, as pretrained weights expect. In NumPy, as arithmetic on the meta device starts slowly.
        self.register_buffer("pixel_mean", torch.tensor(255 * np.array([0.485, 0.456, 0.406], np.float32)))
        self.register_buffer("pixel_std", torch.tensor(255 * np.array([0.229, 0.224, 0.225], np.float32)))

    def forward(self, frames: Tensor, text: Tensor | None) -> Tensor:
        """[B, T, H, W, 3] in 0-255 and text features [B, width] to [B, T, width]."""
        keypoints = spatial_softmax(self.heatmaps(self.feature_maps(frames, text)))
        return self.output(keypoints.flatten(1)).relu().unflatten(0, frames.shape[:2])

    def feature_maps(self, frames: Tensor, text: Tensor | None) -> Tensor:
        """[B × T, the last stage's width, h, w]"""
        config, (history, *size) = self.config, frames.shape[1:4]
        shift = round(config.shift * min(size)) if self.training else 0
        pixels = augment.crop(frames, config.window_of(*size), shift).to(torch.float32, copy=True)
        if self.training and config.jitter:
            pixels = augment.jitter(pixels, config.jitter)
        # By whole rows: broadcasting over an axis of three is several times slower.
        mean, std = (values.repeat(pixels.shape[3]) for values in (self.pixel_mean, self.pixel_std))
        images = pixels.flatten(3).sub_(mean).div_(std).view(-1, *pixels.shape[2:]).permute(0, 3, 1, 2)
        film: tuple[Tensor, ...] = ()
        if self.film is not None:
            film = self.film(text).repeat_interleave(history, 0).split([2 * w for w in config.widths], dim=1)
        return self.backbone(images, film)


def spatial_softmax(heatmaps: Tensor) -> Tensor:
    """[N, K, h, w] to [N, K, 2]: x and y in [-1, 1]. In float32, since bf16 would blur the positions."""
    weights = heatmaps.float().flatten(2).softmax(dim=-1).view(heatmaps.shape)
    ys, xs = (torch.linspace(-1, 1, side, device=heatmaps.device) for side in heatmaps.shape[2:])
    return torch.stack([(weights.sum(2) * xs).sum(-1), (weights.sum(3) * ys).sum(-1)], dim=-1)


class TextEncoder(nn.Module):
    """Convolutions over bytes, each output reading 25 of them, then the maximum along the text."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(257, 16, padding_idx=0)
        self.words = nn.Conv1d(16, TEXT_WIDTH, 7, padding="same")
        self.phrases = nn.Conv1d(TEXT_WIDTH, TEXT_WIDTH, 7, padding="same", dilation=3)

    def forward(self, tokens: Tensor) -> Tensor:
        """[B, length] to [B, width]. Padding has no effect."""
        real = (tokens > 0)[:, None]
        words = self.words(self.embedding(tokens).transpose(1, 2) * real).relu() * real
        return ((words + self.phrases(words).relu()) * real).amax(dim=-1)


class ObservationEncoder(nn.Module):
    def __init__(self, vision: VisionConfig, shapes: Shapes) -> None:
        super().__init__()
        self.cameras = nn.ModuleList(CameraEncoder(vision, shapes.instruction) for _ in range(shapes.cameras))
        self.text: nn.Module | None = TextEncoder() if shapes.instruction else None
        tag_counts = (MAX_EMBODIMENTS, len(CONTROL_MODES)) if shapes.tagged else ()
        self.tags = nn.ModuleList(nn.Embedding(count, _TAG_WIDTH) for count in tag_counts)
        self._camera_width = 2 * vision.keypoints
        self.width = shapes.state + shapes.cameras * self._camera_width
        self.width += shapes.instruction * TEXT_WIDTH + len(tag_counts) * _TAG_WIDTH

    def forward(self, observation: Observation) -> Tensor:
        """[B, T, width]. Masked features and cameras are zero, whatever they held."""
        text = None if self.text is None else self.text(observation.prompt)
        seen = [self._see_present(observation, slot, text) for slot in range(len(self.cameras))]
        return self._join(observation, seen, text)

    def _see(self, slot: int, frames: Tensor, text: Tensor | None) -> Tensor:
        return self.cameras[slot](frames, text)

    def _see_present(self, observation: Observation, slot: int, text: Tensor | None) -> Tensor:
        """On a CPU, only for the samples that have this camera. A GPU would have to wait to find them."""
        frames, present = observation.images[:, :, slot], observation.camera_mask[:, slot]
        if not present.is_cpu or present.all():
            return self._see(slot, frames, text)
        seen, rows = torch.zeros(*frames.shape[:2], self._camera_width), present.nonzero()[:, 0]
        if self.training and not len(rows):  # Every weight must get a gradient, if only of zero.
            rows = rows.new_zeros(1)
        if len(rows):
            seen[rows] = self._see(slot, frames[rows], None if text is None else text[rows]).float()
        return seen

    def _join(self, observation: Observation, seen: list[Tensor], text: Tensor | None) -> Tensor:
        features = [observation.state.where(observation.state_mask[:, None], 0)]
        features += [view * observation.camera_mask[:, slot, None, None] for slot, view in enumerate(seen)]
        timeless = [table(observation.tags[:, column]) for column, table in enumerate(self.tags)]
        timeless += [] if text is None else [text]
        features += [vector[:, None].expand(-1, observation.state.shape[1], -1) for vector in timeless]
        return torch.cat(features, dim=-1)
