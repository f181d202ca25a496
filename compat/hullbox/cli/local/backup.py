"""`hullbox backup` and `hullbox restore`.

A backup is a sparse tar archive of the data directory. Its first member is `format`, which gives its version,
and its second is the storage: the image if there is one, so that reflinks are kept, and otherwise the folder.
"""

import asyncio
import os
import shlex
import tarfile
import time
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

import click

from hullbox.cli.progress import step
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError
from hullbox.engine.sandboxes import transitions
from hullbox.host import files, privileges, programs
from hullbox.server import data_directory
from hullbox.store.backends.sqlite import Sqlite
from hullbox.store.sandboxes import SandboxStore
from hullbox.worker.oci.confinement import WORK_PREFIX
from hullbox.worker.storage.filesystem import Storage
from hullbox.worker.vm.cgroups import Cgroups

_TIMEOUT_SECONDS = 48 * 3600
_SPARE_BYTES = 256 * files.MIB


def backup_command(settings: Settings, archive: Path) -> None:
    privileges.require_root("backup")
    layout, archive = Layout(settings.data_dir), archive.absolute()
    if settings.database_url:
        raise HostError("The records are in PostgreSQL. Drain and stop, then use pg_dump and copy the data directory.")
    if not layout.database.exists():
        raise HostError(f"{layout.root} holds no installation. Name its folder with --data-dir.")
    if os.path.lexists(archive):
        raise HostError(f"{archive} exists already. Name a new file.")
    if archive.resolve().is_relative_to(layout.root):
        raise HostError(f"{archive} is inside the data directory. Name a file outside it.")
    require_stopped(layout)
    partial = archive.with_name(archive.name + ".partial")
    with data_directory.claimed(layout), step(f"Writing {archive}"), ExitStack() as undo:
        storage, stored = Storage(layout), layout.storage
        if layout.storage_image.exists():
            # Mounting it also replays what a crash left in its log.
            stored = layout.storage_image
            try:
                storage.attach(None)
                storage.give_back()
            finally:
                storage.detach()
        members = (
            layout.format_file,
            stored,
            layout.state,
            layout.keys,
            layout.volumes,
            layout.images,
            layout.gateway_state,
            layout.tls,
            layout.key_file,
        )
        caches = (storage.artifacts, storage.templates, layout.images / f"{WORK_PREFIX}*")
        partial.unlink(missing_ok=True)
        partial.touch(0o600, exist_ok=False)
        undo.callback(partial.unlink, missing_ok=True)
        _tar(
            *("--create", "--sparse", "--format=posix", "--file", partial, "--directory", layout.root, "--anchored"),
            *(f"--exclude={folder.relative_to(layout.root)}" for folder in caches),
            *(member.name for member in members if member.exists()),
        )
        os.chown(partial, *privileges.invoking_user())
        files.publish(partial, archive)
    click.echo(f"Backed up {layout.root} to {archive} ({archive.stat().st_size // files.MIB} MiB). It holds the keys.")


def require_stopped(layout: Layout) -> None:
    cgroups = Cgroups(layout.name)
    if data_directory.server_pid(layout) or any(map(cgroups.pids, cgroups.names())):
        raise HostError(
            "The server or its sandboxes are still running. With the server up, run `sudo hullbox drain --stop` first."
        )


def age_of(layout: Layout) -> timedelta:
    """Since its database was last written."""
    last_written = max(path.stat().st_mtime for path in layout.state.glob(f"{layout.database.name}*"))
    return timedelta(seconds=max(time.time() - last_written, 0))


def restore_command(settings: Settings, archive: Path) -> None:
    privileges.require_root("restore")
    layout, archive = Layout(settings.data_dir), archive.absolute()
    version, has_image = _inspect(archive, layout)
    layout.root.mkdir(parents=True, exist_ok=True)
    if taken := [path.name for path in layout.root.iterdir() if path.name != "lost+found"]:
        raise HostError(f"{layout.root} is not empty: it holds {taken[0]}. Name a new or empty one with --data-dir.")
    files.require_space(layout.root, archive.stat().st_size + _SPARE_BYTES, "this backup", "HULLBOX_DATA_DIR")
    storage = Storage(layout)
    try:
        with step(f"Unpacking {archive}"):
            if not has_image:
                storage.attach(settings.storage_size_gib)
            # Without `format` no server takes the folder, so it comes last.
            _tar("--extract", "--file", archive, "--directory", layout.root, "--anchored", "--exclude=format")
            if not layout.database.exists() or not layout.key_file.exists():
                raise HostError(f"{archive} is cut short: it lacks the database or the key.")
            if has_image:
                # The kernel takes two images with one id for the same filesystem.
                programs.run("btrfstune", "-f", "-u", layout.storage_image, timeout_seconds=_TIMEOUT_SECONDS)
            asyncio.run(_postpone_deadlines(layout))
            os.chown(layout.key_file, *privileges.invoking_user())
            storage.detach()
            programs.run("sync", "--file-system", layout.root, timeout_seconds=_TIMEOUT_SECONDS)
            files.write_atomically(layout.format_file, version.decode())
    except BaseException:
        storage.detach()
        for path in layout.root.iterdir():
            if path.name != "lost+found":
                files.remove_tree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        raise
    click.echo(f"Restored. Start it with `sudo hullbox serve --data-dir {shlex.quote(str(layout.root))}`.")


async def _postpone_deadlines(layout: Layout) -> None:
    """Time stands still in a backup, or the first start would end every sandbox that was running."""
    age, database = age_of(layout), Sqlite(layout.database)
    try:
        await database.migrate()
        store = SandboxStore(database)
        for sandbox in await store.soonest_due(2**31):
            await store.save(transitions.postponed(sandbox, age), None)
    finally:
        await database.close()


def _inspect(archive: Path, layout: Layout) -> tuple[bytes, bool]:
    """The content of its `format`, and whether its storage is an image."""
    try:
        with tarfile.open(archive, "r:") as tar:
            first, second = tar.next(), tar.next()
            if not (first and second and first.isfile() and first.name == layout.format_file.name):
                raise tarfile.ReadError
            version = content.read(100) if (content := tar.extractfile(first)) else b""
    except (tarfile.TarError, ValueError):
        raise HostError(
            f"{archive} is not a whole Hullbox backup. If you compressed it, uncompress it first."
        ) from None
    data_directory.require_known_format(version, archive)
    return version, second.name == layout.storage_image.name


def _tar(*arguments: str | Path) -> None:
    programs.run("tar", "--numeric-owner", "--force-local", *arguments, timeout_seconds=_TIMEOUT_SECONDS)
