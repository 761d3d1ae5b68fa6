"""CUDA graphs: a function's thousands of kernels are recorded once, then launched as one."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor


class GraphRecorder:
    """Its recordings share their working memory, so they must run one at a time."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        self._stream.wait_stream(torch.cuda.current_stream(device))
        self._pool = torch.cuda.graph_pool_handle()

    def active(self) -> AbstractContextManager[Any]:
        """Recording and replaying are done inside this."""
        return torch.cuda.stream(self._stream)

    def staging(self, size: int) -> Tensor:
        """Bytes on the host, which a recording can fetch."""
        return torch.empty(size, dtype=torch.uint8, pin_memory=True)

    def record(self, function: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
        """A function that replays it, and its result, whose tensors each replay fills anew."""
        function()  # Compiles and loads the kernels, as no capture can.
        self._stream.synchronize()
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(self._pool, capture_error_mode="thread_local")
        try:
            try:
                result = function()
            finally:
                graph.capture_end()
        except Exception:
            self._pool = torch.cuda.graph_pool_handle()  # Torch may take the old one to be still recording.
            raise
        return graph.replay, result
