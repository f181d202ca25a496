"""Turns a single machine's records into a cluster's, for `hullbox cluster move`."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, insert, select, text, update
from sqlmodel import SQLModel, col

from hullbox.domain.cluster import RemoteSnapshot
from hullbox.domain.errors import HostError
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.store.backends.postgres import Postgres
from hullbox.store.mapping.sandboxes import mutable_columns
from hullbox.store.tables import (
    AuditRow,
    ClusterRow,
    EventRow,
    LifecycleEventRow,
    MeterSpanRow,
    PackRow,
    RemoteSnapshotRow,
    SandboxRow,
    TeamRow,
    TimelineEntryRow,
)

_COPY_BATCH_SIZE = 2000
_NUMBERED_TABLES = [table.__tablename__ for table in (EventRow, LifecycleEventRow, AuditRow, TimelineEntryRow)]
_NUMBERED_TABLES.append(MeterSpanRow.__tablename__)
_SET_LAST_ID = text("SELECT setval(pg_get_serial_sequence(:table, 'id'), :last_id)")


async def require_unused(database: Postgres, verb: str = "Move") -> None:
    """Raise HostError if an installation has used this database, which shows in its having a team."""

    def check(connection: Connection) -> None:
        if connection.execute(select(TeamRow)).first():
            raise HostError(f"The database that database_url names is in use. {verb} into an empty one.")

    await database.run_maintenance(check)


async def move(
    database: Postgres,
    source: Path | None,
    cluster_id: str,
    snapshots: Mapping[str, RemoteSnapshot],
    sandboxes: Sequence[Sandbox],
) -> None:
    """Make the database a cluster's, in one transaction, so that a move which fails can be repeated.

    `source` is the machine's SQLite file, or None if its records are in this database already. `snapshots` are those
    that have been uploaded to the bucket, and `sandboxes` have the placements that point at them.
    """

    def write_records(connection: Connection) -> None:
        if source:
            _copy_all_tables(source, connection)
        for snapshot in snapshots.values():
            _add_snapshot(connection, snapshot)
        for sandbox in sandboxes:
            row = update(SandboxRow).where(col(SandboxRow.id) == sandbox.id)
            connection.execute(row.values(mutable_columns(sandbox)))
        connection.execute(insert(ClusterRow), {"id": cluster_id})

    await database.run_maintenance(write_records)


def _add_snapshot(connection: Connection, snapshot: RemoteSnapshot) -> None:
    row = {
        "id": snapshot.id,
        "fit": snapshot.fit,
        "host_kernel": snapshot.features.kernel,
        "cpu_flags": " ".join(snapshot.features.cpu_flags),
        "agent_version": snapshot.features.agent_version,
        "size_bytes": snapshot.size_bytes,
        "created_at": datetime.now(UTC),
    }
    connection.execute(insert(RemoteSnapshotRow), row)
    for pack in snapshot.packs:
        connection.execute(insert(PackRow), {"saved_id": snapshot.id, "pack": pack})


def _copy_all_tables(sqlite_path: Path, target: Connection) -> None:
    engine = create_engine(URL.create("sqlite", database=str(sqlite_path)), hide_parameters=True)
    try:
        with engine.connect() as source:
            # In this order, every table comes after those that its foreign keys refer to.
            for table in SQLModel.metadata.sorted_tables:
                for batch in source.execute(select(table)).mappings().partitions(_COPY_BATCH_SIZE):
                    target.execute(insert(table), [dict(row) for row in batch])
            # Readers follow events and audit records by their ids, so PostgreSQL must count on from SQLite's last.
            for table_name, last_id in source.execute(text("SELECT name, seq FROM sqlite_sequence")):
                if last_id and table_name in _NUMBERED_TABLES:
                    target.execute(_SET_LAST_ID, {"table": table_name, "last_id": last_id})
    finally:
        engine.dispose()
