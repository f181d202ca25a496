"""Writes a running sandbox to disk, and in a cluster to the bucket. Suspend and snapshot share this step."""

import asyncio
from contextlib import suppress
from functools import partial
from pathlib import Path

from hullbox.domain.errors import VmError
from hullbox.host import files
from hullbox.worker.sandboxes.manager import SandboxManager
from hullbox.worker.sandboxes.running import FreezeReason, RunningSandbox
from hullbox.worker.storage.filesystem import allocated_bytes
from hullbox.worker.vm.instance import Vm
from hullbox.worker.vmm.driver import DISK, KEPT


async def save_sandbox(
    manager: SandboxManager,
    sandbox: RunningSandbox,
    target: Path,
    *,
    memory: bool,
    snapshot_id: str,
    parent_id: str,
    keep_frozen: bool,
) -> None:
    """Freeze the VM and save a snapshot in the directory `target`. The caller holds the sandbox's lock.

    The VM is thawed as soon as its files are copied, unless `keep_frozen` is set. After a failure it is always thawed,
    and there is no snapshot. `snapshot_id` and `parent_id` are for `SnapshotBackend.store`.
    """
    vm = sandbox.vm
    thaw = partial(sandbox.thaw, FreezeReason.SAVE)
    await manager.snapshot_backend.check_available()
    async with manager.save_slots:
        with manager.capacity.reserve_disk_space(_most_bytes_needed(manager, vm, memory=memory), "saving"):
            await sandbox.freeze(FreezeReason.SAVE)
            try:
                await manager.vm_manager.save(vm, target, memory=memory, on_copied=None if keep_frozen else thaw)
                await manager.snapshot_backend.store(target, snapshot_id, parent_id, vm)
            except Exception:
                await asyncio.to_thread(files.remove_tree, target)
                with suppress(VmError):
                    await thaw()
                raise


def _most_bytes_needed(manager: SandboxManager, vm: Vm, *, memory: bool) -> int:
    """Return an upper bound for the disk space that saving the VM takes."""
    if not manager.storage.has_reflinks:
        disk = vm.resources.directory / KEPT / DISK
        return allocated_bytes(disk.stat()) + 2 * vm.run.size.memory_mib * files.MIB
    if not memory:
        return 0
    return manager.vm_manager.driver.most_saved_bytes(vm.resources, vm.run.size, has_balloon=vm.run.has_balloon)
