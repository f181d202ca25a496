"""Reads and edits the copy of the database that a backup holds."""

from collections.abc import Collection
from datetime import datetime

from sqlalchemy import Connection, delete, update
from sqlmodel import col, select

from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.store.database import Database
from hullbox.store.mapping.sandboxes import sandbox_from_row
from hullbox.store.metering import meters
from hullbox.store.tables import (
    CachedSnapshotRow,
    LockRow,
    MeterRow,
    PackRow,
    RemoteSnapshotRow,
    ReplicaRow,
    SandboxRow,
    VolumeRow,
    WarmVmRow,
    WorkerRow,
)
from hullbox.store.templates import TemplateStore


class CopiedRecords:
    """Gives a backup its view of a copied database, across all teams. Never use it on an installation's own."""

    def __init__(self, database: Database) -> None:
        self.database = database

    async def sandboxes(self) -> list[Sandbox]:
        """List every sandbox whose delete has not finished, oldest first."""
        statement = select(SandboxRow).where(col(SandboxRow.ended_at).is_(None)).order_by(col(SandboxRow.created_at))
        async with self.database.reading() as session:
            return [sandbox_from_row(row) for row in await session.exec(statement)]

    async def volume_ids(self) -> list[str]:
        async with self.database.reading() as session:
            return list(await session.exec(select(VolumeRow.id).order_by(col(VolumeRow.created_at))))

    async def snapshot_ids(self) -> set[str]:
        """Return the ids of the snapshots that records need. In a cluster, those include the sandboxes' own."""
        async with self.database.reading() as session:
            of_sandboxes = {found for found in await session.exec(select(SandboxRow.saved_id)) if found}
        return of_sandboxes | await TemplateStore(self.database).referenced_snapshot_ids()

    async def add_remote_snapshot(self, snapshot_id: str, source: Database) -> None:
        """Copy the record of a snapshot in the bucket from the cluster's own database, unless it is here already."""
        async with source.reading() as session:
            snapshot = await session.get_one(RemoteSnapshotRow, snapshot_id)
            packs = list(await session.exec(select(PackRow.pack).where(PackRow.saved_id == snapshot_id)))
        async with self.database.writing() as session:
            if await session.get(RemoteSnapshotRow, snapshot_id) is None:
                session.add(RemoteSnapshotRow(**snapshot.model_dump()))
                await session.flush()
                session.add_all(PackRow(saved_id=snapshot_id, pack=pack) for pack in packs)

    async def skip_usage_since(self, taken_at: datetime) -> None:
        """Count what each meter has until the backup was taken, and then nothing until now."""

        def skip(connection: Connection) -> None:
            is_active = col(MeterRow.is_active)
            for meter_id in connection.scalars(select(MeterRow.id).where(is_active)).all():
                meter = meters.lock(connection, meter_id)
                assert meter
                # A server that was stopped without a drain still has the rates of VMs, which no backup holds.
                meters.set_rates(
                    connection, meter, meters.Rates.of(meter), at_ms=meters.to_ms(taken_at), is_vm_lost=True
                )
            now_ms = meters.now_ms()
            is_behind = is_active & (col(MeterRow.since_ms) < now_ms)
            connection.execute(update(MeterRow).where(is_behind).values(since_ms=now_ms, seen_ms=now_ms))

        await self.database.write(skip)

    async def remove_cluster_state(self, kept_snapshot_ids: Collection[str]) -> None:
        """Delete the records of a cluster's processes, and of the snapshots that the backup leaves out."""
        async with self.database.writing() as session:
            for table in (WarmVmRow, CachedSnapshotRow, WorkerRow, LockRow, ReplicaRow):
                await session.exec(delete(table))
            for snapshot_id in set(await session.exec(select(RemoteSnapshotRow.id))) - set(kept_snapshot_ids):
                await session.exec(delete(RemoteSnapshotRow).where(col(RemoteSnapshotRow.id) == snapshot_id))
