"""A whole training step as one CUDA graph. A small model's step is otherwise bound by launching kernels."""

import logging
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from actuo.batch import Batch, Tensors

logger = logging.getLogger(__name__)

_PLAIN_STEPS = 2  # Of each shape of batch. The first tunes and compiles, and the second is watched.
_MAX_GRAPHS = 32


@dataclass(frozen=True)
class _Captured:
    graph: torch.cuda.CUDAGraph
    batch: Batch  # Where the graph reads.
    names: list[str]
    terms: Tensor


class GraphedStep:
    """Whatever `step` reads besides the batch, such as the learning rate, must be a tensor that stays put.

    A replay draws from the device's generator as it stands then, so seeding works as it does without graphs.
    """

    def __init__(self, step: Callable[[Batch], dict[str, Tensor]], device: torch.device) -> None:
        self._step, self._device = step, device
        self._stream, self._pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self._seen: Counter[object] = Counter()
        self._graphs: dict[object, _Captured] = {}
        self._possible = True

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        shape = _shape_of(batch)
        if shape not in self._graphs:
            if not self._possible or len(self._graphs) == _MAX_GRAPHS:
                return self._step(batch.to(self._device))
            self._seen[shape] += 1
            if self._seen[shape] <= _PLAIN_STEPS:
                return self._rehearse(batch, watch=self._seen[shape] == _PLAIN_STEPS)
            self._graphs[shape] = self._capture(batch.to(self._device).map(torch.clone))
        captured = self._graphs[shape]
        for fixed, fresh in zip(captured.batch.tensors(), batch.tensors(), strict=True):
            fixed.copy_(fresh, non_blocking=True)
        captured.graph.replay()
        return dict(zip(captured.names, captured.terms.clone(), strict=True))

    def _rehearse(self, batch: Batch, watch: bool) -> dict[str, Tensor]:
        """A real step, on the stream that will capture. One that reads a value back cannot be a graph."""
        batch = batch.to(self._device)
        torch.cuda.synchronize()
        with warnings.catch_warnings(record=True) as caught, torch.cuda.stream(self._stream):
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn" if watch else "default")
            try:
                terms = self._step(batch)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()
        if waits := [w for w in caught if "synchronizing CUDA operation" in str(w.message)]:
            logger.debug("No CUDA graph, as %s:%d waits for the GPU.", waits[0].filename, waits[0].lineno)
            self._possible = False
        return terms

    def _capture(self, batch: Batch) -> _Captured:
        graph = torch.cuda.CUDAGraph()
        # The loader's threads go on pinning memory meanwhile.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            terms = self._step(batch)
            return _Captured(graph, batch, list(terms), torch.stack(list(terms.values())))


def _shape_of(entry: Tensors | Tensor | None) -> object:
    if isinstance(entry, Tensors):
        return tuple(map(_shape_of, vars(entry).values()))
    return None if entry is None else entry.shape
