"""What `/metrics` shows. No label comes from a client, so the number of series is fixed."""

import asyncio
from collections.abc import Mapping

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

_STAGES = ("decode", "prepare", "queue", "infer", "reply", "total")
_OUTCOMES = ("ok", "invalid", "overloaded", "failed", "abandoned")
_REASONS = (
    "key",
    "origin",
    "connections",
    "draining",
    "handshake",
    "memory",
    "not_reading",
    "pings",
    "frames",
)
_SECONDS = [float(f"{digits}e{power}") for power in range(-4, 2) for digits in (1, 2.5, 5)]
_GATHER_S = 0.1


class Metrics:
    content_type = CONTENT_TYPE_LATEST

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        requests = Counter("actuo_requests", "Requests by outcome.", ["outcome"], registry=registry)
        refusals = Counter(
            "actuo_refused_connections", "Connections refused or dropped.", ["reason"], registry=registry
        )
        stages = Histogram(
            "actuo_stage_seconds",
            "A request's time by stage.",
            ["stage"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.requests = {outcome: requests.labels(outcome) for outcome in _OUTCOMES}
        self.refusals = {reason: refusals.labels(reason) for reason in _REASONS}
        self._stages = {stage: stages.labels(stage) for stage in _STAGES}
        self._batch_size = Histogram(
            "actuo_batch_size",
            "Requests run together.",
            buckets=[1 << n for n in range(8)],
            registry=registry,
        )
        self._answered: list[Mapping[str, float]] = []
        self._batches: list[int] = []
        self.queued = Gauge("actuo_queued_requests", "Requests that wait for their turn.", registry=registry)
        self.connections = Gauge("actuo_connections", "Connected clients.", registry=registry)
        self.buffered = Gauge("actuo_buffered_bytes", "Messages held for all clients.", registry=registry)

    def answered(self, seconds_by_stage: Mapping[str, float]) -> None:
        self._answered.append(seconds_by_stage)

    def ran(self, batch_size: int) -> None:
        """On the loop, with its answers. They are recorded later: a client on this core would wait for it."""
        if not self._batches:
            asyncio.get_running_loop().call_later(_GATHER_S, self._record)
        self._batches.append(batch_size)

    def text(self) -> str:
        self._record()
        return generate_latest(self._registry).decode()

    def _record(self) -> None:
        self.requests["ok"].inc(len(self._answered))
        for seconds_by_stage in self._answered:
            for stage, seconds in seconds_by_stage.items():
                self._stages[stage].observe(seconds)
            self._stages["total"].observe(sum(seconds_by_stage.values()))
        for size in self._batches:
            self._batch_size.observe(size)
        self._answered, self._batches = [], []
