"""Defines `hullbox backup` and `hullbox restore`.

A backup is a sparse tar archive of the data directory. Its first member is `format`, which gives its version. Its
second is the storage: the image if there is one, so that reflinks are kept, and otherwise the plain directory.
"""

import asyncio
import os
import shlex
import tarfile
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from hullbox.cli.options import installation_options
from hullbox.cli.progress import step
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings, load_settings
from hullbox.domain.errors import HostError
from hullbox.host import files, privileges, programs
from hullbox.server import data_directory
from hullbox.worker.oci.confinement import WORK_PREFIX
from hullbox.worker.storage.filesystem import Storage
from hullbox.worker.vm.cgroups import Cgroups

_TIMEOUT_SECONDS = 48 * 3600
_HEADROOM_BYTES = 256 * files.MIB
_MAX_FORMAT_BYTES = 100
_ALL_SANDBOXES = 2**31


@click.command()
@installation_options
@click.argument("archive", type=click.Path(path_type=Path, dir_okay=False, readable=False))
def backup(archive: Path, **flags: Any) -> None:
    """Write a stopped server's data to the new file ARCHIVE.

    Run `sudo hullbox drain --stop` first. This needs root. The backup includes the server's keys, so keep it private.
    """
    settings = load_settings(**flags)
    privileges.require_root("backup")
    layout = Layout(settings.data_dir)
    archive = archive.absolute()
    if settings.database_url:
        raise HostError(
            "This installation keeps its records in PostgreSQL. To back it up, drain and stop the server, "
            "run pg_dump, and copy the data directory."
        )
    if not layout.database.exists():
        raise HostError(f"{layout.root} holds no installation. Name the data directory with --data-dir.")
    if os.path.lexists(archive):
        raise HostError(f"{archive} exists already. Name a new file.")
    if archive.resolve().is_relative_to(layout.root):
        raise HostError(f"{archive} is inside the data directory. Name a file outside it.")
    require_stopped(layout)
    with data_directory.lock(layout), step(f"Writing {archive}"):
        _write_backup(layout, archive)
    click.echo(f"Backed up {layout.root} to {archive} ({archive.stat().st_size // files.MIB} MiB). It holds the keys.")


def _write_backup(layout: Layout, archive: Path) -> None:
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
    partial_archive = archive.with_name(archive.name + ".partial")
    arguments: list[str | Path] = ["--create", "--sparse", "--format=posix", "--file", partial_archive]
    arguments += ["--directory", layout.root, "--anchored"]
    arguments += [f"--exclude={cache.relative_to(layout.root)}" for cache in caches]
    arguments += [member.name for member in members if member.exists()]

    partial_archive.unlink(missing_ok=True)
    partial_archive.touch(0o600, exist_ok=False)
    try:
        _run_tar(*arguments)
        os.chown(partial_archive, *privileges.invoking_user())
        files.publish(partial_archive, archive)
    finally:
        partial_archive.unlink(missing_ok=True)


@click.command()
@installation_options
@click.argument("archive", type=click.Path(path_type=Path, exists=True, dir_okay=False, readable=False))
def restore(archive: Path, **flags: Any) -> None:
    """Unpack the backup ARCHIVE into a new or empty data directory.

    This needs root. Each sandbox has as much time left before its timeout as it had when the server stopped.
    """
    settings = load_settings(**flags)
    privileges.require_root("restore")
    layout = Layout(settings.data_dir)
    archive = archive.absolute()
    format_content, has_image = _inspect_backup(archive, layout)
    layout.root.mkdir(parents=True, exist_ok=True)
    if existing := _contents_of(layout.root):
        raise HostError(
            f"{layout.root} is not empty: it holds {existing[0].name}. Name a new or empty directory with --data-dir."
        )
    files.require_space(layout.root, archive.stat().st_size + _HEADROOM_BYTES, "this backup", "HULLBOX_DATA_DIR")
    storage = Storage(layout)
    try:
        with step(f"Unpacking {archive}"):
            _unpack_backup(archive, settings, storage, has_image=has_image)
            # No server accepts the directory without this file, so it is written last.
            files.write_atomically(layout.format_file, format_content.decode())
    except BaseException:
        storage.detach()
        for path in _contents_of(layout.root):
            if path.is_dir() and not path.is_symlink():
                files.remove_tree(path)
            else:
                path.unlink()
        raise
    click.echo(f"Restored. Start it with `sudo hullbox serve --data-dir {shlex.quote(str(layout.root))}`.")


