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

from hullbox.agent_client.client import Agent
from hullbox.agent_client.connection import AgentError, Dialer
from hullbox.agent_client.disk import grow_filesystem
from hullbox.config.settings import Settings
from hullbox.domain.errors import VmError
from hullbox.domain.sandboxes.machine import GuestIdentity, Size
from hullbox.guest.protocol import RefusedError
from hullbox.host import files
from hullbox.tasks.threads import to_long_thread
from hullbox.worker.snapshots import finalizing
from hullbox.worker.snapshots.checksum_cache import ChecksumCache
from hullbox.worker.snapshots.manifest import Manifest, Platform, VmRun
from hullbox.worker.vm.adoption import adopt_vms
from hullbox.worker.vm.cgroups import Cgroups, Limits
from hullbox.worker.vm.instance import RECORD, Vm, VmRecord
from hullbox.worker.vm.resources import VmResources
from hullbox.worker.vmm import timer
from hullbox.worker.vmm.driver import DISK, INITRD, KEPT, KERNEL, MEMORY, STATE, TOOLS, DiskLimits, Driver

log = logging.getLogger(__name__)
# A VMM may use this much beyond its guest's vCPUs.
_VMM_CPUS = 0.5
_VMM_THREADS = 128
# The host's page tables, and KVM's records of which pages are mapped and dirty, grow with the guest's memory.
_GUEST_BYTES_PER_BOOKKEEPING_BYTE = 64
_SAVE_TIMEOUT_SECONDS = 1800
_GROW_TIMEOUT_SECONDS = 600
_BOOTS_WITH_TIMER_CHECK = 5


class _InaccurateTimerError(Exception):
    """A guest has mismeasured its timer while it booted, and has to boot again."""


@dataclass(frozen=True)
class BootFiles:
    """Names what every guest boots with. The files are root-owned, read-only and on the same filesystem as the VMs."""

    kernel: Path
    initrd: Path
    tools: Path
    trusted_certificate: str
    """This is the certificate of the gateway's certificate authority, as PEM."""


@dataclass(frozen=True)
class _Hardware:
    """Describes the machine that a new VM is."""

    size: Size
    platform: Platform
    has_balloon: bool


