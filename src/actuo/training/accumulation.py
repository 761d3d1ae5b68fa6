"""A batch taken in parts, with the gradient that the whole would give.

That needs two things. Each term is a mean over something, such as real steps or target tokens, of which the
parts have unequal shares. And each sample must meet the noise that it would have met in the whole batch.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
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
    batches = [_cut(batch, number, count) for number in range(count)]
    sizes = [model.loss_sizes(part) for part in batches]
    groups = [torch.arange(len(group)).tensor_split(count) for group in (batch, *batch.exchanges.values())]
    lengths = [[len(rows) for rows in group] for group in groups]
    for number, (part, own) in enumerate(zip(batches, sizes, strict=True)):
        totals = {name: torch.stack([each[name] for each in sizes if name in each]).sum() for name in own}
        shares = {name: own[name] / totals[name].float().clamp(min=1e-9) for name in own}
        generator = torch.Generator(batch.actions.device).manual_seed(seed)
        yield Part(part, NoiseOfPart(generator, lengths, number), shares, len(part) / len(batch))


class NoiseOfPart(TorchFunctionMode):
    """Inside it, a draw is made for the whole batch, and gives this part's samples.

    Models draw [copies × samples, ...] or [numbers, samples, 1, ...]. A part so small that its samples are
    mistaken for another axis still gets noise of its own, though not that of the whole batch.
    """

    def __init__(self, generator: torch.Generator, groups: Sequence[Sequence[int]], number: int) -> None:
        """`groups` has, for each group of samples in the batch, its length in every part."""
        super().__init__()
        self._generator, self._number = generator, number
        self._groups = [lengths for lengths in groups if lengths[number]]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in _DRAWS:
            return func(*args, **kwargs)
        if isinstance(args[0], Tensor):
            args, kwargs = [args[0].shape], {"dtype": args[0].dtype, "device": args[0].device} | kwargs
        *bounds, shape = args if isinstance(args[-1], Sequence) else [args]
        draw = partial(_DRAWS[func], *bounds, generator=self._generator, **kwargs)
        for lengths in self._groups:
            start, length = sum(lengths[: self._number]), lengths[self._number]
            axis = int(len(shape) > 1 and shape[1] == math.prod(shape[1:]) == length)
            if shape and shape[axis] % length == 0:
                whole = (math.prod(shape[: axis + 1]) // length, sum(lengths), *shape[axis + 1 :])
                return draw(whole).narrow(1, start, length).reshape(shape)
        return draw(shape)


def _cut(entry: Any, number: int, count: int) -> Any:
    """Each group of tensors is cut along its own first axis. One that comes out empty is left out."""
    if not isinstance(entry, Tensors):
        return None if entry is None else entry.tensor_split(count)[number]
    if number >= len(entry):
        return None
    return type(entry)(**{name: _cut(inner, number, count) for name, inner in vars(entry).items()})
