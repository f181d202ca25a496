"""Whether this host has room for one more sandbox."""

import os
from collections.abc import Collection

from hullbox.config.settings import Settings
from hullbox.domain.errors import NoCapacityError
from hullbox.domain.machine import Size
from hullbox.host.files import MIB
from hullbox.worker.storage import Storage


def host_memory_mib() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // MIB


class Capacity:
    def __init__(self, settings: Settings, storage: Storage) -> None:
        self._settings = settings
        self._storage = storage
        self._memory_mib = int(host_memory_mib() * settings.memory_overcommit)

    def admit(self, size: Size, present: Collection[Size]) -> None:
        if self._storage.has_failed:
            raise NoCapacityError("The server's storage has turned read-only. Free some disk space and restart it.")
        if len(present) >= self._settings.max_sandboxes:
            raise NoCapacityError(
                f"The server already runs its limit of {self._settings.max_sandboxes} sandboxes. "
                "Kill one, or raise HULLBOX_MAX_SANDBOXES."
            )
        promised_mib = sum(other.memory_mib for other in present)
        if promised_mib + size.memory_mib > self._memory_mib:
            raise NoCapacityError(
                f"Not enough memory: sandboxes hold {promised_mib} of {self._memory_mib} MiB, and this one "
                f"needs {size.memory_mib} MiB. Kill one, or raise HULLBOX_MEMORY_OVERCOMMIT."
            )
        free_mib = self._storage.free_bytes() // MIB
        if free_mib < self._settings.min_free_disk_mib:
            raise NoCapacityError(
                f"Not enough disk space: {free_mib} MiB is free, and new sandboxes need "
                f"{self._settings.min_free_disk_mib} MiB (HULLBOX_MIN_FREE_DISK_MIB). Kill one, or free some space."
            )