class VmManager:
    """Creates VMs in one directory, and controls them through a VMM's driver. It keeps no list of them."""

    def __init__(
        self, driver: Driver, cgroups: Cgroups, vms_directory: Path, boot_files: BootFiles, settings: Settings
    ) -> None:
        self.platform = Platform.current(driver)
        self.boot_files = boot_files
        self.driver = driver
        self._cgroups = cgroups
        self.memory_in_use_bytes = cgroups.memory_in_use_bytes
        self._vms_directory = vms_directory
        self._timeout_seconds = settings.boot_timeout_seconds
        self._disk_limits = DiskLimits(settings.disk_mib_per_second * files.MIB, settings.disk_operations_per_second)

    async def boot(
        self, name: str, size: Size, disk: Path, checksum_cache: ChecksumCache, identity: GuestIdentity
    ) -> Vm:
        """Start a VM on its own copy of the disk. A failure leaves nothing behind."""

        def add_files(resources: VmResources, home: Path) -> None:
            (home / KERNEL).hardlink_to(self.boot_files.kernel)
            (home / INITRD).hardlink_to(self.boot_files.initrd)
            (home / TOOLS).hardlink_to(self.boot_files.tools)
            for program_name, program in self.driver.programs.items():
                (resources.directory / KEPT / program_name).hardlink_to(program)
            files.clone(disk, home / DISK, uid=resources.uid)
            with (home / MEMORY).open("xb") as memory:
                memory.truncate(size.memory_mib * files.MIB)
                os.fchown(memory.fileno(), resources.uid, resources.uid)
            checksum_cache.link_into(resources.directory)

        async def start(resources: VmResources) -> None:
            await self.driver.boot(resources, size)
            await _wait_for_agent(resources)

        async def start_and_check_timer(resources: VmResources) -> None:
            await start(resources)
            if not await timer.is_accurate(Agent(Dialer(resources.tcp_socket))):
                raise _InaccurateTimerError

        hardware = _Hardware(size, self.platform, self.driver.has_balloon)
        if self.driver.calibrates_timer:
            # Booting again is safe: nothing of the user's has run yet, and each attempt has a new copy of the disk.
            for _ in range(_BOOTS_WITH_TIMER_CHECK):
                try:
                    return await self._create(name, hardware, identity, add_files, start_and_check_timer, action="boot")
                except _InaccurateTimerError:
                    log.warning("The host is so busy that %s has mismeasured its timer. Booting it again.", name)
        return await self._create(name, hardware, identity, add_files, start, action="boot")

    async def restore(self, name: str, snapshot: Path, identity: GuestIdentity, *, warm: bool = False) -> Vm:
        """Start a clone of a snapshot, which may be deleted while the clone runs. A warm VM gets a low priority."""
        manifest = Manifest.read(snapshot)
        saved_run = manifest.require_fit(self.driver, self.platform)
        # A snapshot that includes the VMM's programs is restored by them, whichever version this host has.
        vmm_version = saved_run.platform.vmm_version if self.driver.programs else self.driver.version

        def add_files(resources: VmResources, home: Path) -> None:
            (home / STATE).hardlink_to(snapshot / STATE)
            (home / TOOLS).hardlink_to(snapshot / TOOLS)
            if self.driver.maps_memory_read_only:
                (home / MEMORY).hardlink_to(snapshot / MEMORY)
            else:
                files.clone(snapshot / MEMORY, home / MEMORY, uid=resources.uid)
            files.clone(snapshot / DISK, home / DISK, uid=resources.uid)
            for program_name in self.driver.programs:
                (resources.directory / KEPT / program_name).hardlink_to(snapshot / program_name)
            ChecksumCache(snapshot, manifest.checksums).link_into(resources.directory)

        async def start(resources: VmResources) -> None:
            if warm:
                resources.set_priority(low=True)
            await self.driver.restore(resources, saved_run.size, vmm_version, has_balloon=saved_run.has_balloon)

        platform = self.platform.model_copy(update={"vmm_version": vmm_version})
        hardware = _Hardware(saved_run.size, platform, saved_run.has_balloon)
        return await self._create(name, hardware, identity, add_files, start, action="restore")

    async def identify(self, vm: Vm, identity: GuestIdentity) -> Vm:
        """Give a running VM a new identity, and return the VM with that identity's volumes."""
        async with self.deadline(vm.resources, "take its identity"):
            await vm.agent.identify(identity, self.boot_files.trusted_certificate)
        if identity.volumes:
            record = VmRecord(run=vm.run, volumes=identity.volumes)
            files.write_atomically(vm.resources.directory / RECORD, record.model_dump_json())
        return replace(vm, volumes=identity.volumes)

    def restore_priority(self, name: str) -> None:
        """Give a warm VM the usual CPU priority. This does nothing if the VM has no cgroup yet."""
        with suppress(OSError):
            self._cgroups.set_priority(name, low=False)

    async def limit_disk(self, vm: Vm) -> None:
        """Apply today's limits to the disk of a VM that an earlier worker started."""
        async with self.deadline(vm.resources, "take its disk's limits"):
            await self.driver.limit_disk(vm.resources, self._disk_limits)

    async def pause(self, vm: Vm) -> None:
        async with self.deadline(vm.resources, "pause"):
            await self.driver.pause(vm.resources)

    async def resume(self, vm: Vm) -> None:
        async with self.deadline(vm.resources, "resume"):
            await self.driver.resume(vm.resources)

    async def save(
        self, vm: Vm, snapshot: Path, *, memory: bool = True, on_copied: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """Save a paused VM. The directory `snapshot` appears when all of it is on disk.

        `on_copied` is awaited as soon as the VM may run again, which is before the slow work of checksums and syncing.
        """
        partial = snapshot.with_name(snapshot.name + ".partial")

        def finish_snapshot() -> None:
            if memory:
                finalizing.complete_saved_memory(vm, partial, self.driver.programs)
            finalizing.finalize_snapshot(vm, partial, snapshot)
            if memory and on_copied:
                finalizing.remember_last_snapshot(vm, snapshot)

        try:
            async with self.deadline(vm.resources, "save", _SAVE_TIMEOUT_SECONDS):
                partial.mkdir()
                if memory:
                    await self.driver.save(vm.resources, vm.run.size, partial)
                await asyncio.to_thread(files.clone, vm.resources.directory / KEPT / DISK, partial / DISK)
            if on_copied:
                await on_copied()
            await to_long_thread(finish_snapshot)
        except Exception:
            for directory in (partial, snapshot):
                await asyncio.to_thread(files.remove_tree, directory)
            raise

    async def grow_disk(self, vm: Vm, disk_mib: int) -> None:
        """Grow a running VM's disk, and have its guest grow the filesystem. This may be repeated."""
        disk = vm.resources.directory / KEPT / DISK
        file_bytes = max(disk.stat().st_size, disk_mib * files.MIB)
        await asyncio.to_thread(os.truncate, disk, file_bytes)
        # A filesystem that is larger than its disk cannot be mounted, so the new length must survive a host's crash.
        await asyncio.to_thread(files.sync, disk)
        async with self.deadline(vm.resources, "grow its disk", _GROW_TIMEOUT_SECONDS):
            await self.driver.announce_disk_size(vm.resources, file_bytes)
            await grow_filesystem(vm.agent, disk_mib * files.MIB)

    async def make_durable(self, vm: Vm) -> None:
        """Sync the VM's record and its disk, so that they survive a crash of the host."""
        directory = vm.resources.directory
        for path in (directory / KEPT / DISK, directory / KEPT, directory / RECORD, directory, self._vms_directory):
            await asyncio.to_thread(files.sync, path)

    async def kill(self, vm: Vm) -> None:
        """End the VM, and delete its directory."""
        await vm.resources.destroy()

    async def adopt(self) -> tuple[list[Vm], list[Path]]:
        """Take over the VMs that an earlier worker left running. Return them, and the directories of dead VMs."""
        return await adopt_vms(self._vms_directory, self._cgroups, self.driver.name)

    @asynccontextmanager
    async def deadline(
        self, resources: VmResources, action: str, timeout_seconds: float | None = None
    ) -> AsyncIterator[None]:
        """End the block if the VMM exits or takes too long.

        That, or a failure of the VMM or the agent, raises a `VmError` which quotes the console. `action` completes its
        first words, "The VM did not ...".
        """
        seconds = timeout_seconds or self._timeout_seconds

        async def expire_at_exit() -> None:
            await resources.exited.wait()
            if not timeout.expired():
                timeout.reschedule(0)

        try:
            async with asyncio.timeout(seconds) as timeout:
                exit_watcher = asyncio.create_task(expire_at_exit())
                try:
                    yield
                finally:
                    exit_watcher.cancel()
        except TimeoutError:
            cause = f"{self.driver.name} exited" if resources.exited.is_set() else f"no answer in {seconds:g} s"
        except (VmError, AgentError, RefusedError, ConnectionError) as error:
            cause = str(error)
        else:
            return
        message = f"The VM did not {action}: {cause}."
        if last_lines := resources.console.last_lines():
            message += f" Its console ended with:\n{last_lines}"
        raise VmError(message)

    async def _create(
        self,
        name: str,
        hardware: _Hardware,
        identity: GuestIdentity,
        add_files: Callable[[VmResources, Path], None],
        start: Callable[[VmResources], Awaitable[None]],
        *,
        action: str,
    ) -> Vm:
        """Take the steps that a boot and a restore share. A failure leaves nothing behind.

        `add_files` fills the VMM's home in a thread, and `start` then brings the guest to where its agent answers.
        """
        size = hardware.size
        guest_bytes = size.memory_mib * files.MIB
        overhead_bytes = self.driver.overhead_mib * files.MIB + guest_bytes // _GUEST_BYTES_PER_BOOKKEEPING_BYTE
        limits = Limits(
            cpus=size.vcpus + _VMM_CPUS,
            memory_bytes=guest_bytes + overhead_bytes,
            threads=size.vcpus + _VMM_THREADS,
        )
        resources = await VmResources.create(self._vms_directory / name, self._cgroups, limits)
        try:
            await asyncio.to_thread(self._make_home, resources, add_files)
            async with self.deadline(resources, action):
                started_at = time.monotonic()
                await start(resources)
                vmm_seconds = time.monotonic() - started_at
                await self.driver.limit_disk(resources, self._disk_limits)
                agent = Agent(Dialer(resources.tcp_socket, self._timeout_seconds))
                hello = await agent.identify(identity, self.boot_files.trusted_certificate)
            run = VmRun(
                id=uuid.uuid4().hex,
                size=size,
                platform=hardware.platform,
                has_balloon=hardware.has_balloon,
                guest_kernel=hello.kernel,
                agent_version=hello.version,
            )
            (resources.directory / RECORD).write_text(VmRecord(run=run, volumes=identity.volumes).model_dump_json())
        except BaseException:
            await resources.destroy()
            raise
        return Vm(resources, run, identity.volumes, vmm_seconds)

    def _make_home(self, resources: VmResources, add_files: Callable[[VmResources, Path], None]) -> None:
        home = self.driver.home(resources)
        home.mkdir(parents=True)
        (resources.directory / KEPT).mkdir()
        add_files(resources, home)
        for file_name in (TOOLS, DISK):
            (resources.directory / KEPT / file_name).hardlink_to(home / file_name)
        os.chown(home, resources.uid, resources.uid)


async def _wait_for_agent(resources: VmResources) -> None:
    """Try until the agent answers. A booting guest drops packets, so attempts begin short. A slow one needs longer."""
    timeout_seconds = 0.1
    while True:
        with suppress(AgentError):
            await Agent(Dialer(resources.tcp_socket, timeout_seconds)).hello()
            return
        timeout_seconds = min(timeout_seconds * 1.1, 10)
        await asyncio.sleep(0.05)
