"""CUDA graphs: a function's thousands of kernels are recorded once per shape, then launched as one."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from actuo.batch import Observation

_ALIGNMENT = 256  # Bytes.


@dataclass(frozen=True)
class _Recording:
    graph: torch.cuda.CUDAGraph
    result: Any  # Its tensors are filled anew by each replay.


class Graphs:
    """Recordings that share their working memory, and so run one at a time."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._recordings: dict[Hashable, _Recording] = {}
        self._inputs: dict[Hashable, list[Tensor]] = {}  # In pinned memory, from which graphs fetch them.
        self._stream = torch.cuda.Stream(device)
        self._stream.wait_stream(torch.cuda.current_stream(device))
        self._pool = torch.cuda.graph_pool_handle()
        self._lock = threading.Lock()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Holds the graphs. A result is valid only until the turn ends."""
        with self._lock, torch.cuda.stream(self._stream):
            yield

    def call(
        self,
        function: Callable[[Observation, Tensor], Any],
        observation: Observation,
        extra: Tensor,
        name: Hashable = None,
    ) -> Any:
        """`function` of host tensors, as if they were on the device. `name` tells functions apart."""
        tensors = [*observation.tensors(), extra]
        absent = tuple(entry is None for entry in vars(observation).values())
        key = name, absent, tuple((tensor.shape, tensor.dtype) for tensor in tensors)
        if key not in self._recordings:
            # One buffer for all, so that one copy brings them over.
            staging = torch.empty(sum(map(_room, tensors)), dtype=torch.uint8, pin_memory=True)
            self._inputs[key] = _unpack(staging, tensors)

        def on_device() -> Any:
            arrived = iter(_unpack(staging.to(self._device, non_blocking=True), tensors))
            return function(observation.map(lambda _: next(arrived)), next(arrived))

        for staged, tensor in zip(self._inputs[key], tensors, strict=True):
            staged.numpy()[...] = tensor.numpy()  # Torch would wake its thread pool for this.
        if key not in self._recordings:
            on_device()  # Compiles and loads the kernels, as no capture can.
            self._record(key, on_device)
        self._recordings[key].graph.replay()
        return self._recordings[key].result

    def repeat(self, function: Callable[[], None], key: Hashable) -> None:
        """Runs a function that works in place, always on the same tensors for the same `key`."""
        if key in self._recordings:
            self._recordings[key].graph.replay()
        else:
            function()
            self._record(key, function)

    def _record(self, key: Hashable, function: Callable[[], Any]) -> None:
        self._stream.synchronize()
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(self._pool, capture_error_mode="thread_local")
        try:
            result = function()
        finally:
            graph.capture_end()
        self._recordings[key] = _Recording(graph, result)


def _room(tensor: Tensor) -> int:
    return -(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT


def _unpack(buffer: Tensor, like: list[Tensor]) -> list[Tensor]:
    pieces = zip(buffer.split([_room(tensor) for tensor in like]), like, strict=True)
    return [piece[: tensor.nbytes].view(tensor.dtype).view(tensor.shape) for piece, tensor in pieces]
