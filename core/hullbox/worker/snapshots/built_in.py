"""Memory snapshots of the built-in templates: a cache, rebuilt when anything that a snapshot depends on changes."""

import asyncio
import hashlib
import logging
import secrets
import threading
from collections import defaultdict
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from hullbox.agent_client import scripts
from hullbox.domain.errors import BuildError, HullboxError, UnavailableError, UnusableSnapshotError, VmError
from hullbox.domain.machine import INTERPRETER_DISK, INTERPRETER_STARTUP, BuiltInDisk, GuestIdentity, Machine, Startup
from hullbox.host import files
from hullbox.images.cache import Report
from hullbox.tasks.locks import KeyedLocks
from hullbox.worker.progress import ProgressLog
from hullbox.worker.snapshots.checksum_cache import ChecksumCache
from hullbox.worker.snapshots.manifest import FORMAT_VERSION
from hullbox.worker.storage.built_in_disks import BuiltInDisks
from hullbox.worker.vm.manager import Vm, VmManager
from hullbox.worker.vmm.driver import DISK

log = logging.getLogger(__name__)
_STARTUPS = {INTERPRETER_DISK: INTERPRETER_STARTUP}
_READY_TIMEOUT_SECONDS = 1800


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _vm_name() -> str:
    """No sandbox has a name of this form, so a VM left by a crash is not adopted."""
    return f"template-{secrets.token_hex(6)}"


