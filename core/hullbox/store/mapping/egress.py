"""Converts network policies, credentials and audit records to rows and back."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, assert_never

from pydantic import TypeAdapter

from hullbox.domain.credential import Credential, CredentialTerms, Scope
from hullbox.domain.egress import AuditRecord, NetworkPolicy
from hullbox.store.tables import AuditRow, CredentialRow

_TERMS = TypeAdapter(CredentialTerms)
_NETWORK = TypeAdapter(NetworkPolicy)
_EXTENDED_FIELDS = {"proxy", "identity_tokens", "dns_servers"}


def network_columns(policy: NetworkPolicy) -> dict[str, Any]:
    """Return the values of the two columns that hold a sandbox's network policy.

    During a cluster's upgrade, replicas of the first release still enforce and rewrite `network`, and drop the fields
    that they do not know. A policy with such fields is therefore kept whole in `extended_network`. If it has a proxy,
    which those replicas would bypass, then `network` allows nothing.
    """
    is_extended = policy.proxy or policy.identity_tokens or policy.dns_servers is not None
    basic = policy.closed() if policy.proxy else policy
    whole = _NETWORK.dump_python(policy, mode="json", exclude={"proxy": {"password"}}) if is_extended else None
    return {"network": _NETWORK.dump_python(basic, mode="json", exclude=_EXTENDED_FIELDS), "extended_network": whole}


def network_from_columns(network: dict[str, Any] | None, extended_network: dict[str, Any] | None) -> NetworkPolicy:
    # A sandbox that was stored without a network policy has had no network, and must not gain one.
    basic = _NETWORK.validate_python(network or {"internet": False})
    if not extended_network:
        return basic
    extended = extended_network_from_json(extended_network)
    if extended.version == basic.version:
        return extended
    # A replica of the first release has changed the rules since.
    return replace(basic, proxy=extended.proxy, identity_tokens=extended.identity_tokens)


def extended_network_from_json(stored: Mapping[str, Any]) -> NetworkPolicy:
    return _NETWORK.validate_python(stored)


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


def credential_from_row(row: CredentialRow) -> Credential:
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


def _sandbox_id_of(row: CredentialRow) -> str | None:
    scope = Scope(row.scope)
    match scope:
        case Scope.INSTALLATION | Scope.TEAM:
            return None
        case Scope.SANDBOX:
            return row.owner
        case _:
            assert_never(scope)


def audit_record_to_row(record: AuditRecord) -> AuditRow:
    return AuditRow(**asdict(record))


def audit_record_from_row(row: AuditRow) -> AuditRecord:
    return AuditRecord(**row.model_dump(exclude={"id"}))
