"""A graph for each program and shape of input. None is used until it has given what the plain model gives."""

import logging
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from actuo.batch import Observation
from actuo.engine.recorder import GraphRecorder
from actuo.kernels.plain import plain_only

logger = logging.getLogger(__name__)

_ALIGNMENT = 256  # Bytes.
_RECORDING = threading.Lock()  # Torch allows a process one capture at a time.
# Not cuDNN's, which compiles anew for every shape: too slow for a run that happens once.
_READY_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

Started = tuple[Any, Callable[[], None]]  # A program's state, and a function that takes its next step.


@dataclass(frozen=True, eq=False)
class Program:
    """Work on the device with fixed shapes, during which the host never waits."""

    start: Callable[[Observation, Tensor], Any]
    evidence: Callable[[Any], Tensor]  # Numbers, after one step, that any fault would change.
    step: Callable[[Any], None] | None = None  # Changes the state in place.

    def run(self, observation: Observation, extra: Tensor, device: torch.device) -> Started:
        """Without a graph."""
        state = self.start(observation.to(device), extra.to(device))
        return state, partial(self.step, state) if self.step else lambda: None

    def outcome(self, started: Started) -> Tensor:
        state, advance = started
        advance()
        return self.evidence(state).to("cpu", torch.float32, copy=True)


@dataclass(frozen=True)
class _Graph:
    inputs: list[Tensor]  # On the host, from where the graph itself fetches them.
    replay: Callable[[], None]
    started: Started

    def run(self, tensors: list[Tensor]) -> Started:
        for staged, tensor in zip(self.inputs, tensors, strict=True):
            staged.numpy()[...] = tensor.numpy()  # Torch would wake its thread pool for this.
        self.replay()
        return self.started


class Graphs:
    def __init__(
        self, recorder: GraphRecorder, device: torch.device, tolerance: float, has_kernels: bool
    ) -> None:
        """`tolerance` is how far a graph may be from the plain model, as a share of the output's size."""
        self.deviations: list[float] = []  # Of each graph in use.
        self.faults: set[str] = set()
        self._recorder, self._device, self._tolerance = recorder, device, tolerance
        self._ways: dict[str, Callable[[], Any]] = {"The fused kernels": nullcontext} if has_kernels else {}
        self._ways["CUDA graphs"] = plain_only
        self._graphs: dict[Hashable, _Graph | None] = {}
        self._lock = threading.Lock()

    @contextmanager
    def running(self, program: Program, observation: Observation, extra: Tensor) -> Iterator[Started]:
        """Starts `program` on host tensors. Its state is valid only inside the block."""
        tensors = [*observation.tensors(), extra]
        absent = tuple(entry is None for entry in vars(observation).values())
        key = program, absent, tuple((tensor.shape, tensor.dtype) for tensor in tensors)
        with self._lock, self._recorder.active():
            if key not in self._graphs:
                self._add(key, program, observation, extra)
            if graph := self._graphs.get(key):
                yield graph.run(tensors)
            else:
                with plain_only():
                    yield program.run(observation, extra, self._device)

    def _add(self, key: Hashable, program: Program, observation: Observation, extra: Tensor) -> None:
        with _RECORDING, plain_only(), sdpa_kernel(_READY_ATTENTION):
            expected = program.outcome(program.run(observation, extra, self._device))
        if not expected.isfinite().all():  # This request can check nothing.
            return
        self._graphs[key] = None
        for name, way in self._ways.items():
            try:
                with _RECORDING, way():
                    graph = self._record(program, observation, extra)
                deviation = _deviation(program.outcome(graph.run([*observation.tensors(), extra])), expected)
                if deviation <= self._tolerance:
                    self._graphs[key] = graph
                    self.deviations.append(deviation)
                    return
                reason = f"the result is off by {deviation:.0%}"
            except Exception as error:  # Triton, its compilers and the driver share no class of error.
                logger.debug("%s failed.", name, exc_info=True)
                reason = f"{type(error).__name__}: " + str(error).strip().partition("\n")[0]
            if name not in self.faults:
                self.faults.add(name)
                logger.warning(
                    "%s do not work here (%s). Such calls go without them, more slowly.", name, reason
                )

    def _record(self, program: Program, observation: Observation, extra: Tensor) -> _Graph:
        tensors = [*observation.tensors(), extra]
        staging = self._recorder.staging(sum(map(_room, tensors)))  # One buffer, so one copy brings all.
        inputs = _unpack(staging, tensors)
        for staged, tensor in zip(inputs, tensors, strict=True):
            staged.copy_(tensor)

        def start() -> Any:
            arrived = iter(_unpack(staging.to(self._device, non_blocking=True), tensors))
            return program.start(observation.map(lambda _: next(arrived)), next(arrived))

        replay, state = self._recorder.record(start)
        if program.step is None:
            return _Graph(inputs, replay, (state, lambda: None))
        replay()  # The step is rehearsed on a real state.
        return _Graph(inputs, replay, (state, self._recorder.record(partial(program.step, state))[0]))


def _deviation(fast: Tensor, plain: Tensor) -> float:
    """Outputs have a spread near 1, so one that happens to be small is not held to its own size."""
    return float((fast - plain).norm() / plain.norm().clamp(min=0.5 * plain.numel() ** 0.5))


def _room(tensor: Tensor) -> int:
    return -(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT


def _unpack(buffer: Tensor, like: list[Tensor]) -> list[Tensor]:
    pieces = zip(buffer.split([_room(tensor) for tensor in like]), like, strict=True)
    return [piece[: tensor.nbytes].view(tensor.dtype).view(tensor.shape) for piece, tensor in pieces]
