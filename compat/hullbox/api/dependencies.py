"""Defines what a route can ask for by annotating a parameter, as in `engine: EngineDep, caller: CallerDep`.

The caller has already been authenticated by `routing.ApiRoute` when these run.
"""

from typing import Annotated

from fastapi import Depends, Header, Path

from hullbox.api.request_checks import ApiRequest
from hullbox.engine.engine import Engine
from hullbox.engine.teams import Caller


async def _get_engine(request: ApiRequest) -> Engine:
    return request.engine


async def _get_caller(request: ApiRequest) -> Caller:
    return request.caller


async def _get_domain(request: ApiRequest) -> str:
    return str(request.app.state.domain)


EngineDep = Annotated[Engine, Depends(_get_engine)]
CallerDep = Annotated[Caller, Depends(_get_caller)]
"""The caller's team is that of the key, or the one that an admin has named in the header Hullbox-Team."""
DomainDep = Annotated[str, Depends(_get_domain)]
"""This is the domain under which sandboxes' ports have their host names."""

SandboxId = Annotated[str, Path(alias="id")]
IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        description="Repeating a request with the same key repeats its reply, and not its effect.",
    ),
]
LastEventId = Annotated[str | None, Header(alias="Last-Event-ID", description="The stream goes on after this event.")]
