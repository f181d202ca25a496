"""Finds room on the host for a new VM, and evicts warm VMs when a sandbox needs their room."""

from collections.abc import Awaitable, Callable

from hullbox.domain.sandboxes.machine import Size
from hullbox.worker.sandboxes.manager import SandboxManager
from hullbox.worker.sandboxes.operations.stop import stop_sandbox
from hullbox.worker.sandboxes.running import RunningSandbox
from hullbox.worker.vm.instance import Vm


async def admit_vm(
    manager: SandboxManager,
    sandbox_id: str,
    size: Size,
    start_vm: Callable[[], Awaitable[Vm]],
    *,
    warm: bool = False,
    prepare: Callable[[], Awaitable[None]] | None = None,
) -> RunningSandbox:
    """Reserve room for a VM, start it with `start_vm`, and enter it in the table.

    Without room this raises `NoCapacityError`. The caller holds the sandbox's lock. `prepare` is slow work that
    needs the room, and that must not keep other sandboxes waiting for their turn to start.
    """
    require_room(manager, sandbox_id, size, warm=warm)
    return await start_in_reserved_room(manager, sandbox_id, size, start_vm, warm=warm, prepare=prepare)


def require_room(manager: SandboxManager, sandbox_id: str, size: Size, *, warm: bool = False) -> None:
    """Raise `NoCapacityError` unless the host has room for this VM, in place of any that the sandbox has now."""
    manager.capacity.require_disk_space(for_warm_vm=warm)
    manager.capacity.require_available_memory(for_warm_vm=warm)
    # Warm VMs can be evicted, so they count only against another warm VM.
    existing_sizes = [
        other_size
        for other_id, other_size in manager.vm_sizes.items()
        if other_id != sandbox_id and (warm or not manager.is_warm_vm(other_id))
    ]
    manager.capacity.require_room_for_vm(size, existing_sizes)


async def start_in_reserved_room(
    manager: SandboxManager,
    sandbox_id: str,
    size: Size,
    start_vm: Callable[[], Awaitable[Vm]],
    *,
    warm: bool = False,
    prepare: Callable[[], Awaitable[None]] | None = None,
) -> RunningSandbox:
    """Do as `admit_vm` does, for a caller that knows that there is room."""
    manager.vm_sizes[sandbox_id] = size
    try:
        if warm:
            manager.starting_warm_vms.add(sandbox_id)
            return manager.add_vm(await start_vm())
        _evict_surplus_warm_vms(manager)
        if prepare:
            await prepare()
        async with manager.start_slots:
            return manager.add_vm(await start_vm())
    except BaseException:
        del manager.vm_sizes[sandbox_id]
        raise
    finally:
        manager.starting_warm_vms.discard(sandbox_id)


def evict_all_warm_vms(manager: SandboxManager) -> None:
    """Begin to stop every warm VM, without waiting for them."""
    for sandbox_id in filter(manager.is_warm_vm, manager.vm_sizes):
        _evict_warm_vm(manager, sandbox_id)


def _evict_surplus_warm_vms(manager: SandboxManager) -> None:
    """Begin to stop warm VMs, oldest first, until the VMs that remain are within the host's limits."""
    remaining_sizes = dict(manager.vm_sizes)
    for sandbox_id in filter(manager.is_warm_vm, manager.vm_sizes):
        if manager.capacity.has_room_for(remaining_sizes.values()):
            return
        del remaining_sizes[sandbox_id]
        _evict_warm_vm(manager, sandbox_id)


def _evict_warm_vm(manager: SandboxManager, sandbox_id: str) -> None:
    async def stop_and_notify() -> None:
        try:
            await stop_sandbox(manager, sandbox_id)
        finally:
            manager.evicted_warm_vms.discard(sandbox_id)
            manager.notifications.send()

    if sandbox_id not in manager.evicted_warm_vms:
        manager.evicted_warm_vms.add(sandbox_id)
        manager.tasks.start(stop_and_notify())
