"""A CPU without bf16 instructions takes six times as long over bf16 matrices as over float32 ones."""

import torch
from torch.nn import functional


class QuickBf16(torch.overrides.TorchFunctionMode):
    """Runs such linear layers as bf16 hardware does: exact products, a float32 sum, and one rounding."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if (
            function is functional.linear
            and args[0].is_cpu
            and args[0].dtype == args[1].dtype == torch.bfloat16
        ):
            return function(*(given if given is None else given.float() for given in args)).bfloat16()
        return function(*args, **kwargs or {})
