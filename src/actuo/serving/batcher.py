"""Takes messages from the event loop and gives it answers, doing all the work on other threads.

    message -> decode and prepare, one by one -> queue -> infer, together -> reply

A batch is whatever queued while the last one ran. No timer waits for more, so a lone request runs at once.
Slow requests, such as those that write text, have a queue and a thread of their own. A client's own
batch goes that way too, and runs with nothing else.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any

from actuo.errors import ActuoError
from actuo.interface import Policy
from actuo.remote import wire
from actuo.remote.frames import Bytes
from actuo.serving.metrics import Metrics

logger = logging.getLogger(__name__)

# Large messages are prepared on threads of their own, so that small ones never wait behind them.
_LARGE_BYTES, _LARGE_THREADS = 1 << 20, 4
_FAILURES_BEFORE_CHECK = 3  # Batches in a row in which every request failed.
_RECHECK_S = 5.0


@dataclass(frozen=True)
class Refusal:
    outcome: str  # As the metrics count it.
    reason: str  # For the client.


Answer = dict[str, Any] | Refusal

_ABANDONED = Refusal("abandoned", "")
_OVERLOADED = Refusal("overloaded", "The server is overloaded. Try again, or add a replica.")
_FAILED = Refusal("failed", "The policy failed; the server's log has the cause.")


@dataclass(eq=False)
class Job:
    """One request on its way through."""

    size: int  # Of the message, in bytes.
    content: Any  # The message, then what the policy prepared from it, and None once it is over.
    on_answer: Callable[["Job", Answer], None]
    reply_at_once: Callable[["Job", dict[str, Any]], None]  # From the inference thread, before `on_answer`.
    is_sent: bool = False  # By that.
    is_over: bool = False
    seconds: dict[str, float] = field(default_factory=dict)  # By stage.
    _lap_began: float = field(default_factory=time.perf_counter)

    def lap(self, stage: str) -> None:
        """Adds the time since the last lap to `stage`."""
        now = time.perf_counter()
        self.seconds[stage] = self.seconds.get(stage, 0.0) + now - self._lap_began
        self._lap_began = now

    def settle(self, answer: Answer) -> None:
        """On the event loop. The first answer stands, and no more work is begun for a job that is over."""
        was_over, self.is_over, self.content = self.is_over, True, None
        if not was_over:
            self.on_answer(self, answer)


@dataclass(frozen=True)
class _Bundle:
    """A client's own batch. It waits unread, since its prepared form may be far larger than its message."""

    requests: list[bytes]
    is_slow = True


@dataclass
class _Lane:
    # Always the same thread, since torch keeps handles and thread pools for each.
    thread: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1, "inference"))
    ready: SimpleQueue[Job | None] = field(default_factory=SimpleQueue)
    running: bool = False


