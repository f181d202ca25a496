"""Which parts run, and on what hardware."""

import os
import platform
from collections.abc import Callable, Collection, Iterator
from importlib.metadata import version
from typing import Any

import httpx
from e2b import AuthenticationException, BuildException, SandboxException

from hullbox.bench import latency
from hullbox.bench.gateway import gateway
from hullbox.bench.results import Effort, Measurement
from hullbox.bench.scale import scale
from hullbox.bench.target import Target
from hullbox.bench.transfers import transfers
from hullbox.domain.errors import HostError
from hullbox.host import kvm, programs
from hullbox.images.cache import Progress
from hullbox.worker.capacity import host_memory_mib

_PARTS: dict[str, Callable[[Target, Effort], Iterator[Measurement]]] = {
    "create": latency.creates,
    "first-echo": latency.first_commands,
    "echo": latency.commands,
    "transfers": transfers,
    "suspend": latency.suspends,
    "gateway": gateway,
    "scale": scale,
}


def run(target: Target, effort: Effort, only: Collection[str], progress: Progress) -> dict[str, Any]:
    if unknown := set(only) - _PARTS.keys():
        raise HostError(f"The benchmark has no part {unknown.pop()!r}. It has {', '.join(_PARTS)}.")
    measures, skipped = [], {}
    for name in [name for name in _PARTS if name in (only or _PARTS)]:
        try:
            if reason := _why_not(name, target):
                skipped[name] = reason
                continue
            with progress(f"Measuring {name}"):
                measures += [measure.summary() for measure in _PARTS[name](target, effort)]
        except (AuthenticationException, BuildException, SandboxException, httpx.HTTPError, HostError) as error:
            if not measures:
                raise HostError(f"Cannot measure {name} at {target.url}: {error}") from None
            skipped[name] = f"It failed: {error}"
    return {"format_version": 1, "setup": _setup(target), "measures": measures, "skipped": skipped}


def _why_not(name: str, target: Target) -> str | None:
    if name in ("gateway", "scale") and (target.settings is None or os.geteuid()):
        return "It needs root on the server's own machine"
    if name in ("create", "first-echo") and target.settings and not target.pools():
        return "It needs a pool, and the server's pool_size is 0"
    return "It needs socat" if name == "gateway" and not programs.find("socat") else None


def _setup(target: Target) -> dict[str, Any]:
    """The hardware is that of this machine, which for another server is only the client's."""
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