def _inspect_backup(archive: Path, layout: Layout) -> tuple[bytes, bool]:
    """Check that a file is a backup. Return the content of its `format`, and whether its storage is an image."""
    try:
        with tarfile.open(archive, "r:") as tar:
            format_member = tar.next()
            storage_member = tar.next()
            if not format_member or not storage_member:
                raise tarfile.ReadError
            if not format_member.isfile() or format_member.name != layout.format_file.name:
                raise tarfile.ReadError
            format_file = tar.extractfile(format_member)
            format_content = format_file.read(_MAX_FORMAT_BYTES) if format_file else b""
    except (tarfile.TarError, ValueError):
        raise HostError(
            f"{archive} is not a whole Hullbox backup. If you compressed it, uncompress it first."
        ) from None
    data_directory.require_known_format(format_content, archive)
    return format_content, storage_member.name == layout.storage_image.name


def _unpack_backup(archive: Path, settings: Settings, storage: Storage, *, has_image: bool) -> None:
    """Unpack everything but the `format` file, adapt it to this host, and sync it to disk."""
    layout = Layout(settings.data_dir)
    if not has_image:
        storage.attach(settings.storage_size_gib)
    _run_tar("--extract", "--file", archive, "--directory", layout.root, "--anchored", "--exclude=format")
    if not layout.database.exists() or not layout.key_file.exists():
        raise HostError(f"{archive} is cut short: it lacks the database or the API key.")
    if has_image:
        # The image gets a new id, since the kernel takes two images with one id for the same filesystem.
        programs.run("btrfstune", "-f", "-u", layout.storage_image, timeout_seconds=_TIMEOUT_SECONDS)
    asyncio.run(_postpone_deadlines(layout))
    os.chown(layout.key_file, *privileges.invoking_user())
    storage.detach()
    programs.run("sync", "--file-system", layout.root, timeout_seconds=_TIMEOUT_SECONDS)


async def _postpone_deadlines(layout: Layout) -> None:
    """Postpone each deadline by the backup's age, or the first start would end every sandbox that was running."""
    # The database's libraries are slow to import, and nothing else here needs them.
    from hullbox.engine.sandboxes import transitions
    from hullbox.store.backends.sqlite import Sqlite
    from hullbox.store.sandboxes import SandboxStore

    age = time_since_last_write(layout)
    database = Sqlite(layout.database)
    try:
        await database.migrate()
        store = SandboxStore(database)
        for sandbox in await store.soonest_due(_ALL_SANDBOXES):
            await store.save(transitions.postponed(sandbox, age), None)
    finally:
        await database.close()


def require_stopped(layout: Layout) -> None:
    """Refuse to go on if the installation's server or any of its VMs is running."""
    cgroups = Cgroups(layout.name)
    if data_directory.server_pid(layout) or any(cgroups.pids(name) for name in cgroups.names()):
        raise HostError(
            "The server or its sandboxes are still running. With the server up, run `sudo hullbox drain --stop` first."
        )


def time_since_last_write(layout: Layout) -> timedelta:
    """Return how long ago the installation's SQLite database was last written."""
    last_written = max(path.stat().st_mtime for path in layout.state.glob(f"{layout.database.name}*"))
    return timedelta(seconds=max(time.time() - last_written, 0))


def _contents_of(directory: Path) -> list[Path]:
    """List a directory, without the `lost+found` that even a new filesystem has."""
    return [path for path in directory.iterdir() if path.name != "lost+found"]


def _run_tar(*arguments: str | Path) -> None:
    programs.run("tar", "--numeric-owner", "--force-local", *arguments, timeout_seconds=_TIMEOUT_SECONDS)
