"""What every reader needs of a file: its identity, the hash of its content, and errors that name it."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeVar

from actuo.errors import ActuoError

T = TypeVar("T")

MAX_ARRAY_BYTES = 2 << 30  # The most that is unpacked at once: a column, a chunk or a row group.


class Stamp(NamedTuple):
    """One version of one file: whatever is remembered of a file is remembered under this."""

    path: Path
    inode: int
    size: int
    modified_ns: int
    changed_ns: int


def stamp_of(path: Path) -> Stamp:
    with reading(path):
        status = path.stat()
    return Stamp(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@contextmanager
def reading(location: object) -> Iterator[None]:
    """Turns a library's failure to read `location` into a message."""
    try:
        yield
    except ActuoError:
        raise
    except Exception as error:  # What decoders raise on damaged bytes shares no narrower base class.
        reason = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        raise ActuoError(
            f"Cannot read {location}: {reason[:300].rstrip('.')}. "
            "If the file is missing, truncated or damaged, copy it again."
        ) from error


def check_array_size(size: int, location: object) -> None:
    if size > MAX_ARRAY_BYTES:
        raise ActuoError(
            f"{location} unpacks to {size >> 20:,} MiB in one piece; the limit is {MAX_ARRAY_BYTES >> 20:,} "
            "MiB. Store it in smaller pieces."
        )


def once(compute: Callable[[], T]) -> Callable[[], T]:
    """Like `functools.cache`, but threads that ask together wait for one result."""
    lock = threading.Lock()
    results: list[T] = []

    def result() -> T:
        with lock:
            if not results:
                results.append(compute())
        return results[0]

    return result


def file_digest(path: Path) -> str:
    """The hash of a file's bytes, which are read once per process."""
    return _digest_of(stamp_of(path))()


@lru_cache(maxsize=1 << 16)
def _digest_of(stamp: Stamp) -> Callable[[], str]:
    @once
    def digest() -> str:
        with reading(stamp.path), stamp.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return digest


def key_of(*parts: str | int | bytes | None) -> str:
    """A content key from everything that decides the frames."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def files_under(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Sorted, at any depth, without hidden ones such as the `._name` twins that macOS leaves in copies."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, n) for n in names if n.lower().endswith(suffixes) and not n.startswith(".")]
    return sorted(found)
