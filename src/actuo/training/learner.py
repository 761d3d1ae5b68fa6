"""The model and its optimiser: everything that a step changes."""

import logging
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from actuo.batch import Batch
from actuo.models import Model
from actuo.models.chunk import ChunkModel
from actuo.training import blocks
from actuo.training.accumulation import parts_of
from actuo.training.graphs import GraphedStep, Terms
from actuo.training.machine import Machine
from actuo.training.optimiser import Optimiser
from actuo.training.plan import Schedule
from actuo.training.ranks import Ranks

logger = logging.getLogger(__name__)

_GRAPH_BELOW = 1e9  # Weights. A larger model keeps the GPU busy anyway, and needs the memory.


class Learner:
    def __init__(self, model: Model, schedule: Schedule, ranks: Ranks, machine: Machine) -> None:
        """Only the arithmetic is ever in bf16: weights that train stay float32, so small updates add up."""
        self.model = model.train()
        self._schedule, self._ranks, self._parts = schedule, ranks, machine.accumulate
        device, size = ranks.device, sum(weight.numel() for weight in model.parameters())
        bf16, recomputes = machine.uses_bf16(device, size), machine.recomputes(size)
        self._compiled = machine.compiles(ranks, size * schedule.steps)
        # Without the cache, a weight's bf16 copy lives no longer than the pass that needs it.
        self._autocast = torch.autocast(device.type, torch.bfloat16, enabled=bf16, cache_enabled=False)
        if recomputes:
            blocks.recompute_blocks(model)
        if self._compiled:
            blocks.compile_blocks(model)
        self._module = self._place(model)
        trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self._optimiser = Optimiser(trained, schedule, ranks)
        self._run: Callable[[Batch], Terms] = self._update
        if device.type == "cuda" and ranks.count == self._parts == 1 and size < _GRAPH_BELOW:
            changing = {f"weight.{name}": weight.detach() for name, weight in trained.items()}
            self._run = GraphedStep(self._update, changing | self._optimiser.state(), self._generator)
        ways = {"bf16": bf16, "float32": not bf16, "sharded": ranks.sharded, "compiled": self._compiled}
        ways |= {"recomputing activations": recomputes, f"in {self._parts} passes": self._parts > 1}
        self.manner = ", ".join([f"{ranks.count} × {device}", *(way for way, used in ways.items() if used)])

    def state(self) -> dict[str, Tensor]:
        """The live tensors by name: saving them saves the learner, and copying into them restores it."""
        tensors = self.model.state_dict(prefix="model.") | self._optimiser.state()
        if self._optimiser.averages:
            frozen = {name for name, weight in self.model.named_parameters() if not weight.requires_grad}
            tensors |= {f"average.{name}": t for name, t in self.result().items() if name not in frozen}
        return tensors

    def result(self) -> dict[str, Tensor]:
        """The live tensors that the policy is made of: the model's, averaged where the schedule says so."""
        return self.model.state_dict() | self._optimiser.averages

    def learning_rate(self, step: int) -> float:
        schedule = self._schedule
        warmup = (step + 1) / max(1, min(schedule.warmup, schedule.steps // 10))
        return schedule.learning_rate * min(warmup, (1 + math.cos(math.pi * step / schedule.steps)) / 2)

    def step(self, batch: Batch, step: int) -> Terms:
        """One update; gives the loss terms, still on the device. Its noise depends on seed, step and rank."""
        self._seed(step, self._ranks.rank)
        self._optimiser.rate.fill_(self.learning_rate(step))
        try:
            terms = self._run(batch)
        except RuntimeError as error:
            if not self._compiled or self._ranks.count > 1 or isinstance(error, torch.OutOfMemoryError):
                raise
            logger.warning("Training goes on without compiling: %s", str(error).partition("\n")[0])
            blocks.uncompile_blocks(self.model)
            self._compiled = False
            return self.step(batch, step)
        self._optimiser.average(step)
        return terms

    @torch.no_grad()
    def held_out_loss(self, batches: list[Batch]) -> float:
        """Of the policy's weights, with the same noise each time."""
        with ExitStack() as stack:
            stack.enter_context(self._optimiser.averaged())
            stack.callback(self.model.train)
            self.model.eval()
            if self._compiled:  # Compiling once more would take longer than these few passes.
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            total = 0.0
            for number, batch in enumerate(batches):
                self._seed(number)
                total += float(sum(self._passes(self.model, batch).values()))
        return total / len(batches)

    def _place(self, model: Model) -> nn.Module:
        ranks = self._ranks
        if ranks.sharded:  # This moves one block at a time, so the whole need never fit the device.
            blocks.shard_blocks(model, ranks.device, ranks.count)
            return model
        model.to(ranks.device)
        if ranks.count == 1:
            return model
        # A vision-language model has weights that only some batches use, or none.
        idle = not isinstance(model, ChunkModel)
        return DistributedDataParallel(model, find_unused_parameters=idle, gradient_as_bucket_view=True)

    def _update(self, batch: Batch) -> Terms:
        try:
            terms = self._passes(self._module, batch)
            self._optimiser.update()
        finally:  # A step that fails may be taken again another way.
            self._optimiser.drop_gradients()
        return terms

    def _passes(self, module: nn.Module, batch: Batch) -> Terms:
        """The loss, with its gradients added to the weights' unless those are turned off."""
        batch = batch.to(self._ranks.device)
        if self._parts == 1:
            with self._autocast:
                terms = module(batch)
            return _backward(terms)
        total: Terms = {}
        parts = list(parts_of(batch, self._parts, self.model, self._generator.initial_seed()))
        for part in parts:
            with _reducing(module, part is parts[-1]):
                with self._autocast, part.noise:
                    terms = module(part.batch)
                for name, term in _backward(part.weigh(terms)).items():
                    total[name] = total.get(name, 0) + term
        return total

    @property
    def _generator(self) -> torch.Generator:
        if self._ranks.device.type == "cuda":
            return torch.cuda.default_generators[self._ranks.device.index]
        return torch.default_generator

    def _seed(self, *place: int) -> None:
        seed = int(np.random.SeedSequence([self._schedule.seed, *place]).generate_state(1, np.uint64)[0])
        self._generator.manual_seed(seed)  # Far quicker than seeding every kind of device.
        if self._ranks.device.type == "mps":
            torch.mps.manual_seed(seed)


def _backward(terms: Terms) -> Terms:
    if torch.is_grad_enabled():
        torch.stack(list(terms.values())).sum().backward()
    return {name: term.detach() for name, term in terms.items()}


def _reducing(module: nn.Module, last: bool) -> AbstractContextManager[None]:
    """Replicas exchange gradients after the last pass alone. Shards do after each, so none holds them all."""
    return module.no_sync() if isinstance(module, DistributedDataParallel) and not last else nullcontext()
