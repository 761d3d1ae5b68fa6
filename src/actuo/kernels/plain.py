"""Each operation in plain torch. This is what trains, what runs on a CPU, and the fused form's reference.

Shapes use B batch, T tokens or steps, P earlier tokens, W width, D the size of a head. Matrices may be stored
in bf16; sums, norms and rotations are in float32 all the same.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

Activation = Literal["gelu", "silu"]  # GELU is the tanh form.
Convolution = nn.Conv1d | nn.ConvTranspose1d
PLAIN_ONLY = ContextVar("plain_only", default=False)


class Stream(NamedTuple):
    """The residual stream total + gate·branch, left unsummed so that the next norm can do it in passing."""

    total: Tensor  # float32 [B, T, W]
    branch: Tensor | None = None  # From `project` or `feed_forward`.
    gate: Tensor | None = None  # [B, 1 or T, W]


class KeysValues(NamedTuple):
    keys: Tensor  # [B, T, key heads, D], already rotated
    values: Tensor


@dataclass(frozen=True)
class Normalisation:
    eps: float
    centred: bool  # Layer norm, and not RMS norm.
    offset: float  # Added to the gain.


class Operations:
    def prepare(self, layer: nn.Module) -> None:
        """Lays out the weights of one of a module's `matrices` as these operations read them."""

    def product(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """[..., inputs] by `weight` [outputs, inputs], both of one type."""
        return functional.linear(inputs, weight, bias)

    def linear(self, inputs: Tensor, layer: nn.Module) -> Tensor:
        return layer(_for(layer, inputs))

    def project(self, inputs: Tensor, layer: nn.Linear) -> Tensor:
        """A linear layer whose output is only ever a `Stream`'s branch."""
        return self.linear(inputs, layer)

    def exact(self, inputs: Tensor, layer: nn.Linear) -> Tensor:
        """A small layer with a bias, whose weights stay in float32."""
        return layer(inputs.float()).float()

    def add_norm(
        self,
        stream: Stream,
        gain: Tensor,
        shift: Tensor | None,
        kind: Normalisation,
        reader: nn.Linear | None,
    ) -> tuple[Tensor, Tensor]:
        """The stream's sum, and its norm. `gain` and `shift` are [W], or [B, 1 or T, W].

        Given the `reader` that alone takes the norm, in `heads` or `feed_forward`, it may be in any form.
        """
        total = stream.total
        if stream.branch is not None:
            total = total + (stream.branch if stream.gate is None else stream.gate * stream.branch)
        norm = functional.layer_norm if kind.centred else functional.rms_norm
        gain = gain.float() + kind.offset if kind.offset else gain.float()
        if gain.ndim == 1 and kind.centred:
            return total, functional.layer_norm(total, gain.shape, gain, shift, kind.eps)
        normed = norm(total, total.shape[-1:], eps=kind.eps) * gain
        return total, normed if shift is None else normed + shift

    def heads(self, inputs: Tensor, layer: nn.Linear, size: int, rotated: int, rope: Tensor | None) -> Tensor:
        """[B, T, W] to [B, T, heads, size], the first `rotated` heads turned by `rope`.

        `rope` is [B, T, size]: the cosines, then the sines. Each angle turns a number of a head's first half
        with its partner in the second.
        """
        heads = self.linear(inputs, layer).unflatten(-1, (-1, size))
        if rope is None:
            return heads
        cosine, sine = rope[:, :, None].chunk(2, dim=-1)
        first, second = heads[:, :, :rotated].chunk(2, dim=-1)
        turned = torch.cat([first * cosine - second * sine, second * cosine + first * sine], dim=-1)
        return torch.cat([turned.to(heads.dtype), heads[:, :, rotated:]], dim=2)

    def attend(
        self, queries: Tensor, own: KeysValues, earlier: KeysValues | None, real: Tensor | None, causal: bool
    ) -> Tensor:
        """Queries [B, T, heads, D] to [B, T, heads·D]. `real` is bool [B, P + T]: the keys that count.

        With `causal`, a query sees all earlier keys, but of its own only those up to itself.
        """
        keys, values = (
            own if earlier is None else (torch.cat(pair, dim=1) for pair in zip(earlier, own, strict=True))
        )
        length = queries.shape[1]
        # Heads that share their keys become more rows of one head, so that no key is copied.
        rows = queries.unflatten(2, (keys.shape[2], -1)).permute(0, 2, 3, 1, 4)
        visible = None if real is None else real[:, None, None]
        if causal and length > 1:
            allowed = keys.new_ones(length, keys.shape[1], dtype=torch.bool).tril(keys.shape[1] - length)
            allowed = allowed.repeat(rows.shape[2], 1)
            visible = allowed if visible is None else visible & allowed
        mixed = self._mix(rows.flatten(2, 3), keys.transpose(1, 2), values.transpose(1, 2), visible)
        return mixed.unflatten(2, (-1, length)).permute(0, 3, 1, 2, 4).flatten(2)

    def _mix(self, queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor | None) -> Tensor:
        return functional.scaled_dot_product_attention(queries, keys, values, visible)

    def feed_forward(self, inputs: Tensor, up: nn.Linear, down: nn.Linear, activation: Activation) -> Tensor:
        """A branch. If `up` is twice as wide as `down` takes, its first half gates its second."""
        hidden = self.linear(inputs, up)
        if up.out_features == down.in_features:
            return self.project(_activate(hidden, activation), down)
        gate, value = hidden.chunk(2, dim=-1)
        return self.project(_activate(gate, activation) * value, down)

    def convolve(self, inputs: Tensor, layer: Convolution) -> Tensor:
        """[B, T, channels] along T. As a matrix product, which at such lengths is the faster way."""
        taps, stride, padding = geometry_of(layer)
        inputs = _for(layer, inputs)
        if isinstance(layer, nn.Conv1d):
            windows = functional.pad(inputs, (0, 0, padding, padding)).unfold(1, taps, stride)
            weight = layer.weight
            if not weight.is_contiguous():  # It is stored for the fused kernel; reading it so spares a copy.
                windows, weight = windows.transpose(2, 3), weight.transpose(1, 2)
            return self.product(windows.flatten(2), weight.flatten(1), layer.bias)
        # Each step gives `taps` outputs, whose second half overlaps the next step's first.
        assert taps == 2 * stride
        assert layer.bias is not None
        spread = (inputs @ layer.weight.flatten(1)).unflatten(2, (-1, 2, stride)).permute(3, 0, 1, 4, 2)
        first, second = spread.flatten(2, 3)
        whole = functional.pad(first, (0, 0, 0, stride)) + functional.pad(second, (0, 0, stride, 0))
        return whole[:, padding : whole.shape[1] - padding] + layer.bias

    def convolve_norm(
        self, inputs: Tensor, layer: nn.Conv1d, norm: nn.GroupNorm, gain: Tensor | None, shift: Tensor | None
    ) -> Tensor:
        """gain·mish(norm(convolution)) + shift, where those two are [B, 1 or T, channels]."""
        features = functional.mish(norm(self.convolve(inputs, layer).float().transpose(1, 2))).transpose(1, 2)
        features = features if gain is None else features * gain
        return features if shift is None else features + shift


class Fusable(nn.Module):
    """A module that works through `operations`, which the engine may swap for fused ones."""

    operations = Operations()

    def matrices(self) -> Iterable[nn.Module]:
        """The layers that it only uses through `operations`, and whose weights may therefore be bf16."""
        return ()


@contextmanager
def plain_only() -> Iterator[None]:
    """Within it, and in this thread alone, fused operations give way to their twins."""
    token = PLAIN_ONLY.set(True)
    try:
        yield
    finally:
        PLAIN_ONLY.reset(token)


def use_operations(network: nn.Module, operations: Operations) -> None:
    for module in (module for module in network.modules() if isinstance(module, Fusable)):
        module.operations = operations
        for layer in module.matrices():
            operations.prepare(layer)


def matrices_of(network: nn.Module) -> list[nn.Module]:
    return [
        layer for module in network.modules() if isinstance(module, Fusable) for layer in module.matrices()
    ]


def geometry_of(layer: Convolution) -> tuple[int, int, int]:
    """Its taps, stride and padding."""
    return layer.kernel_size[0], layer.stride[0], int(layer.padding[0])


def _for(layer: nn.Module, inputs: Tensor) -> Tensor:
    autocast = inputs.device.type != "meta" and torch.is_autocast_enabled(inputs.device.type)
    return inputs if autocast else inputs.to(next(layer.parameters()).dtype)


def _activate(values: Tensor, activation: Activation) -> Tensor:
    return functional.gelu(values, approximate="tanh") if activation == "gelu" else functional.silu(values)
