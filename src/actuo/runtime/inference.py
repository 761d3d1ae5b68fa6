"""Calls a policy without holding up the robot.

A local policy runs in a process of its own. In a thread it would share the interpreter's lock with the
control loop, and one long operation would be a missed tick.
"""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import get_context
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from actuo.errors import ActuoError
from actuo.interface import Policy
from actuo.parallel import cores, follow_parent
from actuo.remote import wire

_NICENESS = 10
_END = b""  # Follows the last part of a request.


class PolicyEnded(ActuoError):
    """No later call can succeed."""


@dataclass(frozen=True)
class Lanes:
    """Two ways to one policy, so that chunks do not queue behind a subtask that is being decoded."""

    chunks: Policy
    subtasks: Policy


def call_aside(policy: Policy, observation: Mapping[str, Any]) -> "Future[dict[str, Any]]":
    """On a thread that does not keep the program from ending, should the reply never come."""
    future: Future[dict[str, Any]] = Future()

    def call() -> None:
        try:
            future.set_result(policy.infer(observation))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=call, name="actuo-inference", daemon=True).start()
    return future


@contextmanager
def over_network(load: Callable[[], Policy]) -> Iterator[Lanes]:
    with ExitStack() as stack:
        policy = stack.enter_context(load())
        yield Lanes(policy, stack.enter_context(load()) if policy.metadata.get("subtasks") else policy)


@contextmanager
def in_own_process(load: Callable[[], Policy]) -> Iterator[Lanes]:
    context = get_context("spawn")
    ours, theirs = zip(context.Pipe(), context.Pipe(), strict=True)
    process = context.Process(target=_answer_lanes, args=(load, theirs), daemon=True)
    process.start()
    try:
        for pipe in theirs:
            pipe.close()
        yield Lanes(*map(_PipedPolicy, ours))
    finally:
        process.kill()  # It holds nothing to save, and may be seconds from the end of a call.
        process.join()


class _PipedPolicy(Policy):
    def __init__(self, pipe: Connection) -> None:
        self._pipe, self._lock = pipe, threading.Lock()
        self.metadata = self._exchange([])

    def infer(
        self, observation: Mapping[str, Any], *, seed: int | None = None, noise: np.ndarray | None = None
    ) -> dict[str, Any]:
        # In parts: copying large pictures into one message would hold the interpreter's lock for many ticks.
        parts = wire.pack_in_parts({**observation, wire.SEED_KEY: seed, wire.NOISE_KEY: noise})
        return self._exchange([*filter(len, parts), _END])

    def _exchange(self, parts: Sequence[bytes | memoryview]) -> dict[str, Any]:
        try:
            with self._lock:
                for part in parts:
                    self._pipe.send_bytes(part)
                message = wire.unpack(self._pipe.recv_bytes())
        except (EOFError, OSError) as error:
            raise PolicyEnded("The policy's process ended, perhaps for lack of memory.") from error
        if "refusal" in message:
            raise ActuoError(message["refusal"])
        return message


def _answer_lanes(load: Callable[[], Policy], pipes: tuple[Connection, Connection]) -> None:
    follow_parent()
    # The control loop keeps a core, and comes first where it must share one.
    os.environ.setdefault("OMP_NUM_THREADS", str(max(cores() - 1, 1)))
    with suppress(AttributeError):  # Windows has no `nice`.
        os.nice(_NICENESS)
    try:
        policy = load()
        policy.warm_up()
    except ActuoError as error:
        pipes[0].send_bytes(wire.pack({"refusal": str(error)}))
    except ModuleNotFoundError as error:
        refusal = f"A local policy needs {error.name}. Install Actuo with its `serve` extra."
        pipes[0].send_bytes(wire.pack({"refusal": refusal}))
    else:
        threading.Thread(target=_answer, args=(policy, pipes[1]), daemon=True).start()
        _answer(policy, pipes[0])


def _answer(policy: Policy, pipe: Connection) -> None:
    with pipe, suppress(EOFError, ConnectionError):
        pipe.send_bytes(wire.pack(policy.metadata))
        while True:
            try:
                request = wire.unpack(b"".join(iter(pipe.recv_bytes, _END)), writable=False)
                seed, noise = request.pop(wire.SEED_KEY), request.pop(wire.NOISE_KEY)
                reply = policy.infer(request, seed=seed, noise=noise)
            except ActuoError as error:
                reply = {"refusal": str(error)}
            pipe.send_bytes(wire.pack(reply))
