"""What is done to a model's repeated blocks to save memory or time. No weight changes its name."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from types import FunctionType
from typing import Any
from zlib import crc32

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from actuo.nn.chunk_transformer import ChunkTransformer
from actuo.nn.mlp import ChunkMLP
from actuo.nn.resnet import BasicBlock, Bottleneck, ResNet
from actuo.nn.transformer import Block
from actuo.nn.unet import ChunkUNet, FilmBlock

_BLOCKS = (Block, BasicBlock, Bottleneck, FilmBlock)
# A transformer's blocks are alike, and share one compilation. Those of the other networks all differ.
_COMPILED = (Block, ResNet, ChunkUNet, ChunkMLP, ChunkTransformer)
_MAX_VARIANTS = 64


def blocks_of(model: nn.Module) -> list[nn.Module]:
    return [module for module in model.modules() if isinstance(module, _BLOCKS)]


def recompute_blocks(model: nn.Module) -> None:
    """Each block keeps only its inputs for the backward pass, and runs again there. None draws noise."""
    for block in blocks_of(model):
        block.forward = partial(checkpoint, block.forward, use_reentrant=False, preserve_rng_state=False)


def compile_blocks(model: nn.Module) -> None:
    """Only their `forward`, so that the hooks that gather sharded weights stay outside."""
    # A stack's first and last blocks differ from the rest, and so does each kind of pass over it.
    torch._dynamo.config.recompile_limit = _MAX_VARIANTS
    for module in _compilable(model):
        kind = repr(replace(module.config, depth=1) if isinstance(module, Block) else type(module))
        module.forward = partial(_compiled_caller(kind), module.forward)


def uncompile_blocks(model: nn.Module) -> None:
    for module in _compilable(model):
        assert isinstance(module.forward, partial)
        [module.forward] = module.forward.args


def shard_blocks(model: nn.Module, device: torch.device, ranks: int) -> None:
    """FSDP2: each rank keeps its rows of every weight, and a block's are gathered while it runs."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    # Keys and values are views, which would matter only if training changed them in place.
    warnings.filterwarnings("ignore", "FSDP2-wrapped module .* returned a view tensor")
    mesh = init_device_mesh(device.type, (ranks,))
    for module in (*blocks_of(model), model):
        fully_shard(module, mesh=mesh, reshard_after_forward=True)


def _compilable(model: nn.Module) -> list[nn.Module]:
    return [module for module in model.modules() if isinstance(module, _COMPILED)]


@cache
def _compiled_caller(kind: str) -> Callable[..., Any]:
    """Each kind's has code of its own.

    The compiler remembers sizes by code object. If networks shared one, it would take their widths to vary,
    and write slower kernels for any width.
    """

    def call(forward: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        return forward(*arguments, **named)

    name = f"call_{crc32(kind.encode())}"
    compiled = torch.compile(FunctionType(call.__code__.replace(co_name=name), globals()))

    def without_modes(*arguments: Any, **named: Any) -> Any:
        with torch._C.DisableTorchFunction():  # The one that deals out noise would cut the graph into pieces.
            return compiled(*arguments, **named)

    return without_modes
