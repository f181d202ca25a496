"""The audit log."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, ConfigDict, Field

from hullbox.api.operations import Call, Operations, Query, Reply, Time
from hullbox.domain.destinations import canonical_name
from hullbox.domain.egress import AuditQuery
from hullbox.domain.sandbox import SANDBOX_ID

api = Operations("Audit")
Position = Annotated[int | None, Field(ge=0, lt=2**63)]


class Search(Query):
    sandbox_id: Annotated[str | None, Field(pattern=f"^{SANDBOX_ID.pattern}$")] = None
    kind: Literal["dns", "connection", "request", "credential", "policy"] | None = None
    action: (
        Literal["allow", "deny", "inject", "create", "update", "rotate", "revoke", "expire", "rotate-key"] | None
    ) = None
    host: str | None = None
    since: Annotated[
        AwareDatetime | None, Field(ge=datetime(2, 1, 1, tzinfo=UTC), le=datetime(9998, 1, 1, tzinfo=UTC))
    ] = None
    after: Position = None
    before: Position = None
    limit: Annotated[int, Field(ge=1, le=1000)] = 100


class AuditRecord(Reply):
    """Each kind has more fields."""

    model_config = ConfigDict(extra="allow")

    id: int
    at: Time
    sandbox_id: str | None
    kind: str
    action: str
    host: str | None
    count: int
    needs: str | None
    """The entry of an allowlist that lets this traffic through, if any can."""


class AuditRecords(Reply):
    records: list[AuditRecord]


@api("GET /v1/audit")
async def search_audit(call: Call, query: Search) -> AuditRecords:
    """Search the audit log. It gives the last records before `before`, or the first after `after`, oldest first."""
    query.host = query.host and (canonical_name(query.host) or query.host)
    found = await call.engine.audit.find(
        call.team_id, AuditQuery(with_installation=call.caller.is_admin, **dict(query))
    )
    shared = AuditRecord.model_fields.keys() - {"id"}
    return AuditRecords(
        records=[
            AuditRecord(**{"id": number, **{name: getattr(record, name) for name in shared}, **record.details})
            for number, record in found
        ]
    )


class OneSandbox(Query):
    sandbox_id: str


class Suggestion(Reply):
    default: Literal["deny"] = "deny"
    allow: list[str]


@api("GET /v1/audit/suggestion")
async def suggest_policy(call: Call, query: OneSandbox) -> Suggestion:
    """Give the smallest policy that allows a sandbox's traffic so far."""
    if not (allow := await call.engine.audit.suggest(call.team_id, query.sandbox_id)):
        await call.engine.sandboxes.log(call.team_id, query.sandbox_id)  # Tells an unknown sandbox from a quiet one.
    return Suggestion(allow=allow)
