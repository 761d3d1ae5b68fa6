"""What regression, diffusion and flow share: an observation encoder, and a network over the action chunk."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from actuo.batch import Batch, Shapes
from actuo.errors import ActuoError
from actuo.models.base import Model
from actuo.models.continuation import Committed, show
from actuo.nn.chunk_transformer import ChunkTransformer
from actuo.nn.encoders import ObservationEncoder, VisionConfig
from actuo.nn.mlp import ChunkMLP
from actuo.nn.pointing import PointingEncoder, pointing_errors
from actuo.nn.siglip_encoder import SiglipEncoder
from actuo.nn.unet import ChunkUNet

NetworkKind = Literal["mlp", "unet", "transformer"]

# Steps past an episode's end cannot go untrained: sampling would fill them with nonsense, which the network
# then reads while it works on the real steps. A small weight lets any demonstration that goes on prevail.
_REST_WEIGHT = 0.1
_LABELLER_WIDTH = 128
_UNSCALED_PREFIX = 32  # Numbers in the committed steps, up to which they are shown at full size.


@dataclass(frozen=True)
class NetworkConfig:
    kind: NetworkKind
    width: int  # For the U-Net, that of its first stage; each later one doubles it.
    depth: int  # Blocks, stages or layers.
    level_width: int = 128  # Of the U-Net's embedding of the noise level.
    heads: int = 4  # These two are the transformer's.
    dropout: float = 0.0
    widths: tuple[int, ...] = ()  # The rest are the U-Net's: its stages, where they do not double,
    kernel: int = 5
    groups: int = 8
    gains: bool = True  # and whether FiLM scales as well as shifts.

    def __post_init__(self) -> None:
        if not (0 < self.width <= 8192 and 0 < self.depth <= 64):
            raise ActuoError(f"A network's width must be from 1 to 8192, and its depth from 1 to 64: {self}.")
        if self.kind != "unet":
            return
        sizes = (*self.stage_widths, self.level_width, self.kernel, self.groups)
        if len(self.stage_widths) > 10 or not all(0 < size <= 1 << 15 for size in sizes):
            raise ActuoError(f"A U-Net has at most 10 stages, and sizes from 1 to 32,768: {self}.")
        remainders = [self.stage_widths[0] % 8, *(width % self.groups for width in self.stage_widths)]
        if self.kernel % 2 == 0 or self.level_width % 2 or any(remainders):
            raise ActuoError(f"A U-Net needs an odd kernel, an even level width, and whole groups: {self}.")

    @property
    def stage_widths(self) -> tuple[int, ...]:
        return self.widths or tuple(self.width << stage for stage in range(self.depth))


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
    max_committed: int = 0  # Training shows up to so many first steps clean, and at most half the chunk.
    rarity: int = 2  # The greater, the fewer of them it shows.
    discount: float = 1.0  # In the loss, each step of a chunk counts this much against the one before.

    def __post_init__(self) -> None:
        most = self.most_sampling_steps
        if not 1 <= self.sampling_steps <= most:
            raise ActuoError(f"Sampling steps must be from 1 to {most}, not {self.sampling_steps}.")
        if not 0 <= self.temperature <= 2:
            raise ActuoError(f"The temperature must be from 0 to 2, not {self.temperature}.")

    @property
    def most_sampling_steps(self) -> int:
        return 100


@dataclass(frozen=True)
class Targets:
    """A batch ready for a loss, with each sample repeated once per noise draw."""

    context: Tensor  # [N, T, width]
    actions: Tensor  # [N, H, A]
    action_mask: Tensor  # bool [N, A]
    step_mask: Tensor  # bool [N, H]
    terms: dict[str, Tensor]  # Of the loss, from the observation alone.

    def mean(self, errors: Tensor, committed: Committed | None = None) -> Tensor:
        return chunk_mean(errors, self.action_mask, self.step_mask, committed)


def chunk_targets(batch: Batch) -> Tensor:
    """[B, H, A]. Whatever the padding held is dropped: past an episode's end, the target is to rest."""
    actions = batch.actions.where(batch.step_mask[..., None], batch.rest[:, None])
    return actions.where(batch.observation.action_mask[:, None], 0)


def label_loss(predicted: Tensor, labels: Tensor, mask: Tensor) -> Tensor:
    """The mean absolute error of [B, labels], over those that each robot has."""
    return (predicted.float() - labels).abs().where(mask, 0).sum() / mask.sum().clamp(min=1)


def pointing_loss(logits: Tensor, batch: Batch) -> Tensor:
    """Of heatmaps [B, C, h, w], over the cameras that show the target."""
    shown = batch.point_mask
    assert batch.points is not None
    assert shown is not None
    return pointing_errors(logits, batch.points).where(shown, 0).sum() / shown.sum().clamp(min=1)


def for_draws(tensor: Tensor, draws: int) -> Tensor:
    """The whole batch once for each draw of noise."""
    return tensor if draws == 1 else torch.cat([tensor] * draws)


