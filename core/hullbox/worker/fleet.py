"""The sandboxes' VMs on this host."""

import asyncio
import errno
import logging
import os
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from hullbox.config.settings import Settings
from hullbox.domain.errors import InvalidError, NoCapacityError, SandboxNotFoundError, UnavailableError, VmError
from hullbox.domain.locks import KeyedLocks
from hullbox.domain.machine import Identity, Machine, Size
from hullbox.domain.sandbox import SANDBOX_ID
from hullbox.domain.tasks import Tasks
from hullbox.host.files import MIB
from hullbox.worker.capacity import Capacity
from hullbox.worker.disk_guard import DiskGuard
from hullbox.worker.hypervisor import Hypervisor, Vm
from hullbox.worker.storage import Storage
from hullbox.worker.templates import TemplateSnapshots

log = logging.getLogger(__name__)
_CLOSE_TIMEOUT_SECONDS = 20


class Fleet:
    """Each change runs to its end whatever becomes of the caller, and may be repeated."""

    def __init__(
        self, hypervisor: Hypervisor, templates: TemplateSnapshots, storage: Storage, settings: Settings
    ) -> None:
        self._hypervisor = hypervisor
        self._templates = templates
        self._capacity = Capacity(settings, storage)
        self._vms: dict[str, Vm] = {}
        self._sizes: dict[str, Size] = {}
        """Also of VMs that are still starting."""
        self._exit_watchers: dict[str, asyncio.Task[None]] = {}
        self._disk_guard = DiskGuard(hypervisor, storage, self._vms, settings.min_free_disk_mib)
        self._guarding: asyncio.Task[None] | None = None
        self._listeners: set[asyncio.Event] = set()
        self._locks = KeyedLocks()
        self._tasks = Tasks()
        # In a burst, restores that all share the CPUs would all miss their deadline.
        self._starting = asyncio.Semaphore(2 * (os.cpu_count() or 1))

    async def open(self) -> None:
        for vm in await self._hypervisor.adopt():
            if SANDBOX_ID.fullmatch(vm.cell.name):
                log.info("Adopted sandbox %s", vm.cell.name)
                self._keep(vm)
            else:
                await self._hypervisor.kill(vm)
        await asyncio.to_thread(self._templates.drop_outdated)
        self._guarding = asyncio.create_task(self._disk_guard.run())

    async def close(self) -> None:
        """Leave the VMs running."""
        if self._guarding:
            self._guarding.cancel()
        await self._tasks.drain(_CLOSE_TIMEOUT_SECONDS)
        for sandbox_id, vm in self._vms.items():
            self._exit_watchers[sandbox_id].cancel()
            vm.cell.release()

    def sandbox_ids(self) -> list[str]:
        return list(self._sizes)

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

    async def prepare(self, machine: Machine) -> int:
        """Have the machine's snapshot ready. Returns the size of its disk in MiB."""
        with _explained():
            await self._tasks.finish(self._templates.prove(machine))
        return self._templates.disk(machine.disk).stat().st_size // MIB

    async def start(self, sandbox_id: str, machine: Machine, identity: Identity) -> None:
        # The id becomes a path here, and the engine that sends it has fewer rights than we do.
        if not SANDBOX_ID.fullmatch(sandbox_id):
            raise InvalidError(f"{sandbox_id!r} is not a sandbox id")
        await self._tasks.finish(self._start(sandbox_id, machine, identity))

    async def stop(self, sandbox_id: str) -> None:
        await self._tasks.finish(self._stop(sandbox_id))

    def tcp_socket(self, sandbox_id: str) -> socket.socket:
        if sandbox_id not in self._vms:
            raise SandboxNotFoundError(sandbox_id)
        if sandbox_id in self._disk_guard.held:
            raise UnavailableError("The sandbox is paused because the server's disk is nearly full")
        return self._vms[sandbox_id].cell.namespace.tcp_socket()

    async def _start(self, sandbox_id: str, machine: Machine, identity: Identity) -> None:
        async with self._locks[sandbox_id]:
            if sandbox_id in self._vms:
                return
            self._capacity.admit(machine.size, self._sizes.values())
            self._sizes[sandbox_id] = machine.size
            try:
                with _explained():
                    snapshot = await self._templates.ensure(machine)
                    async with self._starting:
                        self._keep(await self._hypervisor.restore(sandbox_id, snapshot, identity))
            except BaseException:
                del self._sizes[sandbox_id]
                raise

    async def _stop(self, sandbox_id: str) -> None:
        async with self._locks[sandbox_id]:
            if vm := self._vms.get(sandbox_id):
                self._exit_watchers[sandbox_id].cancel()
                with _explained():
                    await self._hypervisor.kill(vm)
                del self._vms[sandbox_id], self._sizes[sandbox_id], self._exit_watchers[sandbox_id]

    def _keep(self, vm: Vm) -> None:
        name = vm.cell.name
        self._vms[name], self._sizes[name] = vm, vm.size
        self._exit_watchers[name] = asyncio.create_task(self._watch_exit(vm))

    async def _watch_exit(self, vm: Vm) -> None:
        await vm.cell.exited.wait()
        log.warning("The VM of sandbox %s ended on its own.\n%s", vm.cell.name, vm.cell.console.last_words())
        self._tasks.start(self._stop(vm.cell.name)).add_done_callback(self._announce_loss)

    def _announce_loss(self, _: object) -> None:
        for listener in self._listeners:
            listener.set()


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise NoCapacityError("The server's disk is full. Free some space in its data directory.") from error
        log.exception("A step on the host failed")
        raise VmError(f"A step on the host failed: {error.strerror or error}. The server's log has more.") from error
