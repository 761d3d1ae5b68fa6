"""Keeps a bounded number of costly handles, such as decoders, open between reads."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, Protocol, TypeVar

from actuo.data.stored import Stamp


class Closable(Protocol):
    def close(self) -> None: ...


H = TypeVar("H", bound=Closable)


class Pool(Generic[H]):
    """Lends each handle to one borrower at a time. Past `limit` idle ones, the longest unused is closed."""

    def __init__(self, open_handle: Callable[[Stamp], H], limit: int) -> None:
        self._open = open_handle
        self._limit = limit
        self._reset()
        if hasattr(os, "register_at_fork"):  # A child would share each file's position with its parent.
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        # Re-entrant, as the garbage collector may end an abandoned read at any point of another.
        self._lock = threading.RLock()
        self._idle: list[tuple[Stamp, H]] = []

    @contextmanager
    def borrow(self, stamp: Stamp) -> Iterator[H]:
        with self._lock:
            entry = next((entry for entry in self._idle[::-1] if entry[0] == stamp), None)
            self._idle = [other for other in self._idle if other is not entry]
        handle = entry[1] if entry else self._open(stamp)
        try:
            yield handle
        except GeneratorExit:  # The borrower merely stopped early.
            self._keep(stamp, handle)
            raise
        except BaseException:
            handle.close()
            raise
        self._keep(stamp, handle)

    def close_idle(self, stamp: Stamp) -> None:
        with self._lock:
            closing = [handle for other, handle in self._idle if other == stamp]
            self._idle = [entry for entry in self._idle if entry[0] != stamp]
        for handle in closing:
            handle.close()

    def _keep(self, stamp: Stamp, handle: H) -> None:
        with self._lock:
            self._idle.append((stamp, handle))
            oldest = self._idle.pop(0) if len(self._idle) > self._limit else None
        if oldest:
            oldest[1].close()
