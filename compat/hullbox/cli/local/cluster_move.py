"""Does the work of `hullbox cluster move`.

The machine's own files stay as they are. The records are copied last, so an interrupted move can be repeated.
"""

import asyncio
import uuid
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

from hullbox.backup import stopped
from hullbox.bucket.objects import Bucket
from hullbox.cli.progress import step
from hullbox.config.layout import Layout
from hullbox.config.membership import Membership
from hullbox.config.settings import Settings
from hullbox.domain.cluster import Placement, RemoteSnapshot
from hullbox.domain.errors import HostError, UnusableSnapshotError
from hullbox.domain.sandboxes.lifecycle import State
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.engine.sandboxes import transitions
from hullbox.host import files, privileges, programs
from hullbox.server import data_directory, host_preparation
from hullbox.store.backends.postgres import Postgres
from hullbox.store.backends.sqlite import Sqlite
from hullbox.store.cluster import move
from hullbox.store.database import Database
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.templates import TemplateStore
from hullbox.volumes import index
from hullbox.worker.oci.library import ImportedImages
from hullbox.worker.snapshots import checksum_cache
from hullbox.worker.snapshots.transfer import SnapshotTransfer, describe_remote_copy
from hullbox.worker.storage.filesystem import Storage

_TIMEOUT_SECONDS = 48 * 3600


def move_into_cluster(settings: Settings, shared_dir: Path, owner: tuple[int, int]) -> None:
    """Copy a stopped installation into a new cluster. The copied files get `owner` as their uid and gid."""
    privileges.require_root("cluster move")
    settings.require("A move", "database_url", "s3_url", "volumes_dir")
    layout = Layout(settings.data_dir)
    shared_layout = Layout(shared_dir.resolve())
    if not layout.state.exists():
        raise HostError(f"{layout.root} holds no installation. Name the data directory with --data-dir.")
    for directory in (shared_layout.root, settings.volumes):
        if not directory.is_dir() or directory.is_relative_to(layout.root):
            raise HostError(
                f"{directory} is not a directory outside {layout.root}. Mount the cluster's shared filesystem there."
            )
    if data_directory.server_pid(layout) or stopped.has_running_vms(layout):
        raise HostError(
            "The server or its sandboxes are still running. With the server up, run `sudo hullbox drain --stop` first."
        )
    with ExitStack() as undo:
        undo.enter_context(data_directory.lock(layout))
        if not host_preparation.has_storage(layout):
            raise HostError(f"The storage of {layout.root} is not there. Put it back first.")
        storage = Storage(layout)
        undo.callback(storage.detach)
        storage.attach(None)
        count = asyncio.run(_copy_installation(settings, layout, shared_layout, storage, owner))
    click.echo(f"Moved {layout.root}, with {count} sandbox(es). Start the cluster, and do not serve from here again.")
    if images := ImportedImages(settings).all():
        click.echo(f"Import these again on each worker: {', '.join(image.reference for image in images)}")


async def _copy_installation(
    settings: Settings, layout: Layout, shared_layout: Layout, storage: Storage, owner: tuple[int, int]
) -> int:
    """Copy the snapshots, the files and the records, and return the number of sandboxes."""
    target = Postgres(settings.database_url or "")
    # A machine that already uses PostgreSQL has no SQLite file, and its database becomes the cluster's in place.
    uses_sqlite = layout.database.exists()
    # Deadlines are postponed by the time since the server stopped, or the cluster's first start would end sandboxes.
    time_stopped = stopped.time_since_last_write(layout) if uses_sqlite else timedelta()
    source: Database = Sqlite(layout.database) if uses_sqlite else target
    try:
        if not uses_sqlite and await target.is_empty():
            raise HostError(f"{layout.database} is not there, and the database that database_url names is empty.")
        await source.migrate()
        await target.migrate()
        if await target.belongs_to_cluster():
            raise HostError("The database that database_url names is a cluster's already. Move into an empty one.")
        if uses_sqlite:
            await move.require_unused(target)
        sandboxes = await _load_suspended_sandboxes(SandboxStore(source))
        cluster_id = _prepare_shared_directory(shared_layout)

        directories = {name: storage.snapshots / name for name in await TemplateStore(source).referenced_snapshot_ids()}
        for sandbox in sandboxes:
            directories[_snapshot_id_of(sandbox, cluster_id)] = storage.suspended / sandbox.id
        snapshots = _upload_snapshots(SnapshotTransfer(Bucket(settings, cluster_id), storage), directories)
        _copy_files(layout, shared_layout, settings.volumes, owner)

        now = datetime.now(UTC)
        moved_sandboxes = []
        for sandbox in sandboxes:
            placement = Placement(None, 1, _snapshot_id_of(sandbox, cluster_id), now, is_snapshot_current=True)
            moved_sandboxes.append(replace(transitions.postponed(sandbox, time_stopped), placement=placement))
        with step("Copying the records"):
            await move.move(target, layout.database if uses_sqlite else None, cluster_id, snapshots, moved_sandboxes)
        return len(moved_sandboxes)
    finally:
        await source.close()
        await target.close()


