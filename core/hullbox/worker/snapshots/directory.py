"""Keeps snapshots in one directory on this host, and starts VMs from them."""

import asyncio
import os
from pathlib import Path

from hullbox.domain.errors import UnusableSnapshotError
from hullbox.domain.sandboxes.lifecycle import State, VmStatus
from hullbox.domain.sandboxes.machine import GuestIdentity, Size
from hullbox.host import files
from hullbox.host.checksums import Checksum
from hullbox.tasks.locks import KeyedLocks
from hullbox.worker.snapshots.checksum_cache import ChecksumCache
from hullbox.worker.snapshots.manifest import Manifest, NewerFormatError
from hullbox.worker.snapshots.verification import copy_measurements, verify_files
from hullbox.worker.vm.instance import Vm, read_run
from hullbox.worker.vm.manager import VmManager
from hullbox.worker.vmm.driver import DISK, KEPT, MEMORY

_PARTIAL_SUFFIX = ".partial"


class SnapshotDirectory:
    """Manages a directory that has one subdirectory for each snapshot.

    It knows only this host's disk. Whether that is a snapshot's lasting home or a cache of the bucket is up to the
    `SnapshotBackend`, and whether the snapshot is still needed is up to the engine's `SnapshotStorage`.

    Callers validate the names, and make one change to a name at a time. The methods that are not async block.
    """

    def __init__(self, directory: Path, vm_manager: VmManager) -> None:
        self._directory = directory
        self._vm_manager = vm_manager
        self._verification_locks = KeyedLocks()

    def __contains__(self, name: str) -> bool:
        return self.path_of(name).exists()

    def path_of(self, name: str) -> Path:
        return self._directory / name

    def names(self) -> list[str]:
        """List the finished snapshots."""
        return [name for name in os.listdir(self._directory) if not name.endswith(_PARTIAL_SUFFIX)]

    def remove_unfinished(self) -> None:
        for partial in self._directory.glob(f"*{_PARTIAL_SUFFIX}"):
            files.remove_tree(partial)

    def remove(self, name: str) -> None:
        files.remove_tree(self.path_of(name))

    def add_copy(self, source: Path, name: str, *, memory: bool) -> None:
        """Add a copy of another snapshot, or only of its disk. A snapshot's files never change, so they are shared."""
        manifest = Manifest.read(source)
        checksums = {file: checksum for file, checksum in manifest.checksums.items() if memory or file == DISK}
        partial = self.path_of(name + _PARTIAL_SUFFIX)
        try:
            partial.mkdir()
            for file in {DISK, *checksums}:
                (partial / file).hardlink_to(source / file)
            copy_measurements(source, partial)
            Manifest(run=manifest.run, checksums=checksums).write(partial)
            files.publish(partial, self.path_of(name))
        finally:
            files.remove_tree(partial)

    def status_of(self, name: str) -> VmStatus:
        """Describe the snapshot as a suspended sandbox, or as a deleted one if there is no such snapshot."""
        if name not in self:
            return VmStatus(State.DELETED)
        manifest = self._read_manifest_if_usable(name)
        if manifest is None:
            # An attempt to wake it will report the damage.
            return VmStatus(State.SUSPENDED)
        return VmStatus(State.SUSPENDED, has_memory=manifest.has_memory, loss=manifest.loss)

    def supersedes(self, vm_directory: Path) -> bool:
        """Tell whether this store has a later state of the sandbox than the VM's directory has.

        A crash can leave a sandbox in both places. In a suspend the snapshot is the later one, and its manifest names
        the VM's run. In a wake the VM is, provided that it had come up.
        """
        if vm_directory.name not in self:
            return False
        run = read_run(vm_directory)
        manifest = self._read_manifest_if_usable(vm_directory.name)
        if run is None or not (vm_directory / KEPT / DISK).exists():
            return True
        return manifest is not None and manifest.run == run

    def recover_disk(self, vm_directory: Path, loss: str) -> None:
        """Keep a dead VM's disk as a snapshot without memory, and remove the VM's directory. This may be repeated.

        `loss` says what ended the VM.
        """
        name = vm_directory.name
        disk = vm_directory / KEPT / DISK
        if not self.supersedes(vm_directory) and disk.exists():
            partial = self.path_of(name + _PARTIAL_SUFFIX)
            files.remove_tree(partial)
            self.remove(name)
            partial.mkdir()
            (partial / DISK).hardlink_to(disk)
            os.chown(partial / DISK, 0, 0)
            cache = ChecksumCache.load_from(vm_directory)
            if DISK in cache.checksums and (cache.directory / DISK).exists():
                ChecksumCache(cache.directory, {DISK: cache.checksums[DISK]}).link_into(partial)
            Manifest(run=read_run(vm_directory), checksums={}, loss=loss).write(partial)
            files.publish(partial, self.path_of(name))
        files.remove_tree(vm_directory)

    async def start_vm(
        self, name: str, vm_name: str, size: Size, identity: GuestIdentity, *, memory: bool, warm: bool = False
    ) -> Vm:
        """Verify the snapshot, and start a VM from it.

        The VM is restored if `memory` is asked for and the snapshot has one. Otherwise it boots from the disk.
        """
        directory = self.path_of(name)
        checksums = await self.verify(name, memory=memory)
        if MEMORY in checksums:
            return await self._vm_manager.restore(vm_name, directory, identity, warm=warm)
        cache = ChecksumCache(directory, checksums) if checksums else ChecksumCache.load_from(directory)
        return await self._vm_manager.boot(vm_name, size, directory / DISK, cache, identity)

    async def verify(self, name: str, *, memory: bool) -> dict[str, Checksum]:
        """Raise `UnusableSnapshotError` unless a VM can start from the snapshot, and return the checksums it needs."""
        directory = self.path_of(name)
        try:
            manifest = Manifest.read(directory)
        except UnusableSnapshotError as error:
            if memory or isinstance(error, NewerFormatError):
                raise
            # A boot needs only the disk, so it still works when the manifest is damaged.
            manifest = Manifest(run=None, checksums={})

        if memory and manifest.has_memory:
            manifest.require_fit(self._vm_manager.driver, self._vm_manager.platform)
            checksums = manifest.checksums
        else:
            checksums = {DISK: manifest.checksums[DISK]} if DISK in manifest.checksums else {}
        async with self._verification_locks[name]:
            await asyncio.to_thread(verify_files, directory, checksums)
        return checksums

    def _read_manifest_if_usable(self, name: str) -> Manifest | None:
        try:
            return Manifest.read(self.path_of(name))
        except UnusableSnapshotError:
            return None
