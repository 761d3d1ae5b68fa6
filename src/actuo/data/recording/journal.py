"""Changes several files of a folder as one step, whenever the process or the disk gives out."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from actuo.errors import ActuoError
from actuo.files import sync

WORKSPACE = ".recording"
_PLAN = f"{WORKSPACE}/drafts/plan.json"


class WriteFailure(ActuoError):
    def __init__(self, root: Path, reason: str, advice: str = "") -> None:
        super().__init__(f"Cannot write to {root}: {reason}. {advice}".rstrip())
        self.reason = reason


class Journal:
    """The one writer of `root`. Files are drafted aside, listed in a plan, and then moved into place.

    Writing the plan is what commits: before it the drafts count for nothing, and after it the next
    `recover` finishes the moves, which need no free space.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._plan = root / _PLAN
        self._drafts = self._plan.parent
        # The system frees this lock when its process dies, so a crash leaves none behind.
        self._lock = FileLock(root / WORKSPACE / "lock", timeout=0, thread_local=False)
        with writing_to(root):
            self._drafts.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire()
            except Timeout:
                raise ActuoError(
                    f"Another recorder is writing to {root}. Close it first, or use another folder."
                ) from None

    def draft(self) -> Path:
        """An unused path for a file or a folder."""
        return self._drafts / uuid4().hex

    def commit(self, drafts: Mapping[str, Path]) -> None:
        """Moves each draft to its key, a path within the root, in the order given."""
        for target, draft in drafts.items():
            (self._root / target).parent.mkdir(parents=True, exist_ok=True)
            sync(draft)
        plan = {target: str(draft.relative_to(self._drafts)) for target, draft in drafts.items()}
        listing = self.draft()
        listing.write_text(json.dumps(plan))
        sync(listing)
        listing.replace(self._plan)
        sync(self._drafts)
        self._carry_out(plan)

    def recover(self) -> None:
        """Finishes a commit that was cut short, and deletes every other draft."""
        if self._plan.exists():
            self._carry_out(json.loads(self._plan.read_bytes()))
        shutil.rmtree(self._drafts)
        self._drafts.mkdir()

    def close(self) -> None:
        self._lock.release()

    def _carry_out(self, plan: Mapping[str, str]) -> None:
        if any(Path(name).is_absolute() or ".." in Path(name).parts for name in (*plan, *plan.values())):
            raise ActuoError(f"{self._plan} names files outside {self._root}. Delete it.")
        for target, draft in plan.items():
            if (self._drafts / draft).exists():
                (self._drafts / draft).replace(self._root / target)
        for folder in {parent for target in plan for parent in Path(target).parents}:
            sync(self._root / folder)
        self._plan.unlink()


def has_unfinished_commit(root: Path) -> bool:
    return (root / _PLAN).exists()


def contents(root: Path) -> list[Path]:
    """What `root` holds besides a journal and the empty folders of a commit that never happened."""
    if not root.is_dir():
        return [root] if root.exists() else []
    if not (root / WORKSPACE).is_dir():
        return list(root.iterdir())
    entries = (entry for entry in root.iterdir() if entry.name != WORKSPACE)
    return [e for e in entries if not e.is_dir() or any(not path.is_dir() for path in e.rglob("*"))]


@contextmanager
def writing_to(root: Path, advice: str = "") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteFailure(root, os.strerror(error.errno) if error.errno else str(error), advice) from error
