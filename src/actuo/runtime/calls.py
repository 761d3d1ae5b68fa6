"""An executor's requests, under way on the wall clock."""

import logging
import time
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from actuo.errors import ActuoError
from actuo.executor import Executor, Request
from actuo.interface import Policy
from actuo.runtime.clock import Durations
from actuo.runtime.inference import PolicyEnded, call_aside

logger = logging.getLogger(__name__)

_RETRY_AFTER_S = 0.2


class Calls:
    """One lane's. A failed call is made again with a newer observation, until `patience_s` has passed."""

    def __init__(self, policy: Policy, patience_s: float) -> None:
        self._policy, self._patience_s = policy, patience_s
        self._under_way: tuple[Executor, Request, Future[dict[str, Any]]] | None = None
        self._waiting_since: float | None = None
        self._failure: ActuoError | None = None
        self._retry_at = 0.0
        self.durations = Durations()
        self.failures = 0

    @property
    def is_free(self) -> bool:
        return self._under_way is None and time.monotonic() >= self._retry_at

    def send(self, executor: Executor, request: Request) -> None:
        began, future = time.monotonic(), call_aside(self._policy, request.observation)
        future.add_done_callback(partial(self._time, began))
        self._under_way, self._waiting_since = (executor, request, future), self._waiting_since or began

    def collect(self, timeout_s: float = 0.0) -> None:
        """Hands the reply, if it comes within the time, to the executor that asked."""
        if self._under_way is None:
            return
        executor, request, future = self._under_way
        if wait([future], timeout_s).done:
            self._under_way = None
            try:
                executor.accept(request, future.result())
            except PolicyEnded:
                raise
            except ActuoError as error:
                executor.abandon(request)
                self._note(error)
            else:
                if self._failure:
                    logger.info("The policy answers again.")
                self._waiting_since = self._failure = None
        if self._waiting_since and time.monotonic() - self._waiting_since > self._patience_s:
            cause = self._failure or "If it is that slow, raise --patience-s."
            raise ActuoError(f"The policy has given no reply for {self._patience_s:g} s. {cause}")

    def restart_patience(self) -> None:
        self._waiting_since = time.monotonic() if self._under_way else None

    def _time(self, began: float, done: "Future[Any]") -> None:
        if done.exception() is None:
            self.durations.add(time.monotonic() - began)

    def _note(self, error: ActuoError) -> None:
        if self._failure is None:
            logger.warning("A call of the policy failed, and will be made again: %s", error)
        self._failure, self._retry_at = error, time.monotonic() + _RETRY_AFTER_S
        self.failures += 1
