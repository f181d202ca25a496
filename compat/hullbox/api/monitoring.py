"""Serves the Prometheus metrics, and the probes of liveness and readiness. None of them takes a key.

A cluster worker's relay serves the probes too, so this module does not import FastAPI, which would slow its start.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.metadata import version

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router

from hullbox.api.errors import error_response
from hullbox.domain.errors import HullboxError, UnavailableError
from hullbox.engine.engine import Engine
from hullbox.engine.pools.keys import key_of

_LATENCY_BUCKETS_SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
_MIB = 1024 * 1024


def probes(why_unready: Callable[[], str | None]) -> Router:
    """Return an application that serves /livez and /readyz. It is ready while `why_unready` returns None."""

    async def liveness(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def readiness(request: Request) -> Response:
        if reason := why_unready():
            return error_response(UnavailableError(reason))
        return JSONResponse({"status": "ok"})

    return Router([Route("/livez", liveness), Route("/readyz", readiness)], redirect_slashes=False)


class Monitoring:
    """Counts this process's requests, and reads the other metrics from the engine at each scrape.

    `probes` is the application for the main port. `app` is the one for the metrics port, and adds /metrics.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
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
        self.probes = probes(lambda: engine.why_unready)
        self.app = Router([*self.probes.routes, Route("/metrics", self._serve_metrics)], redirect_slashes=False)

    def observe(self, method: str, route: str, status: int, seconds: float) -> None:
        """Count one request."""
        self._request_count.labels(method, route, status).inc()
        self._request_seconds.labels(method, route).observe(seconds)

    async def _serve_metrics(self, request: Request) -> Response:
        metrics = await self._server_metrics()
        for read_metrics in (self._sandbox_metrics, self._pool_metrics, self._worker_metrics):
            # What the database or a worker cannot tell now is left out.
            with suppress(HullboxError):
                metrics += await read_metrics()
        page = generate_latest(self._registry) + generate_latest(_FixedCollector(metrics))
        return Response(page, media_type="text/plain; version=0.0.4")

    async def _server_metrics(self) -> list[Metric]:
        info = GaugeMetricFamily("hullbox_info", "The release of Hullbox", labels=["version"])
        info.add_metric([version("hullbox")], 1)
        takes = CounterMetricFamily("hullbox_pool_takes", "Creates that looked for a warm VM", labels=["result"])
        takes.add_metric(["hit"], self._engine.pools.hits)
        takes.add_metric(["miss"], self._engine.pools.misses)
        is_ready = not await self._engine.why_unhealthy()
        ready = GaugeMetricFamily("hullbox_ready", "Whether sandboxes can be created", value=is_ready)
        return [info, takes, ready]

    async def _sandbox_metrics(self) -> list[Metric]:
        sandboxes = GaugeMetricFamily("hullbox_sandboxes", "Sandboxes that exist", labels=["team", "state"])
        for team, state, count in await self._engine.count_by_team_and_state():
            sandboxes.add_metric([team, state], count)
        return [sandboxes]

    async def _pool_metrics(self) -> list[Metric]:
        # If two pools have the same labels, only the last is shown, since a scrape must not repeat a series.
        pools_by_labels = {}
        for pool in await self._engine.pools.all():
            pools_by_labels[key_of(pool.source)] = pool
        ready = GaugeMetricFamily("hullbox_pool_ready", "Warm VMs that are ready", labels=["template_id", "tag"])
        target = GaugeMetricFamily("hullbox_pool_target", "Warm VMs that are wanted", labels=["template_id", "tag"])
        for labels, pool in pools_by_labels.items():
            ready.add_metric(labels, pool.ready)
            target.add_metric(labels, pool.sizer.target)
        return [ready, target]

    async def _worker_metrics(self) -> list[Metric]:
        workers_by_name = {worker.name: worker for worker in await self._engine.workers()}
        vms = _worker_gauge("vms", "VMs, including warm VMs")
        memory = _worker_gauge("memory_bytes", "The host's memory")
        promised_memory = _worker_gauge("promised_memory_bytes", "The sum of VMs' memory sizes")
        free_disk = _worker_gauge("free_disk_bytes", "Free space for sandboxes")
        for name, worker in workers_by_name.items():
            vms.add_metric([name], worker.vms)
            memory.add_metric([name], worker.memory_mib * _MIB)
            promised_memory.add_metric([name], worker.promised_memory_mib * _MIB)
            free_disk.add_metric([name], worker.free_disk_bytes)
        return [vms, memory, promised_memory, free_disk]


def _worker_gauge(name: str, help_text: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"hullbox_worker_{name}", help_text, labels=["worker"])


class _FixedCollector(Collector):
    """Hands metrics that have already been read to the Prometheus client, whose collectors cannot await."""

    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        return self._metrics
