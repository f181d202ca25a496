"""Keeps guests from filling the disk that they share with each other and with the database.

Guests' disks are sparse, so together they can ask for more than there is. A failed write would damage a
guest's filesystem, and under a loop image it turns the whole storage read-only. So when little is left,
a VM that writes is paused, with nothing lost, until there is room again.
"""

import asyncio
import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from hullbox.domain.errors import VmError
from hullbox.host.files import GIB, MIB
from hullbox.worker.hypervisor import Hypervisor, Vm
from hullbox.worker.storage import Storage

log = logging.getLogger(__name__)
_FASTEST_BYTES_PER_SECOND = 2 * GIB
_SHORTEST_REST_SECONDS, _LONGEST_REST_SECONDS = 0.1, 10.0
# A guest's journal and logs may go on, since they would take a very long time to matter.
_TOLERATED_BYTES = 8 * MIB


class DiskGuard:
    def __init__(self, hypervisor: Hypervisor, storage: Storage, vms: Mapping[str, Vm], min_free_mib: int) -> None:
        self._hypervisor = hypervisor
        self._storage = storage
        self._vms = vms
        self._resume_above = min_free_mib * MIB
        self._pause_below = self._resume_above // 2
        self._written_when_short: dict[str, int] = {}
        self._maybe_held: set[str] = set()
        self.held: set[str] = set()

    async def run(self) -> None:
        self._maybe_held = set(self._vms)  # An earlier worker may have paused some.
        while True:
            rest = _LONGEST_REST_SECONDS
            try:
                free = self._storage.free_bytes() - _unwritten_bytes()
                if free < self._pause_below:
                    await self._pause_writers(free)
                elif free >= self._resume_above:
                    await self._resume()
                rest = min(max((free - self._pause_below) / _FASTEST_BYTES_PER_SECOND, _SHORTEST_REST_SECONDS), rest)
            except OSError as error:
                log.error("Cannot measure the free disk space: %s", error)
            await asyncio.sleep(rest)

    async def _pause_writers(self, free: int) -> None:
        for name, vm in list(self._vms.items()):
            with suppress(OSError, VmError):
                written = _written_bytes(vm.cell.pid)
                if (
                    name not in self.held
                    and written - self._written_when_short.setdefault(name, written) > _TOLERATED_BYTES
                ):
                    await self._hypervisor.pause(vm)
                    self.held.add(name)
                    log.error(
                        "Paused sandbox %s: it is writing, and only %d MiB of disk is free. "
                        "It continues once %d MiB is. Kill it, or free some space.",
                        *(name, max(free, 0) // MIB, self._resume_above // MIB),
                    )

    async def _resume(self) -> None:
        self._written_when_short.clear()
        for name in self.held | self._maybe_held:
            with suppress(OSError, VmError):
                if vm := self._vms.get(name):
                    await self._hypervisor.resume(vm)
                self.held.discard(name)
                self._maybe_held.discard(name)


def _field(file: str, name: str) -> int:
    match = re.search(rf"^{name}:\s*(\d+)", Path(file).read_text(), re.MULTILINE)
    return int(match[1]) if match else 0


def _unwritten_bytes() -> int:
    """Still in the host's memory, and so not yet taken from the free space. It counts other disks too, to be safe."""
    return _field("/proc/meminfo", "Dirty") * 1024


def _written_bytes(pid: int) -> int:
    return _field(f"/proc/{pid}/io", "write_bytes")
