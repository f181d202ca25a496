"""Restores a backup into an empty data directory, and for a cluster into an empty database and the bucket too."""

import asyncio
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from hullbox.backup import stopped
from hullbox.backup.archive.reader import ArchiveReader
from hullbox.backup.space import SpaceGuard
from hullbox.bucket.objects import SAVED, SHARED, Bucket
from hullbox.config.layout import FORMAT_VERSION, Layout
from hullbox.config.membership import Membership
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError, HullboxError
from hullbox.engine.sandboxes import transitions
from hullbox.host import files, privileges, programs
from hullbox.server import data_directory, host_preparation
from hullbox.store.backends.postgres import Postgres
from hullbox.store.backends.sqlite import Sqlite
from hullbox.store.backups import copying
from hullbox.store.backups.editing import CopiedRecords
from hullbox.store.cluster import move
from hullbox.store.sandboxes import SandboxStore
from hullbox.worker.storage.filesystem import Storage

HEADROOM_BYTES = 256 * files.MIB
_ALL_SANDBOXES = 2**31
_ADVICE = "Free some space, or set HULLBOX_DATA_DIR to a larger disk."


def restore_stopped(settings: Settings, archive: Path) -> None:
    """Restore a backup in version 1 of the format."""
    privileges.require_root("restore")
    layout = Layout(settings.data_dir)
    with _filling(layout):
        files.require_space(layout.root, archive.stat().st_size + HEADROOM_BYTES, "this backup", "HULLBOX_DATA_DIR")
        stopped.unpack(archive, layout, settings.storage_size_gib)
        asyncio.run(skip_age(layout, stopped.time_since_last_write(layout)))
        os.chown(layout.key_file, *privileges.invoking_user())
        Storage(layout).detach()
        _sync(layout.root)


def restore_machine(settings: Settings, archive: ArchiveReader) -> list[str]:
    """Restore a single machine's backup, into PostgreSQL if the settings name it. Return what the backup lacks."""
    privileges.require_root("restore")
    layout = Layout(settings.data_dir)
    data_directory.require_known_format(b"%d" % archive.description.data_format, Path("The backup's data"))
    with _filling(layout):
        database = asyncio.run(_unused_database(settings.database_url)) if settings.database_url else None
        Storage(layout).attach(settings.storage_size_gib)
        layout.volumes.mkdir(mode=0o700)
        space = SpaceGuard([layout.root, layout.storage], HEADROOM_BYTES, _ADVICE)
        problems = archive.unpack(lambda name: layout.root / name, space.on_written)
        asyncio.run(skip_age(layout, _age_of(archive)))
        if layout.key_file.exists():
            os.chown(layout.key_file, *privileges.invoking_user())
        Storage(layout).detach()
        _sync(layout.root)
        if database:
            _move_records(layout, database, None)
    return problems


def restore_cluster(settings: Settings, archive: ArchiveReader, owner: tuple[int, int]) -> list[str]:
    """Restore a cluster's backup, and return what it lacks. If root runs this, the files are given to `owner`.

    The cluster gets a new id, and so a new prefix in the bucket. With the old one, it and the original would delete
    each other's objects.
    """
    settings.require("Restoring a cluster", "database_url", "s3_url", "volumes_dir")
    layout = Layout(settings.data_dir)
    data_directory.require_known_format(b"%d" % archive.description.data_format, Path("The backup's data"))
    cluster_id = str(uuid.uuid4())
    bucket = Bucket(settings, cluster_id)

    def directory_for(name: str) -> Path:
        return settings.volumes if name == layout.volumes.name else layout.root / name

    with _filling(layout), _emptied_on_failure(settings.volumes):
        database = asyncio.run(_unused_database(settings.database_url or ""))
        bucket.check()
        try:
            space = SpaceGuard([layout.root, settings.volumes], 0, "Give the cluster larger claims.")
            problems = archive.unpack(directory_for, space.on_written, bucket.put)
            asyncio.run(skip_age(layout, _age_of(archive)))
            files.write_atomically(layout.cluster_file, Membership(cluster_id=cluster_id).model_dump_json())
            for directory in (layout.root, settings.volumes):
                if os.geteuid() == 0:
                    host_preparation.change_owner(directory, *owner)
                _sync(directory)
            _move_records(layout, database, cluster_id)
        except BaseException:
            with suppress(HullboxError):
                bucket.delete([*bucket.keys(SAVED), *bucket.keys(SHARED)])
            raise
    return problems


@contextmanager
def _filling(layout: Layout) -> Iterator[None]:
    """Make an empty directory a data directory if the block succeeds, and leave it empty otherwise."""
    with _emptied_on_failure(layout.root):
        try:
            yield
        finally:
            Storage(layout).detach()
        # No server accepts the directory without this file, so it is written last.
        files.write_atomically(layout.format_file, f"{FORMAT_VERSION}\n")


@contextmanager
def _emptied_on_failure(directory: Path) -> Iterator[None]:
    directory.mkdir(parents=True, exist_ok=True)
    if existing := _contents_of(directory):
        raise HostError(f"{directory} is not empty: it holds {existing[0].name}. Name a new or empty directory.")
    try:
        yield
    except BaseException:
        for path in _contents_of(directory):
            if path.is_dir() and not path.is_symlink():
                files.remove_tree(path)
            else:
                path.unlink()
        raise


def _contents_of(directory: Path) -> list[Path]:
    """List a directory, without the `lost+found` that even a new filesystem has."""
    return [path for path in directory.iterdir() if path.name != "lost+found"]


async def _unused_database(url: str) -> Postgres:
    """Return the database with this release's schema, or refuse one that an installation has used."""
    database = Postgres(url)
    if not await database.is_empty():
        await move.require_unused(database, "Restore")
    await database.migrate()
    return database


def _move_records(layout: Layout, database: Postgres, cluster_id: str | None) -> None:
    asyncio.run(copying.copy_into_postgres(layout.database, database, cluster_id))
    files.remove_tree(layout.state)


def _age_of(archive: ArchiveReader) -> timedelta:
    return max(datetime.now(UTC) - archive.description.taken_at, timedelta())


async def skip_age(layout: Layout, age: timedelta) -> None:
    """Edit the unpacked records, so that the time since the backup counts neither as usage nor towards a deadline.

    Otherwise the first start would end every sandbox that was running, and teams would pay for storage that was gone.
    """
    taken_at = datetime.now(UTC) - age
    database = Sqlite(layout.database)
    try:
        await database.migrate()
        await CopiedRecords(database).skip_usage_since(taken_at)
        store = SandboxStore(database)
        for sandbox in await store.soonest_due(_ALL_SANDBOXES):
            await store.save(transitions.postponed(sandbox, age), None)
    finally:
        await database.close()


def _sync(directory: Path) -> None:
    programs.run("sync", "--file-system", directory, timeout_seconds=stopped.TIMEOUT_SECONDS)
