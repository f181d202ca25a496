"""Serves the audit log, which records sandboxes' egress and changes to policies and credentials."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import AwareDatetime, ConfigDict, Field

from hullbox.api.base_models import QueryParameters, Reply, Time
from hullbox.api.dependencies import CallerDep, EngineDep, KeyDep
from hullbox.api.request_checks import ApiRoute
from hullbox.domain.access import withholding
from hullbox.domain.errors import SandboxNotFoundError
from hullbox.domain.network.destinations import canonical_name
from hullbox.domain.network.egress import AuditQuery
from hullbox.domain.sandboxes.name import SANDBOX_NAME, is_name
from hullbox.domain.team import ApiKey
from hullbox.engine.engine import Engine
from hullbox.engine.teams import Caller

router = APIRouter(tags=["Audit"], route_class=ApiRoute)

Kind = Literal["dns", "connection", "request", "outcome", "credential", "identity", "policy", "service"]
Action = Literal[
    "allow",
    "deny",
    "inject",
    "complete",
    "fail",
    "create",
    "update",
    "rotate",
    "revoke",
    "expire",
    "rotate-key",
    "grant",
    "delete",
]
RecordId = Annotated[int | None, Field(ge=0, lt=2**63)]
Since = Annotated[AwareDatetime | None, Field(ge=datetime(2, 1, 1, tzinfo=UTC), le=datetime(9998, 1, 1, tzinfo=UTC))]


class AuditFilter(QueryParameters):
    """Selects records of the audit log."""

    sandbox_id: Annotated[str | None, Field(pattern=f"^{SANDBOX_NAME.pattern}$")] = None
    """This is a sandbox's id or name."""
    kind: Kind | None = None
    action: Action | None = None
    host: str | None = None
    since: Since = None
    after: RecordId = None
    before: RecordId = None
    limit: Annotated[int, Field(ge=1, le=1000)] = 100


class AuditRecord(Reply):
    """Describes one record of the audit log. Each kind of record has more fields than these."""

    model_config = ConfigDict(extra="allow")

    id: int
    at: Time
    sandbox_id: str | None
    kind: str
    action: str
    host: str | None
    count: int
    needs: str | None
    """This is the entry of an allowlist that would let the traffic through, if any can."""


class AuditRecords(Reply):
    """Lists records of the audit log, oldest first."""

    records: list[AuditRecord]


@router.get("/v1/audit")
async def search_audit(
    query: Annotated[AuditFilter, Query()], engine: EngineDep, caller: CallerDep, key: KeyDep
) -> AuditRecords:
    """Search the audit log. It gives the last records before `before`, or the first after `after`, oldest first."""
    if query.sandbox_id:
        query.sandbox_id = await _resolve(engine, caller, key, query.sandbox_id)
        if is_name(query.sandbox_id):
            raise SandboxNotFoundError(query.sandbox_id)
    if query.host:
        query.host = canonical_name(query.host) or query.host
    audit_query = AuditQuery(with_installation=caller.is_admin, scope=key.scope, **dict(query))
    common_fields = AuditRecord.model_fields.keys() - {"id"}
    records = []
    for record_id, record in await engine.audit.find(caller.team_id, audit_query):
        common = {name: getattr(record, name) for name in common_fields}
        details = withholding.audit_details_for_viewer(record.details) if key.is_viewer else record.details
        records.append(AuditRecord.model_validate({"id": record_id, **common, **details}))
    return AuditRecords(records=records)


class SuggestionQuery(QueryParameters):
    """Names the sandbox for which a policy is suggested."""

    sandbox_id: str
    mark_denied: bool = False
    """This adds `denied` to the reply, which must be taken out before the reply is used as a policy."""


class Suggestion(Reply):
    """Describes a network policy that can be sent as it is to `PUT /v1/sandboxes/{id}/network`."""

    default: Literal["deny"] = "deny"
    allow: list[str]


class MarkedSuggestion(Suggestion):
    """Describes a suggested policy, and says which of its entries the sandbox was denied."""

    denied: list[str]
    """These are the entries of `allow` whose traffic was denied at least once."""


@router.get("/v1/audit/suggestion")
async def suggest_policy(
    query: Annotated[SuggestionQuery, Query()], engine: EngineDep, caller: CallerDep, key: KeyDep
) -> MarkedSuggestion | Suggestion:
    """Give the smallest policy that allows a sandbox's traffic so far."""
    query.sandbox_id = await _resolve(engine, caller, key, query.sandbox_id)
    allow = await engine.audit.suggest(caller.team_id, query.sandbox_id)
    if not allow:
        # This raises for an unknown sandbox, which would otherwise look like one without traffic.
        await engine.sandboxes.log(caller.team_id, query.sandbox_id, for_viewer=key.is_viewer)
    if query.mark_denied:
        denied = await engine.audit.denied_among(caller.team_id, query.sandbox_id, allow)
        return MarkedSuggestion(allow=allow, denied=denied)
    return Suggestion(allow=allow)


async def _resolve(engine: Engine, caller: Caller, key: ApiKey, id_or_name: str) -> str:
    sandbox_id = await engine.sandboxes.resolve(caller.team_id, id_or_name)
    await engine.sandboxes.require_within(key.scope, sandbox_id, id_or_name)
    return sandbox_id
