"""Verifies a backup, by unpacking it into a scratch directory and checking what is there."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hullbox.backup import checks, stopped
from hullbox.backup.archive.reader import ArchiveReader
from hullbox.backup.checks import Findings
from hullbox.backup.restoring import HEADROOM_BYTES
from hullbox.backup.space import SpaceGuard
from hullbox.config.layout import Layout
from hullbox.host import files, privileges
from hullbox.worker.storage.filesystem import Storage

_PREFIX = "hullbox-verify-"
_ADVICE = "Name a larger disk with --scratch-dir."


def verify_stopped(archive: Path, parent: Path, spare_bytes: int) -> Findings:
    """Verify a backup in version 1 of the format. `parent` must keep `spare_bytes` free."""
    privileges.require_root("backups verify")
    with _scratch_installation(parent) as layout:
        SpaceGuard([parent], max(spare_bytes, HEADROOM_BYTES), _ADVICE).require(archive.stat().st_size)
        stopped.unpack(archive, layout, None)
        Storage(layout).attach(None)
        return checks.check(layout, {}, is_cluster=False)


def verify(archive: ArchiveReader, parent: Path, spare_bytes: int) -> Findings:
    """Verify a backup in version 2 of the format. What it was taken without counts as a problem too."""
    is_cluster = archive.description.is_cluster
    with _scratch_installation(parent) as layout:
        if not is_cluster and os.geteuid() == 0:  # Only root can mount storage in which the disks share their blocks.
            Storage(layout).attach(None)
        space = SpaceGuard([parent], max(spare_bytes, HEADROOM_BYTES), _ADVICE)
        known_problems = archive.unpack(lambda name: layout.root / name, space.on_written)
        findings = checks.check(layout, archive.bases, is_cluster=is_cluster)
    findings.problems += known_problems
    return findings


@contextmanager
def _scratch_installation(parent: Path) -> Iterator[Layout]:
    """Yield a private, empty data directory, after removing those that killed commands have left."""
    for leftover in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if leftover.lstat().st_uid == os.geteuid():
                with _removed_afterwards(leftover):
                    pass
    directory = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent.resolve()))
    with _removed_afterwards(directory):
        yield Layout(directory)


@contextmanager
def _removed_afterwards(directory: Path) -> Iterator[None]:
    """Lock the directory during the block, or raise BlockingIOError if another command is using it."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            yield
        finally:
            Storage(Layout(directory)).detach()
            files.remove_tree(directory)
    finally:
        os.close(descriptor)
