"""Defines what a route can ask for by annotating a parameter, as in `engine: EngineDep, caller: CallerDep`.

The caller has already been authenticated by `routing.ApiRoute` when these run.
"""

from typing import Annotated

from fastapi import Depends, Header, Path

from hullbox.api.request_checks import ApiRequest
from hullbox.domain.team import ApiKey
from hullbox.engine.engine import Engine
from hullbox.engine.teams import Caller
from hullbox.web.serving import request_tracking


async def _get_engine(request: ApiRequest) -> Engine:
    return request.engine


async def _get_caller(request: ApiRequest) -> Caller:
    return request.caller


async def _get_key(request: ApiRequest) -> ApiKey:
    return request.key


async def _get_domain(request: ApiRequest) -> str:
    return str(request.app.state.domain)


async def _resolve_sandbox_id(
    request: ApiRequest, id_or_name: Annotated[str, Path(alias="id", description="This is a sandbox's id or name.")]
) -> str:
    sandbox_id = await request.engine.sandboxes.resolve(request.caller.team_id, id_or_name)
    request_tracking.log_caller(request.key, sandbox_id)
    return sandbox_id


EngineDep = Annotated[Engine, Depends(_get_engine)]
CallerDep = Annotated[Caller, Depends(_get_caller)]
"""The caller's team is that of the key, or the one that an admin has named in the header Hullbox-Team."""
KeyDep = Annotated[ApiKey, Depends(_get_key)]
"""A route that lists things keeps to this key's `scope`, and one that a viewer may read withholds secrets."""
DomainDep = Annotated[str, Depends(_get_domain)]
"""This is the domain under which sandboxes' ports have their host names."""

SandboxId = Annotated[str, Depends(_resolve_sandbox_id)]
"""This is the id of the sandbox that the path gives by its id or its name. The sandbox need not exist."""
IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        description="Repeating a request with the same key repeats its reply, and not its effect.",
    ),
]
LastEventId = Annotated[str | None, Header(alias="Last-Event-ID", description="The stream goes on after this event.")]
