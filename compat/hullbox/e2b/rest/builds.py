"""E2B's REST routes for building a template."""

from datetime import UTC, datetime
from typing import Annotated, Literal
from urllib.parse import urlencode

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from hullbox.domain.errors import InvalidError
from hullbox.domain.template import Build, LogQuery, Template
from hullbox.e2b.rest.build_schemas import BuildStart, NewBuild
from hullbox.e2b.rest.metrics_and_logs import LEVELS
from hullbox.e2b.rest.schemas import Json
from hullbox.e2b.rest.templates import STATUS, names
from hullbox.engine.engine import Engine
from hullbox.web.bodies import read_json, read_query, timestamp

_PAGE = 100
_LINES_IN_REASON = 20


class _LogQuery(BaseModel):
    offset: Annotated[int, Field(alias="logsOffset", ge=0, lt=2**31)] = 0
    limit: Annotated[int, Field(ge=0, le=_PAGE)] = _PAGE
    level: Literal["debug", "info", "warn", "error"] = "debug"
    cursor: Annotated[int | None, Field(ge=0, lt=2**47)] = None
    direction: Literal["forward", "backward"] = "forward"

    @property
    def levels(self) -> tuple[str, ...]:
        return LEVELS[LEVELS.index(self.level) :]


class Building:
    def __init__(self, engine: Engine, public_url: str | None) -> None:
        self._builds = engine.builds
        self._templates = engine.templates
        self._public_url = public_url

    async def request(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, NewBuild)
        if not (name := body.name or body.alias):
            raise InvalidError("name: a template needs one")
        template, build = await self._builds.request(team_id, name, body.tags or (), body.size())
        return JSONResponse(names(template) | {"buildID": build.id, "tags": build.wanted_tags}, 202)

    async def upload_link(self, request: Request, team_id: str) -> Response:
        template, digest = await self._templates.get(team_id, request.path_params["id"]), request.path_params["hash"]
        present, permit = self._builds.uploads.has(team_id, digest), self._builds.uploads.permit(template, digest)
        scheme = request.headers.get("x-forwarded-proto", request.url.scheme).partition(",")[0]
        # However the client has come here, it can come that way again.
        origin = self._public_url or f"{scheme}://{request.headers.get('host', '')}"
        url = f"{origin}/templates/{template.id}/files/{digest}?{urlencode({'permit': permit})}"
        return JSONResponse({"present": present, "url": url}, 201)

    async def upload(self, request: Request) -> Response:
        """The link is its own proof."""
        path, permit = request.path_params, request.query_params.get("permit", "")
        await self._builds.upload(path["id"], path["hash"], permit, request.stream())
        return Response()

    async def start(self, request: Request, team_id: str) -> Response:
        recipe, (template, build) = (
            (await read_json(request, BuildStart)).to_recipe(),
            await self._find(request, team_id),
        )
        await self._builds.start(template, build.id, recipe)
        return Response(status_code=202)

    async def status(self, request: Request, team_id: str) -> Response:
        query, (template, build) = read_query(request.query_params, _LogQuery), await self._find(request, team_id)
        # A client stops at the first answer that says the build has ended, so that one has all the rest.
        limit = None if build.finished_at and query.limit == _PAGE else query.limit
        entries = await self._entries(build, LogQuery(limit, query.offset, query.levels))
        reply: Json = {"templateID": template.id, "buildID": build.id, "status": STATUS[build.status], "logs": []}
        if failure := build.failure:
            last = await self._entries(build, LogQuery(_LINES_IN_REASON, step=failure.step, newest_first=True))
            reply["reason"] = {"message": failure.message, "step": failure.step, "logEntries": last[::-1]}
        return JSONResponse(reply | {"logEntries": entries})

    async def logs(self, request: Request, team_id: str) -> Response:
        query, (_, build) = read_query(request.query_params, _LogQuery), await self._find(request, team_id)
        backward = query.direction == "backward"
        bound = None if query.cursor is None else datetime.fromtimestamp((query.cursor + 0.999 * backward) / 1000, UTC)
        wanted = LogQuery(query.limit, levels=query.levels, newest_first=backward, bound=bound)
        return JSONResponse({"logs": await self._entries(build, wanted)})

    async def _entries(self, build: Build, query: LogQuery) -> list[Json]:
        return [
            {"timestamp": timestamp(line.at), "level": line.level, "message": line.message, "step": line.step}
            for line in await self._builds.log(build.id, query)
        ]

    async def _find(self, request: Request, team_id: str) -> tuple[Template, Build]:
        template = await self._templates.get(team_id, request.path_params["id"])
        return template, await self._builds.get(template, request.path_params["build"])
