"""A whole training step as one CUDA graph. A small model's step is otherwise bound by launching kernels.

No graph is trusted until it has repeated a plain step. If one cannot be made, or differs, steps stay plain.
"""

import logging
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from actuo.batch import Batch, Tensors

logger = logging.getLogger(__name__)

Terms = dict[str, Tensor]

_REHEARSALS = 2  # For each shape of batch. The first tunes and compiles, and the second is watched.
_MAX_GRAPHS = 32
_TOLERANCE = 0.01  # Kernels may add up in another order, so a step does not repeat to the bit.


@dataclass(frozen=True)
class Captured:
    replay: Callable[[], None]
    batch: Batch  # Where the graph reads,
    names: list[str]
    terms: Tensor  # and where it writes.

    def __call__(self, batch: Batch) -> Terms:
        for fixed, fresh in zip(self.batch.tensors(), batch.tensors(), strict=True):
            fixed.copy_(fresh, non_blocking=True)
        self.replay()
        return dict(zip(self.names, self.terms.clone(), strict=True))


class GraphedStep:
    """Whatever `step` reads besides the batch, such as the learning rate, must be a tensor that stays put.

    A replay draws from the device's `generator` as it then stands, so seeding works as without graphs.
    """

    def __init__(
        self, step: Callable[[Batch], Terms], state: Mapping[str, Tensor], generator: torch.Generator
    ) -> None:
        """`state` has all that a step changes, under names that begin with their kind."""
        self._step, self._state, self._generator = step, state, generator
        self._seen: Counter[object] = Counter()
        self._graphs: dict[object, Captured] = {}
        self._recorder: StepRecorder | None = StepRecorder(generator)

    def __call__(self, batch: Batch) -> Terms:
        shape = _shape_of(batch)
        if shape in self._graphs:
            return self._graphs[shape](batch)
        if self._recorder is None or len(self._graphs) == _MAX_GRAPHS:
            return self._step(batch)
        noise, batch = self._generator.get_state(), batch.to(self._generator.device)
        self._seen[shape] += 1
        try:
            if self._seen[shape] > _REHEARSALS:
                return self._add(self._recorder, shape, batch)
            terms, wait = self._recorder.rehearse(self._step, batch)
        except RuntimeError as error:  # If graphs are not to blame, the plain step raises it again.
            self._give_up(str(error).partition("\n")[0])
        else:
            if wait and self._seen[shape] == _REHEARSALS:
                self._give_up(f"the loss waits for the GPU at {wait}")
            return terms
        self._generator.set_state(noise)
        return self._step(batch)

    def _add(self, recorder: "StepRecorder", shape: object, batch: Batch) -> Terms:
        """Takes the step plainly, goes back, and takes it by a new graph. An error leaves nothing changed."""
        before = {name: tensor.to("cpu", copy=True) for name, tensor in self._state.items()}
        noise = self._generator.get_state()
        try:
            expected = self._outcome(self._step(batch), before)
            captured = recorder.capture(self._step, batch.map(torch.zeros_like))
            self._go_back(before, noise)
            terms = captured(batch)
            if not self._outcome(terms, before).allclose(expected, rtol=_TOLERANCE):
                raise RuntimeError("a replay differs from the plain step")
        except RuntimeError:
            self._go_back(before, noise)
            raise
        self._graphs[shape] = captured
        return terms

    def _outcome(self, terms: Terms, before: Mapping[str, Tensor]) -> Tensor:
        """The loss, and how far each kind of state has moved."""
        moves: dict[str, list[Tensor]] = defaultdict(list)
        for name, tensor in self._state.items():
            moves[name.partition(".")[0]].append((tensor - before[name].to(tensor.device)).float().norm())
        return torch.stack([*terms.values(), *(torch.stack(each).norm() for each in moves.values())])

    def _go_back(self, before: Mapping[str, Tensor], noise: Tensor) -> None:
        self._generator.set_state(noise)
        for name, tensor in self._state.items():
            tensor.copy_(before[name])

    def _give_up(self, reason: str) -> None:
        logger.info("Training goes on without CUDA graphs: %s.", reason.rstrip("."))
        self._graphs, self._recorder = {}, None


class StepRecorder:
    """All that is particular to CUDA. Its graphs never run at once, so they share their memory."""

    def __init__(self, generator: torch.Generator) -> None:
        self._generator, self._stream = generator, torch.cuda.Stream()
        self._pool = torch.cuda.graph_pool_handle()

    def rehearse(self, step: Callable[[Batch], Terms], batch: Batch) -> tuple[Terms, str | None]:
        """A real step, on the stream that will capture. Also any place where it read a value back."""
        torch.cuda.synchronize()
        with warnings.catch_warnings(record=True) as caught, torch.cuda.stream(self._stream):
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                terms = step(batch)
            finally:
                torch.cuda.set_sync_debug_mode("default")
                torch.cuda.synchronize()
        waits = (w for w in caught if "called a synchronizing CUDA operation" in str(w.message))
        return terms, next((f"{wait.filename}:{wait.lineno}" for wait in waits), None)

    def capture(self, step: Callable[[Batch], Terms], batch: Batch) -> Captured:
        graph = torch.cuda.CUDAGraph()
        stream, noise = torch.cuda.current_stream(), self._generator.clone_state()
        try:
            # The loader's threads go on pinning memory meanwhile.
            with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                terms = step(batch)
                return Captured(graph.replay, batch, list(terms), torch.stack(list(terms.values())))
        except RuntimeError:  # A capture that fails leaves both of these as if it were still going on.
            torch.cuda.set_stream(stream)
            self._generator.graphsafe_set_state(noise)
            raise


def _shape_of(entry: Tensors | Tensor | None) -> object:
    if isinstance(entry, Tensors):
        return tuple(map(_shape_of, vars(entry).values()))
    return None if entry is None else entry.shape
