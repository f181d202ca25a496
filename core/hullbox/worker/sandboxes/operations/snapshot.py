"""Takes a snapshot of a sandbox, which stays in its state, and deletes snapshots."""

import asyncio
from dataclasses import replace

from hullbox.domain.cluster import RemoteSnapshot
from hullbox.domain.errors import VmError
from hullbox.domain.ids import UUID, checked
from hullbox.domain.sandboxes.lifecycle import VmStatus
from hullbox.worker.errors import translate_host_errors
from hullbox.worker.sandboxes.manager import SandboxManager
from hullbox.worker.sandboxes.operations.saving import save_sandbox


async def snapshot_sandbox(
    manager: SandboxManager,
    sandbox_id: str,
    *,
    snapshot_id: str,
    parent_id: str,
    memory: bool,
    flush: bool,
    background: bool = False,
) -> VmStatus:
    """Save the sandbox as the snapshot `snapshot_id`, unless that exists already.

    With `flush`, or without `memory`, the guest is first asked to write out its cached data. In a cluster the snapshot
    is uploaded without the blocks that the snapshot `parent_id` has, and the status describes the uploaded copy.
    A snapshot in the `background` does not count as a use of the sandbox.
    """
    target = manager.snapshots.path_of(checked(UUID, snapshot_id))
    remote_copy: RemoteSnapshot | None = None

    async def snapshot() -> None:
        nonlocal remote_copy
        async with manager.locks[snapshot_id]:
            sandbox = manager.running.get(sandbox_id)
            if sandbox is None:
                raise VmError("The sandbox's VM ended before it could be saved. Its log has the cause.")
            if snapshot_id not in manager.snapshots:
                if not background:
                    sandbox.activity.mark_used()
                if flush or not memory:
                    await sandbox.flush(required=not memory)
                await save_sandbox(
                    manager,
                    sandbox,
                    target,
                    memory=memory,
                    snapshot_id=snapshot_id,
                    parent_id=parent_id,
                    keep_frozen=False,
                )
                if background:
                    await asyncio.to_thread(sandbox.activity.skip_sample)
            remote_copy = manager.snapshot_backend.remote_copy_of(target)

    status = await manager.change(sandbox_id, snapshot)
    return replace(status, stored=remote_copy)


async def copy_suspended(manager: SandboxManager, sandbox_id: str, snapshot_id: str, *, memory: bool) -> VmStatus:
    """Make the snapshot `snapshot_id` from a suspended sandbox's files, unless that snapshot exists already."""
    checked(UUID, snapshot_id)

    async def copy() -> None:
        async with manager.locks[snapshot_id]:
            if sandbox_id in manager.running or sandbox_id not in manager.suspended:
                raise VmError("The sandbox is not saved on its host. Its log has the cause.")
            if snapshot_id not in manager.snapshots:
                source = manager.suspended.path_of(sandbox_id)
                await asyncio.to_thread(manager.snapshots.add_copy, source, snapshot_id, memory=memory)

    return await manager.change(sandbox_id, copy)


async def delete_snapshot(manager: SandboxManager, snapshot_id: str) -> None:
    """Delete the snapshot from this host, if it is here. This runs to its end even if the caller is cancelled."""

    async def delete() -> None:
        async with manager.locks[checked(UUID, snapshot_id)]:
            with translate_host_errors():
                await manager.reclaimer.before_deleting()
                await asyncio.to_thread(manager.snapshots.remove, snapshot_id)
                await manager.reclaimer.after_deleting()

    await manager.tasks.finish(delete())
