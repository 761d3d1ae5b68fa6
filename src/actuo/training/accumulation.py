"""A batch taken in parts, with the gradient that the whole would give.

That needs two things. Each term is a mean over something, such as real steps or target tokens, of which the
parts have unequal shares. And each sample must meet the noise that it would have met in the whole batch.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from actuo.batch import Batch, Tensors
from actuo.models import Model

_DRAWS: dict[Callable[..., Tensor], Callable[..., Tensor]] = {
    torch.rand: torch.rand,
    torch.randn: torch.randn,
    torch.randint: torch.randint,
    torch.rand_like: torch.rand,
    torch.randn_like: torch.randn,
}


@dataclass(frozen=True)
class Part:
    batch: Batch
    noise: "NoiseOfPart"
    shares: dict[str, Tensor]  # Of the terms that the model names a size for,
    share: float  # and of the others.

    def weigh(self, terms: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: term * self.shares.get(name, self.share) for name, term in terms.items()}


def parts_of(batch: Batch, count: int, model: Model, seed: int) -> Iterator[Part]:
    count = min(count, len(batch))
    batches = [_cut(batch, number, count) for number in range(count)]
    sizes = [model.loss_sizes(part) for part in batches]
    lengths = [len(part) for part in batches]
    for number, (part, own) in enumerate(zip(batches, sizes, strict=True)):
        totals = {name: torch.stack([each[name] for each in sizes if name in each]).sum() for name in own}
        shares = {name: own[name] / totals[name].clamp(min=1e-9) for name in own}
        generator = torch.Generator(batch.actions.device).manual_seed(seed)
        yield Part(part, NoiseOfPart(generator, lengths, number), shares, len(part) / len(batch))


class NoiseOfPart(TorchFunctionMode):
    """Inside it, a draw is made for the whole batch, and gives this part's samples.

    They lie along the first axis whose length is a multiple of their number, as copies of the batch.
    """

    def __init__(self, generator: torch.Generator, lengths: Sequence[int], number: int) -> None:
        super().__init__()
        self._generator, self._lengths, self._number = generator, lengths, number

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in _DRAWS:
            return func(*args, **kwargs)
        if isinstance(args[0], Tensor):
            args, kwargs = [args[0].shape], {"dtype": args[0].dtype, "device": args[0].device} | kwargs
        *bounds, shape = args if isinstance(args[-1], Sequence) else [args]
        lengths, number = self._lengths, self._number
        axis = next((axis for axis, size in enumerate(shape) if size % lengths[number] == 0), None)
        if axis is None:  # A group with a length of its own, which was cut into as many parts.
            axis, lengths = 0, [shape[0] if shape else 1] * len(lengths)
        copies = math.prod(shape[: axis + 1]) // lengths[number]
        whole = (copies, sum(lengths), *shape[axis + 1 :])
        drawn = _DRAWS[func](*bounds, whole, generator=self._generator, **kwargs)
        return drawn.narrow(1, sum(lengths[:number]), lengths[number]).reshape(shape)


def _cut(entry: Any, number: int, count: int) -> Any:
    """Each group of tensors is cut along its own first axis. One that comes out empty is left out."""
    if not isinstance(entry, Tensors):
        return None if entry is None else entry.tensor_split(count)[number]
    if number >= len(entry):
        return None
    return type(entry)(**{name: _cut(inner, number, count) for name, inner in vars(entry).items()})
