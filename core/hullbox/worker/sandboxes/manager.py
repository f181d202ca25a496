"""Holds the state that all operations on sandboxes share, and lets one change at a time act on each sandbox."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from hullbox.config.settings import Settings
from hullbox.domain.errors import HullboxError
from hullbox.domain.ids import checked
from hullbox.domain.sandboxes.lifecycle import State, VmStatus
from hullbox.domain.sandboxes.machine import MemoryPressure, Size
from hullbox.domain.sandboxes.sandbox import SANDBOX_ID
from hullbox.host import files
from hullbox.host.lease import LeaseFile
from hullbox.tasks.background import BackgroundTasks
from hullbox.tasks.locks import KeyedLocks
from hullbox.tasks.threads import to_long_thread
from hullbox.worker.capacity import Capacity
from hullbox.worker.errors import translate_host_errors
from hullbox.worker.sandboxes.fencing import FencingTokens
from hullbox.worker.sandboxes.notifications import Notifications
from hullbox.worker.sandboxes.running import RunningSandbox
from hullbox.worker.sandboxes.totals import VmTotals
from hullbox.worker.snapshots.backend import LocalSnapshotBackend, SnapshotBackend
from hullbox.worker.snapshots.bucket_backend import BucketSnapshotBackend
from hullbox.worker.snapshots.built_in import BuiltInSnapshots
from hullbox.worker.snapshots.directory import SnapshotDirectory
from hullbox.worker.snapshots.size_cache import SizeSnapshotCache
from hullbox.worker.snapshots.transfer import SnapshotTransfer
from hullbox.worker.storage.filesystem import Storage
from hullbox.worker.storage.reclaimer import SpaceReclaimer
from hullbox.worker.vm.instance import Vm
from hullbox.worker.vm.manager import VmManager

log = logging.getLogger(__name__)


class SandboxManager:
    """Holds the table of this host's sandboxes, their locks, and the services that operations on them need.

    `add_vm`, `end_vm`, `stop_vm`, `handle_ended_vm` and `recover_disk` alter the table. Call them only inside a
    `change` of that sandbox, or before the worker takes calls. `transfer` and `lease` are None on a single machine.
    """

    def __init__(
        self,
        vm_manager: VmManager,
        templates: BuiltInSnapshots,
        storage: Storage,
        settings: Settings,
        transfer: SnapshotTransfer | None,
        lease: LeaseFile | None = None,
    ) -> None:
        self._lease = lease
        self.settings = settings
        self.vm_manager = vm_manager
        self.templates = templates
        self.storage = storage
        self.capacity = Capacity(settings, storage)
        self.size_snapshots = SizeSnapshotCache(
            templates, vm_manager, self.capacity, storage.templates, settings.max_size_snapshots
        )
        self.reclaimer = SpaceReclaimer(storage, settings.min_free_disk_mib)
        self.notifications = Notifications()
        """One is sent when a VM ends without the engine having asked, the cache of snapshots changes, or the
        host's memory runs short."""

        self.suspended = SnapshotDirectory(storage.suspended, vm_manager)
        """This has the snapshot of each suspended sandbox, under the sandbox's id."""
        self.snapshots = SnapshotDirectory(storage.snapshots, vm_manager)
        """This has the snapshots that have ids of their own. In a cluster it is a cache of the bucket."""
        self.snapshot_backend: SnapshotBackend
        if transfer:
            self.snapshot_backend = BucketSnapshotBackend(
                self.snapshots, transfer, storage, self.capacity, settings, on_cache_change=self.notifications.send
            )
        else:
            self.snapshot_backend = LocalSnapshotBackend(self.snapshots)

        self.running: dict[str, RunningSandbox] = {}
        self.vm_sizes: dict[str, Size] = {}
        """This has every VM that counts against the host's capacity, including those that are still starting."""
        self.starting_warm_vms: set[str] = set()
        self.evicted_warm_vms: set[str] = set()
        """These are being stopped to make room, and can no longer be claimed."""
        self.dead_vms: dict[str, str] = {}
        """This says what ended each VM whose disk has not yet been recovered from the VM's directory."""

        self.totals = VmTotals()
        self.fencing_tokens = FencingTokens()
        self.locks = KeyedLocks()
        """There is one lock for each sandbox id and each snapshot id. Take the sandbox's first."""
        self.tasks = BackgroundTasks()
        # In a burst, restores or saves that all share the CPUs would all miss their deadline.
        self.start_slots = asyncio.Semaphore(2 * (os.cpu_count() or 1))
        self.save_slots = asyncio.Semaphore(2 * (os.cpu_count() or 1))

    async def change(self, sandbox_id: str, steps: Callable[[], Awaitable[None]] | None) -> VmStatus:
        """Run the steps under the sandbox's lock, and return the sandbox's status after them.

        The steps run to their end even if the caller is cancelled. The status is not the one that they aimed for if
        the VM died in the meantime.
        """

        async def change_under_lock() -> VmStatus:
            async with self.locks[checked(SANDBOX_ID, sandbox_id)]:
                with translate_host_errors():
                    await self.handle_ended_vm(sandbox_id)
                    if steps:
                        await steps()
                    return self.status_of(sandbox_id)

        return await self.tasks.finish(change_under_lock())

    async def inspect(self, sandbox_id: str) -> VmStatus:
        """Return the sandbox's status, once any change that is under way has ended."""
        return await self.change(sandbox_id, None)

    def status_of(self, sandbox_id: str) -> VmStatus:
        """Return the sandbox's status at this moment. Its state is DELETED if this host has nothing of it."""
        if sandbox := self.running.get(sandbox_id):
            state = State.PAUSED if sandbox.is_paused else State.RUNNING
            return VmStatus(state, vmm_seconds=sandbox.vm.vmm_seconds)
        if sandbox_id in self.dead_vms:
            return VmStatus(State.SUSPENDED, has_memory=False, loss=self.dead_vms[sandbox_id])
        remote_copy = self.snapshot_backend.remote_copy_of(self.suspended.path_of(sandbox_id))
        return replace(self.suspended.status_of(sandbox_id), stored=remote_copy)

    def is_warm_vm(self, sandbox_id: str) -> bool:
        """Tell whether this is a warm VM, starting or ready, that nobody has claimed."""
        if sandbox_id in self.starting_warm_vms:
            return True
        sandbox = self.running.get(sandbox_id)
        return sandbox is not None and sandbox.warm_marker.is_unclaimed

    def memory_pressure(self) -> MemoryPressure:
        """Say how urgently the engine should suspend sandboxes. Idle ones are spared until the warm VMs are gone."""
        pressure = self.capacity.memory_pressure()
        if pressure == MemoryPressure.MODERATE and any(map(self.is_warm_vm, self.vm_sizes)):
            return MemoryPressure.NONE
        return pressure

    def add_vm(self, vm: Vm) -> RunningSandbox:
        """Enter a VM in the table, and start to watch for its end."""
        sandbox_id = vm.resources.name
        sandbox = RunningSandbox(self.vm_manager, vm, self.settings, lambda: self._lease is None or self._lease.is_held)
        self.running[sandbox_id] = sandbox
        self.vm_sizes[sandbox_id] = vm.run.size
        sandbox.watch_for_end(partial(self._on_vm_ended, sandbox_id))
        return sandbox

    async def end_vm(self, sandbox_id: str, *, loss: str | None = None) -> None:
        """Kill the sandbox's VM, take it out of the table and delete its directory.

        A `loss` says what went wrong with the VM. With one, the directory is kept for `recover_disk`.
        """
        directory = self.running[sandbox_id].vm.resources.directory
        await self.stop_vm(sandbox_id)
        if loss:
            self.dead_vms[sandbox_id] = loss
        else:
            await asyncio.to_thread(files.remove_tree, directory)

    async def stop_vm(self, sandbox_id: str) -> None:
        """Kill the sandbox's VM and take it out of the table. Its directory is left to the caller."""
        sandbox = self.running[sandbox_id]
        self.totals.sample([sandbox])
        await sandbox.stop()
        self.totals.forget(sandbox)
        del self.running[sandbox_id]
        del self.vm_sizes[sandbox_id]

    async def handle_ended_vm(self, sandbox_id: str) -> None:
        """If the sandbox's VM has ended on its own, keep its disk as a suspended sandbox."""
        sandbox = self.running.get(sandbox_id)
        if sandbox and sandbox.has_ended:
            last_lines = sandbox.vm.resources.console.last_lines()
            log.warning("The VM of sandbox %s ended on its own: %s.\n%s", sandbox_id, sandbox.loss, last_lines)
            self.totals.failures[sandbox.failure] += 1
            await self.end_vm(sandbox_id, loss=sandbox.loss)
        await self.recover_disk(sandbox_id)

    async def recover_disk(self, sandbox_id: str) -> None:
        """If the sandbox has a dead VM, turn that VM's disk into a suspended sandbox without memory."""
        if sandbox_id not in self.dead_vms:
            return
        vm_directory = self.storage.vms / sandbox_id
        try:
            await to_long_thread(self.suspended.recover_disk, vm_directory, self.dead_vms[sandbox_id])
        except OSError as error:
            log.error("Cannot recover the disk of sandbox %s, and its next use tries again: %s", sandbox_id, error)
        else:
            del self.dead_vms[sandbox_id]

    def _on_vm_ended(self, sandbox_id: str) -> None:
        self.tasks.start(self._report_ended_vm(sandbox_id))

    async def _report_ended_vm(self, sandbox_id: str) -> None:
        # Every change begins with `handle_ended_vm`, so an empty change is enough to bring the table up to date.
        with suppress(HullboxError):
            await self.inspect(sandbox_id)
        self.notifications.send()
