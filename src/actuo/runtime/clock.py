"""Steady beats on the wall clock, and how late they were."""

import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

_POLL_S = 0.02
_MISSED_SHARE = 0.05


class Flag:
    """An event that a signal's handler may set. `threading.Event` takes a lock there, and can deadlock."""

    is_set = False

    def set(self) -> None:
        self.is_set = True

    def wait(self, seconds: float) -> bool:
        end = time.monotonic() + seconds
        while not self.is_set and (left := end - time.monotonic()) > 0:
            time.sleep(min(left, _POLL_S))
        return self.is_set


class Durations:
    """Kept to two digits, which bounds the memory of a run of any length."""

    def __init__(self) -> None:
        self._counts: Counter[float] = Counter()

    def __len__(self) -> int:
        return self._counts.total()

    def add(self, seconds: float) -> None:
        self._counts[float(f"{round(1000 * seconds, 3):.2g}")] += 1

    def in_ms(self) -> dict[str, float]:
        values, counts = np.array(sorted(self._counts.items()) or [(0, 1)], dtype=float).T
        places = np.searchsorted(np.cumsum(counts) / counts.sum(), [0.5, 0.99, 1])
        return dict(zip(("median", "p99", "max"), values[places].tolist(), strict=True))


class Metronome:
    def __init__(self, rate: float) -> None:
        self.rate, self.period = rate, 1 / rate
        self._due: float | None = None
        self._lateness = Durations()
        self._missed = 0

    def wait(self, sleep: Callable[[float], object] = time.sleep) -> None:
        """Until the next beat. Missed beats are not made up for: a burst of set-points would be a jolt."""
        now = time.monotonic()
        due = now if self._due is None else self._due + self.period
        if due > now:
            sleep(due - now)
        late = max(time.monotonic() - due, 0.0)
        self._lateness.add(late)
        self._missed += int(late / self.period)
        self._due = due if late < self.period else due + late

    def rest(self) -> None:
        """The next beat comes at once, and is not late."""
        self._due = None

    @property
    def missed_many(self) -> bool:
        return self._missed > _MISSED_SHARE * len(self._lateness)

    def summary(self) -> dict[str, Any]:
        counts = {"rate": self.rate, "count": len(self._lateness), "missed": self._missed}
        return counts | {"late_ms": self._lateness.in_ms()}
