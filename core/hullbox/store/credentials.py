"""Credentials' records. Their values arrive sealed."""

from collections.abc import Callable, Collection
from dataclasses import asdict

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, delete, true
from sqlmodel import col, or_, select

from hullbox.domain.credential import Credential, CredentialTerms
from hullbox.domain.egress import AuditRecord, Scope
from hullbox.store.database import Database
from hullbox.store.tables import AuditRow, CredentialRow, SandboxRow

_TERMS = TypeAdapter(CredentialTerms)


class CredentialStore:
    """A change and its audit record are one transaction."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def visible_to(self, team_id: str) -> list[Credential]:
        """The installation's, the team's and those of all its sandboxes, oldest first."""
        return await self._all(or_(CredentialRow.team_id == team_id, col(CredentialRow.team_id).is_(None)))

    async def applying_to(self, team_id: str, sandbox_id: str | None, inherited: Collection[str]) -> list[Credential]:
        """Oldest first."""
        owned = col(CredentialRow.owner).in_(["", team_id, sandbox_id or ""])
        return await self._all(or_(owned, col(CredentialRow.id).in_(inherited)))

    async def all(self) -> list[Credential]:
        return await self._all(true())

    async def put(self, credential: Credential, record: AuditRecord) -> None:
        async with self._database.writing() as session:
            await session.merge(_row(credential))
            session.add(AuditRow(**asdict(record)))

    async def remove(self, credential_id: str, record: AuditRecord) -> None:
        async with self._database.writing() as session:
            await session.exec(delete(CredentialRow).where(col(CredentialRow.id) == credential_id))
            session.add(AuditRow(**asdict(record)))

    async def reseal(self, sealed_anew: Callable[[Credential], bytes | None], record: AuditRecord) -> int:
        async with self._database.writing() as session:
            rows = (await session.exec(select(CredentialRow).where(col(CredentialRow.sealed).is_not(None)))).all()
            for row in rows:
                row.sealed = sealed_anew(_credential(row))
            session.add(AuditRow(**asdict(record)))
        return len(rows)

    async def orphans(self) -> list[Credential]:
        """Those of sandboxes that have ended, and that no fork still uses."""
        live = col(SandboxRow.ended_at).is_(None)
        unowned = col(CredentialRow.owner).not_in(select(SandboxRow.id).where(live))
        if not (found := await self._all((col(CredentialRow.scope) == Scope.SANDBOX) & unowned)):
            return []
        async with self._database.reading() as session:
            lists = await session.exec(select(SandboxRow.inherited_credentials).where(live))
            inherited = {credential_id for ids in lists for credential_id in ids or ()}
        return [credential for credential in found if credential.id not in inherited]

    async def _all(self, condition: ColumnElement[bool]) -> list[Credential]:
        statement = (
            select(CredentialRow).where(condition).order_by(col(CredentialRow.created_at), col(CredentialRow.id))
        )
        async with self._database.reading() as session:
            return [_credential(row) for row in await session.exec(statement)]


def _row(credential: Credential) -> CredentialRow:
    return CredentialRow(
        id=credential.id,
        scope=credential.scope,
        owner=credential.sandbox_id or credential.team_id or "",
        team_id=credential.team_id,
        name=credential.name,
        version=credential.version,
        sealed=credential.sealed,
        terms=_TERMS.dump_python(credential.terms, mode="json"),
        labels=credential.metadata,
        created_at=credential.created_at,
        updated_at=credential.updated_at,
    )


def _credential(row: CredentialRow) -> Credential:
    return Credential(
        id=row.id,
        scope=Scope(row.scope),
        team_id=row.team_id,
        sandbox_id=row.owner if row.scope == Scope.SANDBOX else None,
        name=row.name,
        version=row.version,
        sealed=row.sealed,
        terms=_TERMS.validate_python(row.terms),
        metadata=row.labels,
        created_at=row.created_at,
        updated_at=row.updated_at,
    )
