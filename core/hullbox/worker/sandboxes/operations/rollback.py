"""Rolls a sandbox back, which replaces its VM or its saved state with a VM that starts from a snapshot.

The old state is discarded before the new VM starts, and nothing here records that. If the worker or its host crashes in
between, the engine's intent is what remains, and the engine makes the same call again.
"""

import asyncio
import logging
from contextlib import suppress

from hullbox.domain.errors import HullboxError
from hullbox.domain.sandboxes.lifecycle import VmStatus
from hullbox.domain.sandboxes.machine import GuestIdentity, Size
from hullbox.host import files
from hullbox.worker.sandboxes.manager import SandboxManager
from hullbox.worker.sandboxes.operations.admission import require_room, start_in_reserved_room
from hullbox.worker.sandboxes.operations.wake import make_durable_or_kill, mount_volumes
from hullbox.worker.sandboxes.volume_mounts import without_deleted_volumes
from hullbox.worker.vm.instance import Vm

log = logging.getLogger(__name__)


async def roll_back_sandbox(
    manager: SandboxManager, sandbox_id: str, size: Size, identity: GuestIdentity, *, snapshot_id: str, memory: bool
) -> VmStatus:
    """Make the sandbox run from the snapshot. If this raises, the sandbox is as it was.

    If the new VM does not start, the sandbox is left suspended at the snapshot, where waking it reports the cause.
    """
    identity = without_deleted_volumes(manager.settings, identity)

    async def discard_old_state() -> None:
        await asyncio.to_thread(files.remove_tree, manager.storage.vms / sandbox_id)
        manager.dead_vms.pop(sandbox_id, None)
        if sandbox_id in manager.suspended:
            await asyncio.to_thread(manager.suspended.remove, sandbox_id)

    async def start_vm() -> Vm:
        vm = await manager.snapshots.start_vm(snapshot_id, sandbox_id, size, identity, memory=memory)
        return await make_durable_or_kill(manager, vm)

    async def roll_back() -> None:
        async with manager.snapshot_backend.verified(snapshot_id, memory=memory):
            old_size = manager.vm_sizes.get(sandbox_id)
            # A VM that takes the place of one as large needs no room, so a rollback also works on a full host.
            if old_size is None or old_size.memory_mib < size.memory_mib:
                require_room(manager, sandbox_id, size)
            if sandbox_id in manager.running:
                await manager.stop_vm(sandbox_id)
            try:
                sandbox = await start_in_reserved_room(manager, sandbox_id, size, start_vm, prepare=discard_old_state)
            except (HullboxError, OSError) as error:
                log.error("Sandbox %s did not start from its checkpoint: %s", sandbox_id, error)
                with suppress(HullboxError, OSError):
                    await _suspend_at_snapshot(manager, sandbox_id, snapshot_id, memory=memory)
                return
        await mount_volumes(sandbox)

    return await manager.change(sandbox_id, roll_back)


async def _suspend_at_snapshot(manager: SandboxManager, sandbox_id: str, snapshot_id: str, *, memory: bool) -> None:
    await asyncio.to_thread(manager.suspended.remove, sandbox_id)
    source = manager.snapshots.path_of(snapshot_id)
    await asyncio.to_thread(manager.suspended.add_copy, source, sandbox_id, memory=memory)
