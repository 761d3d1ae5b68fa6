"""Picks the device, and the precision that suits it."""

import torch

from actuo.errors import ActuoError


def pick_device(name: str | None = None) -> torch.device:
    """`name`, such as `cpu` or `cuda:1`; by default CUDA, then Apple's MPS, then the CPU."""
    available = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    name = {None: available[0], "cuda": "cuda:0"}.get(name, name)
    if name not in available:
        raise ActuoError(f"There is no device {name!r} here. Choose from {', '.join(available)}.")
    return torch.device(name)


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware computes in bf16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
