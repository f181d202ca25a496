"""Takes over what an earlier worker left on this host. That worker may have been killed in the middle of anything."""

import asyncio
import logging
from functools import partial

from hullbox.domain.sandboxes.sandbox import SANDBOX_ID
from hullbox.host import files
from hullbox.worker.sandboxes.manager import SandboxManager
from hullbox.worker.sandboxes.operations.claim import activate_if_claimed

log = logging.getLogger(__name__)


async def remove_leftover_snapshots(manager: SandboxManager) -> None:
    """Delete the snapshots that were never finished, and the templates' snapshots that no longer fit this host."""
    await manager.reclaimer.before_deleting()
    await asyncio.to_thread(manager.suspended.remove_unfinished)
    await asyncio.to_thread(manager.snapshots.remove_unfinished)
    await asyncio.to_thread(manager.templates.remove_outdated)


async def adopt_sandboxes(manager: SandboxManager) -> None:
    """Enter the sandboxes' live VMs in the table, keep the disks of their dead ones, and remove every other VM."""
    live_vms, dead_vm_directories = await manager.vm_manager.adopt()

    for vm in live_vms:
        name = vm.resources.name
        # A VM that is no sandbox was preparing a template. One that a snapshot supersedes was about to be killed.
        if not SANDBOX_ID.fullmatch(name) or manager.suspended.supersedes(vm.resources.directory):
            await manager.vm_manager.kill(vm)
            continue
        log.info("Adopted sandbox %s", name)
        manager.add_vm(vm)
        manager.tasks.start(manager.change(name, partial(_finish_interrupted_change, manager, name)))

    for directory in dead_vm_directories:
        if SANDBOX_ID.fullmatch(directory.name):
            manager.dead_vms[directory.name] = "its host restarted, or its VM ended while the server was down"
            await manager.recover_disk(directory.name)
        else:
            await asyncio.to_thread(files.remove_tree, directory)


async def _finish_interrupted_change(manager: SandboxManager, sandbox_id: str) -> None:
    # A wake that was interrupted has left the snapshot from which the VM started.
    await asyncio.to_thread(manager.suspended.remove, sandbox_id)
    if sandbox := manager.running.get(sandbox_id):
        await sandbox.finish_adoption()
        await activate_if_claimed(manager, sandbox_id)
