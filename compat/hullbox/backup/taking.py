"""Takes a backup of a single machine or a cluster. The package's docstring lists the steps."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from pathlib import Path

from sqlalchemy.exc import DatabaseError

from hullbox.backup import sandboxes, stopped
from hullbox.backup.archive.format import Description
from hullbox.backup.archive.writer import ArchiveWriter
from hullbox.backup.contents import ContentWriter
from hullbox.backup.destinations import Destination, FileDestination
from hullbox.backup.records import RecordEditor
from hullbox.backup.run import BackupRun, recorded
from hullbox.backup.space import SpaceGuard
from hullbox.bucket.objects import Bucket
from hullbox.client.api import ApiClient
from hullbox.config.layout import FORMAT_VERSION, Layout
from hullbox.config.membership import Membership
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError
from hullbox.host import files
from hullbox.server import data_directory, host_preparation
from hullbox.store.backends.postgres import Postgres
from hullbox.store.backends.selection import select_database
from hullbox.store.backends.sqlite import Sqlite
from hullbox.store.backups import copying
from hullbox.store.backups.editing import CopiedRecords
from hullbox.store.backups.history import BackupStore
from hullbox.store.database import SCHEMA, schema_revision
from hullbox.store.volumes import VolumeStore
from hullbox.worker.storage.filesystem import Storage

Step = Callable[[str], AbstractContextManager[Callable[[str], None]]]
"""Such a function shows a slow step under a title, and yields a function that takes a line of its progress."""

_COPY_ATTEMPTS = 5


def take_backup(
    settings: Settings, destination: Destination, connect: Callable[[], ApiClient], step: Step
) -> BackupRun:
    """Back up the installation that the settings name. `connect` is called only if its server is running."""
    layout = Layout(settings.data_dir)
    membership = Membership.of(layout)
    with ExitStack() as undo:
        if membership:
            settings.require("A cluster's backup", "database_url", "s3_url", "volumes_dir")
        else:
            undo.enter_context(data_directory.backup_lock(layout))
        client = connect() if membership or data_directory.server_pid(layout) else None
        if client is None:
            if stopped.has_running_vms(layout):
                raise HostError("The server is stopped, but its sandboxes are still running. Start the server first.")
            undo.enter_context(data_directory.lock(layout))
            if isinstance(destination, FileDestination) and not settings.database_url:
                with step(f"Writing {destination.name}"):
                    return stopped.write_backup(settings, destination)
            if not host_preparation.has_storage(layout):
                raise HostError(f"The storage of {layout.root} is not there. Put it back first.")
            undo.enter_context(stopped.keeping_time_of_last_write(layout))
            undo.callback(Storage(layout).detach)
            Storage(layout).attach(None)
        runner = undo.enter_context(asyncio.Runner())
        bucket = Bucket(settings, membership.cluster_id) if membership else None
        return _BackupTaker(settings, destination, client, bucket, runner, step).take()


class _BackupTaker:
    """Takes one backup. It has no `client` if the server is stopped, and has a `bucket` only for a cluster."""

    def __init__(
        self,
        settings: Settings,
        destination: Destination,
        client: ApiClient | None,
        bucket: Bucket | None,
        runner: asyncio.Runner,
        step: Step,
    ) -> None:
        self._settings = settings
        self._layout = layout = Layout(settings.data_dir)
        self._destination = destination
        self._client = client
        self._bucket = bucket
        self._runner = runner
        self._step = step
        self._run = BackupRun()
        self._time_stopped = timedelta() if client else stopped.time_since_last_write(layout)
        self._database = select_database(settings)
        self._store = BackupStore(self._database)
        self._copy_path = layout.backup_scratch / layout.database.name
        self._copy = Sqlite(self._copy_path)
        self._editor = RecordEditor(self._copy, self._database if bucket else None)

        # Running sandboxes are frozen when their disk has less than this free, so a backup stops before that.
        spare_bytes = 0 if bucket else settings.min_free_disk_mib * files.MIB
        self._scratch_space = SpaceGuard([layout.root], spare_bytes, "Free some space, and back up again.")
        local_paths = [destination.local_path] if destination.local_path else []
        is_same_disk = any(files.nearest_existing(p).stat().st_dev == layout.root.stat().st_dev for p in local_paths)
        advice = "Free some space, or back up to another disk."
        self._destination_space = SpaceGuard(local_paths, spare_bytes if is_same_disk else 0, advice)

    def take(self) -> BackupRun:
        wait = self._runner.run
        with ExitStack() as undo:
            undo.callback(lambda: wait(self._database.close()))
            self._require_current_schema()
            name = self._destination.name
            undo.enter_context(
                recorded(self._run, name, self._settings, self._runner, self._store, is_alone=not self._bucket)
            )
            undo.enter_context(_explaining_sqlite_errors())
            self._destination.prepare()
            self._destination_space.require()
            files.remove_tree(self._layout.backup_scratch)
            self._layout.backup_scratch.mkdir(mode=0o700)
            undo.callback(files.remove_tree, self._layout.backup_scratch)
            undo.callback(lambda: wait(self._copy.close()))

            with self._step("Copying the database"):
                description = self._describe()
                keyring = self._copy_database()
            with self._step("Saving the sandboxes") as report:
                server = sandboxes.ServerSnapshots(self._client, self._run.id, report) if self._client else None
                wait(self._editor.suspend_sandboxes(server.take if server else sandboxes.as_suspended))
                snapshot_ids = wait(self._editor.close_records(self._run.id))
                wait(self._store.pin_only(self._run.id, {*snapshot_ids, *self._editor.snapshot_by_sandbox.values()}))
            with self._step(f"Writing to {name}") as report, self._destination.writing(self._run.id) as stream:

                def write(data: bytes) -> None:
                    self._destination_space.on_written(stream.write(data))

                self._write_archive(ArchiveWriter(write, description), snapshot_ids, keyring, report)
            if self._destination.added_bytes is not None:  # A repository counts its own records too.
                self._run.added_bytes = min(self._destination.added_bytes, self._run.size_bytes or 0)
        return self._run

    def _require_current_schema(self) -> None:
        if isinstance(self._database, Postgres):
            revision = self._runner.run(self._database.run_maintenance(schema_revision))
        else:
            revision = copying.sqlite_revision(self._layout.database)
        if revision != SCHEMA:
            raise HostError(
                f"The database has the schema {revision}, and this release of Hullbox has {SCHEMA}. "
                "Back up with the release that the server runs, or restart the server with this one."
            )

    def _describe(self) -> Description:
        return Description(
            id=self._run.id,
            taken_at=datetime.now(UTC) - self._time_stopped,
            release=version("hullbox"),
            data_format=FORMAT_VERSION,
            is_cluster=self._bucket is not None,
        )

    def _copy_database(self) -> bytes | None:
        """Copy the database, and return the keyring that opens its secrets. A rotation meanwhile takes a new copy."""
        for _ in range(_COPY_ATTEMPTS):
            keyring = _read_if_present(self._layout.keyring)
            self._copy_path.unlink(missing_ok=True)
            if isinstance(self._database, Postgres):
                self._scratch_space.require()
                self._runner.run(copying.copy_from_postgres(self._database, self._copy_path))
            else:
                self._scratch_space.require(self._layout.database.stat().st_size)
                copying.copy_sqlite(self._layout.database, self._copy_path)
            if _read_if_present(self._layout.keyring) == keyring:
                return keyring
        raise HostError("The key that encrypts credentials kept changing. Back up again after its rotation.")

    def _write_archive(
        self, archive: ArchiveWriter, snapshot_ids: set[str], keyring: bytes | None, report: Callable[[str], None]
    ) -> None:
        wait = self._runner.run
        content = ContentWriter(archive, self._settings, self._scratch_space, report)
        content.add_keys(keyring)
        content.add_gateway_state()
        # Volumes come first, so that they are as close in time as they can be to the sandboxes that use them.
        live_volumes = VolumeStore(self._database)
        for volume_id in wait(CopiedRecords(self._copy).volume_ids()):
            if not content.add_volume(volume_id, lambda volume_id: wait(live_volumes.get(volume_id)) is not None):
                wait(VolumeStore(self._copy).remove(volume_id))
        if self._bucket:
            content.add_bucket(self._bucket, snapshot_ids)
        else:
            storage = Storage(self._layout)
            parent = storage.snapshots if self._client else storage.suspended
            by_sandbox = self._editor.snapshot_by_sandbox
            content.add_snapshots(snapshot_ids, {sandbox_id: parent / name for sandbox_id, name in by_sandbox.items()})
            content.add_images()
        copying.empty_log(self._copy_path)
        content.add_database(self._copy_path, self._layout.database)

        # Without the lease, a snapshot could have been deleted while it was read.
        wait(self._store.renew(self._run.id))
        self._run.problems = self._editor.problems + content.problems
        archive.finish(self._run.problems)
        self._run.size_bytes = archive.size_bytes


@contextmanager
def _explaining_sqlite_errors() -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, DatabaseError) as error:
        raise HostError(f"Cannot copy a database: {getattr(error, 'orig', error)}.") from None


def _read_if_present(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None
