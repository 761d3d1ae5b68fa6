"""How a run is carried out, as against what it computes. All of this may change when it resumes."""

import os
import shutil
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal

import torch

from actuo.devices import has_bf16
from actuo.errors import ActuoError
from actuo.training.ranks import Ranks

_RECOMPUTE_FROM = 1e9  # Weights.
_CPU_BF16_FROM = 1e7  # Weights. In a smaller model, converting costs more than the products gain.
_COMPILE_FROM = 1e12  # Weights × steps, from which about a minute of compiling is won back.


@dataclass(frozen=True)
class Machine:
    save_every: int | None = None  # Steps; by default a tenth of the run, and at most 2,000.
    device: str | None = None
    precision: Literal["auto", "bf16", "float32"] = "auto"
    accumulate: int = 1  # Passes into which each process splits its batch.
    recompute: bool | None = None  # Activation checkpointing.
    shard: bool = False
    compile: bool | None = None

    def __post_init__(self) -> None:
        for option, value in (("save-every", self.save_every), ("accumulate", self.accumulate)):
            if value is not None and value < 1:
                raise ActuoError(f"--{option} must be at least 1, not {value}.")

    def uses_bf16(self, device: torch.device, weights: int) -> bool:
        if self.precision != "auto":
            return self.precision == "bf16"
        return has_bf16(device) and (device.type != "cpu" or weights >= _CPU_BF16_FROM)

    def recomputes(self, weights: int) -> bool:
        return weights >= _RECOMPUTE_FROM if self.recompute is None else self.recompute

    def compiles(self, ranks: Ranks, work: int) -> bool:
        """Unasked, only a lone process does: it alone can take a step again if compiling fails."""
        device = ranks.device
        if self.compile is None:
            return (
                device.type == "cuda" and ranks.count == 1 and work >= _COMPILE_FROM and _can_compile(device)
            )
        if self.compile and not _can_compile(device):
            raise ActuoError(
                "--compile needs gcc and g++, and Triton on a GPU. Install them, or leave it out."
            )
        return self.compile


def _can_compile(device: torch.device) -> bool:
    if device.type == "cuda":  # Triton builds its launchers in C.
        return bool(find_spec("triton") and shutil.which(os.environ.get("CC", "gcc")))
    return bool(shutil.which(os.environ.get("CXX", "g++")))
