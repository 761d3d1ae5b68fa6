"""The one transformer. Gemma, Llama, SigLIP and the action expert differ only in its configuration.

A pass can attend to the `Memory` of earlier ones. Since earlier tokens never see later ones, running a prefix
first equals joint attention, and training, sampling and decoding all take this same path.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from actuo.batch import pad_length
from actuo.errors import ActuoError
from actuo.kernels.plain import Activation, Fusable, KeysValues, Normalisation, Stream


@dataclass(frozen=True)
class TransformerConfig:
    width: int
    depth: int
    mlp: int
    heads: int
    key_heads: int
    head_size: int
    # layer: layer norm. rms: RMS norm. gemma: the same with a gain of 1 + weight. adaptive: RMS norm whose
    # scale, shift and residual gate come from outside.
    norm: Literal["layer", "rms", "gemma", "adaptive"] = "gemma"
    activation: Activation = "gelu"
    gated: bool = True
    bias: bool = False
    rope_base: float | None = 10_000.0
    eps: float = 1e-6

    def __post_init__(self) -> None:
        sizes = (self.width, self.mlp, self.heads, self.key_heads, self.head_size)
        if not (0 < self.depth <= 256 and all(0 < size <= 1 << 17 for size in sizes)):
            raise ActuoError(
                f"A transformer's depth must be from 1 to 256, and its sizes to 131,072: {self}."
            )
        if self.heads % self.key_heads or self.head_size % 2:
            raise ActuoError(
                f"A transformer needs an even head size, and as many heads per key head: {self}."
            )


@dataclass(frozen=True)
class Memory:
    """The keys and values of tokens that have been read."""

    layers: list[KeysValues]
    real: Tensor  # bool [B, P]: false for padding, and for room not yet written.

    def detached(self) -> "Memory":
        return Memory([KeysValues(keys.detach(), values.detach()) for keys, values in self.layers], self.real)

    def with_room(self, tokens: int) -> "Memory":
        """A copy that `write` can add so many tokens to, with no change of shape or address."""
        length = self.real.shape[1] + tokens
        layers = [KeysValues(pad_length(k, length), pad_length(v, length)) for k, v in self.layers]
        return Memory(layers, pad_length(self.real, length))

    def write(self, later: "Memory", slots: Tensor) -> None:
        """Puts the T tokens of `later` at `slots`, int64 [T]."""
        for ours, theirs in zip(self.layers, later.layers, strict=True):
            ours.keys.index_copy_(1, slots, theirs.keys)
            ours.values.index_copy_(1, slots, theirs.values)
        self.real.index_copy_(1, slots, later.real)


@dataclass(frozen=True)
class Layout:
    """Where T tokens stand and what they may see. Passes over the same places can share one."""

    real: Tensor  # bool [B, T]
    keys: Tensor | None  # bool [B, P + T]: the keys that count; None if all do.
    causal: bool
    rope: Tensor | None  # [B, T, head size]
    memory: Memory | None


class Norm(Fusable):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.kind = Normalisation(
            config.eps, config.norm == "layer", float(config.norm in ("gemma", "adaptive"))
        )
        start = torch.full((config.width,), 1 - self.kind.offset)
        self.weight = None if config.norm == "adaptive" else nn.Parameter(start)
        self.bias = nn.Parameter(torch.zeros(config.width)) if self.kind.centred else None

    def forward(
        self, stream: Stream, modulation: Tensor | None, reader: nn.Linear | None = None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """The stream's sum, its norm, and the gate of the branch that follows."""
        gain, shift, gate = (
            (self.weight, self.bias, None) if modulation is None else modulation.chunk(3, dim=-1)
        )
        assert gain is not None
        return *self.operations.add_norm(stream, gain, shift, self.kind, reader), gate


class Block(Fusable):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.config = config
        width, size, bias = config.width, config.head_size, config.bias
        self.attention_norm = Norm(config)
        self.qkv = nn.Linear(width, (config.heads + 2 * config.key_heads) * size, bias)  # In that order.
        self.mix = nn.Linear(config.heads * size, width, bias)
        self.mlp_norm = Norm(config)
        self.up = nn.Linear(width, (1 + config.gated) * config.mlp, bias)  # The gate's rows come first.
        self.down = nn.Linear(config.mlp, width, bias)

    def matrices(self) -> Iterable[nn.Module]:
        return self.qkv, self.mix, self.up, self.down

    def forward(
        self,
        stream: Stream,
        rope: Tensor | None,
        earlier: KeysValues | None,
        keys: Tensor | None,
        causal: bool,
        modulations: tuple[Tensor | None, ...],
        keys_only: bool,
    ) -> tuple[Stream, KeysValues]:
        config, operations = self.config, self.operations
        total, normed, gate = self.attention_norm(stream, modulations[0], self.qkv)
        heads = operations.heads(normed, self.qkv, config.head_size, config.heads + config.key_heads, rope)
        queries, own_keys, own_values = heads.split([config.heads, config.key_heads, config.key_heads], dim=2)
        own = KeysValues(own_keys, own_values)
        if keys_only:
            return Stream(total), own
        branch = operations.project(operations.attend(queries, own, earlier, keys, causal), self.mix)
        total, normed, gate = self.mlp_norm(Stream(total, branch, gate), modulations[1], self.up)
        return Stream(
            total, operations.feed_forward(normed, self.up, self.down, config.activation), gate
        ), own


class Transformer(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.config = config
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.depth))
        self.norm = Norm(config)

    def layout(
        self, tokens: Tensor, real: Tensor | None = None, causal: bool = False, memory: Memory | None = None
    ) -> Layout:
        """For `tokens` [B, T, ...] that follow `memory`. Positions count real tokens only."""
        keys = real
        if real is None:
            real = torch.ones(tokens.shape[:2], dtype=torch.bool, device=tokens.device)
        if memory is not None:
            keys = torch.cat([memory.real, real], dim=1)
        if self.config.rope_base is None:
            return Layout(real, keys, causal, None, memory)
        positions = (real if keys is None else keys).cumsum(1)[:, -real.shape[1] :, None] - 1
        size = self.config.head_size
        exponents = torch.arange(0, size, 2, device=tokens.device, dtype=torch.float32) / size
        angles = positions * (1 / self.config.rope_base**exponents)
        return Layout(real, keys, causal, torch.cat([angles.cos(), angles.sin()], dim=-1), memory)

    def forward(
        self, tokens: Tensor, layout: Layout, modulations: Tensor | None = None, keys_only: bool = False
    ) -> tuple[Tensor, Memory]:
        """[B, T, width] to the same after the last norm, and the memory of these tokens alone.

        Adaptive norms take `modulations` [2·depth + 1, B, 1 or T, 3·width]: scale, shift and gate for each.
        `keys_only` skips all that the memory does not depend on, and leaves the first result meaningless.
        """
        depth = self.config.depth
        each = (None,) * (2 * depth + 1) if modulations is None else modulations.unbind()
        stream, layers = Stream(tokens.float()), []
        for number, block in enumerate(self.blocks):
            earlier = layout.memory.layers[number] if layout.memory else None
            stream, own = block(
                *(stream, layout.rope, earlier, layout.keys, layout.causal),
                each[2 * number : 2 * number + 2],
                keys_only and number == depth - 1,
            )
            layers.append(own)
        return stream.total if keys_only else self.norm(stream, each[-1])[1], Memory(layers, layout.real)
