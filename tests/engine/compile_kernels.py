"""Compiles, with no GPU at hand, each kernel that the published models launch.

Its argument is JSON: pairs of an architecture and its shared bytes. For each it prints every kernel's
name, with the most shared memory that it takes, and whether it uses the matrix units.
"""

import json
import sys
from collections import defaultdict
from dataclasses import replace

import torch
import triton
from triton.backends.compiler import GPUTarget

from actuo.kernels.fused import FusedOperations
from actuo.kernels.plain import matrices_of, use_operations
from actuo.nn.backbone import PALIGEMMA
from actuo.nn.expert import GEMMA_300M
from actuo.nn.transformer import Transformer
from actuo.nn.unet import ChunkUNet

compiled = defaultdict(dict)


class AbsentGpu:
    def get_current_target(self):
        return GPUTarget("cuda", architecture, 32)

    def get_current_device(self):
        return architecture  # Triton keeps what it has compiled by device.

    def get_current_stream(self, device):
        return 0


def compile_only(kernel, *arguments, warmup, run=triton.JITFunction.run, **options):
    binary = run(kernel, *arguments, warmup=True, **options)
    entry = compiled[architecture].setdefault(binary.name, {"shared": 0, "wgmma": False})
    entry["shared"] = max(entry["shared"], binary.metadata.shared)
    entry["wgmma"] |= "wgmma" in binary.asm["ptx"]


def fused(network):
    for layer in matrices_of(network):
        layer.bfloat16()
    use_operations(network, FusedOperations(torch.bfloat16, architecture >= 90, shared_bytes))
    return network


def launch_all():
    language, expert = (fused(Transformer(replace(c, depth=2))) for c in (PALIGEMMA.language, GEMMA_300M))
    tokens, chunk = torch.empty(1, 816, 2048), torch.empty(1, 50, 1024)
    real = torch.empty(1, 816, dtype=torch.bool)
    memory = language(tokens, language.layout(tokens, real), keys_only=True)[1]
    expert(chunk, expert.layout(chunk, memory=memory), torch.empty(5, 1, 1, 3072))
    fused(ChunkUNet(2, 132, (512, 512), 128))(torch.empty(1, 16, 2), torch.empty(1, 1), torch.empty(1, 2, 66))


triton.runtime.driver.set_active(AbsentGpu())
triton.JITFunction.run = compile_only
for architecture, shared_bytes in json.loads(sys.argv[1]):  # noqa: B007
    with torch.device("meta"), torch.no_grad():
        launch_all()
print(json.dumps(compiled))
