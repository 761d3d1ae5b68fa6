"""Low-rank adaptation (arXiv 2106.09685): a frozen matrix W acts as W + up·down, and only those two train.

W is never changed. The merged matrix is worked out afresh whenever it is asked for, so there is no step that
could be taken twice.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

_FACTORS = ("lora_base", "lora_up", "lora_down")


class Adapter(nn.Module):
    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        rows, columns = weight.shape
        self.lora_base = nn.Parameter(weight, requires_grad=False)
        # Zero, so that training starts from the pretrained function.
        self.lora_up = nn.Parameter(torch.zeros(rows, rank, device=weight.device))
        self.lora_down = nn.Parameter(torch.randn(rank, columns, device=weight.device) * columns**-0.5)

    @property
    def weight(self) -> Tensor:
        """For code that reads a whole table, as logits do. Calling the layer is far cheaper."""
        base = self.lora_base
        return torch.addmm(base, self.lora_up.to(base.dtype), self.lora_down.to(base.dtype))


class AdaptedLinear(Adapter):
    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__(layer.weight.detach(), rank)
        self.in_features, self.out_features, self.bias = layer.in_features, layer.out_features, layer.bias

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = functional.linear(inputs, self.lora_base, self.bias)
        return outputs + functional.linear(functional.linear(inputs, self.lora_down), self.lora_up)


class AdaptedEmbedding(Adapter):
    def __init__(self, layer: nn.Embedding, rank: int) -> None:
        super().__init__(layer.weight.detach(), rank)

    def forward(self, ids: Tensor) -> Tensor:
        change = functional.embedding(ids, self.lora_up) @ self.lora_down
        return functional.embedding(ids, self.lora_base).float() + change


def merged_names(state: Mapping[str, Tensor]) -> dict[str, list[str]]:
    """Each tensor of the model without adapters, and the entries of `state` that `merge` makes it from."""
    sources = {}
    for name in state:
        layer, _, kind = name.rpartition(".")
        if kind in _FACTORS:
            sources[f"{layer}.weight"] = [f"{layer}.{factor}" for factor in _FACTORS]
        else:
            sources[name] = [name]
    return sources


def merge(base: Tensor, *factors: Tensor) -> Tensor:
    """In float32, whatever the base is stored in: bf16 would round small changes away."""
    return torch.addmm(base.float(), *factors) if factors else base
