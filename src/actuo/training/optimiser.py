"""AdamW with clipped gradients, and a moving average of the weights."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

from actuo.training.plan import Schedule
from actuo.training.ranks import Ranks, own_rows

_MAX_GRADIENT_NORM = 1.0
_EPSILON = 1e-8


class Optimiser:
    """Calls torch's fused kernel itself, on this rank's rows, so that clipping is done in the same pass."""

    def __init__(self, weights: Mapping[str, Tensor], schedule: Schedule, ranks: Ranks) -> None:
        """`weights` are those that train."""
        self._weights, self._schedule, self._ranks = weights, schedule, ranks
        self.rate = torch.zeros((), device=ranks.device)  # A tensor, so that a graph's replay reads it anew.
        self._steps = {name: torch.zeros((), device=ranks.device) for name in weights}
        self._means = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        self._squares = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        self.averages = {name: w.detach().clone() for name, w in weights.items()} if schedule.ema else {}

    def state(self) -> dict[str, Tensor]:
        kinds = {"step": self._steps, "exp_avg": self._means, "exp_avg_sq": self._squares}
        return {f"{kind}.{name}": tensor for kind, each in kinds.items() for name, tensor in each.items()}

    @torch.no_grad()
    def update(self) -> None:
        """A weight that got no gradient is left alone, and so are its moments."""
        gradients = {name: w.grad for name, w in self._weights.items() if w.grad is not None}
        norms = torch._foreach_norm(_rows(gradients, gradients))
        norm = self._ranks.sum_of_shards(torch.stack(norms).square().sum()).sqrt()
        excess = (norm / _MAX_GRADIENT_NORM).clamp(min=1)
        folded = self._ranks.device.type != "mps"  # Whose kernel is not known to apply a divisor.
        if not folded:
            torch._foreach_div_(list(gradients.values()), excess)
        for is_matrix in (True, False):
            names = [name for name, gradient in gradients.items() if (gradient.ndim > 1) == is_matrix]
            if not names:
                continue
            steps = [self._steps[name] for name in names]
            torch._foreach_add_(steps, 1)
            torch._fused_adamw_(
                _rows(self._weights, names),
                _rows(gradients, names),
                _rows(self._means, names),
                _rows(self._squares, names),
                [],
                steps,
                lr=self.rate,
                beta1=self._schedule.betas[0],
                beta2=self._schedule.betas[1],
                weight_decay=self._schedule.weight_decay * is_matrix,
                eps=_EPSILON,
                amsgrad=False,
                maximize=False,
                grad_scale=excess if folded else None,
            )

    def drop_gradients(self) -> None:
        for weight in self._weights.values():
            weight.grad = None

    @torch.no_grad()
    def average(self, step: int) -> None:
        """The average forgets quickly at first, so that short runs are of use too."""
        if names := self.averages:
            share = max(1 - self._schedule.ema, 9 / (step + 10))
            torch._foreach_lerp_(_rows(self.averages, names), _rows(self._weights, names), share)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Inside it the model holds the averages, which spares a second model."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        names = self.averages
        for weight, average in zip(_rows(self._weights, names), _rows(self.averages, names), strict=True):
            held = weight.clone()
            weight.copy_(average)
            average.copy_(held)


def _rows(tensors: Mapping[str, Tensor], names: Iterable[str]) -> list[Tensor]:
    return [own_rows(tensors[name]) for name in names]
