"""Makes the memory snapshots of the built-in templates, from which their sandboxes start without booting.

These snapshots are a cache. Each is made again when anything that it depends on has changed.
"""

import asyncio
import hashlib
import logging
import secrets
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

from hullbox.agent_client import scripts
from hullbox.domain.errors import BuildError, HullboxError, UnavailableError, UnusableSnapshotError, VmError
from hullbox.domain.sandboxes.machine import BuiltInDisk, GuestIdentity, Machine, Startup
from hullbox.domain.templates.built_in import BUILT_IN_TEMPLATES
from hullbox.host import files
from hullbox.images.cache import Report
from hullbox.tasks.background import BackgroundTasks
from hullbox.tasks.locks import KeyedLocks
from hullbox.tasks.threads import to_long_thread
from hullbox.worker.progress import ProgressLog
from hullbox.worker.snapshots.checksum_cache import ChecksumCache
from hullbox.worker.snapshots.manifest import FORMAT_VERSION
from hullbox.worker.storage.built_in_disks import BuiltInDisks
from hullbox.worker.vm.instance import Vm
from hullbox.worker.vm.manager import VmManager
from hullbox.worker.vmm.driver import DISK

log = logging.getLogger(__name__)
_READY_TIMEOUT_SECONDS = 1800


class BuiltInSnapshots:
    """Builds the built-in templates' disks on demand, and keeps one snapshot for each disk and size of VM."""

    def __init__(self, vm_manager: VmManager, directory: Path, disks: BuiltInDisks) -> None:
        self.disks = disks
        self.vmm = f"{vm_manager.driver.name} {vm_manager.driver.version}"
        self.fit = vm_manager.platform.fit
        self.lineage = _lineage_of(vm_manager)
        """This hash changes with anything of this host's that saved memory holds or depends on."""
        self._vm_manager = vm_manager
        self._directory = directory
        self._snapshot_locks = KeyedLocks()
        self._tasks = BackgroundTasks()
        self._builds_by_disk: dict[str, asyncio.Task[bool]] = {}
        self._progress_by_disk: defaultdict[str, ProgressLog] = defaultdict(ProgressLog)
        self._testing_tasks: set[asyncio.Task[Any]] = set()
        self._tested_machines: set[Machine] = set()

    def remove_outdated(self) -> None:
        """Delete the snapshots that are unfinished, or of another lineage or disk. This blocks."""
        current_keys = {_digest(self.lineage, disk.parent.name) for disk in self.disks.built().values()}
        for snapshot in self._directory.iterdir():
            key = snapshot.name.partition("-")[0]
            if snapshot.suffix == ".partial" or key not in current_keys:
                files.remove_tree(snapshot)

    async def prepare(self, machine: Machine, *, memory: bool) -> BuiltInDisk:
        """Make the machine's disk ready, and with `memory` also a snapshot that is known to restore.

        A disk takes minutes to build, so nobody waits for that. This starts the build and raises `UnavailableError`.
        """
        self._require_built_disk(machine, memory=memory)
        if memory and machine not in self._tested_machines:
            task = asyncio.current_task()
            assert task
            self._testing_tasks.add(task)
            try:
                await self._test_snapshot(machine)
            finally:
                self._testing_tasks.discard(task)
            self._tested_machines.add(machine)
        disk = await self._disk(machine.disk)
        return BuiltInDisk(disk.directory.name, (disk.directory / DISK).stat().st_size // files.MIB)

    def cancel_preparations(self) -> None:
        """Cancel builds and first boots. They can take minutes, and a worker that is stopping does not wait."""
        for task in (*self._testing_tasks, *self._builds_by_disk.values()):
            task.cancel()

    async def boot(self, vm_name: str, machine: Machine, identity: GuestIdentity) -> Vm:
        """Boot a VM from a copy of the machine's disk, without any snapshot."""
        disk = await self._disk(machine.disk)
        return await self._vm_manager.boot(vm_name, machine.size, disk.directory / DISK, disk, identity)

    async def snapshot_path(self, machine: Machine, suffix: str = "") -> Path:
        """Return where the machine's snapshot is or will be. `suffix` is added to the directory's name."""
        disk = await self._disk(machine.disk)
        key = _digest(self.lineage, disk.directory.name)
        return self._directory / f"{key}-{machine.size.vcpus}x{machine.size.memory_mib}{suffix}"

    async def ensure_snapshot(self, machine: Machine, suffix: str = "") -> Path:
        """Return the directory of the machine's snapshot, after making the snapshot if there is none."""
        snapshot = await self.snapshot_path(machine, suffix)
        async with self._snapshot_locks[snapshot.name]:
            if not snapshot.exists():
                size = f"{machine.size.vcpus} CPUs and {machine.size.memory_mib} MiB"
                title = f"Booting {machine.disk} once with {size}, to save the snapshot that its sandboxes start from"
                with self._progress_by_disk[machine.disk].step(title) as report:
                    await self._save_first_boot(machine, snapshot, report)
        return snapshot

    def _require_built_disk(self, machine: Machine, *, memory: bool) -> None:
        """Raise unless the disk is built, after starting its build if none is running. A failure is reported once."""
        name = machine.disk
        if name in self._builds_by_disk and self._builds_by_disk[name].done():
            has_succeeded = self._builds_by_disk.pop(name).result()
            if not has_succeeded:
                raise VmError(
                    f"The template {name} could not be built, and its next use tries again. "
                    "The server's log has the cause."
                )
        if name not in self._builds_by_disk and self.disks.needs_building(name):
            self._builds_by_disk[name] = self._tasks.start(self._build_template(machine, memory=memory))
        if name in self._builds_by_disk:
            progress = self._progress_by_disk[name].describe_current_step()
            raise UnavailableError(
                f"The template {name} is being built, which happens once and takes a few minutes. Try again shortly. "
                f"`sudo hullbox setup --template {name}` builds it ahead of time. {progress}".strip()
            )

    async def _build_template(self, machine: Machine, *, memory: bool) -> bool:
        """Build the disk, and with `memory` its snapshot. Return whether that succeeded."""
        progress = self._progress_by_disk[machine.disk]
        try:
            await _run_in_daemon_thread(partial(self.disks.catalog.build, progress.step, [machine.disk]))
            if memory:
                await self.ensure_snapshot(machine)
        except (HullboxError, OSError) as error:
            log.error("Cannot build the template %s: %s", machine.disk, error)
            return False
        return True

    async def _save_first_boot(self, machine: Machine, snapshot: Path, report: Report) -> None:
        """Boot the template and save it, provided that its start command and its ready command both succeed."""

        def log_output(line: str) -> None:
            log.info("%s: %s", machine.disk, line)

        template = BUILT_IN_TEMPLATES.get(machine.disk)
        startup = template.startup if template else Startup()
        vm = await self.boot(_temporary_vm_name(), machine, GuestIdentity("sandbox"))
        try:
            report("Waiting for its start command")
            async with self._vm_manager.deadline(vm.resources, "start", 2 * _READY_TIMEOUT_SECONDS):
                await scripts.start_up(vm.agent, startup, _READY_TIMEOUT_SECONDS, log_output)
            async with self._vm_manager.deadline(vm.resources, "run a shell"):
                await scripts.warm_up(vm.agent)
            report("Saving its memory")
            await self._vm_manager.pause(vm)
            await self._vm_manager.save(vm, snapshot)
        except BuildError as error:
            log.error("The template %s did not start, and no snapshot was saved: %s", machine.disk, error)
            raise VmError(f"The template {machine.disk} did not start, and its next use tries again: {error}") from None
        finally:
            await self._vm_manager.kill(vm)

    async def _test_snapshot(self, machine: Machine) -> None:
        """Restore the machine's snapshot once. If it was kept from before and no longer restores, make it again."""
        identity = GuestIdentity("trial")
        was_kept = (await self.snapshot_path(machine)).exists()
        snapshot = await self.ensure_snapshot(machine)
        try:
            vm = await self._vm_manager.restore(_temporary_vm_name(), snapshot, identity)
        except (VmError, UnusableSnapshotError, FileNotFoundError) as error:
            if not was_kept:
                raise
            log.warning("Dropping the snapshot of %s: %s", machine.disk, error)
            await asyncio.to_thread(files.remove_tree, snapshot)
            snapshot = await self.ensure_snapshot(machine)
            vm = await self._vm_manager.restore(_temporary_vm_name(), snapshot, identity)
        await self._vm_manager.kill(vm)

    async def _disk(self, name: str) -> ChecksumCache:
        if disk := self.disks.get_if_prepared(name):
            return disk
        with self._progress_by_disk[name].step(f"Copying the disk {name} into the storage"):
            return await to_long_thread(self.disks.prepare, name)


def _lineage_of(vm_manager: VmManager) -> str:
    boot_files = vm_manager.boot_files
    artifact_versions = [path.parent.name for path in (boot_files.kernel, boot_files.initrd, boot_files.tools)]
    return _digest(
        FORMAT_VERSION,
        vm_manager.platform,
        artifact_versions,
        vm_manager.driver.kernel_arguments,
        boot_files.trusted_certificate,
    )


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _temporary_vm_name() -> str:
    """Return a name of a form that no sandbox has, so that the VM is not adopted if a crash leaves it."""
    return f"template-{secrets.token_hex(6)}"


async def _run_in_daemon_thread(work: Callable[[], object]) -> None:
    """Run the work in a thread that the process does not wait for at its exit, as it would for `asyncio.to_thread`."""
    outcome: Future[None] = Future()

    def run() -> None:
        outcome.set_running_or_notify_cancel()
        try:
            work()
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    await asyncio.wrap_future(outcome)
