"""Sandboxes' records."""

import hashlib
import json
from datetime import datetime

from sqlalchemy import ColumnElement, delete, literal, tuple_, update
from sqlmodel import col, or_, select
from sqlmodel.sql.expression import SelectOfScalar

from hullbox.domain.machine import Machine, Size
from hullbox.domain.sandbox import EndReason, Intent, Sandbox, SandboxQuery, State
from hullbox.store.database import Database
from hullbox.store.tables import LabelRow, SandboxRow, UtcTime

_NOT_ENDED = col(SandboxRow.ended_at).is_(None)
_VISIBLE: tuple[ColumnElement[bool], ...] = (
    _NOT_ENDED,
    or_(col(SandboxRow.intent).is_(None), col(SandboxRow.intent).not_in([Intent.CREATE, Intent.DELETE])),
)


class SandboxStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, sandbox: Sandbox) -> None:
        async with self._database.writing() as session:
            session.add(_row(sandbox))
            await session.flush()
            session.add_all(LabelRow(sandbox_id=sandbox.id, digest=_digest(*pair)) for pair in sandbox.metadata.items())

    async def get(self, sandbox_id: str) -> Sandbox | None:
        async with self._database.reading() as session:
            row = await session.get(SandboxRow, sandbox_id)
        return _sandbox(row) if row else None

    async def find(self, team_id: str, query: SandboxQuery) -> list[Sandbox]:
        statement = select(SandboxRow).where(SandboxRow.team_id == team_id, *_VISIBLE)
        for pair in query.metadata.items():
            labelled = select(LabelRow.sandbox_id).where(LabelRow.digest == _digest(*pair))
            statement = statement.where(col(SandboxRow.id).in_(labelled))
        order = (col(SandboxRow.started_at), col(SandboxRow.id))
        if query.after:
            started_at, sandbox_id = query.after
            statement = statement.where(tuple_(*order) < tuple_(literal(started_at, UtcTime), literal(sandbox_id)))
        return await self._all(statement.order_by(*(column.desc() for column in order)).limit(query.limit))

    async def soonest_to_expire(self, limit: int) -> list[Sandbox]:
        return await self._all(select(SandboxRow).where(*_VISIBLE).order_by(col(SandboxRow.expires_at)).limit(limit))

    async def unended(self) -> dict[str, Intent | None]:
        async with self._database.reading() as session:
            rows = await session.exec(select(SandboxRow.id, SandboxRow.intent).where(_NOT_ENDED))
            return {sandbox_id: Intent(intent) if intent else None for sandbox_id, intent in rows}

    async def mark_started(self, sandbox_id: str, started_at: datetime, expires_at: datetime) -> None:
        await self._update(sandbox_id, intent=None, started_at=started_at, expires_at=expires_at)

    async def set_expiry(self, sandbox_id: str, expires_at: datetime) -> None:
        await self._update(sandbox_id, expires_at=expires_at)

    async def mark_deleting(self, sandbox_id: str, reason: EndReason) -> None:
        await self._update(sandbox_id, intent=Intent.DELETE, end_reason=reason)

    async def mark_deleted(self, sandbox_id: str, ended_at: datetime) -> None:
        """The record stays for a while to say why, without the user's variables."""
        await self._update(sandbox_id, state=State.DELETED, intent=None, ended_at=ended_at, env={})

    async def remove(self, sandbox_id: str) -> None:
        async with self._database.writing() as session:
            await session.exec(delete(SandboxRow).where(col(SandboxRow.id) == sandbox_id))

    async def remove_ended_before(self, moment: datetime) -> None:
        async with self._database.writing() as session:
            await session.exec(delete(SandboxRow).where(col(SandboxRow.ended_at) < moment))

    async def _all(self, statement: SelectOfScalar[SandboxRow]) -> list[Sandbox]:
        async with self._database.reading() as session:
            return [_sandbox(row) for row in await session.exec(statement)]

    async def _update(self, sandbox_id: str, **values: object) -> None:
        async with self._database.writing() as session:
            await session.exec(update(SandboxRow).where(col(SandboxRow.id) == sandbox_id).values(**values))


def _digest(key: str, value: str) -> str:
    return hashlib.sha256(json.dumps([key, value]).encode()).hexdigest()[:32]


def _row(sandbox: Sandbox) -> SandboxRow:
    return SandboxRow(
        id=sandbox.id,
        team_id=sandbox.team_id,
        template_id=sandbox.template_id,
        template_name=sandbox.template_name,
        disk=sandbox.machine.disk,
        vcpus=sandbox.machine.size.vcpus,
        memory_mib=sandbox.machine.size.memory_mib,
        disk_mib=sandbox.disk_mib,
        state=sandbox.state,
        intent=sandbox.intent,
        started_at=sandbox.started_at,
        expires_at=sandbox.expires_at,
        labels=sandbox.metadata,
        env=sandbox.env,
        access_token=sandbox.access_token,
    )


def _sandbox(row: SandboxRow) -> Sandbox:
    return Sandbox(
        id=row.id,
        team_id=row.team_id,
        template_id=row.template_id,
        template_name=row.template_name,
        machine=Machine(row.disk, Size(row.vcpus, row.memory_mib)),
        disk_mib=row.disk_mib,
        state=State(row.state),
        intent=Intent(row.intent) if row.intent else None,
        started_at=row.started_at,
        expires_at=row.expires_at,
        metadata=row.labels,
        env=row.env,
        access_token=row.access_token,
    )
