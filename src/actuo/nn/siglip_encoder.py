"""SigLIP's pretrained towers, in place of the compact models' ResNets and their encoder of bytes."""

import torch
from torch import Tensor, nn

from actuo.batch import Shapes, pad_length
from actuo.nn import augment
from actuo.nn.encoders import TEXT_WIDTH, ObservationEncoder, VisionConfig, spatial_softmax
from actuo.nn.siglip import SiglipConfig, TextTower
from actuo.nn.vit import Vit

TOWERS = ("vision_tower", "text_tower")  # The names of the pretrained parts.
_HIDDEN = 128


class SiglipEncoder(ObservationEncoder):
    """All cameras share the one tower. An observation's `prompt` holds SigLIP's token ids plus 1."""

    def __init__(self, vision: VisionConfig, shapes: Shapes) -> None:
        super().__init__(vision, shapes)
        assert vision.siglip is not None
        self._config, width = vision, vision.siglip.vision.transformer.width
        self.vision_tower = Vit(vision.siglip.vision)
        self.cameras = nn.ModuleList(
            _Keypoints(width, vision.keypoints, shapes.instruction) for _ in range(shapes.cameras)
        )
        if shapes.instruction:
            self.text = _Text(vision.siglip)

    def _see(self, slot: int, frames: Tensor, text: Tensor | None) -> Tensor:
        if self.training:
            side = frames.shape[2]
            frames = augment.crop(frames, (0, 0, side, side), round(self._config.shift * side))
            frames = augment.jitter(frames.float(), self._config.jitter)
        patches = self.vision_tower(frames.flatten(0, 1)).unflatten(0, frames.shape[:2])
        return super()._see(slot, patches, text)


class _Keypoints(nn.Module):
    """Where things are among the patches. The instruction says which things, by scaling their features."""

    def __init__(self, width: int, keypoints: int, instruction: bool) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, _HIDDEN)
        self.film = nn.Linear(TEXT_WIDTH, 2 * _HIDDEN) if instruction else None
        self.heatmaps = nn.Linear(_HIDDEN, keypoints)
        self.output = nn.Linear(2 * keypoints, 2 * keypoints)

    def forward(self, patches: Tensor, text: Tensor | None) -> Tensor:
        features, side = self.hidden(patches), round(patches.shape[2] ** 0.5)
        if self.film is not None:
            gain, shift = self.film(text)[:, None, None].chunk(2, dim=-1)
            features = torch.addcmul(shift, features, 1 + gain)
        heatmaps = self.heatmaps(features.relu()).flatten(0, 1).transpose(1, 2).unflatten(2, (side, side))
        return self.output(spatial_softmax(heatmaps).flatten(1)).relu().unflatten(0, patches.shape[:2])


class _Text(nn.Module):
    def __init__(self, config: SiglipConfig) -> None:
        super().__init__()
        self.text_tower = TextTower(config)
        self.output = nn.Linear(config.vision.transformer.width, TEXT_WIDTH)

    def forward(self, prompt: Tensor) -> Tensor:
        length = len(self.text_tower.positions)
        ids = (pad_length(prompt[:, :length], length) - 1).clamp(min=0)
        if ids.is_cpu:  # A batch repeats its instructions. A GPU would have to wait to find that out.
            ids, places = ids.unique(dim=0, return_inverse=True)
            return self.output(self.text_tower(ids))[places]
        return self.output(self.text_tower(ids))
