"""What `/metrics` shows. No label comes from a client, so the number of series is fixed."""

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
_REASONS = ("key", "origin", "connections", "draining", "handshake", "memory", "not_reading", "pings")
_SECONDS = [float(f"{digits}e{power}") for power in range(-4, 2) for digits in (1, 2.5, 5)]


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
        self.batch_size = Histogram(
            "actuo_batch_size",
            "Requests run together.",
            buckets=[1 << n for n in range(8)],
            registry=registry,
        )
        self.queued = Gauge("actuo_queued_requests", "Requests that wait for their turn.", registry=registry)
        self.connections = Gauge("actuo_connections", "Connected clients.", registry=registry)
        self.buffered = Gauge("actuo_buffered_bytes", "Messages held for all clients.", registry=registry)

    def answered(self, seconds_by_stage: Mapping[str, float]) -> None:
        self.requests["ok"].inc()
        for stage, seconds in seconds_by_stage.items():
            self._stages[stage].observe(seconds)
        self._stages["total"].observe(sum(seconds_by_stage.values()))

    def text(self) -> str:
        return generate_latest(self._registry).decode()