class Batcher:
    def __init__(self, policy: Policy, max_batch: int, max_queue: int, metrics: Metrics) -> None:
        self._policy, self._max_batch, self._max_queue, self._metrics = policy, max_batch, max_queue, metrics
        self._loop = asyncio.get_running_loop()
        self._waiting: set[Job] = set()  # Accepted, and not yet in a batch.
        self._chunks, self._slow = _Lane(), _Lane()
        self._small = ThreadPoolExecutor(1, "prepare")
        self._large = ThreadPoolExecutor(_LARGE_THREADS, "prepare-large")
        self._failures = 0
        self.broken = False  # The policy fails even on a blank observation, as after a fault on the GPU.
        metrics.queued.set_function(lambda: len(self._waiting))

    async def start(self) -> None:
        """Returns once the policy is warm."""
        await self._loop.run_in_executor(self._chunks.thread, self._policy.warm_up, self._max_batch)
        for lane in (self._chunks, self._slow):
            lane.thread.submit(self._run_batches, lane)

    def stop(self) -> None:
        """Waits for the batch that is running."""
        for lane in (self._chunks, self._slow):
            lane.ready.put(None)
        for threads in (self._small, self._large, self._chunks.thread, self._slow.thread):
            threads.shutdown(cancel_futures=True)

    def submit(self, job: Job) -> None:
        if isinstance(job.content, str):
            job.settle(Refusal("invalid", "Send each observation as a binary msgpack frame, not as text."))
        elif len(self._waiting) >= self._max_queue:
            job.settle(_OVERLOADED)
        else:
            alone = not (self._waiting or self._chunks.running)
            self._waiting.add(job)
            if job.size > _LARGE_BYTES:
                self._large.submit(self._prepare, job)
            elif alone:  # The inference thread is idle, and waking a second one would only add to the wait.
                self._chunks.ready.put(job)
            else:
                self._small.submit(self._prepare, job)

    def abandon(self, job: Job) -> None:
        """For when the client has gone."""
        self._settle([(job, _ABANDONED)])

    def _settle(self, answers: Sequence[tuple[Job, Answer]]) -> None:
        for job, answer in answers:
            self._waiting.discard(job)
            job.settle(answer)

    def _settle_batch(self, answers: Sequence[tuple[Job, Answer]], size: int) -> None:
        self._settle(answers)
        self._metrics.ran(size)

    def _prepare(self, job: Job) -> None:
        message = job.content
        if job.is_over:
            return
        job.lap("queue")
        try:
            request = wire.unpack(message, writable=False)
            job.lap("decode")
            job.content = prepared = (self._bundle if wire.BATCH_KEY in request else self._prepared)(request)
        except Exception as error:
            self._loop.call_soon_threadsafe(self._settle, [(job, refusal_for(error))])
            return
        job.lap("prepare")
        if job.is_over:  # Abandoned meanwhile.
            job.content = None
        else:
            (self._slow if getattr(prepared, "is_slow", False) else self._chunks).ready.put(job)

    def _prepared(self, request: dict[str, Any]) -> Any:
        seed, noise = request.pop(wire.SEED_KEY, None), request.pop(wire.NOISE_KEY, None)
        return self._policy.prepare(request, seed=seed, noise=noise)

    def _bundle(self, message: dict[str, Any]) -> _Bundle:
        requests = message[wire.BATCH_KEY]
        if not (isinstance(requests, list) and 0 < len(requests) <= self._max_batch):
            raise ActuoError(
                f"{wire.BATCH_KEY} must list 1 to {self._max_batch} requests, as --max-batch says."
            )
        if len(message) > 1 or not all(isinstance(request, bytes) for request in requests):
            raise ActuoError(f"{wire.BATCH_KEY} must be the only key, with each request packed by itself.")
        return _Bundle(requests)

    def _run_batches(self, lane: _Lane) -> None:
        batch: dict[Job, Any] = {}
        while job := self._next(lane):
            prepared = job.content  # Read first: the loop clears it if the job is abandoned.
            is_bundle = isinstance(prepared, _Bundle)
            if isinstance(prepared, Bytes):
                self._prepare(job)
            elif not (job.is_over or is_bundle):
                batch[job] = prepared
            if batch and (is_bundle or lane.ready.empty() or len(batch) == self._max_batch):
                self._run(lane, batch)
                batch = {}
            if is_bundle and not job.is_over:
                self._run(lane, {job: prepared})

    def _next(self, lane: _Lane) -> Job | None:
        while True:
            try:
                return lane.ready.get(timeout=_RECHECK_S if self.broken else None)
            except Empty:
                self._check_policy()

    def _run(self, lane: _Lane, batch: dict[Job, Any]) -> None:
        lane.running = True
        self._waiting.difference_update(batch)
        for job in batch:
            job.lap("queue")
        match list(batch.values()):
            case [_Bundle(requests)]:
                answers = [self._infer_bundle(requests)]
            case requests:
                answers = self._infer(requests)
        lane.running = False
        for job in batch:
            job.lap("infer")
        if len(batch) == 1 and lane.ready.empty() and not isinstance(answers[0], Refusal):
            job.reply_at_once(job, answers[0])  # This thread has nothing else to do.
        self._loop.call_soon_threadsafe(
            self._settle_batch, list(zip(batch, answers, strict=True)), len(requests)
        )
        self._failures = self._failures + 1 if all(answer is _FAILED for answer in answers) else 0
        if self._failures >= _FAILURES_BEFORE_CHECK or self.broken:
            self._check_policy()

    def _check_policy(self) -> None:
        """Tells a broken policy from bad requests, which must not take the server out of service."""
        self._failures = 0
        try:
            self._policy.check()
        except Exception as error:
            logger.error("The policy fails on a blank observation, so health checks give 503: %r", error)
            self.broken = True
        else:
            self.broken = False

    def _infer_bundle(self, requests: list[bytes]) -> Answer:
        """The protocol's error ends a conversation, so one refusal stands for all."""
        try:
            prepared = [self._prepared(wire.unpack(request, writable=False)) for request in requests]
        except Exception as error:
            return refusal_for(error)
        answers = self._infer(prepared)
        return next((each for each in answers if isinstance(each, Refusal)), {wire.BATCH_KEY: answers})

    def _infer(self, prepared: list[Any]) -> list[Answer]:
        try:
            replies = self._policy.infer_prepared(prepared)
            assert len(replies) == len(prepared)
            return [refusal_for(reply) if isinstance(reply, Exception) else reply for reply in replies]
        except Exception as error:
            if len(prepared) == 1:
                return [refusal_for(error)]
            logger.warning("A batch of %d failed, and is run again in halves: %r", len(prepared), error)
        # One request may be to blame, or the batch may not fit in memory. Neither is the others' fault.
        half = len(prepared) // 2
        return self._infer(prepared[:half]) + self._infer(prepared[half:])


def refusal_for(error: Exception) -> Refusal:
    if isinstance(error, ActuoError):
        return Refusal("invalid", str(error))
    logger.error("Inference failed.", exc_info=error)
    return _FAILED
