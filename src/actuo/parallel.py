"""Work on several cores. Threads serve for decoding, resizing and file reads, which all release the GIL."""

import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from multiprocessing import get_context, parent_process
from typing import Any, TypeVar

from actuo.errors import ActuoError

T = TypeVar("T")
R = TypeVar("R")
Submit = Callable[..., Future[Any]]


def cores() -> int:
    """This process's share of the cores, where `torchrun` started several on one host."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return -(-usable // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def map_ahead(
    work: Callable[[T], R], items: Iterable[T], threads: int, ahead: int
) -> Generator[R, None, None]:
    """`map`, in order, with at most `ahead` items begun or finished beyond the one last given."""
    pool = ThreadPoolExecutor(threads, "actuo-data")
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_on_cores(work: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
    """For work with small results. One spare thread keeps the cores busy while another waits for the disk."""
    threads = cores() + 1
    return map_ahead(work, items, threads, ahead=32 * threads)


@contextmanager
def simulators(count: int, build: Callable[[], Any], options: str) -> Iterator[Submit]:
    """Processes that each `build` an object. Yields `submit(method, *arguments)`, which calls it in one.

    `options` are those that a user can lower to save memory.
    """
    # Spawned, since neither a GL context nor torch's threads survive a fork.
    pool = ProcessPoolExecutor(count, get_context("spawn"), _start_simulator, (build,))
    try:
        yield lambda *call: pool.submit(_call_simulator, *call)
    except BrokenProcessPool as error:
        raise ActuoError(
            f"A simulator's process died, perhaps for lack of memory. Lower {options}."
        ) from error
    finally:
        pool.shutdown()


_simulator: Any  # In such a process, its own.


def _start_simulator(build: Callable[[], Any]) -> None:
    global _simulator
    follow_parent()
    _simulator = build()


def _call_simulator(method: Callable[..., Any], *arguments: Any) -> Any:
    return method(_simulator, *arguments)


def follow_parent() -> None:
    """A worker process calls it first. It then leaves Ctrl-C to its parent, and ends however that does."""
    parent = parent_process()
    assert parent is not None

    def end_with_parent() -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
