"""Stops a sandbox for good, and deletes all that this host holds of it."""

import asyncio

from hullbox.domain.sandboxes.lifecycle import VmStatus
from hullbox.host import files
from hullbox.worker.sandboxes.manager import SandboxManager


async def stop_sandbox(manager: SandboxManager, sandbox_id: str) -> VmStatus:
    """Remove the sandbox, whether it is running, suspended, dead or gone already."""

    async def stop() -> None:
        await manager.reclaimer.before_deleting()
        if sandbox_id in manager.running:
            await manager.end_vm(sandbox_id)
        await asyncio.to_thread(files.remove_tree, manager.storage.vms / sandbox_id)
        manager.dead_vms.pop(sandbox_id, None)
        await asyncio.to_thread(manager.suspended.remove, sandbox_id)
        await manager.reclaimer.after_deleting()

    # A warm VM starts at a low priority, and this stop would have to wait for that start to release the lock.
    if manager.is_warm_vm(sandbox_id):
        manager.vm_manager.restore_priority(sandbox_id)
    return await manager.change(sandbox_id, stop)
