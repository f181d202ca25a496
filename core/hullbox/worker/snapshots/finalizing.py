"""Finalizes a save, by turning the files that were copied from a VM into a snapshot. All functions block."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hullbox.domain.errors import UnusableSnapshotError
from hullbox.host import files
from hullbox.worker.snapshots.checksum_cache import ChecksumCache, compute_checksum
from hullbox.worker.snapshots.manifest import Manifest
from hullbox.worker.snapshots.verification import record_measurements
from hullbox.worker.vm.instance import Vm
from hullbox.worker.vmm.driver import KEPT, LAST_SNAPSHOT, MEMORY, STATE, TOOLS


def complete_saved_memory(vm: Vm, partial: Path, program_names: Iterable[str]) -> None:
    """Make the saved memory read-only, and add what it needs to run: the tools drive and the VMM's programs."""
    for name in (STATE, MEMORY):
        (partial / name).chmod(0o444)
    for name in (TOOLS, *program_names):
        (partial / name).hardlink_to(vm.resources.directory / KEPT / name)


def finalize_snapshot(vm: Vm, partial: Path, snapshot: Path) -> None:
    """Write the manifest, and rename the directory `partial` to `snapshot` once all of it is on disk."""
    caches = _checksum_caches(vm)
    checksums = {path.name: compute_checksum(path, *caches) for path in partial.iterdir()}
    record_measurements(partial, checksums)
    Manifest(run=vm.run, checksums=checksums).write(partial)
    files.publish(partial, snapshot)


def remember_last_snapshot(vm: Vm, snapshot: Path) -> None:
    """Let the VM's next save read and write only what has changed since this snapshot."""
    # This is a symbolic link. With hard links, deleting the snapshot would free nothing.
    link = vm.resources.directory / LAST_SNAPSHOT
    with suppress(OSError):
        link.unlink(missing_ok=True)
        link.symlink_to(snapshot)


def _checksum_caches(vm: Vm) -> list[ChecksumCache]:
    """Return the earlier versions of the VM's files, newest first."""
    caches = [ChecksumCache.load_from(vm.resources.directory)]
    last_snapshot = vm.resources.directory / LAST_SNAPSHOT
    with suppress(UnusableSnapshotError):
        caches.insert(0, ChecksumCache(last_snapshot, Manifest.read(last_snapshot).checksums))
    return caches
