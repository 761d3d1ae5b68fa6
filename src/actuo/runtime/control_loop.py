"""The thread that reads, controls and writes at every tick. It waits for nothing but the clock."""

import gc
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from actuo.control import Command, Controller
from actuo.errors import ActuoError
from actuo.runtime.clock import Flag, Metronome
from actuo.runtime.robot import Reading, Robot

_SWITCH_INTERVAL_S = 1e-4  # How long another thread may keep the interpreter; by default it is 5 ms.
_LONGEST_STOP_S = 10.0
_MOST_UNCHECKED = 1 << 16  # Commands, should the thread that checks them hang.


class ControlLoop:
    """Only this thread touches the controller; others `post` to it. Once `stopping` is set, it takes no more
    orders, brakes, and ends at rest, whatever the other threads are doing."""

    def __init__(
        self, robot: Robot, controller: Controller, first: Reading, stopping: Flag, dry_run: bool
    ) -> None:
        self._robot, self._controller, self._stopping, self._dry_run = robot, controller, stopping, dry_run
        self._orders: deque[Callable[[], object]] = deque()
        self._failure: Exception | None = None
        self._has_ended = False
        self._last = Command(np.array(first.position, float), np.zeros(np.size(first.position)), None, {})
        self.metronome = Metronome(controller.settings.rate)
        self.latest = first, time.monotonic()  # The newest reading, and its time.
        self.commands: deque[Command] = deque(maxlen=_MOST_UNCHECKED)  # For another thread to take and check.

    @contextmanager
    def running(self) -> Iterator[None]:
        interval = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        gc.freeze()  # Or a collection would walk every imported module, with all threads held up.
        threading.Thread(target=self._run, name="actuo-control", daemon=True).start()
        try:
            yield
        finally:
            self._stopping.set()
            deadline = time.monotonic() + _LONGEST_STOP_S
            while not self._has_ended and time.monotonic() < deadline:
                with suppress(KeyboardInterrupt):  # Ctrl-C pressed again must not cut the braking short.
                    time.sleep(self.metronome.period)
            gc.unfreeze()
            sys.setswitchinterval(interval)
            if self._failure:  # It is the cause of whatever else went wrong.
                raise self._failure
            if not self._has_ended:
                raise ActuoError("The robot's driver hangs, and the robot may be moving. Stop it by hand.")

    def post(self, order: Callable[[], object]) -> None:
        self._orders.append(order)

    @property
    def at_rest(self) -> bool:
        return not self._orders and self._controller.at_rest

    def _run(self) -> None:
        try:
            while not self._stopping.is_set:
                self._tick(obey=True)
            self._controller.stop()
            while not self._controller.at_rest:
                self._tick(obey=False)
            self._tick(obey=False)  # So that the last command has no speed.
        except Exception as error:
            self._failure = error
            self._stopping.set()
        finally:
            self._has_ended = True

    def _tick(self, obey: bool) -> None:
        self.metronome.wait()
        with driver_faults("read"):
            reading = self._robot.read()
        if reading is not None:
            self.latest = reading, time.monotonic()
        while obey and self._orders:
            self._orders[0]()
            self._orders.popleft()  # Only now, so that `at_rest` is never true in between.
        self._last = self._controller.tick(*self._measurement(reading))
        self.commands.append(self._last)
        if not self._dry_run:
            with driver_faults("write"):
                self._robot.write(self._last)

    def _measurement(self, reading: Reading | None) -> tuple[np.ndarray, np.ndarray | None]:
        """Without a reading that follows the commands, the robot is taken to be where it was sent."""
        if reading is None or self._dry_run:
            return self._last.position, self._last.velocity
        velocity = None if reading.velocity is None else np.asarray(reading.velocity, float)
        return np.asarray(reading.position, float), velocity


@contextmanager
def driver_faults(call: str) -> Iterator[None]:
    """A driver fails in ways of its own, from a pulled cable to a wrong port."""
    try:
        yield
    except ActuoError:
        raise
    except Exception as error:
        raise ActuoError(f"The robot's `{call}` failed: {type(error).__name__}: {error}") from error
