"""Suspends a sandbox, which saves it as a snapshot and ends its VM. `wake` undoes it."""

from hullbox.domain.sandboxes.lifecycle import VmStatus
from hullbox.worker.sandboxes.manager import SandboxManager
from hullbox.worker.sandboxes.operations.saving import save_sandbox


async def suspend_sandbox(
    manager: SandboxManager,
    sandbox_id: str,
    *,
    memory: bool,
    require_agent: bool,
    if_idle_seconds: int,
    snapshot_id: str,
    parent_id: str,
) -> VmStatus:
    """Suspend the sandbox, if it has been idle for at least `if_idle_seconds`. After a failure it is as it was.

    With `require_agent` this fails unless the guest confirms that it has written out its cached data. In a cluster the
    snapshot is uploaded under `snapshot_id`, without the blocks that the snapshot `parent_id` has.
    """

    async def suspend() -> None:
        target = manager.suspended.path_of(sandbox_id)
        sandbox = manager.running.get(sandbox_id)
        if sandbox is None:
            # It may be suspended on this host and not yet be in the bucket, for example after its VM has died.
            if sandbox_id in manager.suspended:
                await manager.snapshot_backend.store(target, snapshot_id, parent_id, None)
            return
        if sandbox.activity.idle_seconds < if_idle_seconds:
            return

        sandbox.is_suspending = True
        try:
            await sandbox.flush(required=require_agent)
            await save_sandbox(
                manager, sandbox, target, memory=memory, snapshot_id=snapshot_id, parent_id=parent_id, keep_frozen=True
            )
        except BaseException:
            sandbox.is_suspending = False
            raise
        await manager.end_vm(sandbox_id)

    return await manager.change(sandbox_id, suspend)
