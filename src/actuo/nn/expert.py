"""π0.5's action expert: a small transformer over a noisy chunk, which reads the backbone's memory."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from actuo.kernels.plain import Fusable
from actuo.nn.transformer import Layout, Transformer, TransformerConfig

GEMMA_300M = TransformerConfig(1024, 18, 4096, heads=8, key_heads=1, head_size=256, norm="adaptive")
_PERIODS = (0.004, 4.0)  # Of the time's sinusoids.


class ActionExpert(Fusable):
    def __init__(self, config: TransformerConfig, action: int) -> None:
        super().__init__()
        width = config.width
        self.input = nn.Linear(action, width)
        self.time_in = nn.Linear(width, width)
        self.time_out = nn.Linear(width, width)
        # For every norm in turn: each block's two, then the last. Zero, so that blocks start as the identity.
        self.modulation = nn.Linear(width, (2 * config.depth + 1) * 3 * width)
        nn.init.zeros_(self.modulation.weight)
        nn.init.zeros_(self.modulation.bias)
        self.transformer = Transformer(config)
        self.output = nn.Linear(width, action)

    def modulations(self, levels: Tensor) -> Tensor:
        """All that depends on the time alone: `levels` [N], where 1 is noise, to [norms, N, 3·width]."""
        width = self.time_in.in_features
        # In float64, since the fastest sinusoid turns 250 times. MPS has none.
        exact = torch.float32 if levels.device.type == "mps" else torch.float64
        periods = torch.linspace(
            math.log(_PERIODS[0]), math.log(_PERIODS[1]), width // 2, dtype=exact, device=levels.device
        ).exp()
        angles = levels[:, None] * (2 * math.pi / periods)
        time = torch.cat([angles.sin(), angles.cos()], dim=-1).float()
        time = functional.silu(self.time_out(functional.silu(self.time_in(time))))
        return self.modulation(time).float().unflatten(1, (-1, 3 * width)).transpose(0, 1)

    def forward(self, chunk: Tensor, layout: Layout, modulations: Tensor) -> Tensor:
        """The velocity [B, H, A] of a noisy chunk. `modulations` are [norms, B or 1, H or 1, 3·width]."""
        hidden = self.transformer(self.operations.exact(chunk, self.input), layout, modulations)[0]
        return self.operations.exact(hidden, self.output)
