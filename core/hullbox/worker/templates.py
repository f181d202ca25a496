"""Memory snapshots of templates: a cache, rebuilt when anything that a snapshot depends on changes."""

import asyncio
import hashlib
import logging
import secrets
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from hullbox.agent.processes import Command
from hullbox.domain.errors import NotFoundError, UnusableSnapshotError, VmError
from hullbox.domain.machine import Identity, Machine
from hullbox.host import files
from hullbox.host.checksums import Checksum
from hullbox.worker.baseline import Baseline
from hullbox.worker.hypervisor import Hypervisor
from hullbox.worker.snapshot import FORMAT_VERSION
from hullbox.worker.vmm.driver import DISK

log = logging.getLogger(__name__)
# Brings the shell into the guest's page cache, and leaves clones no dirty pages to write out.
_WARM_UP = Command(["/bin/sh", "-c", "bash -l -c true; sync"])


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _vm_name() -> str:
    """No sandbox has a name of this form, so a VM left by a crash is not adopted."""
    return f"template-{secrets.token_hex(6)}"


class TemplateSnapshots:
    def __init__(self, hypervisor: Hypervisor, folder: Path, disks: Mapping[str, tuple[Path, Checksum]]) -> None:
        self._hypervisor = hypervisor
        self._folder = folder
        self._disks = disks
        self._building: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)

    def disk(self, name: str) -> Path:
        if name not in self._disks:
            raise NotFoundError(f"This worker has no disk {name!r}")
        return self._disks[name][0]

    def baseline(self, name: str) -> Baseline:
        return Baseline(self.disk(name).parent, {DISK: self._disks[name][1]})

    def _lineage(self, disk: Path) -> str:
        """An artifact's folder is named for its content."""
        boot = self._hypervisor.boot_files
        artifacts = [path.parent.name for path in (disk, boot.kernel, boot.initrd, boot.tools)]
        return _digest(FORMAT_VERSION, self._hypervisor.platform, artifacts, boot.trusted_certificate)

    def drop_outdated(self) -> None:
        current = {self._lineage(disk) for disk, _ in self._disks.values()}
        for snapshot in self._folder.iterdir():
            if snapshot.suffix == ".partial" or snapshot.name.partition("-")[0] not in current:
                files.remove_tree(snapshot)

    async def prove(self, machine: Machine) -> None:
        """Restore the snapshot once. One that was kept and no longer restores is built again."""
        for may_rebuild in (self._path(machine).exists(), False):
            snapshot = await self.ensure(machine)
            try:
                vm = await self._hypervisor.restore(_vm_name(), snapshot, Identity("trial"))
            except (VmError, UnusableSnapshotError, FileNotFoundError) as error:
                if not may_rebuild:
                    raise
                log.warning("Dropping the snapshot of %s: %s", machine.disk, error)
                await asyncio.to_thread(files.remove_tree, snapshot)
            else:
                return await self._hypervisor.kill(vm)
        return None

    def _path(self, machine: Machine) -> Path:
        return self._folder / f"{self._lineage(self.disk(machine.disk))}-{machine.size.vcpus}x{machine.size.memory_mib}"

    async def ensure(self, machine: Machine) -> Path:
        snapshot = self._path(machine)
        async with self._building[snapshot]:
            if not snapshot.exists():
                log.info("Booting %s once, to save the snapshot that its sandboxes start from", machine.disk)
                disk, baseline = self.disk(machine.disk), self.baseline(machine.disk)
                vm = await self._hypervisor.boot(_vm_name(), machine.size, disk, baseline, Identity("sandbox"))
                try:
                    async with self._hypervisor.watching(vm.cell, "run a shell"):
                        async for _ in vm.agent.processes.spawn(_WARM_UP):
                            pass
                    await self._hypervisor.pause(vm)
                    await self._hypervisor.save(vm, snapshot)
                finally:
                    await self._hypervisor.kill(vm)
        return snapshot
