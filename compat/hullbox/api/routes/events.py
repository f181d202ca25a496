"""Serves the stream of lifecycle events of a team's sandboxes."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from hullbox.api.base_models import QueryParameters, Reply, Time
from hullbox.api.dependencies import CallerDep, EngineDep, KeyDep, LastEventId
from hullbox.api.errors import Error
from hullbox.api.openapi import event_stream_response
from hullbox.api.request_checks import ApiRoute
from hullbox.api.streams import Event, EventMessage, Ping, Position, event_stream
from hullbox.domain.access import withholding
from hullbox.domain.errors import InvalidError
from hullbox.domain.sandboxes.sandbox import EventKind

router = APIRouter(tags=["Events"], route_class=ApiRoute)

_PING_SECONDS = 5


class LogEntry(Reply):
    """Describes one thing that has happened to a sandbox."""

    at: Time
    kind: EventKind
    level: Literal["debug", "info", "warn", "error"]
    message: str
    fields: dict[str, str]


class SandboxEvent(LogEntry):
    """Describes one thing that has happened to one of the team's sandboxes."""

    sandbox_id: str


class EventQuery(QueryParameters):
    """Says where a stream of events starts."""

    after: Annotated[int | None, Field(ge=0, lt=2**63)] = None
    """The stream goes on after the event with this id. The header Last-Event-ID takes precedence."""

    def start_after(self, last_event_id: str | None) -> int | None:
        """Return the id after which the client wants events, or None if it has given none."""
        if not last_event_id:
            return self.after
        if not (last_event_id.isascii() and last_event_id.isdecimal() and len(last_event_id) < 19):
            raise InvalidError(f"Last-Event-ID: {last_event_id[:50]!r} is not the id of an event")
        return int(last_event_id)


_EVENTS: dict[str, type[Reply]] = {**dict.fromkeys(get_args(EventKind), SandboxEvent), "interrupted": Error}


@router.get("/v1/events", responses=event_stream_response(_EVENTS))
async def follow_events(
    query: Annotated[EventQuery, Query()],
    request: Request,
    engine: EngineDep,
    caller: CallerDep,
    key: KeyDep,
    last_event_id: LastEventId = None,
) -> Response:
    """Follow the team's lifecycle events. They begin now, or after the given id, and 0 gives all that are kept."""

    async def follow(after: int) -> AsyncGenerator[EventMessage]:
        yield Position(str(after))
        async with aclosing(engine.events.follow(caller.team_id, after, _PING_SECONDS, key.scope)) as team_events:
            async for team_event in team_events:
                if team_event is None:
                    yield Ping()
                else:
                    event = withholding.event_for_viewer(team_event.event) if key.is_viewer else team_event.event
                    data = SandboxEvent(sandbox_id=team_event.sandbox_id, **vars(event))
                    yield Event(data.kind, data, str(team_event.number))

    after = query.start_after(last_event_id)
    if after is None:
        after = await engine.events.last_number(caller.team_id)
    return event_stream(request, follow(after))
