"""Keeps what is costly to make between reads, within bounds: open decoders, and unpacked arrays."""

import os
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

import numpy as np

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


@dataclass
class _Slot:
    size: int
    lock: threading.Lock = field(default_factory=threading.Lock)
    values: np.ndarray | None = None


class RecentArrays:
    """Keeps arrays that are asked for repeatedly, up to a number of them and of bytes. Thread-safe."""

    def __init__(self, max_count: int, max_bytes: int) -> None:
        self._max_count = max_count
        self._max_bytes = max_bytes
        self._reset()
        if hasattr(os, "register_at_fork"):  # A child would wait for ever on a lock of its parent's threads.
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._slots: dict[Hashable, _Slot] = {}  # The longest unused comes first.

    def get(self, key: Hashable, size: int, load: Callable[[], np.ndarray]) -> np.ndarray | None:
        """None, unless `key` was asked for lately. Then its array of `size` bytes: loaded once, read-only."""
        with self._lock:
            slots, is_new = self._slots, key not in self._slots
            slot = slots[key] = slots.pop(key, _Slot(size))
            while len(slots) > self._max_count or sum(s.size for s in slots.values()) > self._max_bytes:
                del slots[next(iter(slots))]
        if is_new:
            return None
        with slot.lock:
            if slot.values is None:
                slot.values = load()
                slot.values.flags.writeable = False
            return slot.values

    def clear(self) -> None:
        with self._lock:
            self._slots.clear()
