"""Keeps a limited number of snapshots of the built-in templates at sizes other than their own."""

import asyncio
import logging
import os
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from hullbox.domain.errors import UnusableSnapshotError, VmError
from hullbox.domain.machine import GuestIdentity, Machine
from hullbox.host import files
from hullbox.worker.snapshots.built_in import BuiltInSnapshots
from hullbox.worker.vm.instance import Vm
from hullbox.worker.vm.manager import VmManager

log = logging.getLogger(__name__)
# This ends the name of each snapshot that may be evicted. A template's snapshot at its own size never is.
_SUFFIX = "-resized"


class SizeSnapshotCache:
    """Makes a snapshot at the first use of each size, and evicts the least recently used ones beyond `limit`.

    Making one runs a VM of that size, so the caller must have reserved room for such a VM.
    """

    def __init__(self, templates: BuiltInSnapshots, vm_manager: VmManager, directory: Path, limit: int) -> None:
        self._templates = templates
        self._vm_manager = vm_manager
        self._directory = directory
        self._limit = limit
        self._users: Counter[Path] = Counter()
        self._removal_lock = asyncio.Lock()

    async def prepare(self, machine: Machine) -> None:
        """Make the machine's snapshot, unless it is there."""
        async with self._using(machine):
            pass

    async def restore(self, vm_name: str, machine: Machine, identity: GuestIdentity, *, warm: bool) -> Vm:
        """Start a VM from the machine's snapshot. One that no longer restores is made again, once."""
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
        snapshot = await self._templates.snapshot_path(machine, _SUFFIX)
        use = Counter([snapshot])
        self._users += use
        try:
            await self._templates.ensure_snapshot(machine, _SUFFIX)
            os.utime(snapshot)  # The directory's modification time records its last use.
            await self._evict_surplus()
            yield snapshot
        finally:
            self._users -= use

    async def _evict_surplus(self) -> None:
        async with self._removal_lock:
            newest_first = sorted(self._directory.glob(f"*{_SUFFIX}"), key=os.path.getmtime, reverse=True)
            for snapshot in newest_first[self._limit :]:
                if snapshot not in self._users:
                    await self._remove(snapshot)

    async def _remove(self, snapshot: Path) -> None:
        # A crash must not leave half of the snapshot under its real name. VMs that run from it have their own links.
        with suppress(FileNotFoundError):
            renamed = snapshot.rename(snapshot.with_name(f"{snapshot.name}.old.partial"))
            await asyncio.to_thread(files.remove_tree, renamed)
