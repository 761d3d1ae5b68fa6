"""π0.5 (arXiv 2504.16054): a vision-language backbone, and an expert that gives actions by flow matching.

The expert and an answer's tokens each follow the prefix in a pass of their own, so neither sees the other.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from actuo.batch import Batch, Observation, Shapes
from actuo.errors import ActuoError
from actuo.models.chunk import chunk_mean, chunk_targets, discounted, for_draws, step_weights
from actuo.models.continuation import Committed
from actuo.models.flow import flow_levels, integrate
from actuo.models.vla import Vla, VlaConfig, map_memory
from actuo.nn.expert import ActionExpert
from actuo.nn.transformer import Layout, Memory, TransformerConfig


@dataclass(frozen=True)
class Pi05Config(VlaConfig):
    expert: TransformerConfig | None  # Without one, it gives its actions as FAST tokens.
    sampling_steps: int = 10
    temperature: float = 1.0
    max_committed: int = 0
    draws: int = 1  # Noise samples per training observation, which share the cost of its prefix.
    flow_weight: float = 1.0  # The paper's α.
    insulated: bool = False  # Whether the expert's gradient stops at the backbone's keys and values.
    # Whether the expert sees zeros in the dimensions that a robot lacks. The released weights see noise.
    masks_padding: bool = False
    # Whether it gives the clean chunk, from which the velocity follows. A narrow expert learns that sooner.
    predicts_clean: bool = False
    # Each step of a chunk counts this much against the one before. The first steps are those that run, and
    # their errors would otherwise drown in those of the later ones, which are harder to foresee.
    discount: float = 1.0

    def __post_init__(self) -> None:
        if not (1 <= self.sampling_steps <= 100 and 0 <= self.temperature <= 2):
            raise ActuoError("Sampling steps must be from 1 to 100, and the temperature from 0 to 2.")
        if not (1 <= self.draws <= 64 and self.max_committed >= 0):
            raise ActuoError("Noise draws must be from 1 to 64, and committed steps from 0 up.")
        shared = ("depth", "key_heads", "head_size")
        if self.expert and any(getattr(self.expert, n) != getattr(self.backbone.language, n) for n in shared):
            raise ActuoError("The expert needs the backbone's depth, key heads and head size.")


class Pi05(Vla):
    Config = Pi05Config
    config: Pi05Config
    step_modulations: Tensor | None

    def __init__(self, config: Pi05Config, shapes: Shapes) -> None:
        super().__init__(config, shapes)
        self.register_buffer("step_modulations", None, persistent=False)

    def add_heads(self) -> None:
        super().add_heads()
        if self.config.expert is not None:
            self.expert = ActionExpert(self.config.expert, self.shapes.action)

    @property
    def decodes_actions(self) -> bool:
        return self.config.expert is None

    @property
    def max_committed(self) -> int | None:
        return None if self.decodes_actions else super().max_committed

    def precompute(self) -> None:
        if not self.decodes_actions:
            self.step_modulations = self._step_modulations()

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        terms, prefix = self.backbone_terms(batch)
        if not self.decodes_actions:
            flow = self._flow_loss(batch, prefix.detached() if self.config.insulated else prefix)
            terms["flow"] = self.config.flow_weight * flow
        return terms

    def loss_sizes(self, batch: Batch) -> dict[str, Tensor]:
        flow = {} if self.decodes_actions else {"flow": step_weights(batch.step_mask).sum()}
        return super().loss_sizes(batch) | flow

    def sample(self, observation: Observation, noise: Tensor) -> Tensor:
        chunk = noise[:, 0] * self.config.temperature
        layout = self.expert.transformer.layout(chunk, memory=self.read_prefix(observation))
        table = self._step_modulations() if self.step_modulations is None else self.step_modulations
        (committed, guide), levels = self.continuation(observation), flow_levels(self.config.sampling_steps)

        def velocity(chunk: Tensor, step: int) -> Tensor:
            noisy, clean = table[:, step : step + 1], table[:, -1:]
            output = self._predict(chunk, observation.action_mask, layout, noisy, clean, committed)
            return (chunk - output) / levels[step] if self.config.predicts_clean else output

        return integrate(velocity, chunk, len(levels), guide)

    def _flow_loss(self, batch: Batch, prefix: Memory) -> Tensor:
        drawn = partial(for_draws, draws=self.config.draws)
        actions, action_mask = drawn(chunk_targets(batch)), drawn(batch.observation.action_mask)
        noise = torch.randn_like(actions)
        levels = 0.001 + 0.999 * torch.rand(len(actions), device=actions.device) ** (1 / 1.5)  # Beta(1.5, 1)
        committed = Committed.draw(actions, self.max_committed)
        modulations = self.expert.modulations(torch.cat([levels, levels.new_zeros(1)]))
        layout = self.expert.transformer.layout(actions, memory=map_memory(prefix, drawn))
        noisy = actions.lerp(noise, levels[:, None, None])
        output = self._predict(
            noisy, action_mask, layout, modulations[:, :-1], modulations[:, -1:], committed
        )
        errors = (output - (actions if self.config.predicts_clean else noise - actions)).square()
        errors = discounted(errors, self.config.discount, committed)
        return chunk_mean(errors, action_mask, drawn(batch.step_mask), committed)

    def _predict(
        self,
        chunk: Tensor,
        action_mask: Tensor,
        layout: Layout,
        noisy: Tensor,
        clean: Tensor,
        committed: Committed | None,
    ) -> Tensor:
        """`noisy` are the modulations [norms, B or 1, width] of the chunk's level, and `clean` of level 0."""
        if self.config.masks_padding:
            chunk = chunk * action_mask[:, None]
        if committed is None:
            return self.expert(chunk, layout, noisy[:, :, None])
        settled = committed.mask[..., None]
        modulations = clean[:, :, None].where(settled, noisy[:, :, None])
        return self.expert(committed.actions.where(settled, chunk), layout, modulations)

    def _step_modulations(self) -> Tensor:
        """Those of each sampling step, then of level 0."""
        levels = [*flow_levels(self.config.sampling_steps), 0.0]
        return self.expert.modulations(torch.tensor(levels, device=self.expert.input.weight.device))
