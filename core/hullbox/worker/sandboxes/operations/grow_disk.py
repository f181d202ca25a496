"""Makes a running sandbox's disk larger."""

from hullbox.domain.sandboxes.lifecycle import VmStatus
from hullbox.worker.sandboxes.manager import SandboxManager


async def grow_disk(manager: SandboxManager, sandbox_id: str, disk_mib: int) -> VmStatus:
    """Grow the disk and its filesystem to at least this size. A sandbox that is not running is left as it is."""

    async def grow() -> None:
        sandbox = manager.running.get(sandbox_id)
        if sandbox is None or sandbox.is_paused:
            return
        manager.capacity.require_disk_space()
        sandbox.activity.mark_used()
        await manager.vm_manager.grow_disk(sandbox.vm, disk_mib)

    return await manager.change(sandbox_id, grow)
