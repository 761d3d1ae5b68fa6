"""Picks the device, and the precision that suits it."""

import ctypes
import platform

import torch

from actuo.errors import ActuoError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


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


def keep_freed_memory() -> None:
    """For the rest of this process. glibc would hand a step's activations back, and fault them in anew."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # The most that it allows.
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
