"""Keeps guests from using up the host's memory, so that the kernel never has to kill a process for it.

Sandboxes' sizes may add up to more than the host has. As the available memory runs short, the guard ends the warm VMs,
and then has the engine suspend sandboxes. A suspend takes time, so as a last resort it freezes the VMs that grow.
"""

import asyncio
import logging

from hullbox.domain.sandboxes.machine import MemoryPressure
from hullbox.host.files import MIB
from hullbox.worker import capacity
from hullbox.worker.sandboxes.manager import SandboxManager
from hullbox.worker.sandboxes.operations.admission import evict_all_warm_vms
from hullbox.worker.sandboxes.running import FreezeReason
from hullbox.worker.sandboxes.shortage import ShortageFreezer
from hullbox.worker.vmm.driver import changed_bytes

log = logging.getLogger(__name__)
# This is about as fast as one core can fault pages in.
_FASTEST_GROWTH_MIB_PER_SECOND = 2048
_SHORTEST_INTERVAL_SECONDS = 0.1
_LONGEST_INTERVAL_SECONDS = 5.0
_TOLERATED_GROWTH_BYTES = 8 * MIB
_WARNINGS = {
    MemoryPressure.MODERATE: "%d MiB of memory is available, less than twice %d MiB. Idle sandboxes will be suspended.",
    MemoryPressure.SEVERE: "%d MiB of memory is available, less than %d MiB. Sandboxes in use will be suspended too.",
}


class MemoryGuard:
    """Watches the host's available memory. VMs that grow are frozen below half the reserve, until all of it is free."""

    def __init__(self, manager: SandboxManager) -> None:
        self._manager = manager
        self._reserve_mib = manager.capacity.memory_reserve_mib
        self._freezer = ShortageFreezer(
            manager.running, FreezeReason.LOW_MEMORY, changed_bytes, _TOLERATED_GROWTH_BYTES
        )

    async def run(self) -> None:
        """Check the memory for ever, and more often the less there is. Its owner must restart it if it raises."""
        reported = MemoryPressure.NONE
        while True:
            available_mib = capacity.available_memory_mib()
            if self._manager.capacity.memory_pressure():
                evict_all_warm_vms(self._manager)
            pressure = self._manager.memory_pressure()
            if pressure > reported:
                log.warning(_WARNINGS[pressure], available_mib, self._reserve_mib)
                self._manager.notifications.send()
            reported = pressure

            if available_mib < self._reserve_mib // 2:
                for sandbox_id in await self._freezer.freeze_growing():
                    log.error(
                        "Paused sandbox %s: it is growing, and only %d MiB of memory is available. "
                        "It continues once %d MiB is.",
                        sandbox_id,
                        available_mib,
                        self._reserve_mib,
                    )
            elif available_mib >= self._reserve_mib:
                await self._freezer.thaw_all()
            await asyncio.sleep(self._seconds_until_next_check(available_mib))

    def _seconds_until_next_check(self, available_mib: int) -> float:
        # A VM may start before the next check.
        vcpus = 1 + sum(size.vcpus for size in self._manager.vm_sizes.values())
        fastest_growth = _FASTEST_GROWTH_MIB_PER_SECOND * min(vcpus, capacity.host_cpus())
        seconds_until_shortage = (available_mib - self._reserve_mib) / fastest_growth
        return min(max(seconds_until_shortage, _SHORTEST_INTERVAL_SECONDS), _LONGEST_INTERVAL_SECONDS)
