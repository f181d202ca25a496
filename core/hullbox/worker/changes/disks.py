"""Opens the disks that a comparison reads. An open file stays readable even if its snapshot is deleted meanwhile."""

import asyncio
import uuid
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from hullbox.domain.errors import ConflictError, UnavailableError, VmError
from hullbox.domain.sandboxes.machine import Machine
from hullbox.domain.templates.built_in import BUILT_IN_TEMPLATES
from hullbox.host import files
from hullbox.tasks.threads import to_long_thread
from hullbox.worker.sandboxes.manager import SandboxManager
from hullbox.worker.sandboxes.running import FreezeReason, RunningSandbox
from hullbox.worker.snapshots.size_cache import RESIZED_SUFFIX
from hullbox.worker.vmm.driver import DISK, KEPT


async def open_snapshot_disk(manager: SandboxManager, snapshot_id: str) -> BinaryIO:
    async with manager.snapshot_backend.verified(snapshot_id, memory=False):
        return _open_disk_in(manager.snapshots.path_of(snapshot_id))


async def open_built_in_disk(manager: SandboxManager, machine: Machine) -> BinaryIO:
    """Open a built-in template's disk as its sandboxes first see it, which is after the boot that was saved."""
    templates = manager.templates
    if machine.disk not in templates.disks.built():
        raise ConflictError(
            f"The sandbox's worker does not have the disk of {machine.disk}. Compare with a checkpoint instead."
        )
    default_machine = Machine(machine.disk, BUILT_IN_TEMPLATES[machine.disk].size)
    for snapshot in (
        await templates.snapshot_path(machine, RESIZED_SUFFIX),
        await templates.snapshot_path(default_machine),
    ):
        with suppress(FileNotFoundError):
            return _open_disk_in(snapshot)
    return _open_disk_in((await to_long_thread(templates.disks.prepare, machine.disk)).directory)


async def open_present_disk(manager: SandboxManager, sandbox_id: str) -> BinaryIO:
    """Open the disk of a sandbox on this host as it is now. Later writes of the sandbox's do not show in it."""
    opened: list[BinaryIO] = []

    async def open_under_lock() -> None:
        if sandbox := manager.running.get(sandbox_id):
            opened.append(await _copy_running_disk(manager, sandbox))
        elif sandbox_id in manager.suspended:
            opened.append(_open_disk_in(manager.suspended.path_of(sandbox_id)))
        else:
            raise UnavailableError("The sandbox has just left its worker. Try again.")

    async def run() -> BinaryIO:
        await manager.change(sandbox_id, open_under_lock)
        return opened[0]

    async def close(disk: BinaryIO) -> None:
        disk.close()

    return await manager.tasks.finish(run(), undo=close)


async def _copy_running_disk(manager: SandboxManager, sandbox: RunningSandbox) -> BinaryIO:
    """Make a reflink of the disk that has no name, so that its blocks are freed when it is closed."""
    sandbox.activity.mark_used()
    await sandbox.flush(required=True)
    disk = sandbox.vm.resources.directory / KEPT / DISK
    # After a crash, this directory is removed with the other unfinished snapshots.
    directory = manager.snapshots.path_of(f"{uuid.uuid4()}.partial")
    needed_bytes = 0 if manager.storage.has_reflinks else disk.stat().st_blocks * 512
    with manager.capacity.reserve_disk_space(needed_bytes, "comparing"):
        await sandbox.freeze(FreezeReason.SAVE)
        try:
            directory.mkdir()
            await asyncio.to_thread(files.clone, disk, directory / DISK)
            return _open_disk_in(directory)
        finally:
            with suppress(VmError):
                await sandbox.thaw(FreezeReason.SAVE)
            await asyncio.to_thread(files.remove_tree, directory)


def _open_disk_in(directory: Path) -> BinaryIO:
    return (directory / DISK).open("rb", buffering=0)
