"""What regression, diffusion and flow share: an observation encoder, and a network over the action chunk."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from actuo.batch import Batch, Shapes
from actuo.errors import ActuoError
from actuo.models.base import Model
from actuo.nn.chunk_transformer import ChunkTransformer
from actuo.nn.encoders import ObservationEncoder, VisionConfig
from actuo.nn.mlp import ChunkMLP
from actuo.nn.unet import ChunkUNet

NetworkKind = Literal["mlp", "unet", "transformer"]

# Steps past an episode's end cannot go untrained: sampling would fill them with nonsense, which the network
# then reads while it works on the real steps. A small weight lets any demonstration that goes on prevail.
_REST_WEIGHT = 0.1


@dataclass(frozen=True)
class NetworkConfig:
    kind: NetworkKind
    width: int  # For the U-Net, that of its first stage; each later one doubles it.
    depth: int  # Blocks, stages or layers.
    level_width: int = 128  # Of the U-Net's embedding of the noise level.
    heads: int = 4  # These two are the transformer's.
    dropout: float = 0.0

    def __post_init__(self) -> None:
        if not (0 < self.width <= 8192 and 0 < self.depth <= 64):
            raise ActuoError(f"A network's width must be from 1 to 8192, and its depth from 1 to 64: {self}.")


@dataclass(frozen=True)
class ChunkConfig:
    network: NetworkConfig
    vision: VisionConfig


@dataclass(frozen=True)
class GenerativeConfig(ChunkConfig):
    sampling_steps: int = 10
    temperature: float = 1.0  # Scales the starting noise. Below 1, samples keep closer to the modes.
    draws: int = 1  # Noise samples per training observation, which share the cost of encoding its images.
    # To predict noise, a network must pass every number of the chunk through, and one narrower than the chunk
    # leaves noise in its samples. The clean chunk has far fewer degrees of freedom, so it gives that.
    predicts_clean: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.sampling_steps <= 100:
            raise ActuoError(f"Sampling steps must be from 1 to 100, not {self.sampling_steps}.")
        if not 0 <= self.temperature <= 2:
            raise ActuoError(f"The temperature must be from 0 to 2, not {self.temperature}.")


@dataclass(frozen=True)
class Targets:
    """A batch ready for a loss, with each sample repeated once per noise draw."""

    context: Tensor  # [N, T, width]
    actions: Tensor  # [N, H, A]
    action_mask: Tensor  # bool [N, A]
    step_mask: Tensor  # bool [N, H]

    def mean(self, errors: Tensor) -> Tensor:
        """Of [N, H, A]. Each sample counts alike, however many dimensions its robot has."""
        per_step = errors.where(self.action_mask[:, None], 0).sum(dim=2) / self.action_mask.sum(
            1, keepdim=True
        )
        weights = torch.where(self.step_mask, 1.0, _REST_WEIGHT)
        return (per_step * weights).sum() / weights.sum()


class ChunkModel(Model):
    def __init__(self, config: ChunkConfig, shapes: Shapes) -> None:
        super().__init__(config, shapes)
        self.encoder = ObservationEncoder(config.vision, shapes)
        self.network = _build_network(config.network, shapes, self.encoder.width)

    def predict(self, chunk: Tensor, levels: Tensor, context: Tensor, action_mask: Tensor) -> Tensor:
        """The network's float32 output [B, H, A] for a noisy chunk [B, H, A].

        `levels` run from 0 (clean) to 1 (noise): [B, H] gives each step its own, [B, 1] one for all.
        """
        return self.network(chunk * action_mask[:, None], levels, context).float()

    def targets(self, batch: Batch, draws: int = 1) -> Targets:
        """Whatever the padding held is dropped: past an episode's end, the target is to rest."""
        actions = batch.actions.where(batch.step_mask[..., None], batch.rest[:, None])
        action_mask = batch.observation.action_mask
        tensors = (self.encoder(batch.observation), actions.where(action_mask[:, None], 0))
        return Targets(*(_repeat(tensor, draws) for tensor in (*tensors, action_mask, batch.step_mask)))


def _repeat(tensor: Tensor, times: int) -> Tensor:
    return tensor if times == 1 else torch.cat([tensor] * times)


def _build_network(config: NetworkConfig, shapes: Shapes, context: int) -> nn.Module:
    action, horizon, history = shapes.action, shapes.horizon, shapes.history
    width, depth = config.width, config.depth
    match config.kind:
        case "mlp":
            return ChunkMLP(action, horizon, history * context, width, depth)
        case "unet":
            widths = tuple(width << stage for stage in range(depth))
            return ChunkUNet(action, history * context, widths, config.level_width)
        case "transformer":
            return ChunkTransformer(
                action, horizon, history, context, width, depth, config.heads, config.dropout
            )
