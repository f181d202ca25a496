"""Makes a sandbox's disk larger.

The wanted size is stored first, as `pending_disk_mib`. It becomes `disk_mib` once the guest has grown its filesystem,
which only a running guest can do. So a wake finishes the growth of a sandbox that was not running, and the reconciler
finishes one that a crash has interrupted.
"""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from hullbox.domain.errors import HullboxError, UnavailableError
from hullbox.domain.sandboxes import sizes
from hullbox.domain.sandboxes.lifecycle import State
from hullbox.domain.sandboxes.sandbox import Event, Sandbox
from hullbox.engine.sandboxes.records import SandboxRecords


class DiskGrower:
    """Grows sandboxes' disks, up to `max_disk_mib`. The caller holds the sandbox's lock."""

    def __init__(self, records: SandboxRecords, max_disk_mib: int) -> None:
        self._records = records
        self._max_disk_mib = max_disk_mib

    async def grow(self, sandbox: Sandbox, disk_mib: int) -> Sandbox:
        """Grow the disk now if the sandbox runs, and otherwise when it wakes."""
        sizes.check_disk(sandbox.disk_mib, disk_mib, self._max_disk_mib)
        pending_mib = disk_mib if disk_mib > sandbox.disk_mib else None
        if pending_mib != sandbox.pending_disk_mib:
            sandbox = await self._records.save(replace(sandbox, pending_disk_mib=pending_mib), None)
        return await self.finish(sandbox)

    async def finish(self, sandbox: Sandbox) -> Sandbox:
        """Carry out a running sandbox's pending growth, if it has one.

        The growth stays pending if the worker cannot be reached. After any other failure it is given up.
        """
        disk_mib = sandbox.pending_disk_mib
        if disk_mib is None or not sandbox.is_running:
            return sandbox
        try:
            worker = await self._records.worker_of(sandbox)
            status = await worker.client.grow_disk(sandbox, disk_mib)
            if status.state != State.RUNNING:
                raise UnavailableError("The sandbox's VM has ended. Its disk grows when it wakes.")
            grown = replace(sandbox, disk_mib=disk_mib, pending_disk_mib=None, placement=sandbox.placement_for_resize())
            event = Event(datetime.now(UTC), "info", "Disk grown", {"disk_mib": str(disk_mib)}, "changed")
            return await self._records.save(grown, event)
        except UnavailableError:
            self._records.reconcile_later(sandbox)
            raise
        except HullboxError as error:
            event = Event(datetime.now(UTC), "error", f"The disk did not grow to {disk_mib} MiB. {error}")
            await self._records.save(replace(sandbox, pending_disk_mib=None), event)
            raise

    async def try_to_finish(self, sandbox: Sandbox) -> Sandbox:
        """Do as `finish` does, for a caller that has a use for the sandbox even if its disk does not grow."""
        with suppress(HullboxError):
            return await self.finish(sandbox)
        return await self._records.get(None, sandbox.id)
