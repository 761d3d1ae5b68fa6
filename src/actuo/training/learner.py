"""The model, its optimiser and its moving average: everything that a step changes."""

import copy
import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from actuo.batch import Batch
from actuo.models import Model
from actuo.training.plan import Schedule
from actuo.training.ranks import Ranks

_MAX_GRADIENT_NORM = 1.0


class Learner:
    def __init__(self, model: Model, schedule: Schedule, ranks: Ranks, bf16: bool) -> None:
        """With `bf16`, only the arithmetic is in bf16: weights stay float32, so small updates add up."""
        self.model = model.to(ranks.device).train()
        self._module = DistributedDataParallel(model) if ranks.count > 1 else model
        self.average = copy.deepcopy(model).eval().requires_grad_(False)
        self._schedule = schedule
        self._ranks = ranks
        self._autocast = torch.autocast(ranks.device.type, torch.bfloat16, enabled=bf16)
        self._weights: list[Tensor] = list(model.parameters())
        self._averages: list[Tensor] = list(self.average.parameters())
        groups = [
            {"params": [p for p in self._weights if p.ndim > 1], "weight_decay": schedule.weight_decay},
            {"params": [p for p in self._weights if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self._optimiser = torch.optim.AdamW(groups, betas=(schedule.betas[0], schedule.betas[1]), fused=True)
        for weight in self._weights:  # Made now, not at the first step, so that `state` is always whole.
            self._optimiser.state[weight] = {
                "step": weight.new_zeros(()),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }

    def state(self) -> dict[str, Tensor]:
        """The live tensors by name: saving them saves the learner, and copying into them restores it."""
        tensors = self.model.state_dict(prefix="model.") | self.average.state_dict(prefix="average.")
        for name, weight in self.model.named_parameters():
            tensors |= {f"{kind}.{name}": tensor for kind, tensor in self._optimiser.state[weight].items()}
        return tensors

    def learning_rate(self, step: int) -> float:
        schedule = self._schedule
        warmup = (step + 1) / max(1, min(schedule.warmup, schedule.steps // 10))
        return schedule.learning_rate * min(warmup, (1 + math.cos(math.pi * step / schedule.steps)) / 2)

    def step(self, batch: Batch, step: int) -> dict[str, Tensor]:
        """One update; gives the loss terms, still on the device. Its noise depends on seed, step and rank."""
        self._seed(step, self._ranks.rank)
        for group in self._optimiser.param_groups:
            group["lr"] = self.learning_rate(step)
        with self._autocast:
            terms = self._module(batch.to(self._ranks.device))
        torch.stack(list(terms.values())).sum().backward()
        nn.utils.clip_grad_norm_(self._weights, _MAX_GRADIENT_NORM, foreach=self._ranks.device.type != "mps")
        self._optimiser.step()
        self._optimiser.zero_grad()
        with torch.no_grad():  # The average forgets quickly at first, so that short runs are of use too.
            torch._foreach_lerp_(self._averages, self._weights, max(1 - self._schedule.ema, 9 / (step + 10)))
        return {name: term.detach() for name, term in terms.items()}

    @torch.no_grad()
    def held_out_loss(self, batch: Batch, number: int) -> float:
        """Of the averaged weights, with the same noise each time for the same batch `number`."""
        self._seed(number)
        with self._autocast:
            return float(sum(self.average.loss(batch.to(self._ranks.device)).values()))

    def _seed(self, *place: int) -> None:
        seed = int(np.random.SeedSequence([self._schedule.seed, *place]).generate_state(1, np.uint64)[0])
        if self._ranks.device.type == "cpu":
            torch.default_generator.manual_seed(seed)  # Far quicker than seeding every kind of device.
        else:
            torch.manual_seed(seed)
