"""π0.5 (arXiv 2504.16054): a vision-language backbone, and an expert that gives actions by flow matching."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from actuo.batch import Batch, Observation, Shapes
from actuo.models.base import Model
from actuo.models.chunk import chunk_mean, chunk_targets
from actuo.models.continuation import Committed
from actuo.models.flow import flow_levels, integrate
from actuo.nn.backbone import Backbone, BackboneConfig
from actuo.nn.expert import ActionExpert
from actuo.nn.transformer import Layout, Memory, TransformerConfig


@dataclass(frozen=True)
class Pi05Config:
    backbone: BackboneConfig
    expert: TransformerConfig
    sampling_steps: int = 10
    temperature: float = 1.0
    max_committed: int = 0


class Pi05(Model):
    """An observation's `prompt` holds token ids plus 1, so that 0 is padding."""

    Config = Pi05Config
    config: Pi05Config
    step_modulations: Tensor | None

    def __init__(self, config: Pi05Config, shapes: Shapes) -> None:
        super().__init__(config, shapes)
        self.backbone = Backbone(config.backbone)
        self.expert = ActionExpert(config.expert, shapes.action)
        self.register_buffer("step_modulations", None, persistent=False)

    def precompute(self) -> None:
        self.step_modulations = self._step_modulations()

    def trim(self, observation: Observation) -> Observation:
        """A masked camera takes no position, so leaving it out changes nothing."""
        used = observation.camera_mask.any(dim=0)
        if used.all():
            return observation
        return replace(
            observation, images=observation.images[:, :, used], camera_mask=observation.camera_mask[:, used]
        )

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        actions = chunk_targets(batch)
        noise = torch.randn_like(actions)
        levels = 0.001 + 0.999 * torch.rand(len(actions), device=actions.device) ** (1 / 1.5)  # Beta(1.5, 1)
        committed = Committed.draw(actions, self.max_committed)
        modulations = self.expert.modulations(torch.cat([levels, levels.new_zeros(1)]))
        layout = self.expert.transformer.layout(actions, memory=self.read_prefix(batch.observation))
        noisy = actions.lerp(noise, levels[:, None, None])
        velocity = self._velocity(noisy, layout, modulations[:, :-1], modulations[:, -1:], committed)
        errors = (velocity - (noise - actions)).square()
        return {"flow": chunk_mean(errors, batch.observation.action_mask, batch.step_mask, committed)}

    def sample(self, observation: Observation, noise: Tensor) -> Tensor:
        chunk = noise[:, 0] * self.config.temperature
        layout = self.expert.transformer.layout(chunk, memory=self.read_prefix(observation))
        table = self._step_modulations() if self.step_modulations is None else self.step_modulations
        committed, guide = self.continuation(observation)

        def velocity(chunk: Tensor, step: int) -> Tensor:
            return self._velocity(chunk, layout, table[:, step : step + 1], table[:, -1:], committed)

        return integrate(velocity, chunk, self.config.sampling_steps, guide)

    def read_prefix(self, observation: Observation) -> Memory:
        """The cameras' newest frames, then the prompt, attending to each other both ways."""
        seen = self.backbone.see(observation.images[:, -1].flatten(0, 1))
        text = self.backbone.embed((observation.prompt - 1).clamp(min=0))
        tokens = torch.cat([seen.reshape(len(text), -1, text.shape[2]), text], dim=1)
        cameras = observation.camera_mask[..., None].expand(-1, -1, seen.shape[1]).flatten(1)
        language = self.backbone.language
        layout = language.layout(tokens, torch.cat([cameras, observation.prompt > 0], dim=1))
        return language(tokens, layout, keys_only=True)[1]

    def _velocity(
        self, chunk: Tensor, layout: Layout, noisy: Tensor, clean: Tensor, committed: Committed | None
    ) -> Tensor:
        """`noisy` are the modulations [norms, B or 1, width] of the chunk's level, and `clean` of level 0."""
        if committed is None:
            return self.expert(chunk, layout, noisy[:, :, None])
        settled = committed.mask[..., None]
        modulations = clean[:, :, None].where(settled, noisy[:, :, None])
        return self.expert(committed.actions.where(settled, chunk), layout, modulations)

    def _step_modulations(self) -> Tensor:
        """Those of each sampling step, then of level 0."""
        levels = [*flow_levels(self.config.sampling_steps), 0.0]
        return self.expert.modulations(torch.tensor(levels, device=self.expert.input.weight.device))
