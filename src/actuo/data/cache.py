"""The folder of decoded frames that all runs of a user share: its budget, leases and eviction.

An entry is a file of raw bytes named `KEY-BYTES.frames`. It appears whole or not at all, and never changes.
A lease lists the entries that a running job relies on. It is backed by a lock, so it ends with its process.
"""

import math
import os
import re
import shutil
import uuid
import weakref
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from actuo.errors import ActuoError
from actuo.files import PARTIAL_SUFFIX, atomic_write, check_outside

FOLDER_VARIABLE, BUDGET_VARIABLE = "ACTUO_CACHE", "ACTUO_CACHE_GB"
MAX_DEFAULT_BYTES = 100 * 10**9
KEPT_FREE_BYTES = 2 * 10**9  # Whatever the budget, checkpoints must still fit on the disk.
PATIENCE_S = 60  # For another process's lock. A suspended job must not hold up the others for ever.

# Nothing whose name differs from these is ever deleted.
_ENTRY = re.compile(rf"([0-9a-f]{{32}}-[0-9]+\.frames)({re.escape(PARTIAL_SUFFIX)})?")
_LEASE = re.compile(r"[0-9a-f]{32}\.lease")


def entry_name(key: str, size: int) -> str:
    """`key` is 32 hex digits. With `size` in bytes in the name, an entry counts before it is written."""
    return f"{key}-{size}.frames"


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "actuo")
    return Path(os.environ.get(FOLDER_VARIABLE) or default).expanduser().absolute() / "frames-v1"


def check_cache_is_outside(dataset: Path) -> None:
    check_outside(
        cache_folder(), dataset, f"That is the frame cache: set {FOLDER_VARIABLE} to another folder."
    )


class Cache:
    """One job's handle on the folder. Its leases last as long as it does. Thread-safe."""

    def __init__(self) -> None:
        self.folder = cache_folder()
        self.budget = _chosen_budget()  # Bytes. None leaves it to the disk's free space.
        self._prefix = f"{self.folder}{os.sep}"  # Joining paths would take as long as reading a frame.

    def holds(self, name: str) -> bool:
        try:
            return (self.folder / name).stat().st_size == _size(name)
        except OSError:
            return False

    def read_into(self, name: str, offset: int, out: np.ndarray) -> bool:
        """Whether `out` could be filled. No file stays open or mapped, however many entries there are."""
        try:
            with open(self._prefix + name, "rb", buffering=0) as file:  # noqa: PTH123
                file.seek(offset)
                return file.readinto(out.data) == out.nbytes
        except OSError:
            return False

    def write(self, name: str, values: np.ndarray) -> None:
        """Call it under `claim`. Raises OSError where the disk refuses."""
        try:
            with atomic_write(self.folder / name) as partial:
                partial.write_bytes(values.data)
        except ActuoError as error:  # To the cache's users this is no fault: they decode instead.
            raise error.__cause__ or error from None

    def claim(self, name: str, wait: bool) -> AbstractContextManager[object]:
        """The sole right to write an entry, or TimeoutError. Entries share 256 locks, to bound the files."""
        self._make_folder()  # If it was deleted meanwhile, the lock would make it again, open to all.
        return FileLock(self.folder / f"{name[:2]}.lock", timeout=PATIENCE_S if wait else 0)

    def lease(self, wanted: Sequence[str]) -> set[str]:
        """Makes room for as many of `wanted` as the budget allows, and keeps those from eviction."""
        self._make_folder()
        with FileLock(self.folder / "admission.lock", timeout=PATIENCE_S):
            with os.scandir(self.folder) as listing:
                files = [file.name for file in listing if file.is_file(follow_symlinks=False)]
            leased = self._leased(filter(_LEASE.fullmatch, files))
            stored = self._stored(files, leased)
            room = self._capacity(_total(stored)) - _total(leased)
            admitted = leased.intersection(wanted)
            for name in sorted(wanted, key=lambda name: name not in stored):
                if name not in admitted and _size(name) <= room:
                    admitted.add(name)
                    room -= _size(name)
            self._evict(stored - leased - admitted, room)
            self._record(admitted)
        for name in admitted & stored:
            with suppress(OSError):  # It may belong to another user.
                os.utime(self.folder / name)
        return admitted

    def _make_folder(self) -> None:
        """For its owner alone, as frames may be private. A folder that exists keeps its permissions."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def _capacity(self, stored: int) -> int:
        available = shutil.disk_usage(self.folder).free + stored
        budget = min(MAX_DEFAULT_BYTES, available // 2) if self.budget is None else self.budget
        return min(budget, max(stored, available - KEPT_FREE_BYTES))

    def _leased(self, leases: Iterable[str]) -> set[str]:
        """The entries of running jobs. The leases of the others are removed."""
        names: set[str] = set()
        for lease in (self.folder / name for name in leases):
            try:
                with FileLock(lease.with_suffix(".lock"), timeout=0):
                    lease.unlink()
                lease.with_suffix(".lock").unlink(missing_ok=True)
            except Timeout:
                names.update(filter(_ENTRY.fullmatch, lease.read_text("ascii", "replace").split()))
        return names

    def _stored(self, files: Iterable[str], leased: set[str]) -> set[str]:
        """The finished entries. What a killed job left half written is removed."""
        stored = set()
        for match in filter(None, map(_ENTRY.fullmatch, files)):
            if not match[2]:
                stored.add(match[1])
            elif match[1] not in leased:
                (self.folder / match[0]).unlink(missing_ok=True)
        return stored

    def _evict(self, idle: set[str], room: int) -> None:
        """Deletes the longest unused of `idle` until the rest fit in `room` bytes."""
        excess = _total(idle) - room
        if excess <= 0:
            return
        for name in sorted(idle, key=lambda name: (self.folder / name).stat().st_mtime_ns):
            (self.folder / name).unlink(missing_ok=True)
            if (excess := excess - _size(name)) <= 0:
                return

    def _record(self, names: Iterable[str]) -> None:
        lease = self.folder / f"{uuid.uuid4().hex}.lease"
        lease.write_text("\n".join(names), "ascii")
        lock = FileLock(lease.with_suffix(".lock"), thread_local=False)
        lock.acquire()
        weakref.finalize(self, lock.release)


def _chosen_budget() -> int | None:
    text = os.environ.get(BUDGET_VARIABLE, "").strip()
    if not text:
        return None
    with suppress(ValueError):
        if 0 <= (size := float(text) * 1e9) < math.inf:
            return round(size)
    raise ActuoError(f"{BUDGET_VARIABLE} must be a number of gigabytes, such as 20 or 0.5, not {text!r}.")


def _size(name: str) -> int:
    return int(name[33 : name.index(".")])


def _total(names: Iterable[str]) -> int:
    return sum(map(_size, names))
