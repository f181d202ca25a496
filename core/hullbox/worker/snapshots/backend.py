"""Defines where snapshots are kept for good, so that operations on sandboxes need not know about clusters."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Protocol

from hullbox.domain.cluster import RemoteSnapshot
from hullbox.domain.errors import NotFoundError
from hullbox.domain.ids import UUID, checked
from hullbox.domain.sandboxes.machine import GuestIdentity, Size
from hullbox.worker.snapshots.directory import SnapshotDirectory
from hullbox.worker.vm.instance import Vm


class SnapshotBackend(Protocol):
    """Keeps snapshots for good, either on this host's disk or in a cluster's bucket.

    This is the worker's side, which moves the files in and out of a `SnapshotDirectory`. The engine's
    `SnapshotStorage` keeps the records, and decides when a snapshot is deleted.
    """

    async def prepare_disk(self, disk_version: str) -> None:
        """Get ready to store snapshots that descend from this built-in disk, before sandboxes start from it."""

    async def check_available(self) -> None:
        """Raise if `store` is sure to fail, so that no VM is frozen in vain."""

    async def store(self, directory: Path, snapshot_id: str, parent_id: str, vm: Vm | None) -> None:
        """Keep the snapshot in this directory for good. If this fails, a snapshot that was just taken must be deleted.

        `parent_id` is empty, or names a stored snapshot whose blocks need not be stored again. `vm` is the VM that
        the snapshot was taken of, if that still exists.
        """

    def remote_copy_of(self, directory: Path) -> RemoteSnapshot | None:
        """Describe the bucket's copy of the snapshot in this directory, if there is one."""

    def verified(self, snapshot_id: str, *, memory: bool) -> AbstractAsyncContextManager[None]:
        """Keep an undamaged copy of a stored snapshot on this host during the block, or raise beforehand."""

    async def start_vm(
        self, snapshot_id: str, vm_name: str, size: Size, identity: GuestIdentity, *, memory: bool, warm: bool = False
    ) -> Vm:
        """Start a VM from a stored snapshot, as `SnapshotDirectory.start_vm` does."""


class LocalSnapshotBackend:
    """Serves a single machine, where a snapshot is stored for good as soon as it is on disk."""

    def __init__(self, snapshots: SnapshotDirectory) -> None:
        self._snapshots = snapshots

    async def prepare_disk(self, disk_version: str) -> None:
        pass

    async def check_available(self) -> None:
        pass

    async def store(self, directory: Path, snapshot_id: str, parent_id: str, vm: Vm | None) -> None:
        pass

    def remote_copy_of(self, directory: Path) -> RemoteSnapshot | None:
        return None

    @asynccontextmanager
    async def verified(self, snapshot_id: str, *, memory: bool) -> AsyncIterator[None]:
        self._require(snapshot_id)
        await self._snapshots.verify(snapshot_id, memory=memory)
        yield

    async def start_vm(
        self, snapshot_id: str, vm_name: str, size: Size, identity: GuestIdentity, *, memory: bool, warm: bool = False
    ) -> Vm:
        self._require(snapshot_id)
        return await self._snapshots.start_vm(snapshot_id, vm_name, size, identity, memory=memory, warm=warm)

    def _require(self, snapshot_id: str) -> None:
        if checked(UUID, snapshot_id) not in self._snapshots:
            raise NotFoundError("The snapshot was not found")
