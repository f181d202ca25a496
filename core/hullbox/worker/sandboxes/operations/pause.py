"""Pauses a sandbox, which freezes its VM and leaves it in memory. `wake` undoes it."""

from hullbox.domain.sandboxes.lifecycle import VmStatus
from hullbox.worker.sandboxes.manager import SandboxManager


async def pause_sandbox(manager: SandboxManager, sandbox_id: str) -> VmStatus:
    """Pause the sandbox if it has a VM, and otherwise leave it as it is."""

    async def pause() -> None:
        if sandbox := manager.running.get(sandbox_id):
            await sandbox.pause()

    return await manager.change(sandbox_id, pause)
