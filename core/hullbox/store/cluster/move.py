"""Makes one machine's records a cluster's."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, insert, select, text, update
from sqlmodel import SQLModel, col

from hullbox.domain.cluster import RemoteSnapshot
from hullbox.domain.errors import HostError
from hullbox.domain.sandbox import Sandbox
from hullbox.store.backends.postgres import Postgres
from hullbox.store.sandboxes import changeable
from hullbox.store.tables import AuditRow, ClusterRow, EventRow, PackRow, SandboxRow, SnapshotRow, TeamRow

_BATCH = 2000


async def require_unused(database: Postgres) -> None:
    def look(connection: Connection) -> None:
        if connection.execute(select(TeamRow)).first():
            raise HostError("The database that database_url names is in use. Move into an empty one.")

    async with database.at_start() as run:
        await run(look)


async def move(
    database: Postgres,
    source: Path | None,
    cluster_id: str,
    saved: Mapping[str, RemoteSnapshot],
    sandboxes: Sequence[Sandbox],
) -> None:
    """In one transaction. With no source, the records are in that database already."""

    def fill(connection: Connection) -> None:
        if source:
            _copy(source, connection)
        for one in saved.values():
            facts = {"id": one.id, "fit": one.fit, "size_bytes": one.size_bytes, "created_at": datetime.now(UTC)}
            connection.execute(insert(SnapshotRow), facts)
            for pack in one.packs:
                connection.execute(insert(PackRow), {"saved_id": one.id, "pack": pack})
        for sandbox in sandboxes:
            connection.execute(update(SandboxRow).where(col(SandboxRow.id) == sandbox.id).values(changeable(sandbox)))
        connection.execute(insert(ClusterRow), {"id": cluster_id})

    async with database.at_start() as run:
        await run(fill)


def _copy(source: Path, target: Connection) -> None:
    engine = create_engine(URL.create("sqlite", database=str(source)), hide_parameters=True)
    try:
        with engine.connect() as origin:
            for table in SQLModel.metadata.sorted_tables:
                for rows in origin.execute(select(table)).mappings().partitions(_BATCH):
                    target.execute(insert(table), list(map(dict, rows)))
            # Followers know events and audit records by their numbers, so none is given out again.
            for name, last in origin.execute(text("SELECT name, seq FROM sqlite_sequence")):
                if last and name in (EventRow.__tablename__, AuditRow.__tablename__):
                    counted = text("SELECT setval(pg_get_serial_sequence(:name, 'id'), :last)")
                    target.execute(counted, {"name": name, "last": last})
    finally:
        engine.dispose()
