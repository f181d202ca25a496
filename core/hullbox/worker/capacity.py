"""Decides whether this host has room for one more sandbox, or for one more snapshot."""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from hullbox.config.settings import Settings
from hullbox.domain.errors import NoCapacityError
from hullbox.domain.sandboxes.machine import MemoryPressure, Size
from hullbox.host.files import MIB
from hullbox.host.linux import proc_field
from hullbox.rpc.generated.worker_pb2 import StatusReply
from hullbox.worker.storage.filesystem import Storage

_LARGEST_REPORTED_VM_LIMIT = 2**31 - 1
_DEFAULT_RESERVE_SHARE = 0.05
_SMALLEST_DEFAULT_RESERVE_MIB = 256
# These are multiples of the memory reserve. The gap between them keeps pools from filling and emptying over and over.
_MODERATE_PRESSURE_BELOW = 2
_WARM_VMS_START_ABOVE = 3


def host_cpus() -> int:
    return os.cpu_count() or 1


def host_memory_mib() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // MIB


def available_memory_mib() -> int:
    """Return the kernel's estimate of how much more memory programs can take without swapping."""
    return proc_field("meminfo", "MemAvailable") // 1024


class Capacity:
    """Checks requests against the host's limits on the number of VMs, their memory and the free disk space.

    It keeps no list of VMs. Callers pass the sizes of the VMs that are to count.
    """

    def __init__(self, settings: Settings, storage: Storage) -> None:
        self._settings = settings
        self._storage = storage
        self._memory_limit_mib = int(host_memory_mib() * settings.memory_overcommit)
        self._reserved_disk_mib = 0
        self.memory_reserve_mib = max(int(host_memory_mib() * _DEFAULT_RESERVE_SHARE), _SMALLEST_DEFAULT_RESERVE_MIB)
        if settings.min_free_memory_mib is not None:
            self.memory_reserve_mib = settings.min_free_memory_mib

    def status(self, vmm: str, sizes: Collection[Size], memory_pressure: MemoryPressure) -> StatusReply:
        """Report the host's resources, and how much of them VMs of these sizes take."""
        has_disk_room = not self._storage.has_failed and self._free_disk_mib() >= self._settings.min_free_disk_mib
        return StatusReply(
            name=self._settings.worker_name or os.uname().nodename,
            vmm=vmm,
            cpus=host_cpus(),
            memory_mib=host_memory_mib(),
            promised_memory_mib=_total_memory_mib(sizes),
            vms=len(sizes),
            disk_bytes=shutil.disk_usage(self._storage.root).total,
            free_disk_bytes=self._storage.free_bytes(),
            memory_limit_mib=self._memory_limit_mib,
            vm_limit=min(self._settings.max_sandboxes, _LARGEST_REPORTED_VM_LIMIT),
            has_disk_room=has_disk_room,
            memory_pressure=memory_pressure,
        )

    def memory_pressure(self) -> MemoryPressure:
        available_mib = available_memory_mib()
        if available_mib < self.memory_reserve_mib:
            return MemoryPressure.SEVERE
        if available_mib < _MODERATE_PRESSURE_BELOW * self.memory_reserve_mib:
            return MemoryPressure.MODERATE
        return MemoryPressure.NONE

    def require_available_memory(self, *, for_warm_vm: bool) -> None:
        """Raise `NoCapacityError` unless the host has its reserve of memory. A warm VM needs a multiple of that."""
        needed_mib = self.memory_reserve_mib * (_WARM_VMS_START_ABOVE if for_warm_vm else 1)
        available_mib = available_memory_mib()
        if available_mib < needed_mib:
            raise NoCapacityError(
                f"The host is short of memory: {available_mib} MiB is available, and no sandbox starts or wakes below "
                f"{self.memory_reserve_mib} MiB (HULLBOX_MIN_FREE_MEMORY_MIB). Free some memory, and try again."
            )

    def has_room_for(self, sizes: Collection[Size]) -> bool:
        """Tell whether VMs of these sizes can all run at once."""
        return len(sizes) <= self._settings.max_sandboxes and _total_memory_mib(sizes) <= self._memory_limit_mib

    def require_room_for_vm(self, size: Size, existing_sizes: Collection[Size]) -> None:
        """Raise `NoCapacityError` unless a VM of this size can run beside the existing ones."""
        if len(existing_sizes) >= self._settings.max_sandboxes:
            raise NoCapacityError(
                f"The server already runs its limit of {self._settings.max_sandboxes} sandboxes. "
                "Kill or suspend one, or raise HULLBOX_MAX_SANDBOXES."
            )
        promised_mib = _total_memory_mib(existing_sizes)
        if promised_mib + size.memory_mib > self._memory_limit_mib:
            raise NoCapacityError(
                f"Not enough memory: sandboxes hold {promised_mib} of {self._memory_limit_mib} MiB, and this one "
                f"needs {size.memory_mib} MiB. Kill or suspend one, or raise HULLBOX_MEMORY_OVERCOMMIT."
            )

    def require_disk_space(self, *, for_warm_vm: bool = False) -> None:
        """Raise `NoCapacityError` unless the disk has the free space that a new sandbox needs.

        A warm VM needs twice as much, so that pools do not use up what sandboxes need.
        """
        if self._storage.has_failed:
            raise NoCapacityError("The server's storage has turned read-only. Free some disk space and restart it.")
        needed_mib = self._settings.min_free_disk_mib
        if for_warm_vm:
            needed_mib *= 2
        free_mib = self._free_disk_mib()
        if free_mib < needed_mib:
            raise NoCapacityError(
                f"Not enough disk space: {free_mib} MiB is free, and new sandboxes need "
                f"{self._settings.min_free_disk_mib} MiB (HULLBOX_MIN_FREE_DISK_MIB). Kill one, or free some space."
            )

    @contextmanager
    def reserve_disk_space(self, needed_bytes: int, purpose: str) -> Iterator[None]:
        """Count the space as taken while the block writes a snapshot, or raise if there is not enough.

        The refusal has to come beforehand, since a write that fails under a loop image turns all the storage
        read-only. `purpose` is a word for the error message, such as "saving".
        """
        needed_mib = needed_bytes // MIB
        margin_mib = self._settings.min_free_disk_mib // 2
        free_mib = self._free_disk_mib()
        if free_mib < needed_mib + margin_mib:
            raise NoCapacityError(
                f"Not enough disk space: {free_mib} MiB is free, and {purpose} this sandbox may take {needed_mib} MiB "
                f"and must leave {margin_mib} MiB. The sandbox was left as it is. Free some space, and try again."
            )
        self._reserved_disk_mib += needed_mib
        try:
            yield
        finally:
            self._reserved_disk_mib -= needed_mib

    def _free_disk_mib(self) -> int:
        return max(self._storage.free_bytes() // MIB - self._reserved_disk_mib, 0)


def _total_memory_mib(sizes: Collection[Size]) -> int:
    return sum(size.memory_mib for size in sizes)
