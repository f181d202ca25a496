"""Runs the parts of the benchmark in order, and builds the report."""

import os
import platform
from collections.abc import Callable, Collection, Iterator
from importlib.metadata import version
from typing import Any

import httpx
from e2b import AuthenticationException, BuildException, SandboxException

from hullbox.bench.gateway.throughput import measure_gateway
from hullbox.bench.results import Measurement, SampleSizes
from hullbox.bench.sandboxes import latency
from hullbox.bench.sandboxes.checkpoints import measure_checkpoints
from hullbox.bench.sandboxes.create_cpu import measure_create_cpu
from hullbox.bench.sandboxes.density import measure_density
from hullbox.bench.sandboxes.requests import measure_flood, measure_request_cpu
from hullbox.bench.sandboxes.timeline import measure_timeline
from hullbox.bench.sandboxes.transfers import measure_transfers
from hullbox.bench.server.first_sandbox import measure_first_sandbox
from hullbox.bench.server.footprint import measure_footprint
from hullbox.bench.server.front_ends import measure_front_ends
from hullbox.bench.server.pages import measure_pages
from hullbox.bench.server.scale import measure_scale
from hullbox.bench.target import Target
from hullbox.domain.errors import HostError
from hullbox.host import kvm, programs
from hullbox.images.cache import Progress
from hullbox.worker.capacity import host_memory_mib

_PARTS: dict[str, Callable[[Target, SampleSizes], Iterator[Measurement]]] = {
    "create": latency.measure_create,
    "create-cpu": measure_create_cpu,
    "first-echo": latency.measure_first_command,
    "echo": latency.measure_command,
    "timeline": measure_timeline,
    "request-cpu": measure_request_cpu,
    "flood": measure_flood,
    "transfers": measure_transfers,
    "suspend": latency.measure_suspend,
    "checkpoints": measure_checkpoints,
    "density": measure_density,
    "front-ends": measure_front_ends,
    "gateway": measure_gateway,
    "scale": measure_scale,
    "footprint": measure_footprint,
    "pages": measure_pages,
    "first-sandbox": measure_first_sandbox,
}
_PARTS_ON_REQUEST = ("first-sandbox",)
_PARTS_FOR_ROOT = (
    "create-cpu",
    "request-cpu",
    "front-ends",
    "gateway",
    "scale",
    "pages",
    "footprint",
    "density",
    "first-sandbox",
)


def run(target: Target, sizes: SampleSizes, only: Collection[str], progress: Progress) -> dict[str, Any]:
    """Run the parts named in `only`, or the usual ones if it is empty, and return the report.

    Once there is a result to report, a part that fails is listed as skipped instead of ending the run.
    """
    for name in only:
        if name not in _PARTS:
            raise HostError(f"The benchmark has no part {name!r}. It has {', '.join(_PARTS)}.")
    summaries: list[dict[str, Any]] = []
    skipped = {}
    for name, measure in _PARTS.items():
        if name not in only and (only or name in _PARTS_ON_REQUEST):
            continue
        try:
            if reason := _reason_to_skip(name, target):
                skipped[name] = reason
                continue
            with progress(f"Measuring {name}"):
                summaries += [measurement.summary() for measurement in measure(target, sizes)]
        except (AuthenticationException, BuildException, SandboxException, httpx.HTTPError, HostError) as error:
            if not summaries:
                raise HostError(f"Cannot measure {name} at {target.url}: {error}") from None
            skipped[name] = f"It failed: {error}"
    return {"format_version": 1, "setup": _describe_setup(target), "measures": summaries, "skipped": skipped}


def _reason_to_skip(name: str, target: Target) -> str | None:
    if name in _PARTS_FOR_ROOT and (target.settings is None or os.geteuid() != 0):
        return "It needs root on the server's own machine"
    if name == "checkpoints" and target.settings is None:
        return "It needs a Hullbox on this machine"
    if name in ("create", "first-echo") and target.settings and not target.pools():
        return "It needs a pool, and the server's pool_size is 0"
    if name in ("timeline", "flood") and target.settings is None:
        return "It needs a Hullbox server on this machine"
    if name == "gateway" and not programs.find("socat"):
        return "It needs socat"
    return None


def _describe_setup(target: Target) -> dict[str, Any]:
    """Describe this machine and its software. If the server is elsewhere, that is only the client's hardware."""
    return {
        "url": target.url,
        "is_local": target.settings is not None,
        "vmm": target.call("GET", "/v1/server")["vmm"] if target.settings else None,
        "cpu": kvm.cpu_info().get("model name", platform.machine()),
        "cores": os.cpu_count(),
        "memory_mib": host_memory_mib(),
        "kernel": platform.release(),
        "hullbox": version("hullbox"),
        "sdk": f"e2b {version('e2b')}",
    }
