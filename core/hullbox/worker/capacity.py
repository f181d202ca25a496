"""Whether this host has room for one more sandbox, or for saving one."""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from hullbox.config.settings import Settings
from hullbox.domain.errors import NoCapacityError
from hullbox.domain.machine import Size
from hullbox.host.files import MIB
from hullbox.rpc.generated.worker_pb2 import StatusReply
from hullbox.worker.storage.filesystem import Storage


def host_memory_mib() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // MIB


class Capacity:
    def __init__(self, settings: Settings, storage: Storage) -> None:
        self._settings = settings
        self._storage = storage
        self._memory_mib = int(host_memory_mib() * settings.memory_overcommit)
        self._saving_mib = 0

    def status(self, vmm: str, sizes: Collection[Size]) -> StatusReply:
        return StatusReply(
            name=self._settings.worker_name or os.uname().nodename,
            vmm=vmm,
            cpus=os.cpu_count() or 1,
            memory_mib=host_memory_mib(),
            promised_memory_mib=sum(size.memory_mib for size in sizes),
            vms=len(sizes),
            disk_bytes=shutil.disk_usage(self._storage.root).total,
            free_disk_bytes=self._storage.free_bytes(),
            memory_limit_mib=self._memory_mib,
            vm_limit=min(self._settings.max_sandboxes, 2**31 - 1),
            has_disk_room=not self._storage.has_failed and self._free_mib() >= self._settings.min_free_disk_mib,
        )

    def holds(self, sizes: Collection[Size]) -> bool:
        return len(sizes) <= self._settings.max_sandboxes and sum(size.memory_mib for size in sizes) <= self._memory_mib

    def admit(self, size: Size, present: Collection[Size]) -> None:
        if len(present) >= self._settings.max_sandboxes:
            raise NoCapacityError(
                f"The server already runs its limit of {self._settings.max_sandboxes} sandboxes. "
                "Kill or suspend one, or raise HULLBOX_MAX_SANDBOXES."
            )
        promised_mib = sum(other.memory_mib for other in present)
        if promised_mib + size.memory_mib > self._memory_mib:
            raise NoCapacityError(
                f"Not enough memory: sandboxes hold {promised_mib} of {self._memory_mib} MiB, and this one "
                f"needs {size.memory_mib} MiB. Kill or suspend one, or raise HULLBOX_MEMORY_OVERCOMMIT."
            )

    def require_disk(self, *, for_spare: bool = False) -> None:
        """A spare VM needs twice the margin, so that pools do not use up what sandboxes need."""
        if self._storage.has_failed:
            raise NoCapacityError("The server's storage has turned read-only. Free some disk space and restart it.")
        free_mib = self._free_mib()
        if free_mib < self._settings.min_free_disk_mib * (2 if for_spare else 1):
            raise NoCapacityError(
                f"Not enough disk space: {free_mib} MiB is free, and new sandboxes need "
                f"{self._settings.min_free_disk_mib} MiB (HULLBOX_MIN_FREE_DISK_MIB). Kill one, or free some space."
            )

    @contextmanager
    def saving(self, needed_bytes: int, doing: str = "saving") -> Iterator[None]:
        """Refuse beforehand, since a write that fails under a loop image turns all the storage read-only."""
        needed_mib, spare_mib = needed_bytes // MIB, self._settings.min_free_disk_mib // 2
        if (free_mib := self._free_mib()) < needed_mib + spare_mib:
            raise NoCapacityError(
                f"Not enough disk space: {free_mib} MiB is free, and {doing} this sandbox may take {needed_mib} MiB "
                f"and must leave {spare_mib} MiB. The sandbox was left as it is. Free some space, and try again."
            )
        self._saving_mib += needed_mib
        try:
            yield
        finally:
            self._saving_mib -= needed_mib

    def _free_mib(self) -> int:
        return max(self._storage.free_bytes() // MIB - self._saving_mib, 0)
