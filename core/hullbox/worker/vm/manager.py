"""Boots, pauses, saves, restores, adopts and kills VMs, the same way on either VMM."""

import asyncio
import logging
import os
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from hullbox.agent_client.client import Agent
from hullbox.agent_client.connection import AgentError, Dialer
from hullbox.domain.errors import HostError, UnusableSnapshotError, VmError
from hullbox.domain.machine import GuestIdentity, Size
from hullbox.guest.protocol import RefusedError
from hullbox.host import files
from hullbox.worker.snapshots.checksum_cache import ChecksumCache, checksum
from hullbox.worker.snapshots.manifest import Manifest, Platform, Run, note_measured
from hullbox.worker.vm.cgroups import Cgroups, Limits
from hullbox.worker.vm.resources import VmResources
from hullbox.worker.vmm import timer
from hullbox.worker.vmm.driver import DISK, INITRD, KEPT, KERNEL, MEMORY, STATE, TOOLS, Driver

log = logging.getLogger(__name__)
_RECORD = "vm.json"
_LAST_SAVED = "last-saved"
_VMM_CPUS = 0.5
_VMM_THREADS = 128
_SAVE_TIMEOUT_SECONDS = 1800
_CHECKED_BOOTS = 5


class _InaccurateTimerError(Exception):
    """A guest that has just booted has to boot again."""


@dataclass(frozen=True)
class BootFiles:
    """Root-owned and read-only, on the same filesystem as the VMs."""

    kernel: Path
    initrd: Path
    tools: Path
    trusted_certificate: str
    """The gateway's authority, in PEM."""


class _Record(BaseModel):
    """Written once a VM is up. A cell without one is not adopted."""

    format_version: Literal[1] = 1
    run: Run
    volumes: dict[str, str] = {}