def _snapshot_id_of(sandbox: Sandbox, cluster_id: str) -> str:
    """Return an id that is the same at each attempt, so that a second one leaves no more objects than the first."""
    return str(uuid.uuid5(uuid.UUID(cluster_id), sandbox.id))


async def _load_suspended_sandboxes(store: SandboxStore) -> list[Sandbox]:
    """Return every sandbox that has not ended. Refuse to go on if any of them is not suspended."""
    states = await store.states_on_worker(None)
    for sandbox_id, state in states.items():
        if state != State.SUSPENDED:
            raise HostError(
                f"Sandbox {sandbox_id} is not suspended. Start the server, and run `sudo hullbox drain --stop`."
            )
    sandboxes = [await store.get(sandbox_id) for sandbox_id in states]
    return [sandbox for sandbox in sandboxes if sandbox]


def _prepare_shared_directory(shared_layout: Layout) -> str:
    """Make the directory a new cluster's, and return the cluster's id. A repeated move keeps the id."""
    membership = Membership.of(shared_layout)
    if shared_layout.endpoint_file.exists() or shared_layout.lock_file.exists():
        raise HostError(f"A server has run in {shared_layout.root}. Name an empty directory with --shared-dir.")
    data_directory.ensure_format(shared_layout)
    membership = membership or Membership(cluster_id=str(uuid.uuid4()))
    files.write_atomically(shared_layout.cluster_file, membership.model_dump_json())
    return membership.cluster_id


def _upload_snapshots(transfer: SnapshotTransfer, directories: dict[str, Path]) -> dict[str, RemoteSnapshot]:
    """Upload each directory under its snapshot id."""
    snapshots = {}
    with step(f"Uploading {len(directories)} snapshot(s)") as report:
        transfer.bucket.check()
        for number, (snapshot_id, directory) in enumerate(directories.items(), 1):
            report(f"{number} of {len(directories)}")
            try:
                upload = transfer.upload(directory, snapshot_id, None, directory / checksum_cache.DIRECTORY)
                snapshots[snapshot_id] = describe_remote_copy(directory, upload)
            except UnusableSnapshotError as error:
                raise HostError(
                    f"Cannot move {directory}: {error}. Delete the sandbox or template that it belongs to, "
                    "and move again."
                ) from None
    return snapshots


def _copy_files(layout: Layout, shared_layout: Layout, volumes_dir: Path, owner: tuple[int, int]) -> None:
    with step("Copying the keys and the volumes") as report:
        for source in (layout.keys, layout.tls, layout.key_file, layout.uploads):
            if source.exists():
                _copy_into(source, shared_layout.root)
        for source in layout.volumes.iterdir():
            if source.suffix:  # A volume's own directory has none.
                continue
            report(source.name)
            _copy_into(source, volumes_dir)
            index.share(str(volumes_dir / source.name))
        for directory in (shared_layout.root, volumes_dir):
            host_preparation.change_owner(directory, *owner)
            programs.run("sync", "--file-system", directory, timeout_seconds=_TIMEOUT_SECONDS)


def _copy_into(source: Path, directory: Path) -> None:
    """Copy a file or a tree into a directory, replacing what an earlier attempt left there."""
    if source.is_dir():
        files.remove_tree(directory / source.name)
    options = ("--recursive", "--no-dereference", "--preserve=mode,timestamps", "--sparse=always")
    programs.run("cp", *options, source, directory, timeout_seconds=_TIMEOUT_SECONDS)
