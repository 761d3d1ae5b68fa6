"""Runs work ahead of its consumer on threads. Decoding, resizing and file reads all release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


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
