"""Answers Prometheus's scrapes."""

import asyncio
from collections.abc import Awaitable, Iterable
from itertools import chain

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router

from hullbox.api.monitoring import gauges, workers
from hullbox.api.monitoring.probes import probes
from hullbox.api.monitoring.sums import add_up
from hullbox.domain.errors import HullboxError
from hullbox.engine.engine import Engine

_LATENCY_BUCKETS_SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
# Prometheus gives up on a scrape after 10 s by default.
_READ_TIMEOUT_SECONDS = 5


class Monitoring:
    """Counts this process's requests, and reads the other metrics from the engine at each scrape.

    `probes` is the application for the main port. `app` is the one for the metrics port, and adds /metrics. Of a
    machine's front ends only the first serves that, with the counts of them all.
    """

    def __init__(self, engine: Engine, certificates: gauges.Certificates) -> None:
        self._engine = engine
        self._certificates = certificates
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._request_count = Counter(
            "hullbox_requests", "Requests received", ("method", "route", "status"), registry=self._registry
        )
        self._request_seconds = Histogram(
            "hullbox_request_seconds",
            "Time from a request until its reply began",
            ("method", "route"),
            registry=self._registry,
            buckets=_LATENCY_BUCKETS_SECONDS,
        )
        self._read_each_process = engine.siblings.call_all("read the metrics", self._read_own_counts)
        self.probes = probes(lambda: engine.why_unready)
        self.app = Router([*self.probes.routes, Route("/metrics", self._serve_metrics)], redirect_slashes=False)

    def observe(self, method: str, route: str, status: int, seconds: float) -> None:
        """Count one request."""
        self._request_count.labels(method, route, status).inc()
        self._request_seconds.labels(method, route).observe(seconds)

    async def _serve_metrics(self, request: Request) -> Response:
        engine = self._engine
        readers = (gauges.sandboxes, gauges.pools, gauges.backups, workers.capacities, workers.measures)
        counts, health, *others = await asyncio.gather(
            _read_or_leave_out(self._add_up_counts()),
            _read_or_leave_out(gauges.ready(engine)),
            *(_read_or_leave_out(read(engine)) for read in readers),
        )
        metrics = chain(counts, gauges.process(engine, self._certificates), health or gauges.not_ready(), *others)
        return Response(generate_latest(_FixedCollector(list(metrics))), media_type="text/plain; version=0.0.4")

    async def _add_up_counts(self) -> list[Metric]:
        return add_up(chain.from_iterable(await self._read_each_process()))

    async def _read_own_counts(self) -> list[Metric]:
        return [*self._registry.collect(), *self._engine.counters.registry.collect()]


async def _read_or_leave_out(reading: Awaitable[list[Metric]]) -> list[Metric]:
    """Return no metrics if the database or a worker cannot tell them now."""
    try:
        return await asyncio.wait_for(reading, _READ_TIMEOUT_SECONDS)
    except (HullboxError, TimeoutError):
        return []


class _FixedCollector(Collector):
    """Hands metrics that have already been read to the Prometheus client, whose collectors cannot await."""

    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        return self._metrics
