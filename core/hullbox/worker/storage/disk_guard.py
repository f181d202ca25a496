"""Keeps guests from filling the disk that they share with each other and with the database.

Guests' disks are sparse, so together they can ask for more than there is. A failed write would damage a
guest's filesystem, and under a loop image it turns the whole storage read-only. So when little is left,
a VM that writes is frozen, with nothing lost, until there is room again.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress

from hullbox.domain.errors import VmError
from hullbox.host.files import GIB, MIB
from hullbox.host.linux import proc_field
from hullbox.worker.sandboxes.running import FreezeReason, RunningSandbox
from hullbox.worker.storage.filesystem import Storage

log = logging.getLogger(__name__)
_FASTEST_WRITE_BYTES_PER_SECOND = 2 * GIB
_SHORTEST_INTERVAL_SECONDS = 0.1
_LONGEST_INTERVAL_SECONDS = 10.0
# A guest's journal and logs may go on, since they would take a very long time to matter.
_TOLERATED_WRITE_BYTES = 8 * MIB
# Warm VMs are evicted below this multiple of the minimum free space. A sandbox needs once the minimum to start and a
# warm VM twice. A value in between keeps pools from filling and emptying over and over.
_WARM_VM_EVICTION_FACTOR = 1.5


class DiskGuard:
    """Watches the free space. As it runs short, this evicts warm VMs first, and then freezes the VMs that write.

    `sandboxes` is the live table of running sandboxes. Writers are frozen below half of `min_free_mib`, and thawed
    once all of it is free again.
    """

    def __init__(
        self,
        storage: Storage,
        sandboxes: Mapping[str, RunningSandbox],
        min_free_mib: int,
        evict_warm_vms: Callable[[], None],
    ) -> None:
        self._storage = storage
        self._sandboxes = sandboxes
        self._evict_warm_vms = evict_warm_vms
        self._min_free_bytes = min_free_mib * MIB
        self._freeze_below_bytes = self._min_free_bytes // 2
        self._written_before_shortage: dict[str, int] = {}

    async def run(self) -> None:
        """Check the free space for ever, and more often the less there is. Its owner must restart it if it raises."""
        while True:
            interval_seconds = _LONGEST_INTERVAL_SECONDS
            try:
                free_bytes = self._storage.free_bytes()
                if free_bytes < _WARM_VM_EVICTION_FACTOR * self._min_free_bytes:
                    self._evict_warm_vms()
                # Writes that are still in the host's memory have taken no space yet. The figure includes those for
                # other disks, which errs on the safe side.
                free_bytes -= proc_field("meminfo", "Dirty") * 1024
                interval_seconds = self._seconds_until_next_check(free_bytes)
                if free_bytes < self._freeze_below_bytes:
                    await self._freeze_writers(free_bytes)
                elif free_bytes >= self._min_free_bytes:
                    await self._thaw_writers()
                await asyncio.to_thread(self._storage.adjust_reserve)
            except OSError as error:
                log.error("Cannot look after the free disk space: %s", error)
            await asyncio.sleep(interval_seconds)

    def _seconds_until_next_check(self, free_bytes: int) -> float:
        seconds_until_shortage = (free_bytes - self._freeze_below_bytes) / _FASTEST_WRITE_BYTES_PER_SECOND
        return min(max(seconds_until_shortage, _SHORTEST_INTERVAL_SECONDS), _LONGEST_INTERVAL_SECONDS)

    async def _freeze_writers(self, free_bytes: int) -> None:
        for sandbox_id, sandbox in list(self._sandboxes.items()):
            with suppress(OSError, VmError):
                written_bytes = proc_field(f"{sandbox.vm.resources.pid}/io", "write_bytes")
                if sandbox.freeze_reasons:
                    # Saving writes too, and is not the guest's doing.
                    self._written_before_shortage.pop(sandbox_id, None)
                    continue
                written_before = self._written_before_shortage.setdefault(sandbox_id, written_bytes)
                if written_bytes - written_before > _TOLERATED_WRITE_BYTES:
                    await sandbox.freeze(FreezeReason.FULL_DISK)
                    log.error(
                        "Paused sandbox %s: it is writing, and only %d MiB of disk is free. "
                        "It continues once %d MiB is. Kill it, or free some space.",
                        sandbox_id,
                        max(free_bytes, 0) // MIB,
                        self._min_free_bytes // MIB,
                    )

    async def _thaw_writers(self) -> None:
        self._written_before_shortage.clear()
        for sandbox in list(self._sandboxes.values()):
            if FreezeReason.FULL_DISK in sandbox.freeze_reasons:
                with suppress(OSError, VmError):
                    await sandbox.thaw(FreezeReason.FULL_DISK)
