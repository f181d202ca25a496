"""Measures a worker's VMs and its host for monitoring. No guest is asked."""

import json
import os
from pathlib import Path

from hullbox.config.layout import Layout
from hullbox.host.files import MIB
from hullbox.rpc.generated.worker_pb2 import Measures, StatusReply
from hullbox.worker import capacity
from hullbox.worker.sandboxes.manager import SandboxManager


def measure(manager: SandboxManager, status: StatusReply) -> Measures:
    """Return the measures that go with this status."""
    manager.totals.sample(manager.running.values())
    return Measures(
        vm_memory_bytes=manager.vm_manager.memory_in_use_bytes(),
        vm_cpu_seconds=manager.totals.cpu_seconds,
        host_cpu_seconds=_host_cpu_seconds(),
        available_memory_bytes=capacity.available_memory_mib() * MIB,
        min_free_memory_bytes=manager.capacity.memory_reserve_mib * MIB,
        min_free_disk_bytes=manager.settings.min_free_disk_mib * MIB,
        memory_limit_bytes=status.memory_limit_mib * MIB,
        vm_limit=status.vm_limit,
        vm_failures=manager.totals.failures,
        process_restarts=_restart_counts(Layout(manager.settings.data_dir)),
    )


def _host_cpu_seconds() -> float:
    """Return how long the host's CPUs have been busy since it booted. The time in guests is part of `user`."""
    first_line = Path("/proc/stat").read_text().partition("\n")[0]
    user, nice, system, _idle, _waiting, interrupts, soft_interrupts = map(int, first_line.split()[1:8])
    return (user + nice + system + interrupts + soft_interrupts) / os.sysconf("SC_CLK_TCK")


def _restart_counts(layout: Layout) -> dict[str, int]:
    try:
        return dict(json.loads(layout.restart_counts.read_text()))
    except FileNotFoundError:
        return {}
