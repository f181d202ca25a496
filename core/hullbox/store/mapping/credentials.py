"""Converts credentials to rows and back."""

from typing import assert_never

from pydantic import TypeAdapter

from hullbox.domain.network.credential import Credential, CredentialTerms, Scope
from hullbox.store.database import AnyRow
from hullbox.store.tables import CredentialRow

_TERMS = TypeAdapter(CredentialTerms)


def credential_to_row(credential: Credential) -> CredentialRow:
    return CredentialRow(
        id=credential.id,
        scope=credential.scope,
        owner=credential.owner,
        team_id=credential.team_id,
        name=credential.name,
        version=credential.version,
        sealed=credential.encrypted_value,
        terms=_TERMS.dump_python(credential.terms, mode="json"),
        labels=credential.metadata,
        created_at=credential.created_at,
        updated_at=credential.updated_at,
        alias=credential.alias,
    )


def credential_from_row(row: CredentialRow | AnyRow) -> Credential:
    return Credential(
        id=row.id,
        scope=Scope(row.scope),
        team_id=row.team_id,
        sandbox_id=_sandbox_id_of(row),
        name=row.name,
        version=row.version,
        encrypted_value=row.sealed,
        terms=_TERMS.validate_python(row.terms),
        metadata=row.labels,
        created_at=row.created_at,
        updated_at=row.updated_at,
        alias=row.alias,
    )


def _sandbox_id_of(row: CredentialRow | AnyRow) -> str | None:
    scope = Scope(row.scope)
    match scope:
        case Scope.INSTALLATION | Scope.TEAM:
            return None
        case Scope.SANDBOX:
            return row.owner
        case _:
            assert_never(scope)
