"""Counts what happens in this engine, for Prometheus. Every label has a fixed set of values."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Histogram

from hullbox.domain.events.webhook import Failure

_BUILD_RESULTS = ("ready", "failed", "cancelled")
_BUILD_BUCKETS_SECONDS = (1, 5, 15, 30, 60, 120, 300, 600, 1200, 1800, 3600)


class EngineCounters:
    """Holds the counters. Each series exists from the start, so that Prometheus sees its first increase."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.egress_denials = self._counter(
            "egress_denials", "Traffic that a gateway has denied", "traffic", ("dns", "connection", "request")
        )
        self.webhook_attempts = self._counter(
            "webhook_attempts", "Attempts to deliver an event to a webhook", "result", ("delivered", *Failure)
        )
        self.webhook_events_dropped = Counter(
            "hullbox_webhook_events_dropped", "Events whose last attempt at a webhook failed", registry=self.registry
        )
        self.sandboxes_lost = self._counter(
            "sandboxes_lost", "Sandboxes of which no worker had anything left", "result", ("restored", "deleted")
        )
        self._builds = self._counter("builds", "Builds that have ended", "result", _BUILD_RESULTS)
        self._build_seconds = Histogram(
            "hullbox_build_seconds",
            "Time from the start of a build to its end, including any wait for its turn",
            ["result"],
            registry=self.registry,
            buckets=_BUILD_BUCKETS_SECONDS,
        )
        for result in _BUILD_RESULTS:
            self._build_seconds.labels(result)

    def count_build(self, result: str, seconds: float | None) -> None:
        """Count a build that has ended. Its time is unknown if its server died."""
        self._builds.labels(result).inc()
        if seconds is not None:
            self._build_seconds.labels(result).observe(seconds)

    def _counter(self, name: str, help_text: str, label: str, values: Iterable[str]) -> Counter:
        counter = Counter(f"hullbox_{name}", help_text, [label], registry=self.registry)
        for value in values:
            counter.labels(value)
        return counter
