"""Takes charge of the host's sandboxes when the worker starts, and lets go of them when it stops."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from hullbox.tasks.controllers import Controllers
from hullbox.worker.sandboxes.manager import SandboxManager
from hullbox.worker.sandboxes.memory_guard import MemoryGuard
from hullbox.worker.sandboxes.operations.admission import evict_all_warm_vms
from hullbox.worker.sandboxes.operations.adopt import adopt_sandboxes, remove_leftover_snapshots
from hullbox.worker.storage.disk_guard import DiskGuard

_SHUTDOWN_TIMEOUT_SECONDS = 20


@asynccontextmanager
async def manage_sandboxes(manager: SandboxManager) -> AsyncIterator[None]:
    """Adopt what an earlier worker left, and guard the disk and the memory until the context ends. VMs outlast it."""
    await remove_leftover_snapshots(manager)
    await adopt_sandboxes(manager)
    manager.totals.leave_out_the_past(manager.running.values())

    disk_guard = DiskGuard(
        manager.storage, manager.running, manager.settings, evict_warm_vms=partial(evict_all_warm_vms, manager)
    )
    controllers = Controllers()
    controllers.run_until_done("guard the free disk space", disk_guard.run)
    controllers.run_until_done("guard the available memory", MemoryGuard(manager).run)
    controllers.run_until_done("return freed disk space to the host", manager.reclaimer.run)
    try:
        yield
    finally:
        await controllers.stop()
        manager.templates.cancel_preparations()
        await manager.tasks.wait_for_all(_SHUTDOWN_TIMEOUT_SECONDS)
        for sandbox in list(manager.running.values()):
            await sandbox.release()
