"""Turns a warm VM into someone's sandbox."""

import asyncio
import logging
from functools import partial

from hullbox.domain.errors import NotFoundError, VmError
from hullbox.domain.sandboxes.lifecycle import State, VmStatus
from hullbox.domain.sandboxes.machine import GuestIdentity
from hullbox.worker.errors import translate_host_errors
from hullbox.worker.sandboxes.manager import SandboxManager
from hullbox.worker.sandboxes.volume_mounts import without_deleted_volumes

log = logging.getLogger(__name__)


async def claim_warm_vm(manager: SandboxManager, sandbox_id: str, identity: GuestIdentity) -> VmStatus:
    """Record the claim and return at once. The VM resumes and takes its identity in the background.

    With volumes this waits until they are mounted, since the caller has to learn of a mount that fails.
    """
    # Nothing is awaited before the claim is recorded, so the VM cannot be claimed twice or evicted in between.
    sandbox = manager.running.get(sandbox_id)
    if sandbox is None or not sandbox.can_be_claimed or sandbox_id in manager.evicted_warm_vms:
        raise NotFoundError("That warm VM is gone")
    with translate_host_errors():
        manager.capacity.require_disk_space()
        sandbox.warm_marker.claim(without_deleted_volumes(manager.settings, identity))

    activation = manager.tasks.start(manager.change(sandbox_id, partial(activate_if_claimed, manager, sandbox_id)))
    if identity.volumes:
        return await asyncio.shield(activation)
    return VmStatus(State.RUNNING)


async def activate_if_claimed(manager: SandboxManager, sandbox_id: str) -> None:
    """Resume a warm VM that has been claimed, and give it its identity and volumes. The caller holds its lock."""
    sandbox = manager.running.get(sandbox_id)
    if sandbox is None or sandbox.warm_marker.claimant is None:
        return
    try:
        await sandbox.activate()
    except (VmError, OSError) as error:
        # The engine may have been told already that the sandbox runs, so this counts as the loss of its VM.
        log.warning("Sandbox %s did not start from its pool: %s", sandbox_id, error)
        await manager.end_vm(sandbox_id, loss="its VM did not answer when it was taken from the pool")
        await manager.recover_disk(sandbox_id)
        manager.notifications.send()
        return
    await sandbox.mounts.mount(sandbox.vm)
