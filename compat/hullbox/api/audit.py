"""The audit log's routes."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from hullbox.api.keys import key_of
from hullbox.domain.destinations import canonical_name
from hullbox.domain.egress import AuditQuery
from hullbox.domain.sandbox import SANDBOX_ID
from hullbox.engine.engine import Engine
from hullbox.web.bodies import read_query, timestamp

Position = Annotated[int | None, Field(ge=0, lt=2**63)]


class _Query(BaseModel):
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


class _OneSandbox(BaseModel):
    sandbox_id: str


class AuditRoutes:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.routes = [Route("/v1/audit", self._find), Route("/v1/audit/suggestion", self._suggest)]

    async def _find(self, request: Request) -> Response:
        caller, asked = await self._engine.teams.caller(key_of(request)), read_query(request.query_params, _Query)
        asked.host = asked.host and (canonical_name(asked.host) or asked.host)
        found = await self._engine.audit.find(
            caller.team_id, AuditQuery(with_installation=caller.is_admin, **dict(asked))
        )
        records = [
            {"id": number, "at": timestamp(record.at)}
            | {name: getattr(record, name) for name in ("sandbox_id", "kind", "action", "host", "count")}
            | record.details
            for number, record in found
        ]
        return JSONResponse({"records": records})

    async def _suggest(self, request: Request) -> Response:
        team_id = await self._engine.teams.authenticate(key_of(request))
        sandbox_id = read_query(request.query_params, _OneSandbox).sandbox_id
        if not (allow := await self._engine.audit.suggest(team_id, sandbox_id)):
            await self._engine.sandboxes.log(team_id, sandbox_id)  # Tells an unknown sandbox from a quiet one.
        return JSONResponse({"default": "deny", "allow": allow})
