"""Boots, pauses, saves, restores, adopts and kills VMs, the same way on either VMM."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from hullbox.agent.client import Agent
from hullbox.agent.connection import AgentError, Dialer
from hullbox.domain.errors import HostError, VmError
from hullbox.domain.machine import Identity, Size
from hullbox.guest.protocol import RefusedError
from hullbox.host import files
from hullbox.worker.cell import Cell, reclaim
from hullbox.worker.cgroups import Cgroups, Limits
from hullbox.worker.snapshot import Manifest, Platform
from hullbox.worker.vmm.driver import DISK, INITRD, KERNEL, MEMORY, STATE, TOOLS, Driver

log = logging.getLogger(__name__)
_RECORD = "vm.json"
_VMM_CPUS = 0.5
_VMM_THREADS = 128
_SAVE_TIMEOUT_SECONDS = 1800


@dataclass(frozen=True)
class BootFiles:
    """Root-owned and read-only, on the same filesystem as the VMs."""

    kernel: Path
    initrd: Path
    tools: Path


class _Record(BaseModel):
    """Written once a VM is up. A cell without one is reclaimed, not adopted."""

    format_version: int = 1
    vmm: str
    size: Size


@dataclass(frozen=True)
class Vm:
    cell: Cell
    size: Size

    @property
    def agent(self) -> Agent:
        return Agent(Dialer(self.cell.tcp_socket))


class Hypervisor:
    def __init__(self, driver: Driver, cgroups: Cgroups, folder: Path, boot: BootFiles, timeout_seconds: float) -> None:
        self.platform = Platform.current(driver)
        self.boot_files = boot
        self._driver = driver
        self._cgroups = cgroups
        self._folder = folder
        self._timeout_seconds = timeout_seconds

    async def boot(self, name: str, size: Size, disk: Path, identity: Identity) -> Vm:
        """Start a VM on its own copy of the disk. A failure leaves nothing behind."""

        def furnish(home: Path, uid: int) -> None:
            boot = self.boot_files
            for file_name, source in ((KERNEL, boot.kernel), (INITRD, boot.initrd), (TOOLS, boot.tools)):
                (home / file_name).hardlink_to(source)
            files.clone(disk, home / DISK, uid=uid)
            with (home / MEMORY).open("xb") as memory:
                memory.truncate(size.memory_mib * files.MIB)
                os.fchown(memory.fileno(), uid, uid)

        async with self._new_vm(name, size, furnish, identity, "boot") as vm:
            await self._driver.boot(vm.cell, size)
            await _await_agent(vm.cell)
        return vm

    async def restore(self, name: str, snapshot: Path, identity: Identity) -> Vm:
        """Start a clone of a saved VM. The snapshot may be deleted while the clone runs."""
        size = Manifest.read(snapshot).size

        def furnish(home: Path, uid: int) -> None:
            for file_name in (STATE, TOOLS, MEMORY, DISK):
                if file_name == DISK or (file_name == MEMORY and not self._driver.maps_memory_read_only):
                    files.clone(snapshot / file_name, home / file_name, uid=uid)
                else:
                    (home / file_name).hardlink_to(snapshot / file_name)

        async with self._new_vm(name, size, furnish, identity, "restore") as vm:
            await self._driver.restore(vm.cell, size)
        return vm

    async def pause(self, vm: Vm) -> None:
        async with self.watching(vm.cell, "pause"):
            await self._driver.pause(vm.cell)

    async def resume(self, vm: Vm) -> None:
        async with self.watching(vm.cell, "resume"):
            await self._driver.resume(vm.cell)

    async def save(self, vm: Vm, snapshot: Path) -> None:
        """Save a paused VM. The folder appears when all of it is on disk, and the VM stays paused."""
        partial = snapshot.with_name(snapshot.name + ".partial")

        def complete() -> None:
            home = self._driver.home(vm.cell)
            files.clone(home / DISK, partial / DISK)
            for name in (STATE, MEMORY):
                (partial / name).chmod(0o444)
            (partial / TOOLS).hardlink_to(vm.cell.folder / TOOLS)
            Manifest(platform=self.platform, size=vm.size).write(partial)
            files.publish(partial, snapshot)

        try:
            async with self.watching(vm.cell, "save", _SAVE_TIMEOUT_SECONDS):
                partial.mkdir()
                await self._driver.save(vm.cell, vm.size, partial)
                await asyncio.to_thread(complete)
        finally:
            await asyncio.to_thread(files.remove_tree, partial)

    async def kill(self, vm: Vm) -> None:
        await vm.cell.destroy()

    async def adopt(self) -> list[Vm]:
        """Take over the VMs that an earlier worker left running, and reclaim everything else it left."""
        adopted = []
        for name in sorted({folder.name for folder in self._folder.iterdir()} | self._cgroups.names()):
            folder = self._folder / name
            with suppress(FileNotFoundError, ValueError):
                record = _Record.model_validate_json((folder / _RECORD).read_bytes())
                if cell := Cell.adopt(folder, self._cgroups):
                    if record.vmm != self._driver.name:
                        cell.release()
                        raise HostError(
                            f"Sandbox {name} still runs on {record.vmm}. Start the server with --vmm {record.vmm}, "
                            f"and kill its sandboxes before changing to {self._driver.name}."
                        )
                    adopted.append(Vm(cell, record.size))
                    continue
            try:
                await asyncio.to_thread(reclaim, folder, self._cgroups)
            except OSError as error:
                log.error("Cannot reclaim %s, and the next start tries again: %s", folder, error)
        return adopted

    @asynccontextmanager
    async def _new_vm(
        self, name: str, size: Size, furnish: Callable[[Path, int], None], identity: Identity, verb: str
    ) -> AsyncIterator[Vm]:
        """Make the cell, let the block start the VMM, and give the guest its identity."""
        memory_bytes = (size.memory_mib + self._driver.overhead_mib) * files.MIB
        limits = Limits(size.vcpus + _VMM_CPUS, memory_bytes, size.vcpus + _VMM_THREADS)
        cell = await Cell.create(self._folder / name, self._cgroups, limits)

        def make_home() -> None:
            home = self._driver.home(cell)
            home.mkdir(parents=True)
            furnish(home, cell.uid)
            # A second link, out of the VMM's reach, is the one that snapshots take.
            (cell.folder / TOOLS).hardlink_to(home / TOOLS)
            os.chown(home, cell.uid, cell.uid)

        try:
            await asyncio.to_thread(make_home)
            vm = Vm(cell, size)
            async with self.watching(cell, verb):
                yield vm
                await Agent(Dialer(cell.tcp_socket, self._timeout_seconds)).identify(identity)
            (cell.folder / _RECORD).write_text(_Record(vmm=self._driver.name, size=size).model_dump_json())
        except BaseException:
            await cell.destroy()
            raise

    @asynccontextmanager
    async def watching(self, cell: Cell, verb: str, timeout_seconds: float | None = None) -> AsyncIterator[None]:
        """End the block if the VMM exits or takes too long, with an error that quotes its console."""
        seconds = timeout_seconds or self._timeout_seconds

        async def expire_at_exit() -> None:
            await cell.exited.wait()
            if not deadline.expired():
                deadline.reschedule(0)

        try:
            async with asyncio.timeout(seconds) as deadline:
                watcher = asyncio.create_task(expire_at_exit())
                try:
                    yield
                finally:
                    watcher.cancel()
        except TimeoutError:
            cause = f"{self._driver.name} exited" if cell.exited.is_set() else f"no answer in {seconds:g} s"
        except (VmError, AgentError, RefusedError, ConnectionError) as error:
            cause = str(error)
        else:
            return
        console = cell.console.last_words()
        raise VmError(f"The VM did not {verb}: {cause}." + (f" Its console ended with:\n{console}" if console else ""))


async def _await_agent(cell: Cell) -> None:
    """A booting guest drops packets, so begin with short attempts. A slow one needs longer ones."""
    patience_seconds = 0.1
    while True:
        with suppress(AgentError):
            await Agent(Dialer(cell.tcp_socket, patience_seconds)).hello()
            return
        patience_seconds = min(patience_seconds * 1.1, 10)
        await asyncio.sleep(0.05)
