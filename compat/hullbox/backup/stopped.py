"""Writes and unpacks version 1 of a backup's format, which is what a stopped server on SQLite writes to a file.

It is a sparse tar archive of the data directory. Its first member is `format`, which gives its version. Its second is
the storage: the image if there is one, so that reflinks are kept, and otherwise the plain directory. Writing it needs
no particular schema, so it can back up a database of an earlier release.
"""

import asyncio
import logging
import os
import tarfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from hullbox.backup.destinations import FileDestination
from hullbox.backup.run import BackupRun, recorded
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError, HullboxError
from hullbox.host import programs
from hullbox.store.backends.sqlite import Sqlite
from hullbox.store.backups import copying
from hullbox.store.backups.history import BackupStore
from hullbox.store.database import SCHEMA
from hullbox.worker.oci.confinement import WORK_PREFIX
from hullbox.worker.storage.filesystem import Storage
from hullbox.worker.vm.cgroups import Cgroups

log = logging.getLogger(__name__)

VERSION = 1
TIMEOUT_SECONDS = 48 * 3600
_MAX_FORMAT_BYTES = 100


def write_backup(settings: Settings, destination: FileDestination) -> BackupRun:
    """Write the data directory, which the caller has locked. The record comes afterwards, to stay out of the file."""
    run = BackupRun()
    try:
        with destination.partial_file() as partial:
            _write_tar(Layout(settings.data_dir), partial)
    except (HostError, OSError) as error:
        with suppress(HullboxError, OSError):
            _record(settings, run, destination, error)
        raise
    run.size_bytes = run.added_bytes = destination.added_bytes
    try:
        _record(settings, run, destination, None)
    except HullboxError as error:
        log.warning("The backup is written, but cannot be recorded: %s", error)
    return run


def _write_tar(layout: Layout, archive: Path) -> None:
    storage = Storage(layout)
    has_image = layout.storage_image.exists()
    if has_image:
        # This returns the image's free blocks to the host. Mounting it also replays what a crash left in its log.
        try:
            storage.attach(None)
            storage.trim()
        finally:
            storage.detach()
    members = (
        layout.format_file,
        layout.storage_image if has_image else layout.storage,
        layout.state,
        layout.keys,
        layout.volumes,
        layout.images,
        layout.gateway_state,
        layout.tls,
        layout.key_file,
    )
    caches = (storage.artifacts, storage.templates, layout.images / f"{WORK_PREFIX}*")
    arguments: list[str | Path] = ["--create", "--sparse", "--format=posix", "--file", archive]
    arguments += ["--directory", layout.root, "--anchored"]
    arguments += [f"--exclude={cache.relative_to(layout.root)}" for cache in caches]
    arguments += [member.name for member in members if member.exists()]
    _run_tar(*arguments)


def _record(settings: Settings, run: BackupRun, destination: FileDestination, failure: Exception | None) -> None:
    """Record the backup if the schema is this release's."""
    layout = Layout(settings.data_dir)
    with ExitStack() as undo:
        undo.enter_context(keeping_time_of_last_write(layout))
        if copying.sqlite_revision(layout.database) != SCHEMA:
            return
        runner = undo.enter_context(asyncio.Runner())
        database = Sqlite(layout.database)
        undo.callback(lambda: runner.run(database.close()))
        with recorded(run, destination.name, settings, runner, BackupStore(database), is_alone=True):
            if failure:
                raise failure


def inspect(archive: Path) -> tuple[str, bool]:
    """Check that a file is a backup of any version. Return that version, and whether its storage is an image."""
    names = Layout(Path())
    try:
        with tarfile.open(archive, "r:") as tar:
            format_member = tar.next()
            second_member = tar.next()
            if not format_member or not second_member:
                raise tarfile.ReadError
            if not format_member.isfile() or format_member.name != names.format_file.name:
                raise tarfile.ReadError
            format_file = tar.extractfile(format_member)
            format_content = format_file.read(_MAX_FORMAT_BYTES) if format_file else b""
    except (tarfile.TarError, ValueError):
        raise HostError(
            f"{archive} is not a whole Hullbox backup. If you compressed it, uncompress it first."
        ) from None
    return format_content.decode(errors="replace").strip(), second_member.name == names.storage_image.name


def unpack(archive: Path, layout: Layout, storage_size_gib: int | None) -> None:
    """Unpack everything but the `format` file. The caller detaches the storage."""
    _, has_image = inspect(archive)
    if not has_image:
        Storage(layout).attach(storage_size_gib)
    _run_tar("--extract", "--file", archive, "--directory", layout.root, "--anchored", "--exclude=format")
    if not layout.database.exists() or not layout.key_file.exists():
        raise HostError(f"{archive} is cut short: it lacks the database or the API key.")
    if has_image:
        # The image gets a new id, since the kernel takes two images with one id for the same filesystem.
        programs.run("btrfstune", "-f", "-u", layout.storage_image, timeout_seconds=TIMEOUT_SECONDS)


def time_since_last_write(layout: Layout) -> timedelta:
    """Return how long ago the installation's SQLite database was last written, or nothing if it has none."""
    return timedelta(seconds=max(time.time() - _last_written(layout), 0))


@contextmanager
def keeping_time_of_last_write(layout: Layout) -> Iterator[None]:
    """Let the database's time go on saying when the server stopped, although the block records a backup in it."""
    last_written = _last_written(layout)
    try:
        yield
    finally:
        if layout.database.exists():
            os.utime(layout.database, (last_written, last_written))


def has_running_vms(layout: Layout) -> bool:
    cgroups = Cgroups(layout.name)
    return any(cgroups.pids(name) for name in cgroups.names())


def _last_written(layout: Layout) -> float:
    return max((path.stat().st_mtime for path in layout.state.glob(f"{layout.database.name}*")), default=time.time())


def _run_tar(*arguments: str | Path) -> None:
    programs.run("tar", "--numeric-owner", "--force-local", *arguments, timeout_seconds=TIMEOUT_SECONDS)
