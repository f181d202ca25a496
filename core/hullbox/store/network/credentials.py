"""Stores credentials. Their values arrive encrypted, and this module never sees the key."""

from collections.abc import Callable, Collection
from typing import assert_never

from sqlalchemy import ColumnElement, bindparam, delete, false, true
from sqlmodel import col, or_, select

from hullbox.domain.network.credential import Credential, Scope, owner_in
from hullbox.domain.network.egress import AuditRecord
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.store.database import Database
from hullbox.store.mapping.audit import audit_record_to_row
from hullbox.store.mapping.credentials import credential_from_row, credential_to_row
from hullbox.store.tables import CredentialRow, SandboxRow

_NOT_DELETED = col(SandboxRow.ended_at).is_(None)
_OLDEST_FIRST = select(CredentialRow).order_by(col(CredentialRow.created_at), col(CredentialRow.id))
# A create waits for these statements, so they are built only once.
_HAS_OWNER = col(CredentialRow.owner).in_(bindparam("owners", expanding=True))
_OWNED = _OLDEST_FIRST.where(_HAS_OWNER)
_OWNED_OR_INHERITED = _OLDEST_FIRST.where(_HAS_OWNER | col(CredentialRow.id).in_(bindparam("ids", expanding=True)))


class CredentialStore:
    """Reads and writes credentials. Every list is oldest first, and every change commits with its audit record."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def visible_to(self, team_id: str) -> list[Credential]:
        """List the credentials of the installation, of the team, and of all the team's sandboxes."""
        return await self._fetch(or_(CredentialRow.team_id == team_id, col(CredentialRow.team_id).is_(None)))

    async def applying_to(self, team_id: str, sandbox_id: str | None, inherited: Collection[str]) -> list[Credential]:
        """List the credentials of the installation, the team and the sandbox, and those with the inherited ids."""
        owner_of_each_scope = [owner_in(scope, team_id, sandbox_id) for scope in Scope]
        owners = [owner for owner in owner_of_each_scope if owner is not None]
        statement = _OWNED_OR_INHERITED if inherited else _OWNED
        parameters = {"owners": owners, "ids": list(inherited)}
        rows = await self._database.read(lambda connection: connection.execute(statement, parameters).all())
        return [credential_from_row(row) for row in rows]

    async def applying_to_each(self, sandboxes: Collection[Sandbox]) -> dict[str, list[Credential]]:
        """Do as `applying_to` does for many sandboxes at once, and return the lists by the sandboxes' ids."""
        owners = {
            sandbox.id: {owner_in(scope, sandbox.team_id, sandbox.id) for scope in Scope} for sandbox in sandboxes
        }
        all_owners = {owner for of_sandbox in owners.values() for owner in of_sandbox}
        inherited = {credential_id for sandbox in sandboxes for credential_id in sandbox.inherited_credentials}
        found = await self._fetch(col(CredentialRow.owner).in_(all_owners) | col(CredentialRow.id).in_(inherited))
        return {
            sandbox.id: [
                credential
                for credential in found
                if credential.owner in owners[sandbox.id] or credential.id in sandbox.inherited_credentials
            ]
            for sandbox in sandboxes
        }

    async def all(self) -> list[Credential]:
        return await self._fetch(true())

    async def orphans(self) -> list[Credential]:
        """List the credentials of deleted sandboxes that no fork still uses."""
        conditions = [(col(CredentialRow.scope) == scope) & _owner_is_gone(scope) for scope in Scope]
        candidates = await self._fetch(or_(*conditions))
        if not candidates:
            return []
        inherited_ids: set[str] = set()
        async with self._database.reading() as session:
            for credential_ids in await session.exec(select(SandboxRow.inherited_credentials).where(_NOT_DELETED)):
                inherited_ids.update(credential_ids or ())
        return [credential for credential in candidates if credential.id not in inherited_ids]

    async def put(self, credential: Credential, record: AuditRecord) -> None:
        """Add a credential, or replace the one with its id."""
        async with self._database.writing() as session:
            await session.merge(credential_to_row(credential))
            session.add(audit_record_to_row(record))

    async def remove(self, credential_id: str, record: AuditRecord) -> None:
        async with self._database.writing() as session:
            await session.exec(delete(CredentialRow).where(col(CredentialRow.id) == credential_id))
            session.add(audit_record_to_row(record))

    async def reencrypt(self, encrypt_again: Callable[[Credential], bytes | None], record: AuditRecord) -> int:
        """Replace every encrypted value with what the function returns for it, and return how many there are."""
        async with self._database.writing() as session:
            result = await session.exec(select(CredentialRow).where(col(CredentialRow.sealed).is_not(None)))
            rows = result.all()
            for row in rows:
                row.sealed = encrypt_again(credential_from_row(row))
            session.add(audit_record_to_row(record))
        return len(rows)

    async def _fetch(self, condition: ColumnElement[bool]) -> list[Credential]:
        async with self._database.reading() as session:
            rows = await session.exec(_OLDEST_FIRST.where(condition))
            return [credential_from_row(row) for row in rows]


def _owner_is_gone(scope: Scope) -> ColumnElement[bool]:
    """Return the condition under which a credential of this scope has outlived its owner."""
    match scope:
        case Scope.INSTALLATION | Scope.TEAM:
            return false()  # A team's credentials are deleted together with the team.
        case Scope.SANDBOX:
            return col(CredentialRow.owner).not_in(select(SandboxRow.id).where(_NOT_DELETED))
        case _:
            assert_never(scope)
