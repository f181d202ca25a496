"""Keeps guests from filling the disk that they share with each other and with the database.

Guests' disks are sparse, so together they can ask for more than there is. A failed write would damage a
guest's filesystem, and under a loop image it turns the whole storage read-only. So when little is left,
a VM that writes is frozen, with nothing lost, until there is room again.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping

from hullbox.config.settings import Settings
from hullbox.host.files import GIB, MIB
from hullbox.host.linux import proc_field
from hullbox.worker.sandboxes.running import FreezeReason, RunningSandbox
from hullbox.worker.sandboxes.shortage import ShortageFreezer
from hullbox.worker.storage.filesystem import Storage
from hullbox.worker.vm.resources import VmResources

log = logging.getLogger(__name__)
# No host takes writes into its page cache faster than this, however many sandboxes write.
_FASTEST_HOST_BYTES_PER_SECOND = 64 * GIB
# This many sandboxes may start and write before the next check.
_NEW_WRITERS = 4
_SHORTEST_INTERVAL_SECONDS = 0.1
_LONGEST_INTERVAL_SECONDS = 10.0
# One check finds a shortage, and the next one finds who writes.
_CHECKS_TO_FREEZE = 2
# A guest's journal and logs may go on, since they would take a very long time to matter.
_TOLERATED_WRITE_BYTES = 8 * MIB
# Warm VMs are evicted below this multiple of the minimum free space. A sandbox needs once the minimum to start and a
# warm VM twice. A value in between keeps pools from filling and emptying over and over.
_WARM_VM_EVICTION_FACTOR = 1.5


class DiskGuard:
    """Watches the free space. As it runs short, this evicts warm VMs first, and then freezes the VMs that write.

    `sandboxes` is the live table of running sandboxes. Writers are frozen before they leave less than half of
    `min_free_disk_mib`, and thawed once all of it is free again.
    """

    def __init__(
        self,
        storage: Storage,
        sandboxes: Mapping[str, RunningSandbox],
        settings: Settings,
        evict_warm_vms: Callable[[], None],
    ) -> None:
        self._storage = storage
        self._sandboxes = sandboxes
        self._evict_warm_vms = evict_warm_vms
        self._sandbox_bytes_per_second = settings.disk_mib_per_second * MIB
        self._min_free_bytes = settings.min_free_disk_mib * MIB
        self._freeze_below_bytes = self._min_free_bytes // 2
        self._freezer = ShortageFreezer(sandboxes, FreezeReason.FULL_DISK, _written_bytes, _TOLERATED_WRITE_BYTES)

    async def run(self) -> None:
        """Check the free space for ever, and more often the less there is. Its owner must restart it if it raises."""
        last_free_bytes = 0
        # Frozen writers would go on at their earlier rate, so a thaw has to leave room for that.
        thaw_margin_bytes = 0.0
        interval_seconds = _LONGEST_INTERVAL_SECONDS
        while True:
            try:
                free_bytes = self._storage.free_bytes()
                if free_bytes < _WARM_VM_EVICTION_FACTOR * self._min_free_bytes:
                    self._evict_warm_vms()
                # Writes that are still in the host's memory have taken no space yet. The figure includes those for
                # other disks, which errs on the safe side.
                free_bytes -= proc_field("meminfo", "Dirty") * 1024
                bytes_per_second = min(max(last_free_bytes - free_bytes, 0) / interval_seconds, self._write_limit())
                last_free_bytes = free_bytes

                margin_bytes = bytes_per_second * _CHECKS_TO_FREEZE * _SHORTEST_INTERVAL_SECONDS
                interval_seconds = self._seconds_until_next_check(free_bytes - max(margin_bytes, thaw_margin_bytes))
                if free_bytes - margin_bytes < self._freeze_below_bytes:
                    thaw_margin_bytes = max(thaw_margin_bytes, margin_bytes)
                    await self._freeze_writers(free_bytes)
                elif free_bytes - max(margin_bytes, thaw_margin_bytes) >= self._min_free_bytes:
                    thaw_margin_bytes = 0
                    await self._freezer.thaw_all()
                await asyncio.to_thread(self._storage.adjust_reserve)
            except OSError as error:
                log.error("Cannot look after the free disk space: %s", error)
                interval_seconds = _LONGEST_INTERVAL_SECONDS
            await asyncio.sleep(interval_seconds)

    def _write_limit(self) -> int:
        """Return how many bytes all the sandboxes together can write in a second."""
        writers = len(self._sandboxes) + _NEW_WRITERS
        return min(writers * self._sandbox_bytes_per_second, _FASTEST_HOST_BYTES_PER_SECOND)

    def _seconds_until_next_check(self, free_bytes: float) -> float:
        seconds_until_shortage = (free_bytes - self._freeze_below_bytes) / self._write_limit()
        seconds = seconds_until_shortage / _CHECKS_TO_FREEZE
        return min(max(seconds, _SHORTEST_INTERVAL_SECONDS), _LONGEST_INTERVAL_SECONDS)

    async def _freeze_writers(self, free_bytes: int) -> None:
        for sandbox_id in await self._freezer.freeze_growing():
            log.error(
                "Paused sandbox %s: it is writing, and only %d MiB of disk is free. "
                "It continues once %d MiB is. Kill it, or free some space.",
                sandbox_id,
                max(free_bytes, 0) // MIB,
                self._min_free_bytes // MIB,
            )


def _written_bytes(resources: VmResources) -> int:
    return proc_field(f"{resources.pid}/io", "write_bytes")
