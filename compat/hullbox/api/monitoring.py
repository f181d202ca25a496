"""Prometheus metrics, and the probes of liveness and readiness. None of them takes a key."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib.metadata import version

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router

from hullbox.api.errors import http_error
from hullbox.domain.errors import HullboxError, UnavailableError
from hullbox.engine.engine import Engine

_BUCKETS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
_MIB = 1024 * 1024


class _Taken(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


def probes(why_unready: Callable[[], str | None]) -> Router:
    async def live(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def ready(request: Request) -> Response:
        return http_error(UnavailableError(why)) if (why := why_unready()) else await live(request)

    return Router([Route("/livez", live), Route("/readyz", ready)], redirect_slashes=False)


class Monitoring:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        labels = ("method", "route")
        self._count = Counter("hullbox_requests", "Requests", (*labels, "status"), registry=registry)
        self._time = Histogram(
            "hullbox_request_seconds", "Until the reply began", labels, registry=registry, buckets=_BUCKETS
        )
        self.probes = probes(lambda: engine.why_unready)
        self.app = Router([*self.probes.routes, Route("/metrics", self._metrics)], redirect_slashes=False)

    def observe(self, method: str, route: str, status: int, seconds: float) -> None:
        self._count.labels(method, route, status).inc()
        self._time.labels(method, route).observe(seconds)

    async def _metrics(self, request: Request) -> Response:
        """What the database or a worker cannot tell now is left out."""
        engine, families = self._engine, list(self._own())
        is_ready = not await engine.why_unhealthy()
        families.append(_gauge("ready", "Whether sandboxes can be created", (), [((), is_ready)]))
        with suppress(HullboxError):
            counts = [((team, state), count) for team, state, count in await engine.census()]
            families.append(_gauge("sandboxes", "Sandboxes", ("team", "state"), counts))
        with suppress(HullboxError):
            pools = {
                (p.origin.template_id, p.origin.tagged.tag if p.origin.tagged else ""): p
                for p in await engine.pools.all()
            }
            labels = ("template_id", "tag")
            families.append(_gauge("pool_ready", "Spare VMs", labels, [(key, p.ready) for key, p in pools.items()]))
            targets = [(key, pool.demand.target) for key, pool in pools.items()]
            families.append(_gauge("pool_target", "Spare VMs wanted", labels, targets))
        with suppress(HullboxError):
            workers = await engine.workers()
            for name, text, field, unit in (
                ("vms", "VMs, spare ones included", "vms", 1),
                ("memory_bytes", "The host's memory", "memory_mib", _MIB),
                ("promised_memory_bytes", "The sum of VMs' memory sizes", "promised_memory_mib", _MIB),
                ("free_disk_bytes", "Free space for sandboxes", "free_disk_bytes", 1),
            ):
                values = {(worker.name,): getattr(worker, field) * unit for worker in workers}.items()
                families.append(_gauge(f"worker_{name}", text, ("worker",), values))
        page = generate_latest(self._registry) + generate_latest(_Taken(families))
        return Response(page, media_type="text/plain; version=0.0.4")

    def _own(self) -> Iterator[Metric]:
        pools = self._engine.pools
        yield _gauge("info", "The release", ("version",), [((version("hullbox"),), 1)])
        takes = CounterMetricFamily("hullbox_pool_takes", "Creates that looked for a spare VM", labels=["result"])
        takes.add_metric(["hit"], pools.hits)
        takes.add_metric(["miss"], pools.misses)
        yield takes


def _gauge(name: str, text: str, labels: tuple[str, ...], values: Iterable[tuple[tuple[str, ...], float]]) -> Metric:
    family = GaugeMetricFamily(f"hullbox_{name}", text, labels=labels)
    for names, value in values:
        family.add_metric(names, value)
    return family
