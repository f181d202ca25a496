"""Runs each comparison of two disks in a VM of its own, which is restored from `base` and has no network."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress

from hullbox.agent_client.connection import AgentError, Connection, Dialer
from hullbox.agent_client.processes import Command, Output
from hullbox.agent_client.scripts import Transcript
from hullbox.domain.errors import InvalidError, NoCapacityError, VmError
from hullbox.domain.sandboxes.changes import ChangesFilter, ChangesPart, ComparedDisks
from hullbox.domain.sandboxes.machine import BASE_DISK, GuestIdentity, Machine
from hullbox.domain.templates.built_in import BUILT_IN_TEMPLATES
from hullbox.guest.changes import wire
from hullbox.guest.protocol import PYTHON, TOOLS, Channel, RefusedError
from hullbox.worker.capacity import host_cpus
from hullbox.worker.changes import session
from hullbox.worker.changes.blocks import DiskFiles
from hullbox.worker.changes.disks import open_built_in_disk, open_present_disk, open_snapshot_disk
from hullbox.worker.errors import translate_host_errors
from hullbox.worker.sandboxes.manager import SandboxManager
from hullbox.worker.vm.instance import Vm

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 600
_STALL_TIMEOUT_SECONDS = 60
_LAST_OUTPUT_SECONDS = 2
_QUEUE_TIMEOUT_SECONDS = 60
_MACHINE = Machine(BASE_DISK, BUILT_IN_TEMPLATES[BASE_DISK].size)
_PROGRAM = (*PYTHON, f"{TOOLS}/changes")


class DiskComparer:
    """Compares disks, as many pairs at once as the host has CPUs."""

    def __init__(self, manager: SandboxManager) -> None:
        self._manager = manager
        self._slots = asyncio.Semaphore(max(host_cpus(), 2))

    async def compare(
        self,
        sandbox_id: str,
        machine: Machine,
        disks: ComparedDisks,
        wanted: ChangesFilter,
        send: Callable[[ChangesPart], Awaitable[None]],
    ) -> None:
        """Pass each part of the result to `send`. The time limit includes the waits for that."""
        with translate_host_errors():
            async with (
                self._slot(),
                _time_limit(_TIMEOUT_SECONDS, "The comparison has not ended"),
                self._open(sandbox_id, machine, disks) as disk_files,
                self._vm() as vm,
                _program_in(vm) as connection,
                aclosing(session.compare(connection, disk_files, wanted, is_template=disks.is_template)) as parts,
            ):
                async for part in parts:
                    async with _time_limit(_STALL_TIMEOUT_SECONDS, "The client has read nothing"):
                        await send(part)
        log.info("Compared the disks of sandbox %s, and read %d blocks", sandbox_id, disk_files.blocks_read)

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(_QUEUE_TIMEOUT_SECONDS):
                await self._slots.acquire()
        except TimeoutError:
            raise NoCapacityError("The sandbox's worker is busy comparing other disks. Try again shortly.") from None
        try:
            self._manager.capacity.require_disk_space()
            self._manager.capacity.require_available_memory(for_warm_vm=False)
            yield
        finally:
            self._slots.release()

    @asynccontextmanager
    async def _open(self, sandbox_id: str, machine: Machine, disks: ComparedDisks) -> AsyncIterator[DiskFiles]:
        manager = self._manager
        async with AsyncExitStack() as opened:
            if disks.old_snapshot_id:
                old = await open_snapshot_disk(manager, disks.old_snapshot_id)
            else:
                old = await open_built_in_disk(manager, machine)
            # Closing a file that has no name frees its blocks, which can take long.
            opened.push_async_callback(asyncio.to_thread, old.close)
            if disks.new_snapshot_id:
                new = await open_snapshot_disk(manager, disks.new_snapshot_id)
            else:
                new = await open_present_disk(manager, sandbox_id)
            opened.push_async_callback(asyncio.to_thread, new.close)
            yield await asyncio.to_thread(DiskFiles, old, new)

    @asynccontextmanager
    async def _vm(self) -> AsyncIterator[Vm]:
        """Yield a new VM. The gateway is never given its traffic, so it reaches nothing.

        Its name has a form that no sandbox has, so the next worker kills it if this one crashes.
        """
        manager = self._manager

        async def restore() -> Vm:
            snapshot = await manager.templates.ensure_snapshot(_MACHINE)
            async with manager.start_slots:
                name = f"changes-{secrets.token_hex(6)}"
                return await manager.vm_manager.restore(name, snapshot, GuestIdentity("sandbox"))

        vm = await manager.tasks.finish(restore(), undo=manager.vm_manager.kill)
        try:
            yield vm
        finally:
            await manager.tasks.finish(manager.vm_manager.kill(vm))


@asynccontextmanager
async def _time_limit(seconds: int, problem: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise InvalidError(f"{problem} in {seconds} s. Choose or exclude some paths.") from None


@asynccontextmanager
async def _program_in(vm: Vm) -> AsyncIterator[Connection]:
    """Start the comparing program, and yield a connection to it. If it fails, the log gets what it printed."""
    transcript = Transcript()
    dialer = Dialer(vm.resources.tcp_socket, _TIMEOUT_SECONDS)
    async with aclosing(vm.agent.processes.spawn(Command(_PROGRAM, cwd="/", user="root"))) as events:
        try:
            async for event in events:
                if isinstance(event, Output) and event.channel == Channel.STDOUT:
                    break
                if isinstance(event, Output):
                    transcript.add(event)
            watching = asyncio.create_task(_fail_when_vm_exits(vm, dialer))
            try:
                async with dialer.connect(wire.PORT) as connection:
                    yield connection
            finally:
                watching.cancel()
        except (AgentError, RefusedError) as error:
            with suppress(AgentError, RefusedError, TimeoutError):
                async with asyncio.timeout(_LAST_OUTPUT_SECONDS):
                    async for event in events:
                        if isinstance(event, Output):
                            transcript.add(event)
            log.warning("A comparison of two disks failed: %s%s", error, transcript.quote())
            raise VmError(
                "The program that compares the disks has failed, as it may if a filesystem is damaged. "
                "The server's log has the cause."
            ) from None


async def _fail_when_vm_exits(vm: Vm, dialer: Dialer) -> None:
    await vm.resources.exited.wait()
    dialer.fail(lambda: AgentError("Its VM has ended"))
