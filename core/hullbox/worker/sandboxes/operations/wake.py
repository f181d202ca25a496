"""Wakes a sandbox: it thaws a paused one, and starts a new VM for a suspended one."""

import asyncio
import logging

from hullbox.domain.errors import HullboxError, UnavailableError, VmError
from hullbox.domain.sandboxes.lifecycle import VmStatus
from hullbox.domain.sandboxes.machine import GuestIdentity, Size
from hullbox.worker.sandboxes.manager import SandboxManager
from hullbox.worker.sandboxes.operations.admission import admit_vm
from hullbox.worker.sandboxes.running import RunningSandbox
from hullbox.worker.sandboxes.volume_mounts import without_deleted_volumes
from hullbox.worker.vm.instance import Vm

log = logging.getLogger(__name__)


async def wake_sandbox(
    manager: SandboxManager, sandbox_id: str, size: Size, identity: GuestIdentity, *, snapshot_id: str, memory: bool
) -> VmStatus:
    """Make the sandbox run again. After a failure it is as it was.

    A suspended sandbox starts from `snapshot_id` in the bucket, or if that is empty, from its snapshot on this host.
    Without `memory` it boots from its disk. If `memory` is asked for and has been lost, nothing is done.
    """
    identity = without_deleted_volumes(manager.settings, identity)

    async def wake() -> None:
        if sandbox_id in manager.running:
            await _unpause(manager, sandbox_id)
            return
        if memory and not snapshot_id and not manager.status_of(sandbox_id).has_memory:
            return
        if sandbox_id in manager.dead_vms:
            raise UnavailableError("The sandbox's disk cannot be recovered yet. The server's log has the cause.")
        if not snapshot_id and sandbox_id not in manager.suspended:
            return

        sandbox = await admit_vm(manager, sandbox_id, size, start_vm)
        await asyncio.to_thread(manager.suspended.remove, sandbox_id)
        await mount_volumes(sandbox)

    async def start_vm() -> Vm:
        if snapshot_id:
            vm = await manager.snapshot_backend.start_vm(snapshot_id, sandbox_id, size, identity, memory=memory)
        else:
            vm = await manager.suspended.start_vm(sandbox_id, sandbox_id, size, identity, memory=memory)
        return await make_durable_or_kill(manager, vm)

    return await manager.change(sandbox_id, wake)


async def make_durable_or_kill(manager: SandboxManager, vm: Vm) -> Vm:
    """Make a new VM's disk survive a crash of the host, since the sandbox is about to have no other copy here."""
    try:
        await manager.vm_manager.make_durable(vm)
    except OSError:
        await manager.vm_manager.kill(vm)
        raise
    return vm


async def mount_volumes(sandbox: RunningSandbox) -> None:
    """Mount the volumes of a sandbox that is of use to its owner even without them."""
    try:
        await sandbox.mounts.mount(sandbox.vm)
    except HullboxError as error:
        log.warning("Sandbox %s woke without a volume: %r", sandbox.vm.resources.name, str(error))


async def _unpause(manager: SandboxManager, sandbox_id: str) -> None:
    """Thaw the sandbox's VM. If that fails because the VM has died, keep its disk and raise nothing."""
    sandbox = manager.running[sandbox_id]
    try:
        await sandbox.unpause()
    except VmError:
        if not await sandbox.exits_soon():
            raise
        await manager.handle_ended_vm(sandbox_id)
