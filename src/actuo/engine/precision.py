"""Which of a model's weights are stored in which type."""

from typing import Literal, get_args

import torch
from torch import Tensor

from actuo.devices import has_bf16
from actuo.errors import ActuoError
from actuo.kernels.plain import matrices_of
from actuo.models import Model

Precision = Literal["auto", "float32", "bf16", "fp8"]

_MIN_BF16_WEIGHTS = 10_000_000  # Fewer fit in a cache, so rounding them would buy no time.


def choose_precision(model: Model, device: torch.device, wanted: Precision, fused: bool) -> Precision:
    if wanted not in get_args(Precision):
        raise ActuoError(f"The precision must be one of {', '.join(get_args(Precision))}, not {wanted!r}.")
    if wanted == "fp8" and not (
        fused and device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 9)
    ):
        raise ActuoError("fp8 needs the fused kernels, on an NVIDIA GPU from Ada or Hopper on. Use bf16.")
    if wanted != "auto":
        return wanted
    large = sum(weight.numel() for weight in _matrix_weights(model)) >= _MIN_BF16_WEIGHTS
    return "bf16" if large and has_bf16(device) else "float32"


def place(model: Model, device: torch.device, precision: Precision) -> Model:
    """Moves `model`, one tensor at a time. Only large matrices are ever rounded; the rest is float32."""
    rounded = set() if precision == "float32" else set(_matrix_weights(model))
    for weight in model.parameters():
        weight.data = weight.data.to(device).to(torch.bfloat16 if weight in rounded else torch.float32)
    return model.to(device)


def _matrix_weights(model: Model) -> list[Tensor]:
    return [weight for layer in matrices_of(model) for weight in layer.parameters()]
