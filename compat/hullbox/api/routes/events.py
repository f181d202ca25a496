"""A team's lifecycle events."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Literal, get_args

from pydantic import Field

from hullbox.api.errors import Error
from hullbox.api.operations import Call, Operations, Query, Reply, Time
from hullbox.api.streams import PING_SECONDS, Sent, Stream, event_stream
from hullbox.domain.errors import InvalidError
from hullbox.domain.sandbox import EventKind

api = Operations("Events")


class LogEntry(Reply):
    at: Time
    kind: EventKind
    level: Literal["debug", "info", "warn", "error"]
    message: str
    fields: dict[str, str]


class SandboxEvent(LogEntry):
    sandbox_id: str


class Position(Query):
    after: Annotated[int | None, Field(ge=0, lt=2**63)] = None
    """As Last-Event-ID, which comes first."""

    def of(self, call: Call) -> int | None:
        if not (text := call.request.headers.get("last-event-id")):
            return self.after
        if not (text.isascii() and text.isdecimal() and len(text) < 19):
            raise InvalidError(f"Last-Event-ID: {text[:50]!r} is not the id of an event")
        return int(text)


@api(
    "GET /v1/events",
    headers=("Last-Event-ID",),
    gives={**dict.fromkeys(get_args(EventKind), SandboxEvent), "interrupted": Error},
)
async def follow_events(call: Call, query: Position) -> Stream:
    """Follow the team's lifecycle events. They begin now, or after the given id, and 0 gives all that are kept."""
    given = query.of(call)
    after = await call.engine.events.last_number(call.team_id) if given is None else given

    async def events() -> AsyncGenerator[Sent | str | None]:
        yield str(after)
        async with aclosing(call.engine.events.follow(call.team_id, after, PING_SECONDS)) as found:
            async for one in found:
                if one is None:
                    yield None
                else:
                    data = SandboxEvent(sandbox_id=one.sandbox_id, **vars(one.event))
                    yield Sent(data.kind, data, str(one.number))

    return event_stream(call, events())