class TemplateSnapshots:
    def __init__(self, hypervisor: VmManager, folder: Path, disks: BuiltInDisks) -> None:
        self.disks = disks
        self._hypervisor = hypervisor
        self._folder = folder
        self._saving = KeyedLocks()
        self._building: dict[str, asyncio.Task[str]] = {}
        """Each returns the cause of its failure, if it fails."""
        self._preparing: set[asyncio.Task[Any]] = set()
        self._progress: defaultdict[str, ProgressLog] = defaultdict(ProgressLog)
        """By the name of the disk."""
        self._proven: set[Machine] = set()
        self.vmm = f"{hypervisor.driver.name} {hypervisor.driver.version}"
        self.fit = hypervisor.platform.fit
        boot = hypervisor.boot_files
        artifacts = [path.parent.name for path in (boot.kernel, boot.initrd, boot.tools)]
        arguments = hypervisor.driver.kernel_arguments
        self.lineage = _digest(FORMAT_VERSION, hypervisor.platform, artifacts, arguments, boot.trusted_certificate)
        """Changes with anything of this host's that saved memory holds or depends on."""

    def drop_outdated(self) -> None:
        current = {_digest(self.lineage, disk.parent.name) for disk in self.disks.built().values()}
        for snapshot in self._folder.iterdir():
            if snapshot.suffix == ".partial" or snapshot.name.partition("-")[0] not in current:
                files.remove_tree(snapshot)

    async def prepare(self, machine: Machine, *, memory: bool) -> BuiltInDisk:
        """A disk takes minutes to build, so nobody waits for that."""
        name = machine.disk
        if name in self._building and self._building[name].done() and (cause := self._building.pop(name).result()):
            raise VmError(f"The template {name} could not be built, and its next use tries again. {cause}")
        if name not in self._building and self.disks.needs_building(name):
            self._building[name] = asyncio.create_task(self._build(machine, memory))
        if name in self._building:
            raise UnavailableError(
                f"The template {name} is being built, which happens once and takes a few minutes. Try again shortly. "
                f"`sudo hullbox setup --template {name}` builds it ahead of time. {self._progress[name].now}".strip()
            )
        if memory and machine not in self._proven:
            task = asyncio.current_task()
            assert task
            self._preparing.add(task)
            try:
                await self._prove(machine)
            finally:
                self._preparing.discard(task)
            self._proven.add(machine)
        folder = (await self._disk(name)).folder
        return BuiltInDisk(folder.name, (folder / DISK).stat().st_size // files.MIB)

    def cancel_preparations(self) -> None:
        """A first boot can take minutes, and a worker that is stopping does not wait for it."""
        for task in (*self._preparing, *self._building.values()):
            task.cancel()

    async def boot(self, name: str, machine: Machine, identity: GuestIdentity) -> Vm:
        disk = await self._disk(machine.disk)
        return await self._hypervisor.boot(name, machine.size, disk.folder / DISK, disk, identity)

    async def ensure(self, machine: Machine) -> Path:
        snapshot = await self._path(machine)
        async with self._saving[snapshot.name]:
            if not snapshot.exists():
                title = f"Booting {machine.disk} once, to save the snapshot that its sandboxes start from"
                with self._progress[machine.disk].step(title) as report:
                    await self._save_first_boot(machine, snapshot, report)
        return snapshot

    async def _save_first_boot(self, machine: Machine, snapshot: Path, report: Report) -> None:
        """Nothing is saved unless the template's start command and ready command have both succeeded."""

        def log_output(line: str) -> None:
            log.info("%s: %s", machine.disk, line)

        startup = _STARTUPS.get(machine.disk, Startup())
        vm = await self.boot(_vm_name(), machine, GuestIdentity("sandbox"))
        try:
            report("Waiting for its start command")
            async with self._hypervisor.watching(vm.cell, "start", 2 * _READY_TIMEOUT_SECONDS):
                await scripts.start_up(vm.agent, startup, _READY_TIMEOUT_SECONDS, log_output)
            async with self._hypervisor.watching(vm.cell, "run a shell"):
                await scripts.warm_up(vm.agent)
            report("Saving its memory")
            await self._hypervisor.pause(vm)
            await self._hypervisor.save(vm, snapshot)
        except BuildError as error:
            log.error("The template %s did not start, and no snapshot was saved: %s", machine.disk, error)
            raise VmError(f"The template {machine.disk} did not start, and its next use tries again: {error}") from None
        finally:
            await self._hypervisor.kill(vm)

    async def _prove(self, machine: Machine) -> None:
        """Restore the snapshot once. One that was kept and no longer restores is built again."""
        for may_rebuild in ((await self._path(machine)).exists(), False):
            snapshot = await self.ensure(machine)
            try:
                vm = await self._hypervisor.restore(_vm_name(), snapshot, GuestIdentity("trial"))
            except (VmError, UnusableSnapshotError, FileNotFoundError) as error:
                if not may_rebuild:
                    raise
                log.warning("Dropping the snapshot of %s: %s", machine.disk, error)
                await asyncio.to_thread(files.remove_tree, snapshot)
            else:
                return await self._hypervisor.kill(vm)
        return None

    async def _disk(self, name: str) -> ChecksumCache:
        if ready := self.disks.ready(name):
            return ready
        with self._progress[name].step(f"Copying the disk {name} into the storage"):
            return await asyncio.to_thread(self.disks.get, name)

    async def _path(self, machine: Machine) -> Path:
        version, size = (await self._disk(machine.disk)).folder.name, machine.size
        return self._folder / f"{_digest(self.lineage, version)}-{size.vcpus}x{size.memory_mib}"

    async def _build(self, machine: Machine, memory: bool) -> str:
        built: Future[None] = Future()

        def build() -> None:
            built.set_running_or_notify_cancel()
            try:
                self.disks.catalog.build(self._progress[machine.disk].step, [machine.disk])
                built.set_result(None)
            except Exception as error:
                built.set_exception(error)

        # Not a thread of the pool, for which a worker that stops would wait.
        threading.Thread(target=build, daemon=True).start()
        try:
            await asyncio.wrap_future(built)
            if memory:
                await self.ensure(machine)
        except (HullboxError, OSError) as error:
            log.error("Cannot build the template %s: %s", machine.disk, error)
            return "The server's log has the cause."
        return ""
