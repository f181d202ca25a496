"""Reads the metrics that describe each worker. Their names all begin with `hullbox_worker_`."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from hullbox.engine.engine import Engine

T = TypeVar("T")
_MIB = 1024 * 1024


async def capacities(engine: Engine) -> list[Metric]:
    """Return what a worker of any release reports."""
    workers = {worker.name: worker for worker in await engine.workers()}
    return [
        _metric(workers, "up", "Whether it answers", lambda one: one.state != "unavailable"),
        _metric(workers, "vms", "VMs, including warm VMs", lambda one: one.vms),
        _metric(workers, "cpus", "The host's CPUs", lambda one: one.cpus),
        _metric(workers, "memory_bytes", "The host's memory", lambda one: one.memory_mib * _MIB),
        _metric(workers, "promised_memory_bytes", "VMs' memory sizes", lambda one: one.promised_memory_mib * _MIB),
        _metric(workers, "disk_bytes", "The size of the storage for sandboxes", lambda one: one.disk_bytes),
        _metric(workers, "free_disk_bytes", "Free space for sandboxes", lambda one: one.free_disk_bytes),
    ]


async def measures(engine: Engine) -> list[Metric]:
    """Return what the VMs really use, the limits that apply, and the counts of failures."""
    workers = await engine.worker_measures()
    failures = CounterMetricFamily(
        "hullbox_worker_vm_failures", "VMs that have ended without a request", labels=["worker", "cause"]
    )
    restarts = CounterMetricFamily(
        "hullbox_worker_process_restarts", "Hullbox's processes that have died", labels=["worker", "process"]
    )
    for name, worker in workers.items():
        for cause, count in worker.vm_failures.items():
            failures.add_metric([name, cause], count)
        for role, count in worker.process_restarts.items():
            restarts.add_metric([name, role], count)
    return [
        _metric(workers, "vm_memory_bytes", "Memory that VMs really use", lambda one: one.vm_memory_bytes),
        _metric(workers, "vm_cpu_seconds_total", "CPU time of all VMs", lambda one: one.vm_cpu_seconds),
        _metric(workers, "cpu_seconds_total", "CPU time of the whole host", lambda one: one.host_cpu_seconds),
        _metric(workers, "available_memory_bytes", "The host's MemAvailable", lambda one: one.available_memory_bytes),
        _metric(workers, "min_free_memory_bytes", "No VM starts with less", lambda one: one.min_free_memory_bytes),
        _metric(workers, "min_free_disk_bytes", "No VM starts with less", lambda one: one.min_free_disk_bytes),
        _metric(workers, "memory_limit_bytes", "The most memory to promise", lambda one: one.memory_limit_bytes),
        _metric(workers, "vm_limit", "The most VMs to run", lambda one: one.vm_limit),
        failures,
        restarts,
    ]


def _metric(workers: Mapping[str, T], name: str, help_text: str, value_of: Callable[[T], float]) -> Metric:
    """Make a metric with one series for each worker. It is a counter if its name says so."""
    family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    metric = family(f"hullbox_worker_{name}", help_text, labels=["worker"])
    for worker_name, worker in workers.items():
        metric.add_metric([worker_name], value_of(worker))
    return metric
