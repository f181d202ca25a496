"""Serves a sandbox's timeline, in pages or as a stream."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from hullbox.api.base_models import Reply, Time
from hullbox.api.dependencies import CallerDep, EngineDep, KeyDep, LastEventId, SandboxId
from hullbox.api.errors import Error
from hullbox.api.openapi import event_stream_response
from hullbox.api.request_checks import ApiRoute
from hullbox.api.routes.events import EventQuery
from hullbox.api.streams import Event, EventMessage, Ping, event_stream
from hullbox.domain.access import withholding
from hullbox.domain.errors import InvalidError
from hullbox.domain.team import ApiKey
from hullbox.domain.timeline.entries import EntryKind, NumberedEntry
from hullbox.engine.timeline.pages import PageQuery

router = APIRouter(tags=["Timeline"], route_class=ApiRoute)

_PING_SECONDS = 5
_END_EVENT_ID = "end"


class TimelineEntry(Reply):
    """Describes one thing that ran in a sandbox or happened to it."""

    id: int
    """Later entries have higher ids. An entry's id never changes."""
    at: Time
    kind: str
    """This is `lifecycle`, `checkpoint`, `command`, `cell`, `file`, `session`, `egress`, `credential`, `policy` or
    `gap`. Later releases may add kinds."""
    action: str
    """This says what happened, such as `started` or `ended` for a command."""
    fields: dict[str, Any]
    """These depend on the kind and the action. The manual's page on the timeline lists them."""

    @classmethod
    def from_domain(cls, numbered: NumberedEntry, key: ApiKey) -> "TimelineEntry":
        entry = withholding.entry_for_viewer(numbered.entry) if key.is_viewer else numbered.entry
        return cls(id=numbered.number, **vars(entry))


class TimelinePage(Reply):
    """Lists one page of a timeline."""

    entries: list[TimelineEntry]
    next: str | None
    """Give this as `after`, or with `order=desc` as `before`, to get the next page. Null means no more for now."""


class TimelineEnd(Reply):
    """Reports that the sandbox has been deleted, and that all of its entries have been sent."""


class TimelineFilter(EventQuery):
    """Selects entries of a timeline."""

    after: Annotated[int | None, Field(ge=0, lt=2**63)] = None
    """Only the entries after the one with this id are given. By default they begin with the first."""
    kind: str | None = None
    """Only entries of these kinds, which are separated by commas, are given. Gaps are always given."""

    def kinds(self) -> set[str]:
        kinds = set(self.kind.split(",")) if self.kind else set()
        if unknown := kinds.difference(EntryKind):
            raise InvalidError(f"kind: {min(unknown)[:100]!r} is not one of {', '.join(EntryKind)}")
        return kinds


class TimelineQuery(TimelineFilter):
    """Selects one page of a timeline."""

    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    order: Literal["asc", "desc"] = "asc"
    """With `desc`, the newest entries come first."""
    before: Annotated[int | None, Field(ge=0, lt=2**63)] = None
    """Only the entries before the one with this id are given."""


@router.get("/v1/sandboxes/{id}/timeline")
async def get_timeline(
    sandbox_id: SandboxId, query: Annotated[TimelineQuery, Query()], engine: EngineDep, caller: CallerDep, key: KeyDep
) -> TimelinePage:
    """List what ran in a sandbox and what happened to it. This also works after the sandbox has been deleted."""
    page_query = PageQuery(
        query.limit, query.after or 0, query.before, query.kinds(), newest_first=query.order == "desc"
    )
    page = await engine.timeline.page(caller.team_id, sandbox_id, page_query, ask_guest=not key.is_viewer)
    return TimelinePage(
        entries=[TimelineEntry.from_domain(numbered, key) for numbered in page.entries],
        next=None if page.next is None else str(page.next),
    )


_EVENTS: dict[str, type[Reply]] = {"entry": TimelineEntry, "end": TimelineEnd, "interrupted": Error}


@router.get(
    "/v1/sandboxes/{id}/timeline/events",
    responses=event_stream_response(_EVENTS) | {204: {"description": "The client has had the last event"}},
)
async def follow_timeline(
    sandbox_id: SandboxId,
    query: Annotated[TimelineFilter, Query()],
    request: Request,
    engine: EngineDep,
    caller: CallerDep,
    key: KeyDep,
    last_event_id: LastEventId = None,
) -> Response:
    """Follow a sandbox's timeline until the sandbox is deleted. It begins with the first entry, or after an id."""
    if last_event_id == _END_EVENT_ID:
        return Response(status_code=204)  # This is what stops a browser from reconnecting.

    async def follow(after: int) -> AsyncGenerator[EventMessage]:
        entries = engine.timeline.follow(
            caller.team_id, sandbox_id, after, _PING_SECONDS, query.kinds(), ask_guest=not key.is_viewer
        )
        async with aclosing(entries):
            async for entry in entries:
                yield Event("entry", TimelineEntry.from_domain(entry, key), str(entry.number)) if entry else Ping()
        yield Event("end", TimelineEnd(), _END_EVENT_ID)

    return event_stream(request, follow(query.start_after(last_event_id) or 0))