def discounted(errors: Tensor, discount: float, committed: Committed | None) -> Tensor:
    """[N, H, A]. The first free steps run, and their errors would drown in those of the harder later ones."""
    if discount == 1:
        return errors
    settled = 0 if committed is None else committed.mask.sum(1, keepdim=True)
    steps = torch.arange(errors.shape[1], device=errors.device)
    return errors * (discount ** (steps - settled).clamp(min=0) / (discount**steps).mean())[..., None]


def chunk_mean(errors: Tensor, action_mask: Tensor, step_mask: Tensor, committed: Committed | None) -> Tensor:
    """Of [N, H, A], but for committed steps. Samples count alike, however many dimensions each robot has."""
    per_step = errors.where(action_mask[:, None], 0).sum(dim=2) / action_mask.sum(1, keepdim=True)
    weights = step_weights(step_mask)
    if committed is not None:
        per_step = per_step * ~committed.mask
    # Committed steps count as no error, so that the divisor is known from the batch alone.
    return (per_step * weights).sum() / weights.sum()


def step_weights(step_mask: Tensor) -> Tensor:
    return torch.where(step_mask, 1.0, _REST_WEIGHT)


class ChunkModel(Model):
    def __init__(self, config: ChunkConfig, shapes: Shapes) -> None:
        super().__init__(config, shapes)
        vision = config.vision
        kind = SiglipEncoder if vision.siglip else PointingEncoder if vision.points else ObservationEncoder
        self.encoder = kind(vision, shapes)
        shown = (self.max_committed or 0) * (shapes.action + 1)
        self.network = _build_network(config.network, shapes, self.encoder.width + shown)
        self.labeller = None
        if shapes.labels:
            self.labeller = nn.Sequential(
                nn.Linear(self.encoder.width, _LABELLER_WIDTH),
                nn.SiLU(),
                nn.Linear(_LABELLER_WIDTH, shapes.labels),
            )

    def predict(
        self,
        chunk: Tensor,
        levels: Tensor,
        context: Tensor,
        action_mask: Tensor,
        committed: Committed | None = None,
    ) -> Tensor:
        """The network's float32 output [B, H, A] for a noisy chunk [B, H, A].

        `levels` run from 0 (clean) to 1 (noise): [B, H] gives each step its own, [B, 1] one for all.
        """
        chunk, levels = show(committed, chunk, levels)
        chunk = chunk * action_mask[:, None]
        if most := self.max_committed:
            # Beside the observation too: a small network is slow to learn which of a chunk's steps to trust.
            steps = functional.pad(chunk[:, :most], (0, 1), value=1)
            steps = steps * (0 if committed is None else committed.mask[:, :most, None])
            # A wide prefix would drown a small state.
            steps = steps * min(1, (_UNSCALED_PREFIX / (most * self.shapes.action)) ** 0.5)
            context = torch.cat([context, steps.flatten(1)[:, None].expand(-1, context.shape[1], -1)], dim=2)
        return self.network(chunk, levels, context).float()

    def draw_committed(self, actions: Tensor) -> Committed | None:
        """A wide chunk's steps give so much away that, shown as often, they would slow learning to see."""
        rarity = 8 if self.config.predicts_clean else self.config.rarity
        return Committed.draw(actions, self.max_committed, rarity)

    def targets(self, batch: Batch, draws: int = 1) -> Targets:
        context, terms = self._encode(batch)
        tensors = (context, chunk_targets(batch), batch.observation.action_mask, batch.step_mask)
        repeated, actions, action_mask, step_mask = (for_draws(tensor, draws) for tensor in tensors)
        return Targets(repeated, actions, action_mask, step_mask, terms | self._label_terms(context, batch))

    def loss_sizes(self, batch: Batch) -> dict[str, Tensor]:
        sizes = dict.fromkeys(("action", "flow", "noise"), step_weights(batch.step_mask).sum())
        masks = {"labels": batch.label_mask, "points": batch.point_mask}
        return sizes | {name: mask.sum() for name, mask in masks.items() if mask is not None}

    def _encode(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        if not isinstance(self.encoder, PointingEncoder) or batch.points is None:
            return self.encoder(batch.observation), {}
        context, logits = self.encoder.look(batch.observation)
        return context, {"points": pointing_loss(logits, batch)}

    def _label_terms(self, context: Tensor, batch: Batch) -> dict[str, Tensor]:
        """Asking for labels, such as where the target is, teaches the encoder sooner than actions do."""
        if self.labeller is None or batch.labels is None or batch.label_mask is None:
            return {}
        return {"labels": label_loss(self.labeller(context[:, -1]), batch.labels, batch.label_mask)}


def _build_network(config: NetworkConfig, shapes: Shapes, context: int) -> nn.Module:
    action, horizon, history = shapes.action, shapes.horizon, shapes.history
    width, depth = config.width, config.depth
    match config.kind:
        case "mlp":
            return ChunkMLP(action, horizon, history * context, width, depth)
        case "unet":
            layout = (config.stage_widths, config.level_width, config.kernel, config.groups, config.gains)
            return ChunkUNet(action, history * context, *layout)
        case "transformer":
            return ChunkTransformer(
                action, horizon, history, context, width, depth, config.heads, config.dropout
            )
