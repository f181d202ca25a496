"""Keeps guests from filling the disk that they share with each other and with the database.

Guests' disks are sparse, so together they can ask for more than there is. A failed write would damage a
guest's filesystem, and under a loop image it turns the whole storage read-only. So when little is left,
a VM that writes is paused, with nothing lost, until there is room again.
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
_FASTEST_BYTES_PER_SECOND = 2 * GIB
_SHORTEST_REST_SECONDS, _LONGEST_REST_SECONDS = 0.1, 10.0
# A guest's journal and logs may go on, since they would take a very long time to matter.
_TOLERATED_BYTES = 8 * MIB
_GIVE_BACK_AFTER_SECONDS = 10
# Of the margin. Between what a sandbox needs and what a spare VM does, so that pools do not fill and empty in turn.
_SPARES_END_BELOW = 1.5


class DiskGuard:
    def __init__(
        self,
        storage: Storage,
        residents: Mapping[str, RunningSandbox],
        min_free_mib: int,
        end_spares: Callable[[], None],
    ) -> None:
        self._storage = storage
        self._residents = residents
        self._end_spares = end_spares
        self._resume_above = min_free_mib * MIB
        self._pause_below = self._resume_above // 2
        self._written_when_short: dict[str, int] = {}
        self._freed = asyncio.Event()

    async def run(self) -> None:
        await asyncio.gather(self._guard(), self._give_back_now_and_then())

    async def before_deleting(self) -> None:
        with suppress(OSError):
            await asyncio.to_thread(self._storage.tend_reserve)

    async def after_deleting(self) -> None:
        """When space is short, whoever deleted something is about to need it."""
        if self._storage.free_bytes() < 2 * self._resume_above:
            await self._give_back()
        else:
            self._freed.set()

    async def _give_back_now_and_then(self) -> None:
        while await self._freed.wait():
            await asyncio.sleep(_GIVE_BACK_AFTER_SECONDS)
            self._freed.clear()
            await self._give_back()

    async def _give_back(self) -> None:
        try:
            await asyncio.to_thread(self._storage.give_back)
        except OSError as error:
            log.warning("Cannot return free space to the host: %s", error)

    async def _guard(self) -> None:
        while True:
            rest = _LONGEST_REST_SECONDS
            try:
                if (free := self._storage.free_bytes()) < _SPARES_END_BELOW * self._resume_above:
                    self._end_spares()
                # What is still in the host's memory has not been taken yet. It counts other disks too, to be safe.
                free -= proc_field("meminfo", "Dirty") * 1024
                rest = min(max((free - self._pause_below) / _FASTEST_BYTES_PER_SECOND, _SHORTEST_REST_SECONDS), rest)
                if free < self._pause_below:
                    await self._pause_writers(free)
                elif free >= self._resume_above:
                    await self._resume()
                await asyncio.to_thread(self._storage.tend_reserve)
            except OSError as error:
                log.error("Cannot look after the free disk space: %s", error)
            await asyncio.sleep(rest)

    async def _pause_writers(self, free: int) -> None:
        for name, resident in list(self._residents.items()):
            with suppress(OSError, VmError):
                written = proc_field(f"{resident.vm.cell.pid}/io", "write_bytes")
                if resident.frozen_for:
                    self._written_when_short.pop(name, None)  # Saving writes too, and is not the guest's doing.
                elif written - self._written_when_short.setdefault(name, written) > _TOLERATED_BYTES:
                    await resident.freeze(FreezeReason.FULL_DISK)
                    log.error(
                        "Paused sandbox %s: it is writing, and only %d MiB of disk is free. "
                        "It continues once %d MiB is. Kill it, or free some space.",
                        *(name, max(free, 0) // MIB, self._resume_above // MIB),
                    )

    async def _resume(self) -> None:
        self._written_when_short.clear()
        for resident in list(self._residents.values()):
            if FreezeReason.FULL_DISK in resident.frozen_for:
                with suppress(OSError, VmError):
                    await resident.thaw(FreezeReason.FULL_DISK)
