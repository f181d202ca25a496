"""The audit log's records."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime

from sqlalchemy import ColumnElement, delete, insert
from sqlmodel import col, or_, select

from hullbox.domain.egress import AuditQuery, AuditRecord
from hullbox.store.database import Database
from hullbox.store.tables import AuditRow, TeamRow

_MAX_DISTINCT = 20_000
_DELETE_AT_ONCE = 10_000


class AuditStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, records: Sequence[AuditRecord]) -> None:
        """One that is here already is passed over."""
        async with self._database.writing() as session:
            uids = [record.uid for record in records]
            known = set(await session.exec(select(AuditRow.uid).where(col(AuditRow.uid).in_(uids))))
            if rows := [asdict(record) for record in records if record.uid not in known]:
                await session.exec(insert(AuditRow), params=rows)

    async def find(self, team_id: str, query: AuditQuery) -> list[tuple[int, AuditRecord]]:
        """With their ids, oldest first: the first after `query.after` if that is given, and otherwise the last."""
        own = col(AuditRow.team_id) == team_id
        conditions: list[ColumnElement[bool]] = [
            or_(own, col(AuditRow.team_id).is_(None)) if query.with_installation else own
        ]
        for name in ("sandbox_id", "kind", "action", "host"):
            if wanted := getattr(query, name):
                conditions.append(getattr(AuditRow, name) == wanted)
        if query.since:
            conditions.append(col(AuditRow.at) >= query.since)
        if query.before is not None:
            conditions.append(col(AuditRow.id) < query.before)
        if query.after is not None:
            conditions.append(col(AuditRow.id) > query.after)
        order = col(AuditRow.id).desc() if query.after is None else col(AuditRow.id).asc()
        async with self._database.reading() as session:
            rows = await session.exec(select(AuditRow).where(*conditions).order_by(order).limit(query.limit))
            found = [(row.id or 0, AuditRecord(**row.model_dump(exclude={"id"}))) for row in rows]
        return sorted(found, key=lambda pair: pair[0])

    async def needs(self, team_id: str, sandbox_id: str) -> list[tuple[str, str | None, str]]:
        """Each different kind, host and entry that the sandbox's traffic has needed."""
        statement = select(AuditRow.kind, AuditRow.host, AuditRow.needs).distinct().limit(_MAX_DISTINCT)
        async with self._database.reading() as session:
            rows = await session.exec(statement.where(AuditRow.sandbox_id == sandbox_id, AuditRow.team_id == team_id))
            return [(kind, host, needs) for kind, host, needs in rows if needs]

    async def purge(self, before: datetime, keep_per_team: int) -> None:
        """By team, so that no team's traffic pushes out another's records."""
        doomed = [col(AuditRow.at) < before]
        async with self._database.reading() as session:
            for team_id in await session.exec(select(TeamRow.id)):
                own = col(AuditRow.team_id) == team_id
                newest_first = select(AuditRow.id).where(own).order_by(col(AuditRow.id).desc())
                if surplus := (await session.exec(newest_first.offset(keep_per_team).limit(1))).first():
                    doomed.append(own & (col(AuditRow.id) <= surplus))
        while doomed:
            batch = select(AuditRow.id).where(doomed[-1]).limit(_DELETE_AT_ONCE)
            async with self._database.writing() as session:
                if not (await session.exec(delete(AuditRow).where(col(AuditRow.id).in_(batch)))).rowcount:
                    doomed.pop()
