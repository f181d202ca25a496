"""Keeps a limited number of snapshots of the built-in templates at sizes other than their own."""

import asyncio
import logging
import os
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from hullbox.domain.errors import UnavailableError, UnusableSnapshotError, VmError
from hullbox.domain.sandboxes.machine import GuestIdentity, Machine
from hullbox.host import files
from hullbox.tasks.locks import KeyedLocks
from hullbox.worker.capacity import Capacity
from hullbox.worker.snapshots.built_in import BuiltInSnapshots
from hullbox.worker.vm.instance import Vm
from hullbox.worker.vm.manager import VmManager

log = logging.getLogger(__name__)
# This ends the name of each snapshot that may be evicted. A template's snapshot at its own size never is.
RESIZED_SUFFIX = "-resized"
# Only the memory that a guest has touched is saved, and no built-in template touches more than this as it starts.
_MOST_SAVED_MIB = 2048
_REPEAT_FAILURE_SECONDS = 60
_MAX_FAILURES = 100


class SizeSnapshotCache:
    """Makes a snapshot at the first use of each size, and evicts the least recently used ones beyond `limit`.

    Making one runs a VM of that size, so the caller must have reserved room for such a VM.
    """

    def __init__(
        self, templates: BuiltInSnapshots, vm_manager: VmManager, capacity: Capacity, directory: Path, limit: int
    ) -> None:
        self._capacity = capacity
        self._templates = templates
        self._vm_manager = vm_manager
        self._directory = directory
        self._limit = limit
        self._users: Counter[Path] = Counter()
        self._removal_lock = asyncio.Lock()
        self._making_locks = KeyedLocks()
        self._failures: dict[Path, tuple[float, str]] = {}
        """This says when and why each of the latest snapshots that could not be made has failed."""

    async def prepare(self, machine: Machine) -> None:
        """Make the machine's snapshot, unless it is there."""
        async with self._using(machine):
            pass

    async def restore(self, vm_name: str, machine: Machine, identity: GuestIdentity, *, warm: bool) -> Vm:
        """Start a VM from the machine's snapshot. One that no longer restores is made again, once."""
        snapshot = await self._templates.snapshot_path(machine, RESIZED_SUFFIX)
        if warm and not snapshot.exists() and (snapshot in self._users or snapshot in self._failures):
            # All pools are filled one VM at a time, so this one must not wait for a boot that may take very long.
            raise UnavailableError("The template has not started at this size yet")
        async with self._using(machine) as snapshot:
            try:
                return await self._vm_manager.restore(vm_name, snapshot, identity, warm=warm)
            except (VmError, UnusableSnapshotError, FileNotFoundError) as error:
                log.warning("Dropping the snapshot %s of %s: %s", snapshot.name, machine.disk, error)
                async with self._removal_lock:
                    await self._remove(snapshot)
        async with self._using(machine) as snapshot:
            return await self._vm_manager.restore(vm_name, snapshot, identity, warm=warm)

    @asynccontextmanager
    async def _using(self, machine: Machine) -> AsyncIterator[Path]:
        """Yield the machine's snapshot, and keep it from being evicted meanwhile."""
        snapshot = await self._templates.snapshot_path(machine, RESIZED_SUFFIX)
        use = Counter([snapshot])
        self._users += use
        try:
            async with self._making_locks[snapshot.name]:
                if not snapshot.exists():
                    await self._make(machine, snapshot)
            os.utime(snapshot)  # The directory's modification time records its last use.
            await self._evict_surplus()
            yield snapshot
        finally:
            self._users -= use

    async def _make(self, machine: Machine, snapshot: Path) -> None:
        """Boot the template and save it. The creates that have waited for a boot which fails all get its failure."""
        if snapshot in self._failures:
            failed_at, reason = self._failures[snapshot]
            if time.monotonic() < failed_at + _REPEAT_FAILURE_SECONDS:
                raise VmError(reason)
            del self._failures[snapshot]
        needed_bytes = min(machine.size.memory_mib, _MOST_SAVED_MIB) * files.MIB
        try:
            with self._capacity.reserve_disk_space(needed_bytes, "saving"):
                await self._templates.ensure_snapshot(machine, RESIZED_SUFFIX)
        except VmError as error:
            self._failures[snapshot] = (time.monotonic(), str(error))
            if len(self._failures) > _MAX_FAILURES:
                del self._failures[next(iter(self._failures))]
            raise

    async def _evict_surplus(self) -> None:
        async with self._removal_lock:
            newest_first = sorted(self._directory.glob(f"*{RESIZED_SUFFIX}"), key=os.path.getmtime, reverse=True)
            for snapshot in newest_first[self._limit :]:
                if snapshot not in self._users:
                    await self._remove(snapshot)

    async def _remove(self, snapshot: Path) -> None:
        # A crash must not leave half of the snapshot under its real name. VMs that run from it have their own links.
        with suppress(FileNotFoundError):
            renamed = snapshot.rename(snapshot.with_name(f"{snapshot.name}.old.partial"))
            await asyncio.to_thread(files.remove_tree, renamed)
