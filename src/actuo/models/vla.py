"""What RT-2 and π0.5 share: a vision-language backbone that learns to answer in tokens."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from actuo.batch import Batch, Exchange, Observation, Shapes
from actuo.kernels.plain import KeysValues
from actuo.models.base import Model
from actuo.models.chunk import label_loss, pointing_loss
from actuo.nn import augment
from actuo.nn.backbone import Backbone, BackboneConfig
from actuo.nn.token_loss import token_loss
from actuo.nn.transformer import Memory


@dataclass(frozen=True)
class Augmentation:
    crop: float = 1.0  # The share of a frame's side that training keeps.
    degrees: float = 0.0  # How far it turns the frame,
    jitter: float = 0.0  # and changes brightness and contrast.

    def apply(self, frames: Tensor, movable: bool) -> Tensor:
        """To one camera's [B, P, P, 3]."""
        pixels = frames.float()
        if movable and (self.crop < 1 or self.degrees):
            pixels = augment.warp(pixels, self.crop, self.degrees)
        return augment.jitter(pixels[:, None], self.jitter)[:, 0] if self.jitter else pixels


@dataclass(frozen=True)
class VlaConfig:
    backbone: BackboneConfig
    augmentation: Augmentation = field(default=Augmentation(), kw_only=True)


class Vla(Model):
    """An observation's `prompt` holds token ids plus 1, so that 0 is padding."""

    config: VlaConfig

    def __init__(self, config: VlaConfig, shapes: Shapes) -> None:
        super().__init__(config, shapes)
        self.backbone = Backbone(config.backbone)
        self.add_heads()

    def add_heads(self) -> None:
        """Makes all that is not the backbone, at random."""
        width, labels = self.config.backbone.language.width, self.shapes.labels
        self.labeller = nn.Linear(width, labels) if labels else None

    def trim(self, observation: Observation) -> Observation:
        """A masked camera takes no position, so leaving it out changes nothing, unless it has a pointer."""
        if self.config.backbone.pointers:
            return observation
        return observation.through(observation.camera_mask.any(dim=0).nonzero()[:, 0].tolist())

    def read_prefix(self, observation: Observation, movable: bool = True) -> Memory:
        """The cameras' newest frames, then the prompt. Training moves the frames, if they are `movable`."""
        return self.backbone.read(
            self._frames(observation, movable), observation.camera_mask, observation.prompt
        )

    def backbone_terms(self, batch: Batch) -> tuple[dict[str, Tensor], Memory]:
        """All of the loss that the backbone has by itself, and the prefix of the batch's observation."""
        terms, seen, prompt = {}, batch.observation, batch.observation.prompt
        frames = self._frames(seen, movable=not self.config.backbone.pointers)
        prefix, logits = self.backbone.read_and_point(frames, seen.camera_mask, prompt)
        if logits is not None and batch.points is not None:
            terms["points"] = pointing_loss(logits, batch)
        if batch.tokens is not None:
            terms["tokens"] = self._token_loss(prefix, prompt, batch.tokens)
        if self.labeller is not None and batch.labels is not None and batch.label_mask is not None:
            hidden = self.backbone.predict(prefix, prompt, prompt[:, :1])[:, 0]
            terms["labels"] = label_loss(self.labeller(hidden), batch.labels, batch.label_mask)
        terms |= {name: self._answer_loss(exchange) for name, exchange in batch.exchanges.items()}
        return terms, prefix

    def loss_sizes(self, batch: Batch) -> dict[str, Tensor]:
        counted = {"tokens": batch.tokens, "labels": batch.label_mask}
        counted |= {"points": batch.point_mask} if self.config.backbone.pointers else {}
        counted |= {name: exchange.answer for name, exchange in batch.exchanges.items()}
        return {name: real.count_nonzero() for name, real in counted.items() if real is not None}

    def _frames(self, observation: Observation, movable: bool) -> Tensor:
        images, changes = observation.images[:, -1], self.config.augmentation
        if not (self.training and images.numel() and changes != Augmentation()):
            return images
        return torch.stack([changes.apply(frames, movable) for frames in images.unbind(1)], dim=1)

    def _answer_loss(self, exchange: Exchange) -> Tensor:
        prefix = self.read_prefix(exchange.observation, movable=False)  # The answer may say where things are.
        return self._token_loss(prefix, exchange.observation.prompt, exchange.answer)

    def _token_loss(self, prefix: Memory, prompt: Tensor, answer: Tensor) -> Tensor:
        if answer.is_cpu and 0 < len(rows := answer[:, 0].nonzero()[:, 0]) < len(answer):
            # Rows with no answer add nothing. A GPU would have to wait to leave them out.
            prefix = map_memory(prefix, lambda tensor: tensor[rows])
            prompt, answer = prompt[rows], answer[rows]
        return token_loss(self.backbone.predict(prefix, prompt, answer), self.backbone.rows(), answer)


def map_memory(memory: Memory, change: Callable[[Tensor], Tensor]) -> Memory:
    return Memory([KeysValues(*map(change, layer)) for layer in memory.layers], change(memory.real))
