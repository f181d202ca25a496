"""A folder of saved VMs, and the starting of a VM from one."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from hullbox.domain.errors import UnusableSnapshotError
from hullbox.domain.lifecycle import State, VmStatus
from hullbox.domain.machine import GuestIdentity, Size
from hullbox.host import files
from hullbox.tasks.locks import KeyedLocks
from hullbox.worker.snapshots.checksum_cache import ChecksumCache
from hullbox.worker.snapshots.manifest import Manifest, NewerFormatError, verify
from hullbox.worker.vm.manager import Vm, VmManager, run_in
from hullbox.worker.vmm.driver import DISK, KEPT

_PARTIAL = ".partial"


class LocalSnapshotStore:
    """Callers check names, and make one change to a name at a time. What is not async blocks."""

    def __init__(self, folder: Path, hypervisor: VmManager) -> None:
        self.folder = folder
        self._hypervisor = hypervisor
        self._verifying = KeyedLocks()

    def __contains__(self, name: str) -> bool:
        return (self.folder / name).exists()

    def names(self) -> list[str]:
        return [name for name in os.listdir(self.folder) if not name.endswith(_PARTIAL)]

    def drop_unfinished(self) -> None:
        for partial in self.folder.glob(f"*{_PARTIAL}"):
            files.remove_tree(partial)

    def remove(self, name: str) -> None:
        files.remove_tree(self.folder / name)

    def condition(self, name: str) -> VmStatus:
        if name not in self:
            return VmStatus(State.DELETED)
        # With a damaged manifest, a wake is what gives the reason.
        manifest = self._manifest(name)
        return VmStatus(State.SUSPENDED, manifest.has_memory, manifest.loss) if manifest else VmStatus(State.SUSPENDED)

    def supersedes(self, cell: Path) -> bool:
        """A crash can leave a sandbox both here and in a cell. Whether what is here is the later of the two."""
        if cell.name not in self:
            return False
        run, manifest = run_in(cell), self._manifest(cell.name)
        return run is None or not (cell / KEPT / DISK).exists() or (manifest is not None and manifest.run == run)

    def salvage(self, cell: Path, loss: str) -> None:
        """Keep the disk of a dead VM, and remove the rest of its cell. May be repeated."""
        if not self.supersedes(cell) and (cell / KEPT / DISK).exists():
            partial = self.folder / (cell.name + _PARTIAL)
            files.remove_tree(partial)
            self.remove(cell.name)
            partial.mkdir()
            (partial / DISK).hardlink_to(cell / KEPT / DISK)
            os.chown(partial / DISK, 0, 0)
            baseline = ChecksumCache.kept_in(cell)
            if DISK in baseline.sums and (baseline.folder / DISK).exists():
                ChecksumCache(baseline.folder, {DISK: baseline.sums[DISK]}).keep_in(partial)
            Manifest(run=run_in(cell), checksums={}, loss=loss).write(partial)
            files.publish(partial, self.folder / cell.name)
        files.remove_tree(cell)

    async def start(
        self, name: str, vm_name: str, size: Size, identity: GuestIdentity, *, memory: bool, spare: bool = False
    ) -> Vm:
        """Restore the memory if there is one and it is wanted, and otherwise boot from the disk."""
        folder, hypervisor = self.folder / name, self._hypervisor
        try:
            manifest = Manifest.read(folder)
        except UnusableSnapshotError as error:
            if memory or isinstance(error, NewerFormatError):
                raise
            manifest = Manifest(run=None, checksums={})
        if memory := memory and manifest.has_memory:
            manifest.require_fit(hypervisor.driver, hypervisor.platform)
        needed = {file: checksum for file, checksum in manifest.checksums.items() if memory or file == DISK}
        async with self._verifying[name]:
            await asyncio.to_thread(verify, folder, needed)
        if memory:
            return await hypervisor.restore(vm_name, folder, identity, spare=spare)
        baseline = ChecksumCache(folder, needed) if needed else ChecksumCache.kept_in(folder)
        return await hypervisor.boot(vm_name, size, folder / DISK, baseline, identity)

    def _manifest(self, name: str) -> Manifest | None:
        with suppress(UnusableSnapshotError):
            return Manifest.read(self.folder / name)
        return None
