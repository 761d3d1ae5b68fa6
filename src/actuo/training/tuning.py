"""Which weights a run trains: all of them, all but frozen parts, or low-rank adapters."""

from collections.abc import Collection, Sequence

import torch
from torch import nn

from actuo.errors import ActuoError, choices_hint
from actuo.kernels.plain import matrices_of
from actuo.nn.lora import AdaptedEmbedding, AdaptedLinear

MAX_RANK = 1024


def freeze(model: nn.Module, parts: Sequence[str], untrained: Collection[str]) -> None:
    """A part is the name of a module, such as `vision`, or the end of its path, such as `cameras.0`."""
    holders = {name: module for name, module in model.named_modules() if name and list(module.parameters())}
    for part in parts:
        found = {name: module for name, module in holders.items() if f".{name}".endswith(f".{part}")}
        if not found:
            outer = dict.fromkeys(name.rpartition(".")[2] for name in holders if name.count(".") < 2)
            raise ActuoError(f"--freeze: the model has no part {part!r}. {choices_hint(part, outer)}")
        weights = (weight for name, module in found.items() for weight, _ in module.named_parameters(name))
        if all(weight in untrained for weight in weights):
            raise ActuoError(f"--freeze {part} would keep its weights random. Leave it out, or use --from.")
        for module in found.values():
            module.requires_grad_(False)
    if not any(weight.requires_grad for weight in model.parameters()):
        raise ActuoError("--freeze leaves nothing to train. Name fewer parts.")


def adapt(model: nn.Module, rank: int, untrained: Collection[str], bf16: bool) -> None:
    """Freezes the transformers' matrices, and gives an adapter to each that was not frozen already.

    Those in `untrained` hold nothing worth keeping, so they train in full, as norms and small layers do.
    With `bf16` the arithmetic rounds the frozen matrices anyway, so they are stored rounded.
    """
    if not 1 <= rank <= MAX_RANK:
        raise ActuoError(f"--lora is the adapters' rank, from 1 to {MAX_RANK}, not {rank}. Try 16.")
    matrices = set(matrices_of(model))
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if layer in matrices
        and isinstance(layer, nn.Linear | nn.Embedding)
        and f"{name}.weight" not in untrained
    }
    if not layers:
        raise ActuoError(
            "--lora adapts pretrained transformers, and this model has none. Leave it out, or start rt2 or "
            "pi05 from pretrained weights."
        )
    for name, layer in layers.items():
        trains = layer.weight.requires_grad
        layer.weight = nn.Parameter(layer.weight.to(torch.bfloat16 if bf16 else torch.float32), False)
        if trains:
            adapted = (
                AdaptedLinear(layer, rank) if isinstance(layer, nn.Linear) else AdaptedEmbedding(layer, rank)
            )
            model.set_submodule(name, adapted)
