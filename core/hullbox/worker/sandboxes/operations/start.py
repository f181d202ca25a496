"""Starts a new sandbox or a warm VM, from a built-in template or from a snapshot."""

from hullbox.domain.errors import HullboxError
from hullbox.domain.sandboxes.lifecycle import State, VmStatus
from hullbox.domain.sandboxes.machine import BuiltInDisk, GuestIdentity, Machine
from hullbox.worker.errors import translate_host_errors
from hullbox.worker.sandboxes.manager import SandboxManager
from hullbox.worker.sandboxes.operations.admission import admit_vm
from hullbox.worker.sandboxes.volume_mounts import without_deleted_volumes
from hullbox.worker.vm.instance import Vm


async def prepare_template(manager: SandboxManager, machine: Machine, *, memory: bool) -> BuiltInDisk:
    """Make a built-in template ready for sandboxes to start from: its disk, and with `memory` its snapshot too."""
    with translate_host_errors():
        disk = await manager.tasks.finish(manager.templates.prepare(machine, memory=memory))
        await manager.snapshot_backend.prepare_disk(disk.version)
        return disk


async def start_sandbox(
    manager: SandboxManager,
    sandbox_id: str,
    machine: Machine,
    identity: GuestIdentity,
    *,
    snapshot_id: str,
    memory: bool,
    warm: bool,
    resized: bool = False,
) -> VmStatus:
    """Start a sandbox, unless this host has it already. A failure leaves nothing behind.

    It starts from the snapshot, or if `snapshot_id` is empty, from the machine's built-in template. Without `memory`
    it boots from the disk. With `warm` it is frozen until someone claims it. `resized` says that the size is not the
    built-in template's own.
    """
    identity = without_deleted_volumes(manager.settings, identity)

    async def prepare() -> None:
        if resized and memory and not snapshot_id:
            await manager.size_snapshots.prepare(machine)

    async def start_vm() -> Vm:
        if snapshot_id:
            return await manager.snapshot_backend.start_vm(
                snapshot_id, sandbox_id, machine.size, identity, memory=memory, warm=warm
            )
        if not memory:
            return await manager.templates.boot(sandbox_id, machine, identity)
        if resized:
            return await manager.size_snapshots.restore(sandbox_id, machine, identity, warm=warm)
        template_snapshot = await manager.templates.ensure_snapshot(machine)
        return await manager.vm_manager.restore(sandbox_id, template_snapshot, identity, warm=warm)

    async def start() -> None:
        if manager.status_of(sandbox_id).state != State.DELETED:
            return
        sandbox = await admit_vm(manager, sandbox_id, machine.size, start_vm, warm=warm, prepare=prepare)
        try:
            if warm:
                await sandbox.make_warm(is_built_in=not snapshot_id)
            else:
                await sandbox.mounts.mount(sandbox.vm)
        except (HullboxError, OSError):
            await manager.end_vm(sandbox_id)
            raise

    return await manager.change(sandbox_id, start)
