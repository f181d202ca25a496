"""Serves the action log, which says who changed what through the API."""

import json
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import AwareDatetime, Field

from hullbox.api.base_models import PageQuery, QueryParameters, Reply, Time
from hullbox.api.dependencies import EngineDep
from hullbox.api.openapi import Responses
from hullbox.api.request_checks import ApiRoute
from hullbox.domain.actions import ACTION_ID, MAX_TEXT_CHARACTERS, ActionQuery, ActionRecord, Result
from hullbox.domain.errors import InvalidError
from hullbox.domain.ids import UUID
from hullbox.engine.engine import Engine
from hullbox.web import csv_export, paging
from hullbox.web.actions.routes import ACTIONS
from hullbox.web.source_address import parse_address

router = APIRouter(tags=["Actions"], route_class=ApiRoute)

Text = Annotated[str | None, Field(max_length=MAX_TEXT_CHARACTERS, pattern=r"^[^\x00]*$")]
Moment = Annotated[AwareDatetime | None, Field(ge=datetime(2, 1, 1, tzinfo=UTC), le=datetime(9998, 1, 1, tzinfo=UTC))]
_JSON_LINES = "application/x-ndjson"
_EXPORT_PAGE_SIZE = 500
_FILE = {"schema": {"type": "string"}}
_EXPORT_RESPONSES: Responses = {
    200: {
        "description": "One `Action` on each line, as JSON or as a row of CSV",
        "content": {_JSON_LINES: _FILE, csv_export.MEDIA_TYPE: _FILE},
    }
}


class Action(Reply):
    """Describes one request that changed something or tried to."""

    id: str
    at: Time
    action: str
    """This is a name such as `key.create`, which is the same for both APIs."""
    result: Result
    status: int | None
    """This is the reply's HTTP status."""
    key_id: str | None
    """This is null if the request had no key that the server knows."""
    key_name: str | None
    key_team: str | None
    team: str | None
    """This is the key's team, or the one that an admin acted as."""
    team_id: str | None
    source_address: str | None
    request_id: str | None
    route: str | None
    via_mcp: bool
    target: str | None
    """This is the id of what was made or changed. If nothing was found, it is what the request's path had."""
    target_name: str | None
    details: dict[str, Any]
    """These are the settings that the request gave, as far as they cannot be secret."""
    count: int
    """This is 1, except that `request.omit` has the number of refusals that were left out."""

    @classmethod
    def from_domain(cls, record: ActionRecord) -> "Action":
        actor = record.actor
        return cls(
            **vars(record),
            key_id=actor.key_id if actor else None,
            key_name=actor.key_name if actor else None,
            key_team=actor.team_name if actor else None,
            team=record.team_name,
        )


class ActionFilter(QueryParameters):
    """Selects the records of the action log that match all of these."""

    team: Text = None
    """This is a team's name, or the id of a team that still exists."""
    key_id: Text = None
    action: Text = None
    target: Text = None
    target_name: Text = None
    result: Result | None = None
    source_address: Text = None
    since: Moment = None
    until: Moment = None
    """A record of exactly this time is left out."""

    async def to_query(self, engine: Engine, **page: Any) -> ActionQuery:
        if self.action and self.action not in ACTIONS:
            raise InvalidError(f"action: not the name of an action. There are: {', '.join(sorted(ACTIONS))}.")
        address = parse_address(self.source_address) if self.source_address else None
        if self.source_address and address is None:
            raise InvalidError("source_address: not an IPv4 or IPv6 address")
        if self.since and self.until and self.until < self.since:
            raise InvalidError("until: it is before since")
        team_name = self.team and self.team.strip().lower()
        if team_name and UUID.fullmatch(team_name):
            team_name = (await engine.teams.get(team_name)).name
        as_given = {name: getattr(self, name) for name in ActionFilter.model_fields.keys() - {"team", "source_address"}}
        return ActionQuery(team_name=team_name, source_address=str(address) if address else None, **as_given, **page)


class ActionPageQuery(ActionFilter, PageQuery):
    """Selects one page of the action log."""


class ActionPage(Reply):
    """Lists one page of the action log. With several filters, a page may be short or empty and not be the last."""

    actions: list[Action]
    next: str | None


@router.get("/v1/actions")
async def list_actions(query: Annotated[ActionPageQuery, Query()], engine: EngineDep) -> ActionPage:
    """List who changed what, in all teams. The newest record comes first."""
    page = await engine.actions.find(await query.to_query(engine, after=query.position(ACTION_ID), limit=query.limit))
    return ActionPage(
        actions=[Action.from_domain(record) for record in page.records],
        next=paging.make_token(*page.next) if page.next else None,
    )


class ActionExport(ActionFilter):
    """Selects the records to export, and the file's format."""

    format: Literal["jsonl", "csv"] = "jsonl"


@router.get("/v1/actions/export", responses=_EXPORT_RESPONSES)
async def export_actions(query: Annotated[ActionExport, Query()], engine: EngineDep) -> StreamingResponse:
    """Download every matching record of the action log, oldest first."""
    pages = engine.actions.pages(await query.to_query(engine, limit=_EXPORT_PAGE_SIZE, oldest_first=True))
    page = await anext(pages)  # A database that is down then gets a proper error.
    is_csv = query.format == "csv"
    encode = _as_csv if is_csv else _as_json_lines

    async def chunks() -> AsyncIterator[bytes]:
        yield (csv_export.csv_header(list(Action.model_fields)) if is_csv else b"") + encode(page)
        async for records in pages:
            yield encode(records)

    return StreamingResponse(
        chunks(),
        media_type=csv_export.MEDIA_TYPE if is_csv else _JSON_LINES,
        headers=csv_export.download_headers(f"actions.{query.format}"),
    )


def _as_json_lines(records: list[ActionRecord]) -> bytes:
    """Encode records in ASCII, so that no reader takes a character of a user's text for a line end."""
    return "".join(json.dumps(Action.from_domain(record).model_dump(mode="json")) + "\n" for record in records).encode()


def _as_csv(records: list[ActionRecord]) -> bytes:
    rows = (dict(Action.from_domain(record)) | {"details": json.dumps(record.details)} for record in records)
    return csv_export.csv_rows(list(row.values()) for row in rows)
