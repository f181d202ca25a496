"""Snapshots' records."""

from datetime import UTC, datetime

from sqlalchemy import ColumnElement, delete, literal, tuple_, update
from sqlmodel import col, or_, select

from hullbox.domain.machine import Machine, Size
from hullbox.domain.sandbox import Sandbox
from hullbox.domain.snapshot import Snapshot, SnapshotQuery
from hullbox.store.database import Database
from hullbox.store.tables import SnapshotRow, TeamRow, UtcTime

_TAGGED = col(SnapshotRow.tag).is_not(None)


class SnapshotStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, snapshot_id: str, template_id: str, source: Sandbox) -> None:
        """With no tag."""
        row = SnapshotRow(
            id=snapshot_id,
            team_id=source.team_id,
            template_id=template_id,
            name=None,
            tag=None,
            source_id=source.id,
            disk=source.machine.disk,
            vcpus=source.machine.size.vcpus,
            memory_mib=source.machine.size.memory_mib,
            disk_mib=source.disk_mib,
            user=source.user,
            workdir=source.workdir,
            env=source.env,
            created_at=datetime.now(UTC),
        )
        async with self._database.writing() as session:
            session.add(row)

    async def tag(self, snapshot_id: str, name: str | None, tag: str) -> Snapshot:
        """It joins the template of that name, if there is one, and takes the tag from whichever snapshot has it."""
        async with self._database.writing() as session:
            row = await session.get_one(SnapshotRow, snapshot_id)
            if name:
                named = (col(SnapshotRow.team_id) == row.team_id, col(SnapshotRow.name) == name, _TAGGED)
                joined = (await session.exec(select(SnapshotRow.template_id).where(*named).limit(1))).first()
                await session.exec(update(SnapshotRow).where(*named, col(SnapshotRow.tag) == tag).values(tag=None))
                row.template_id = joined or row.template_id
            row.name, row.tag = name, tag
            return _snapshot(row, (await session.get_one(TeamRow, row.team_id)).name)

    async def untag(self, snapshot_ids: list[str]) -> None:
        async with self._database.writing() as session:
            await session.exec(update(SnapshotRow).where(col(SnapshotRow.id).in_(snapshot_ids)).values(tag=None))

    async def remove(self, snapshot_id: str) -> None:
        async with self._database.writing() as session:
            await session.exec(delete(SnapshotRow).where(col(SnapshotRow.id) == snapshot_id))

    async def find(self, team_id: str, query: SnapshotQuery) -> list[Snapshot]:
        conditions: list[ColumnElement[bool]] = [col(SnapshotRow.team_id) == team_id, _TAGGED]
        if query.source_id:
            conditions.append(col(SnapshotRow.source_id) == query.source_id)
        if reference := query.reference:
            conditions.append(or_(SnapshotRow.name == reference.name, SnapshotRow.template_id == reference.name))
            if reference.team:
                conditions.append(col(TeamRow.name) == reference.team)
            if reference.tag:
                conditions.append(col(SnapshotRow.tag) == reference.tag)
        order = (col(SnapshotRow.created_at), col(SnapshotRow.id))
        if query.after:
            conditions.append(tuple_(*order) < tuple_(literal(query.after[0], UtcTime), literal(query.after[1])))
        statement = select(SnapshotRow, TeamRow.name).join(TeamRow).where(*conditions)
        async with self._database.reading() as session:
            rows = await session.exec(statement.order_by(*(column.desc() for column in order)).limit(query.limit))
            return [_snapshot(*row) for row in rows]

    async def tags(self) -> dict[str, str | None]:
        """Of every snapshot, by its id."""
        async with self._database.reading() as session:
            return dict((await session.exec(select(SnapshotRow.id, SnapshotRow.tag))).all())

    async def is_tagged(self, snapshot_id: str) -> bool:
        async with self._database.reading() as session:
            row = await session.get(SnapshotRow, snapshot_id)
        return row is not None and row.tag is not None


def _snapshot(row: SnapshotRow, team_name: str) -> Snapshot:
    machine = Machine(row.disk, Size(row.vcpus, row.memory_mib))
    return Snapshot(team_name=team_name, machine=machine, **row.model_dump(exclude={"disk", "vcpus", "memory_mib"}))
