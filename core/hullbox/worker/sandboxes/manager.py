"""The sandboxes on this host: running, paused and suspended, and the snapshots made of them."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from hullbox.agent_client.client import Agent
from hullbox.config.settings import Settings
from hullbox.domain.cluster import RemoteSnapshot
from hullbox.domain.errors import (
    HullboxError,
    NotFoundError,
    SandboxNotFoundError,
    UnavailableError,
    VmError,
)
from hullbox.domain.ids import UUID, checked
from hullbox.domain.lifecycle import State, VmStatus
from hullbox.domain.machine import BuiltInDisk, GuestIdentity, Machine, Size
from hullbox.domain.sandbox import SANDBOX_ID
from hullbox.host import files
from hullbox.host.linux import proc_field
from hullbox.rpc.generated.worker_pb2 import StatusReply
from hullbox.tasks.background import BackgroundTasks
from hullbox.tasks.locks import KeyedLocks
from hullbox.worker.capacity import Capacity
from hullbox.worker.errors import explained
from hullbox.worker.sandboxes import volume_mounts
from hullbox.worker.sandboxes.running import FreezeReason, RunningSandbox
from hullbox.worker.snapshots.backend import BucketSnapshotBackend, SnapshotBackend
from hullbox.worker.snapshots.built_in import TemplateSnapshots
from hullbox.worker.snapshots.local_store import LocalSnapshotStore
from hullbox.worker.snapshots.transfer import SnapshotTransfer
from hullbox.worker.storage.disk_guard import DiskGuard
from hullbox.worker.storage.filesystem import Storage
from hullbox.worker.vm.manager import Vm, VmManager
from hullbox.worker.vmm.driver import DISK, KEPT

log = logging.getLogger(__name__)
_CLOSE_TIMEOUT_SECONDS = 20


class SandboxManager:
    """Each change holds its sandbox's lock, runs to its end whatever becomes of the caller, and may be repeated.

    It answers with the sandbox's condition, which is not the one asked for if the VM died in the meantime.
    """

    def __init__(
        self,
        hypervisor: VmManager,
        templates: TemplateSnapshots,
        storage: Storage,
        settings: Settings,
        exports: SnapshotTransfer | None,
    ) -> None:
        self._settings = settings
        self._hypervisor = hypervisor
        self._templates = templates
        self._storage = storage
        self._capacity = Capacity(settings, storage)
        self._suspended = LocalSnapshotStore(storage.suspended, hypervisor)
        self._snapshots = LocalSnapshotStore(storage.snapshots, hypervisor)
        self._depot = (
            BucketSnapshotBackend(self._snapshots, exports, storage, self._capacity, settings)
            if exports
            else SnapshotBackend(self._snapshots)
        )
        self._depot.on_change = self._notify
        self._residents: dict[str, RunningSandbox] = {}
        self._sizes: dict[str, Size] = {}
        """Also of VMs that are still starting."""
        self._warming: set[str] = set()
        """Those of them that are for a pool."""
        self._giving_way: set[str] = set()
        self._wrecks: dict[str, str] = {}
        """Dead VMs whose disks are still in their cells, with what ended each."""
        self._watchers: dict[str, asyncio.Task[None]] = {}
        self._disk_guard = DiskGuard(storage, self._residents, settings.min_free_disk_mib, self._end_spares)
        self._guarding: asyncio.Task[None] | None = None
        self._listeners: set[asyncio.Event] = set()
        self._locks = KeyedLocks()
        self._tasks = BackgroundTasks()
        # In a burst, restores or saves that all share the CPUs would all miss their deadline.
        self._starting = asyncio.Semaphore(2 * (os.cpu_count() or 1))
        self._saving = asyncio.Semaphore(2 * (os.cpu_count() or 1))

    async def open(self) -> None:
        await self._disk_guard.before_deleting()
        for sweep in (self._suspended.drop_unfinished, self._snapshots.drop_unfinished, self._templates.drop_outdated):
            await asyncio.to_thread(sweep)
        vms, dead = await self._hypervisor.adopt()
        for vm in vms:
            if not SANDBOX_ID.fullmatch(name := vm.cell.name) or self._suspended.supersedes(vm.cell.folder):
                await self._hypervisor.kill(vm)
                continue
            log.info("Adopted sandbox %s", name)
            self._keep(vm)
            self._tasks.start(self._change(name, partial(self._take_over, name)))
        for folder in dead:
            if SANDBOX_ID.fullmatch(folder.name):
                self._wrecks[folder.name] = "its host restarted, or its VM ended while the server was down"
                await self._salvage(folder.name)
            else:
                await asyncio.to_thread(files.remove_tree, folder)
        self._guarding = asyncio.create_task(self._disk_guard.run())

    async def close(self) -> None:
        """Leave the VMs running."""
        if self._guarding:
            self._guarding.cancel()
        self._templates.cancel_preparations()
        await self._tasks.wait_for_all(_CLOSE_TIMEOUT_SECONDS)
        for sandbox_id, resident in list(self._residents.items()):
            self._watchers[sandbox_id].cancel()
            await resident.mounts.stop()
            resident.vm.cell.release()

    def states(self) -> dict[str, State]:
        states = dict.fromkeys((*self._suspended.names(), *self._wrecks), State.SUSPENDED)
        paused = (name for name, resident in self._residents.items() if resident.is_paused)
        return states | dict.fromkeys(self._sizes, State.RUNNING) | dict.fromkeys(paused, State.PAUSED)

    def status(self) -> StatusReply:
        return self._capacity.status(self._templates.vmm, self._sizes.values())

    def snapshot_ids(self) -> list[str]:
        return self._snapshots.names()

    async def idle_seconds(self, sandbox_ids: Iterable[str]) -> dict[str, float]:
        activities = {name: self._residents[name].activity for name in sandbox_ids if name in self._residents}
        for activity in activities.values():
            await asyncio.to_thread(activity.look)
        return {name: activity.idle_seconds for name, activity in activities.items()}

    async def losses(self) -> AsyncIterator[None]:
        """Yields at once, and again after any VM has ended on its own."""
        changed = asyncio.Event()
        self._listeners.add(changed)
        try:
            while True:
                yield
                await changed.wait()
                changed.clear()
        finally:
            self._listeners.remove(changed)

    def tcp_socket(self, sandbox_id: str) -> socket.socket:
        resident = self._residents.get(sandbox_id)
        if resident is None or not resident.takes_connections:
            raise SandboxNotFoundError(sandbox_id)
        if FreezeReason.FULL_DISK in resident.frozen_for:
            raise UnavailableError("The sandbox is paused because the server's disk is nearly full")
        resident.activity.touch()
        return resident.vm.cell.namespace.tcp_socket()

    def listeners(self, sandbox_id: str) -> list[socket.socket]:
        if sandbox_id not in self._residents:
            raise SandboxNotFoundError(sandbox_id)
        return self._residents[sandbox_id].vm.cell.namespace.take_listeners()

    def agent(self, sandbox_id: str) -> Agent:
        if sandbox_id not in self._residents:
            raise SandboxNotFoundError(sandbox_id)
        return self._residents[sandbox_id].vm.agent

    async def prepare(self, machine: Machine, *, memory: bool) -> BuiltInDisk:
        with explained():
            disk = await self._tasks.finish(self._templates.prepare(machine, memory=memory))
            await self._depot.prepare(disk.version)
            return disk

    async def inspect(self, sandbox_id: str) -> VmStatus:
        """Once any change that is under way has ended."""
        return await self._change(sandbox_id, None)

    async def start(
        self, sandbox_id: str, machine: Machine, identity: GuestIdentity, snapshot_id: str, *, memory: bool, spare: bool
    ) -> VmStatus:
        identity = volume_mounts.present(self._settings, identity)

        async def from_template() -> Vm:
            if not memory:
                return await self._templates.boot(sandbox_id, machine, identity)
            return await self._hypervisor.restore(
                sandbox_id, await self._templates.ensure(machine), identity, spare=spare
            )

        async def from_snapshot() -> Vm:
            return await self._depot.start(snapshot_id, sandbox_id, machine.size, identity, memory=memory, spare=spare)

        async def start() -> None:
            if self._condition(sandbox_id).state == State.DELETED:
                begin = from_snapshot if snapshot_id else from_template
                resident = await self._admit(sandbox_id, machine.size, begin, spare=spare)
                try:
                    await (
                        resident.make_spare(is_built_in=not snapshot_id)
                        if spare
                        else resident.mounts.mount(resident.vm)
                    )
                except (HullboxError, OSError):
                    await self._evict(sandbox_id, None)
                    raise

        return await self._change(sandbox_id, start)

    async def claim(self, sandbox_id: str, identity: GuestIdentity) -> VmStatus:
        resident = self._residents.get(sandbox_id)
        if not (resident and resident.is_available) or sandbox_id in self._giving_way or self._has_ended(resident):
            raise NotFoundError("That spare VM is gone")
        with explained():
            self._capacity.require_disk()
            resident.spare.claim(volume_mounts.present(self._settings, identity))
        using = self._tasks.start(self._change(sandbox_id, partial(self._put_to_use, sandbox_id)))
        return await asyncio.shield(using) if identity.volumes else VmStatus(State.RUNNING)

    async def pause(self, sandbox_id: str) -> VmStatus:
        async def pause() -> None:
            if resident := self._residents.get(sandbox_id):
                await resident.pause()

        return await self._change(sandbox_id, pause)

    async def suspend(
        self, sandbox_id: str, *, memory: bool, require_agent: bool, if_idle_seconds: int, saved_id: str, parent_id: str
    ) -> VmStatus:
        async def suspend() -> None:
            resident, folder = self._residents.get(sandbox_id), self._suspended.folder / sandbox_id
            if resident is None and sandbox_id in self._suspended:
                await self._depot.store(folder, saved_id, parent_id, None)
            if resident is None or resident.activity.idle_seconds < if_idle_seconds:
                return
            resident.is_leaving = True
            try:
                await resident.flush(required=require_agent)
                await self._save(resident, folder, memory, saved_id, parent_id, keep_frozen=True)
            except BaseException:
                resident.is_leaving = False
                raise
            await self._evict(sandbox_id, None)

        return await self._change(sandbox_id, suspend)

    async def wake(
        self, sandbox_id: str, size: Size, identity: GuestIdentity, saved_id: str, *, memory: bool
    ) -> VmStatus:
        identity = volume_mounts.present(self._settings, identity)

        async def start() -> Vm:
            source = self._depot if saved_id else self._suspended
            vm = await source.start(saved_id or sandbox_id, sandbox_id, size, identity, memory=memory)
            try:
                await self._hypervisor.make_durable(vm)
            except OSError:
                await self._hypervisor.kill(vm)
                raise
            return vm

        async def wake() -> None:
            if resident := self._residents.get(sandbox_id):
                try:
                    await resident.unpause()
                except VmError:
                    if not await resident.exits_soon():
                        raise
                    await self._note_end(sandbox_id)
            elif memory and not saved_id and not self._condition(sandbox_id).has_memory:
                return
            elif sandbox_id in self._wrecks:
                raise UnavailableError("The sandbox's disk cannot be taken up yet. The server's log has the cause.")
            elif saved_id or sandbox_id in self._suspended:
                resident = await self._admit(sandbox_id, size, start)
                await asyncio.to_thread(self._suspended.remove, sandbox_id)
                try:
                    await resident.mounts.mount(resident.vm)
                except HullboxError as error:
                    log.warning("Sandbox %s woke without a volume: %r", sandbox_id, str(error))

        return await self._change(sandbox_id, wake)

    async def stop(self, sandbox_id: str) -> VmStatus:
        async def stop() -> None:
            await self._disk_guard.before_deleting()
            if sandbox_id in self._residents:
                await self._evict(sandbox_id, None)
            await asyncio.to_thread(files.remove_tree, self._storage.vms / sandbox_id)
            self._wrecks.pop(sandbox_id, None)
            await asyncio.to_thread(self._suspended.remove, sandbox_id)
            await self._disk_guard.after_deleting()

        if self._is_spare(sandbox_id):
            self._hypervisor.hurry(sandbox_id)
        return await self._change(sandbox_id, stop)

    async def snapshot(
        self, sandbox_id: str, snapshot_id: str, parent_id: str, *, memory: bool, flush: bool
    ) -> VmStatus:
        folder = self._snapshots.folder / checked(UUID, snapshot_id)

        async def snapshot() -> None:
            async with self._locks[checked(UUID, snapshot_id)]:
                if (resident := self._residents.get(sandbox_id)) is None:
                    raise VmError("The sandbox's VM ended before it could be saved. Its log has the cause.")
                if snapshot_id not in self._snapshots:
                    resident.activity.touch()
                    if flush or not memory:
                        await resident.flush(required=not memory)
                    await self._save(resident, folder, memory, snapshot_id, parent_id, keep_frozen=False)
                stored.append(self._depot.stored(folder))

        stored: list[RemoteSnapshot | None] = []
        return replace(await self._change(sandbox_id, snapshot), stored=stored[0])

    async def delete_snapshot(self, snapshot_id: str) -> None:
        async def delete() -> None:
            async with self._locks[checked(UUID, snapshot_id)]:
                with explained():
                    await self._disk_guard.before_deleting()
                    await asyncio.to_thread(self._snapshots.remove, snapshot_id)
                    await self._disk_guard.after_deleting()

        await self._tasks.finish(delete())

    async def _change(self, sandbox_id: str, act: Callable[[], Awaitable[None]] | None) -> VmStatus:
        async def change() -> VmStatus:
            async with self._locks[checked(SANDBOX_ID, sandbox_id)]:
                with explained():
                    await self._note_end(sandbox_id)
                    if act:
                        await act()
                    return self._condition(sandbox_id)

        return await self._tasks.finish(change())

    async def _note_end(self, sandbox_id: str) -> None:
        """If the sandbox's VM has ended on its own, keep its disk as a suspended sandbox."""
        if (resident := self._residents.get(sandbox_id)) and self._has_ended(resident):
            console = resident.vm.cell.console
            log.warning("The VM of sandbox %s ended on its own.\n%s", sandbox_id, console.last_words())
            await self._evict(sandbox_id, console.farewell() or "its VMM died")
        await self._salvage(sandbox_id)

    def _condition(self, sandbox_id: str) -> VmStatus:
        if resident := self._residents.get(sandbox_id):
            return VmStatus(State.PAUSED if resident.is_paused else State.RUNNING, vmm_seconds=resident.vm.vmm_seconds)
        if sandbox_id in self._wrecks:
            return VmStatus(State.SUSPENDED, has_memory=False, loss=self._wrecks[sandbox_id])
        stored = self._depot.stored(self._suspended.folder / sandbox_id)
        return replace(self._suspended.condition(sandbox_id), stored=stored)

    async def _admit(
        self, sandbox_id: str, size: Size, start: Callable[[], Awaitable[Vm]], *, spare: bool = False
    ) -> RunningSandbox:
        self._capacity.require_disk(for_spare=spare)
        # Spare VMs give way, so they count only against another spare VM.
        self._capacity.admit(size, [one for name, one in self._sizes.items() if spare or not self._is_spare(name)])
        self._sizes[sandbox_id] = size
        try:
            if spare:
                self._warming.add(sandbox_id)
            else:
                self._make_room()
            async with nullcontext() if spare else self._starting:
                return self._keep(await start())
        except BaseException:
            del self._sizes[sandbox_id]
            raise
        finally:
            self._warming.discard(sandbox_id)

    def _is_spare(self, sandbox_id: str) -> bool:
        resident = self._residents.get(sandbox_id)
        return sandbox_id in self._warming or (resident is not None and resident.spare.is_unclaimed)

    def _make_room(self) -> None:
        sizes = dict(self._sizes)
        for name in filter(self._is_spare, self._sizes):
            if self._capacity.holds(sizes.values()):
                return
            del sizes[name]
            self._give_way(name)

    def _end_spares(self) -> None:
        for name in filter(self._is_spare, self._sizes):
            self._give_way(name)

    def _give_way(self, sandbox_id: str) -> None:
        async def leave() -> None:
            try:
                await self.stop(sandbox_id)
            finally:
                self._giving_way.discard(sandbox_id)
                self._notify()

        if sandbox_id not in self._giving_way:
            self._giving_way.add(sandbox_id)
            self._tasks.start(leave())

    async def _put_to_use(self, sandbox_id: str) -> None:
        if (resident := self._residents.get(sandbox_id)) and resident.spare.claimant:
            try:
                await resident.put_to_use()
            except (VmError, OSError) as error:
                log.warning("Sandbox %s did not start from its pool: %s", sandbox_id, error)
                await self._evict(sandbox_id, "its VM did not answer when it was taken from the pool")
                await self._salvage(sandbox_id)
                return self._notify()
            await resident.mounts.mount(resident.vm)
        return None

    async def _take_over(self, sandbox_id: str) -> None:
        await asyncio.to_thread(self._suspended.remove, sandbox_id)
        if resident := self._residents.get(sandbox_id):
            await resident.take_over()
            await self._put_to_use(sandbox_id)

    async def _save(
        self, resident: RunningSandbox, target: Path, memory: bool, saved_id: str, parent_id: str, *, keep_frozen: bool
    ) -> None:
        vm, thaw = resident.vm, partial(resident.thaw, FreezeReason.SAVE)
        await self._depot.check()
        async with self._saving:
            with self._capacity.saving(self._bytes_to_save(vm, memory)):
                await resident.freeze(FreezeReason.SAVE)
                try:
                    await self._hypervisor.save(vm, target, memory=memory, on_copied=None if keep_frozen else thaw)
                    await self._depot.store(target, saved_id, parent_id, vm)
                except Exception:
                    await asyncio.to_thread(files.remove_tree, target)
                    with suppress(VmError):
                        await thaw()
                    raise

    def _bytes_to_save(self, vm: Vm, memory: bool) -> int:
        """At most. The pages that a guest has changed are the anonymous part of its VMM's memory."""
        if not self._storage.has_reflinks:
            return (vm.cell.folder / KEPT / DISK).stat().st_blocks * 512 + 2 * vm.run.size.memory_mib * files.MIB
        return proc_field(f"{vm.cell.pid}/status", "RssAnon") * 1024 if memory else 0

    def _keep(self, vm: Vm) -> RunningSandbox:
        name, resident = vm.cell.name, RunningSandbox(self._hypervisor, vm, self._settings)
        self._residents[name], self._sizes[name] = resident, vm.run.size
        self._watchers[name] = asyncio.create_task(resident.ending())
        self._watchers[name].add_done_callback(
            lambda watcher: watcher.cancelled() or self._tasks.start(self._announce_loss(name))
        )
        return resident

    def _has_ended(self, resident: RunningSandbox) -> bool:
        return resident.vm.cell.exited.is_set() or self._watchers[resident.vm.cell.name].done()

    async def _evict(self, sandbox_id: str, loss: str | None) -> None:
        """End the VM. With a loss, its cell stays as a wreck."""
        cell = self._residents[sandbox_id].vm.cell
        self._watchers[sandbox_id].cancel()
        await self._residents[sandbox_id].mounts.stop()
        await cell.stop()
        del self._residents[sandbox_id], self._sizes[sandbox_id], self._watchers[sandbox_id]
        if loss:
            self._wrecks[sandbox_id] = loss
        else:
            await asyncio.to_thread(files.remove_tree, cell.folder)

    async def _salvage(self, sandbox_id: str) -> None:
        if sandbox_id in self._wrecks:
            try:
                cell = self._storage.vms / sandbox_id
                await asyncio.to_thread(self._suspended.salvage, cell, self._wrecks[sandbox_id])
                del self._wrecks[sandbox_id]
            except OSError as error:
                log.error("Cannot take up the disk of sandbox %s, and its next use tries again: %s", sandbox_id, error)

    async def _announce_loss(self, sandbox_id: str) -> None:
        with suppress(HullboxError):
            await self.inspect(sandbox_id)
        self._notify()

    def _notify(self) -> None:
        for listener in self._listeners:
            listener.set()
