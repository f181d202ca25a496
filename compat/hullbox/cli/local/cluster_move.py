"""`hullbox cluster move`. The machine's own files stay as they are, and a move that is interrupted can be repeated."""

import asyncio
import uuid
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

from hullbox.bucket.objects import Bucket
from hullbox.cli.local import backup
from hullbox.cli.progress import step
from hullbox.config.layout import Layout
from hullbox.config.membership import Membership
from hullbox.config.settings import Settings
from hullbox.domain.cluster import Placement, RemoteSnapshot
from hullbox.domain.errors import HostError, UnusableSnapshotError
from hullbox.domain.lifecycle import State
from hullbox.domain.sandbox import Sandbox
from hullbox.engine.sandboxes import transitions
from hullbox.host import files, privileges, programs
from hullbox.server import data_directory
from hullbox.store.backends.postgres import Postgres
from hullbox.store.backends.sqlite import Sqlite
from hullbox.store.cluster import move
from hullbox.store.database import Database
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.templates import TemplateStore
from hullbox.volumes import index
from hullbox.worker.oci.library import ImportedImages
from hullbox.worker.snapshots import checksum_cache
from hullbox.worker.snapshots.transfer import SnapshotTransfer, summary
from hullbox.worker.storage.filesystem import Storage

_TIMEOUT_SECONDS = 48 * 3600


def move_command(settings: Settings, shared_dir: Path, owner: tuple[int, int]) -> None:
    privileges.require_root("cluster move")
    settings.require("A move", "database_url", "s3_url", "volumes_dir")
    layout, shared = Layout(settings.data_dir), Layout(shared_dir.resolve())
    if not layout.state.exists():
        raise HostError(f"{layout.root} holds no installation. Name its folder with --data-dir.")
    for folder in (shared.root, settings.volumes):
        if not folder.is_dir() or folder.is_relative_to(layout.root):
            raise HostError(f"{folder} is not a folder outside {layout.root}. Mount the cluster's claim there.")
    backup.require_stopped(layout)
    with ExitStack() as undo:
        undo.enter_context(data_directory.claimed(layout))
        if not (layout.storage_image.exists() or Storage(layout).vms.exists()):
            raise HostError(f"The storage of {layout.root} is not there. Put it back first.")
        undo.callback((storage := Storage(layout)).detach)
        storage.attach(None)
        count = asyncio.run(_move(settings, layout, shared, storage, owner))
    click.echo(f"Moved {layout.root}, with {count} sandbox(es). Start the cluster, and do not serve from here again.")
    if images := ImportedImages(settings).all():
        click.echo(f"Import these again on each worker: {', '.join(image.reference for image in images)}")


async def _move(settings: Settings, layout: Layout, shared: Layout, storage: Storage, owner: tuple[int, int]) -> int:
    target, is_a_file = Postgres(settings.database_url or ""), layout.database.exists()
    # Time stands still for what is moved, or the cluster's first start would end it.
    age = backup.age_of(layout) if is_a_file else timedelta()
    source: Database = Sqlite(layout.database) if is_a_file else target
    try:
        if not is_a_file and await target.is_empty():
            raise HostError(f"{layout.database} is not there, and the database that database_url names is empty.")
        await source.migrate()
        await target.migrate()
        if await target.is_a_clusters():
            raise HostError("The database that database_url names is a cluster's already. Move into an empty one.")
        if is_a_file:
            await move.require_unused(target)
        sandboxes = await _suspended(SandboxStore(source))
        cluster_id = _furnish(shared)
        # The same at each attempt, so that a second one leaves no more objects than the first.
        own_ids = {sandbox.id: str(uuid.uuid5(uuid.UUID(cluster_id), sandbox.id)) for sandbox in sandboxes}
        folders = {name: storage.snapshots / name for name in await TemplateStore(source).saved_ids()}
        folders |= {saved_id: storage.suspended / name for name, saved_id in own_ids.items()}
        saved = _upload(SnapshotTransfer(Bucket(settings, cluster_id), storage), folders)
        _copy_files(layout, shared, settings.volumes, owner)
        now = datetime.now(UTC)
        placed = [
            replace(
                transitions.postponed(one, age),
                placement=Placement(None, 1, own_ids[one.id], now, is_snapshot_current=True),
            )
            for one in sandboxes
        ]
        with step("Copying the records"):
            await move.move(target, layout.database if is_a_file else None, cluster_id, saved, placed)
        return len(placed)
    finally:
        await source.close()
        await target.close()


async def _suspended(store: SandboxStore) -> list[Sandbox]:
    states = await store.unended(None)
    if awake := [name for name, state in states.items() if state != State.SUSPENDED]:
        raise HostError(f"Sandbox {awake[0]} is not suspended. Start the server, and run `sudo hullbox drain --stop`.")
    return [sandbox for name in states if (sandbox := await store.get(name))]


def _furnish(shared: Layout) -> str:
    """Returns the cluster's id."""
    membership = Membership.of(shared)
    if shared.endpoint_file.exists() or shared.lock_file.exists():
        raise HostError(f"A server has run in {shared.root}. Name an empty folder with --shared-dir.")
    data_directory.ensure_format(shared)
    membership = membership or Membership(cluster_id=str(uuid.uuid4()))
    files.write_atomically(shared.cluster_file, membership.model_dump_json())
    return membership.cluster_id


def _upload(exports: SnapshotTransfer, folders: dict[str, Path]) -> dict[str, RemoteSnapshot]:
    saved = {}
    with step(f"Uploading {len(folders)} saved VM(s)") as report:
        exports.bucket.check()
        for number, (saved_id, folder) in enumerate(folders.items(), 1):
            report(f"{number} of {len(folders)}")
            try:
                saved[saved_id] = summary(folder, exports.send(folder, saved_id, None, folder / checksum_cache.FOLDER))
            except UnusableSnapshotError as error:
                raise HostError(f"Cannot move {folder}: {error}. Delete what it belongs to, and move again.") from None
    return saved


def _copy_files(layout: Layout, shared: Layout, volumes: Path, owner: tuple[int, int]) -> None:
    def copy(source: Path, folder: Path) -> None:
        if source.is_dir():
            files.remove_tree(folder / source.name)
        options = ("--recursive", "--no-dereference", "--preserve=mode,timestamps", "--sparse=always")
        programs.run("cp", *options, source, folder, timeout_seconds=_TIMEOUT_SECONDS)

    with step("Copying the keys and the volumes") as report:
        for source in filter(Path.exists, (layout.keys, layout.tls, layout.key_file, layout.uploads)):
            copy(source, shared.root)
        for source in (path for path in layout.volumes.iterdir() if not path.suffix):
            report(source.name)
            copy(source, volumes)
            index.share(str(volumes / source.name))
        for folder in (shared.root, volumes):
            data_directory.give(folder, *owner)
            programs.run("sync", "--file-system", folder, timeout_seconds=_TIMEOUT_SECONDS)
