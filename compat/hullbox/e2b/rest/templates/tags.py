"""Serves E2B's REST routes that count and search a template's tags, and show the builds that each has pointed at."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from hullbox.domain.errors import InvalidError
from hullbox.domain.ids import UUID
from hullbox.domain.templates.tags import TagAssignment, TagQuery
from hullbox.e2b.rest.listing import MAX_PAGE_SIZE
from hullbox.e2b.rest.models import Json
from hullbox.engine.engine import Engine
from hullbox.engine.templates.service import checked_tags
from hullbox.web.bodies import read_query
from hullbox.web.timestamps import timestamp

_Limit = Annotated[int, Field(ge=1)]


class _ExistsQuery(BaseModel):
    tag: str


class _AssignmentsQuery(BaseModel):
    """Selects one page of a tag's assignments. The cursor is `time|assignment id`."""

    limit: _Limit = 50
    cursor: str | None = None

    def before(self) -> datetime | None:
        if self.cursor is None:
            return None
        time, _, assignment_id = self.cursor.partition("|")
        try:
            if not UUID.fullmatch(assignment_id):
                raise ValueError
            return _parse_time(time)
        except ValueError:
            raise InvalidError("cursor: not a cursor that this server gave out") from None


class _GroupsQuery(BaseModel):
    """Selects one page of tags. The cursor is `sort|time|tag`."""

    assignment_limit: Annotated[_Limit, Field(alias="assignmentLimit")] = 6
    tags_limit: Annotated[_Limit, Field(alias="tagsLimit")] = 25
    cursor: Annotated[str | None, Field(alias="tagsCursor")] = None
    search: Annotated[str, Field(max_length=128, pattern=r"^ *[A-Za-z0-9._-]* *$")] = ""
    sort: Literal["latest_desc", "latest_asc", "name_asc", "name_desc"] = "latest_desc"

    def to_tag_query(self, limit: int) -> TagQuery:
        return TagQuery(
            limit=limit,
            search=self.search.strip().lower(),
            by_name=self.sort.startswith("name"),
            ascending=self.sort.endswith("_asc"),
            after=self._position(),
        )

    def _position(self) -> tuple[datetime, str] | None:
        if self.cursor is None:
            return None
        try:
            sort, time, tag = self.cursor.split("|")
            if sort != self.sort:
                raise ValueError
            return _parse_time(time), _checked_tag(tag)
        except (ValueError, InvalidError):
            raise InvalidError(f"tagsCursor: not a cursor that this server gave out for sort={self.sort}") from None


class TagRoutes:
    """Shows the tags of a team's template that have a ready build. `TemplateRoutes` moves and removes tags.

    Each list asks the engine for one item more than it shows, to learn whether another page follows.
    """

    def __init__(self, engine: Engine) -> None:
        self._templates = engine.templates
        self._tags = engine.tags

    async def count(self, request: Request, team_id: str) -> Response:
        template_id = await self._find_template_id(request, team_id)
        return JSONResponse({"total": await self._tags.count(template_id)})

    async def exists(self, request: Request, team_id: str) -> Response:
        tag = _checked_tag(read_query(request.query_params, _ExistsQuery).tag)
        template_id = await self._find_template_id(request, team_id)
        assignments = await self._tags.assignments(template_id, tag, limit=1)
        return JSONResponse({"exists": bool(assignments), "normalizedTag": tag})

    async def groups(self, request: Request, team_id: str) -> Response:
        query = read_query(request.query_params, _GroupsQuery)
        page_size = min(query.tags_limit, MAX_PAGE_SIZE)
        group_size = min(query.assignment_limit, MAX_PAGE_SIZE)
        template_id = await self._find_template_id(request, team_id)
        by_tag = await self._tags.assignments_by_tag(template_id, query.to_tag_query(page_size + 1), group_size + 1)
        page = list(by_tag)[:page_size]
        groups = []
        for tag in page:
            assignments = [_assignment_json(assignment) for assignment in by_tag[tag][:group_size]]
            groups.append({"tag": tag, "assignments": assignments, "hasMore": len(by_tag[tag]) > group_size})
        cursor = None
        if len(by_tag) > page_size:
            latest = by_tag[page[-1]][0]
            cursor = f"{query.sort}|{timestamp(latest.assigned_at)}|{latest.tag}"
        return JSONResponse({"tags": groups, "nextCursor": cursor})

    async def assignments(self, request: Request, team_id: str) -> Response:
        query = read_query(request.query_params, _AssignmentsQuery)
        page_size = min(query.limit, MAX_PAGE_SIZE)
        tag = _checked_tag(request.path_params["tag"])
        template_id = await self._find_template_id(request, team_id)
        assignments = await self._tags.assignments(template_id, tag, page_size + 1, query.before())
        page = assignments[:page_size]
        cursor = f"{timestamp(page[-1].assigned_at)}|{page[-1].id}" if len(assignments) > page_size else None
        return JSONResponse({"data": [_assignment_json(assignment) for assignment in page], "nextCursor": cursor})

    async def _find_template_id(self, request: Request, team_id: str) -> str:
        template = await self._templates.get(team_id, request.path_params["reference"])
        return template.id


def _checked_tag(text: str) -> str:
    try:
        (tag,) = checked_tags([text])
    except InvalidError as error:
        raise InvalidError(f"tag: {error}") from None
    return tag


def _parse_time(text: str) -> datetime:
    """Parse the time in a cursor, or raise ValueError."""
    moment = datetime.fromisoformat(text)
    if moment.tzinfo != UTC:
        raise ValueError
    return moment


def _assignment_json(assignment: TagAssignment) -> Json:
    finished_at = assignment.build_finished_at
    return {
        "assignmentId": assignment.id,
        "buildId": assignment.build_id,
        "assignedAt": timestamp(assignment.assigned_at),
        "buildCreatedAt": timestamp(assignment.build_created_at),
        "buildFinishedAt": timestamp(finished_at) if finished_at else None,
    }
