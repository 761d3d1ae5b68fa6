"""The operations of `plain`, rearranged for inference on a CPU.

A library first repacks a product's second matrix, which with few rows takes longer than the sums. So float32
weights come first here, and are read where they lie. Those in bf16 are packed once, into a copy.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from actuo.devices import has_bf16
from actuo.kernels.plain import Activation, Operations

_LARGE = 1 << 18  # Weights. A smaller matrix stays in a cache, where any way is as quick.
_FEW_ROWS = 16  # Fewer are quicker to multiply if stored row by row, and more if column by column.
_BANDS = 16
_PACKED_ROWS = 64  # With more, packing is a small part of a product's time.
_PACKED_BYTES = 1 << 30  # The most that the copies may add to a model's memory.


class HostOperations(Operations):
    def __init__(self) -> None:
        # Each large bf16 matrix by its address and size, with its copy once a product has needed one.
        self._packed: dict[tuple[int, int], Tensor | None] = {}
        self._room = _PACKED_BYTES

    def prepare(self, layer: nn.Module) -> None:
        weight = layer.get_parameter("weight")
        if weight.numel() >= _LARGE and weight.dtype == torch.bfloat16 and has_bf16(weight.device):
            self._packed[weight.data_ptr(), weight.numel()] = None

    def product(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """The result may be stored column by column."""
        rows = inputs.flatten(0, -2)
        if (packed := self._packed_for(rows, weight)) is not None:
            return _by_packed(inputs.contiguous(), packed, bias)
        if not _is_large_float32(weight):
            return super().product(inputs, weight, bias)
        columns = rows.contiguous().T if len(rows) < _FEW_ROWS else rows.T.contiguous()
        outputs = weight @ columns if bias is None else torch.addmm(bias[:, None], weight, columns)
        return outputs.T.unflatten(0, inputs.shape[:-1])

    def linear(self, inputs: Tensor, layer: nn.Module) -> Tensor:
        if not isinstance(layer, nn.Linear):
            return super().linear(inputs, layer)
        return self.product(inputs.to(layer.weight.dtype), layer.weight, layer.bias)

    def heads(self, inputs: Tensor, layer: nn.Linear, size: int, rotated: int, rope: Tensor | None) -> Tensor:
        return super().heads(inputs, layer, size, rotated, rope).contiguous()  # As fused attention needs.

    def feed_forward(self, inputs: Tensor, up: nn.Linear, down: nn.Linear, activation: Activation) -> Tensor:
        if torch.is_grad_enabled():
            return super().feed_forward(inputs, up, down, activation)
        gate, *value = self.linear(inputs, up).split(down.in_features, dim=-1)
        activating(gate, activation)()
        return self.linear(gate.mul_(*value) if value else gate, down)

    def multiplying(self, weight: Tensor, vector: Tensor, out: Tensor) -> Callable[[], object]:
        """A call that writes `weight` [outputs, inputs] times `vector` into `out`."""
        row, out_row = vector[None], out[None]
        if (packed := self._packed_for(row, weight)) is not None:
            return lambda: out_row.copy_(_by_packed(row, packed, None))
        if not _is_large_float32(weight) or len(weight) % _BANDS:
            return partial(torch.mm, row, weight.T, out=out_row)
        # As a batch of bands, which all threads share. On AMD's processors, MKL gives a lone vector to one.
        bands = weight.unflatten(0, (_BANDS, -1)).mT
        return partial(torch.bmm, vector.expand(_BANDS, 1, -1), bands, out=out.view(_BANDS, 1, -1))

    def _packed_for(self, rows: Tensor, weight: Tensor) -> Tensor | None:
        key = weight.data_ptr(), weight.numel()
        if key not in self._packed or len(rows) > _PACKED_ROWS or rows.requires_grad:
            return None
        if self._packed[key] is None and weight.nbytes <= self._room:
            self._room -= weight.nbytes
            self._packed[key] = torch.ops.mkldnn._reorder_linear_weight(weight, len(rows))
        return self._packed[key]


def activating(values: Tensor, activation: Activation) -> Callable[[], object]:
    """A call that changes `values` in place."""
    if activation == "gelu":
        return partial(torch.ops.aten.gelu_.default, values, approximate="tanh")
    return partial(functional.silu, values, inplace=True)


def _by_packed(inputs: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(inputs, packed, bias, "none", [], "")


def _is_large_float32(weight: Tensor) -> bool:
    return weight.numel() >= _LARGE and weight.dtype == torch.float32
