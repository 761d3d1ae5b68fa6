"""The operations of `plain`, rearranged for inference on a CPU. They use the same weights, and copy none.

MKL first repacks a float32 product's second matrix, which with few rows takes longer than the sums. So here
the weights come first, and are read once, where they lie.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from actuo.kernels.plain import Activation, Operations

_LARGE = 1 << 18  # Weights. A smaller matrix stays in a cache, where any way is as quick.
_FEW_ROWS = 16  # Fewer are quicker to multiply if stored row by row, and more if column by column.
_BANDS = 16


class HostOperations(Operations):
    def product(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """The result may be stored column by column."""
        if not _gains(weight):
            return super().product(inputs, weight, bias)
        rows = inputs.flatten(0, -2)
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


def activating(values: Tensor, activation: Activation) -> Callable[[], object]:
    """A call that changes `values` in place."""
    if activation == "gelu":
        return partial(torch.ops.aten.gelu_.default, values, approximate="tanh")
    return partial(functional.silu, values, inplace=True)


def multiplying(weight: Tensor, vector: Tensor, out: Tensor) -> Callable[[], object]:
    """A call that writes `weight` [outputs, inputs] times `vector` into `out`."""
    if not _gains(weight) or len(weight) % _BANDS:
        return partial(torch.mv, weight, vector, out=out)
    # As a batch of bands, which all threads share. On AMD's processors, MKL gives a lone vector to one.
    bands = weight.unflatten(0, (_BANDS, -1)).mT
    return partial(torch.bmm, vector.expand(_BANDS, 1, -1), bands, out=out.view(_BANDS, 1, -1))


def _gains(weight: Tensor) -> bool:
    """Products in bf16 go to another library, oneDNN, for which no gain has been measured."""
    return weight.numel() >= _LARGE and weight.dtype == torch.float32
