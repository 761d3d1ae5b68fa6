"""What the server says to one client: the metadata, then one reply for each message, in order."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from actuo.remote import wire
from actuo.remote.frames import unmasked_frame
from actuo.serving.batcher import Answer, Batcher, Job, Refusal, refusal_for
from actuo.serving.connections import Connection
from actuo.serving.metrics import Metrics

_MAX_REASON = 4000  # Characters. A reason may quote what the client sent.


class Conversation:
    """Requests and replies pass by callbacks, as waking a task for each would add to every call's time."""

    def __init__(
        self, connection: Connection, batcher: Batcher, metrics: Metrics, is_draining: Callable[[], bool]
    ) -> None:
        self._connection, self._batcher, self._metrics = connection, batcher, metrics
        self._is_draining = is_draining
        self._job: Job | None = None  # One at a time, so replies keep their order.
        self._timing: dict[str, float] = {}
        self._refusal: Refusal | None = None
        self._over = asyncio.Event()

    async def run(self, greeting: memoryview) -> None:
        connection = self._connection
        connection.write(unmasked_frame(greeting))
        with connection.listening(self._go_on):
            await self._over.wait()
        code = CloseCode.GOING_AWAY
        with suppress(ConnectionClosed):
            if refusal := self._refusal:  # In this protocol an error is a text frame, and the last one.
                await connection.send(refusal.reason[:_MAX_REASON].encode(errors="replace"), text=True)
                overloaded = refusal.outcome == "overloaded"
                code = CloseCode.TRY_AGAIN_LATER if overloaded else CloseCode.INTERNAL_ERROR
            await connection.close(code)

    def _go_on(self) -> None:
        if self._connection.is_lost:
            self._over.set()
            if self._job and not self._job.is_sent:
                self._batcher.abandon(self._job)
        elif not (self._job or self._over.is_set()) and (message := self._connection.take()) is not None:
            self._job = Job(len(message), message, self._answer, self._reply_at_once)
            self._batcher.submit(self._job)

    def _answer(self, job: Job, answer: Answer) -> None:
        self._job = None
        if isinstance(answer, Refusal):
            self._refusal = answer
        elif not job.is_sent:
            try:
                self._connection.write(self._framed(job, answer))
                job.lap("reply")
            except Exception as error:  # The rest of the batch must still get theirs.
                self._refusal = refusal_for(error)
        if self._refusal:
            self._metrics.requests[self._refusal.outcome].inc()
            self._over.set()
            return
        self._timing["prev_total_ms"] = 1000 * sum(job.seconds.values())
        self._metrics.answered(job.seconds)
        self._connection.release(job.size)
        if self._is_draining() and not self._connection.held:
            self._over.set()
        self._go_on()

    def _reply_at_once(self, job: Job, reply: dict[str, Any]) -> None:
        """On the inference thread. If this fails, `_answer` sends the reply, or says why it cannot."""
        with suppress(Exception):
            job.is_sent = self._connection.outlet.send(self._framed(job, reply))
        job.lap("reply")

    def _framed(self, job: Job, reply: dict[str, Any]) -> bytes:
        timing = {"infer_ms": 1000 * sum(job.seconds.values()), **self._timing}
        return unmasked_frame(wire.pack(reply | {"server_timing": timing}))