def _record_in(folder: Path) -> _Record | None:
    try:
        return _Record.model_validate_json((folder / _RECORD).read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def run_in(folder: Path) -> Run | None:
    """Of the cell in that folder, if its VM ever came up."""
    return record.run if (record := _record_in(folder)) else None


@dataclass(frozen=True)
class Vm:
    cell: VmResources
    run: Run
    volumes: dict[str, str]
    vmm_seconds: float = 0

    @property
    def agent(self) -> Agent:
        return Agent(Dialer(self.cell.tcp_socket))


class VmManager:
    def __init__(self, driver: Driver, cgroups: Cgroups, folder: Path, boot: BootFiles, timeout_seconds: float) -> None:
        self.platform = Platform.current(driver)
        self.boot_files = boot
        self.driver = driver
        self._cgroups = cgroups
        self._folder = folder
        self._timeout_seconds = timeout_seconds

    async def boot(self, name: str, size: Size, disk: Path, baseline: ChecksumCache, identity: GuestIdentity) -> Vm:
        """Start a VM on its own copy of the disk. A failure leaves nothing behind."""

        def furnish(cell: VmResources, home: Path) -> None:
            boot = self.boot_files
            for file_name, source in ((KERNEL, boot.kernel), (INITRD, boot.initrd), (TOOLS, boot.tools)):
                (home / file_name).hardlink_to(source)
            for file_name, source in self.driver.programs.items():
                (cell.folder / KEPT / file_name).hardlink_to(source)
            files.clone(disk, home / DISK, uid=cell.uid)
            with (home / MEMORY).open("xb") as memory:
                memory.truncate(size.memory_mib * files.MIB)
                os.fchown(memory.fileno(), cell.uid, cell.uid)
            baseline.keep_in(cell.folder)

        async def start(cell: VmResources) -> None:
            await self.driver.boot(cell, size)
            await _await_agent(cell)

        async def start_and_check_timer(cell: VmResources) -> None:
            await start(cell)
            if not await timer.is_accurate(Agent(Dialer(cell.tcp_socket))):
                raise _InaccurateTimerError

        # Nothing of the user's has run at that point, and each attempt has a new copy of the disk.
        for _ in range(_CHECKED_BOOTS if self.driver.calibrates_timer else 0):
            try:
                return await self._new_vm(name, size, self.platform, furnish, start_and_check_timer, identity, "boot")
            except _InaccurateTimerError:
                log.warning("The host is so busy that %s has mismeasured its timer. Booting it again.", name)
        return await self._new_vm(name, size, self.platform, furnish, start, identity, "boot")

    async def restore(self, name: str, snapshot: Path, identity: GuestIdentity, *, spare: bool = False) -> Vm:
        """Start a clone of a saved VM. The snapshot may be deleted while the clone runs."""
        manifest = Manifest.read(snapshot)
        saved = manifest.require_fit(self.driver, self.platform)
        version = saved.platform.vmm_version if self.driver.programs else self.driver.version

        def furnish(cell: VmResources, home: Path) -> None:
            for file_name in (STATE, TOOLS, MEMORY, DISK):
                if file_name == DISK or (file_name == MEMORY and not self.driver.maps_memory_read_only):
                    files.clone(snapshot / file_name, home / file_name, uid=cell.uid)
                else:
                    (home / file_name).hardlink_to(snapshot / file_name)
            for file_name in self.driver.programs:
                (cell.folder / KEPT / file_name).hardlink_to(snapshot / file_name)
            ChecksumCache(snapshot, manifest.checksums).keep_in(cell.folder)

        async def start(cell: VmResources) -> None:
            if spare:
                cell.set_priority(low=True)
            await self.driver.restore(cell, saved.size, version)

        platform = self.platform.model_copy(update={"vmm_version": version})
        return await self._new_vm(name, saved.size, platform, furnish, start, identity, "restore")

    async def identify(self, vm: Vm, identity: GuestIdentity) -> Vm:
        """Tell a running VM anew who it is."""
        async with self.watching(vm.cell, "take its identity"):
            await vm.agent.identify(identity, self.boot_files.trusted_certificate)
        if identity.volumes:
            files.write_atomically(
                vm.cell.folder / _RECORD, _Record(run=vm.run, volumes=identity.volumes).model_dump_json()
            )
        return replace(vm, volumes=identity.volumes)

    def hurry(self, name: str) -> None:
        """Of a spare VM, which starts at a low priority. It may not be there yet."""
        with suppress(OSError):
            self._cgroups.set_priority(name, low=False)

    async def pause(self, vm: Vm) -> None:
        async with self.watching(vm.cell, "pause"):
            await self.driver.pause(vm.cell)

    async def resume(self, vm: Vm) -> None:
        async with self.watching(vm.cell, "resume"):
            await self.driver.resume(vm.cell)

    async def save(
        self, vm: Vm, snapshot: Path, *, memory: bool = True, on_copied: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """Save a paused VM. It may run again from `on_copied` on. The folder appears when all of it is on disk."""
        partial, kept = snapshot.with_name(snapshot.name + ".partial"), vm.cell.folder / KEPT

        def seal() -> None:
            if memory:
                for name in (STATE, MEMORY):
                    (partial / name).chmod(0o444)
                for name in (TOOLS, *self.driver.programs):
                    (partial / name).hardlink_to(kept / name)
            baselines, last = [ChecksumCache.kept_in(vm.cell.folder)], vm.cell.folder / _LAST_SAVED
            with suppress(UnusableSnapshotError):
                baselines.insert(0, ChecksumCache(last, Manifest.read(last).checksums))
            sums = {path.name: checksum(path, *baselines) for path in partial.iterdir()}
            note_measured(partial, sums)
            Manifest(run=vm.run, checksums=sums).write(partial)
            files.publish(partial, snapshot)
            if memory and on_copied:
                # Not hard links, or deleting the snapshot would free nothing.
                with suppress(OSError):
                    last.unlink(missing_ok=True)
                    last.symlink_to(snapshot)

        try:
            async with self.watching(vm.cell, "save", _SAVE_TIMEOUT_SECONDS):
                partial.mkdir()
                if memory:
                    await self.driver.save(vm.cell, vm.run.size, partial)
                await asyncio.to_thread(files.clone, kept / DISK, partial / DISK)
            if on_copied:
                await on_copied()
            await asyncio.to_thread(seal)
        except Exception:
            for folder in (partial, snapshot):
                await asyncio.to_thread(files.remove_tree, folder)
            raise

    async def make_durable(self, vm: Vm) -> None:
        """After this, a crash of the host leaves the VM's record and its disk."""
        folder = vm.cell.folder
        for path in (folder / KEPT / DISK, folder / KEPT, folder / _RECORD, folder, self._folder):
            await asyncio.to_thread(files.sync, path)

    async def kill(self, vm: Vm) -> None:
        await vm.cell.destroy()

    async def adopt(self) -> tuple[list[Vm], list[Path]]:
        """Take over the VMs that an earlier worker left running, and end all else. Also returns dead cells' folders."""
        adopted, dead = [], []
        for name in sorted({folder.name for folder in self._folder.iterdir()} | self._cgroups.names()):
            folder = self._folder / name
            if (known := _record_in(folder)) and (cell := VmResources.adopt(folder, self._cgroups)):
                if (run := known.run).platform.vmm != self.driver.name:
                    cell.release()
                    raise HostError(
                        f"Sandbox {name} still runs on {run.platform.vmm}. Start the server with --vmm "
                        f"{run.platform.vmm}, and kill its sandboxes before changing to {self.driver.name}."
                    )
                adopted.append(Vm(cell, run, known.volumes))
                continue
            if (
                not known
                and self._cgroups.pids(name)
                and (record := folder / _RECORD).exists()
                and record.stat().st_size
            ):
                raise HostError(
                    f"Sandbox {name} still runs, and another release of Hullbox wrote {record}. "
                    "Start that release, and run `sudo hullbox drain --stop` before changing."
                )
            try:
                await asyncio.to_thread(self._cgroups.remove, name)
            except OSError as error:
                log.error("Cannot end what is left of %s, and the next start tries again: %s", name, error)
            if folder.exists():
                dead.append(folder)
        return adopted, dead

    async def _new_vm(
        self,
        name: str,
        size: Size,
        platform: Platform,
        furnish: Callable[[VmResources, Path], None],
        start: Callable[[VmResources], Awaitable[None]],
        identity: GuestIdentity,
        verb: str,
    ) -> Vm:
        memory_bytes = (size.memory_mib + self.driver.overhead_mib) * files.MIB
        limits = Limits(size.vcpus + _VMM_CPUS, memory_bytes, size.vcpus + _VMM_THREADS)
        cell = await VmResources.create(self._folder / name, self._cgroups, limits)

        def make_home() -> None:
            home = self.driver.home(cell)
            home.mkdir(parents=True)
            (cell.folder / KEPT).mkdir()
            furnish(cell, home)
            for file_name in (TOOLS, DISK):
                (cell.folder / KEPT / file_name).hardlink_to(home / file_name)
            os.chown(home, cell.uid, cell.uid)

        try:
            await asyncio.to_thread(make_home)
            async with self.watching(cell, verb):
                began = time.monotonic()
                await start(cell)
                vmm_seconds = time.monotonic() - began
                agent = Agent(Dialer(cell.tcp_socket, self._timeout_seconds))
                greeting = await agent.identify(identity, self.boot_files.trusted_certificate)
            run = Run(
                id=uuid.uuid4().hex,
                size=size,
                platform=platform,
                guest_kernel=greeting.kernel,
                agent_version=greeting.version,
            )
            (cell.folder / _RECORD).write_text(_Record(run=run, volumes=identity.volumes).model_dump_json())
        except BaseException:
            await cell.destroy()
            raise
        return Vm(cell, run, identity.volumes, vmm_seconds)

    @asynccontextmanager
    async def watching(self, cell: VmResources, verb: str, timeout_seconds: float | None = None) -> AsyncIterator[None]:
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
            cause = f"{self.driver.name} exited" if cell.exited.is_set() else f"no answer in {seconds:g} s"
        except (VmError, AgentError, RefusedError, ConnectionError) as error:
            cause = str(error)
        else:
            return
        console = cell.console.last_words()
        raise VmError(f"The VM did not {verb}: {cause}." + (f" Its console ended with:\n{console}" if console else ""))


async def _await_agent(cell: VmResources) -> None:
    """A booting guest drops packets, so begin with short attempts. A slow one needs longer ones."""
    patience_seconds = 0.1
    while True:
        with suppress(AgentError):
            await Agent(Dialer(cell.tcp_socket, patience_seconds)).hello()
            return
        patience_seconds = min(patience_seconds * 1.1, 10)
        await asyncio.sleep(0.05)
