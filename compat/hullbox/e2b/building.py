"""E2B's REST routes for building a template."""

from typing import Annotated, Literal
from urllib.parse import urlencode

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from hullbox.domain.errors import InvalidError
from hullbox.domain.template import Build, LogLine, Template
from hullbox.e2b.observing import LEVELS, Count, milliseconds
from hullbox.e2b.recipes import BuildStart, NewBuild
from hullbox.e2b.shapes import Json
from hullbox.e2b.templates import STATUS, names
from hullbox.engine.engine import Engine
from hullbox.web.bodies import read_json, read_query, timestamp

_PAGE = 100
_LINES_IN_REASON = 20


class _LogQuery(BaseModel):
    offset: Annotated[int, Field(alias="logsOffset", ge=0, lt=2**31)] = 0
    limit: Annotated[int, Field(ge=0, le=_PAGE)] = _PAGE
    level: Literal["debug", "info", "warn", "error"] = "debug"
    cursor: Count | None = None
    direction: Literal["forward", "backward"] = "forward"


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
        if query.level == "debug":
            lines = await self._builds.log(build.id, query.offset)
        else:
            lines = _at_level(await self._builds.log(build.id), query.level)[query.offset :]
        # A client stops at the first answer that says the build has ended, so that one has all the rest.
        shown = lines if build.finished_at and query.limit == _PAGE else lines[: query.limit]
        reply = {"templateID": template.id, "buildID": build.id, "status": STATUS[build.status], "logs": []}
        if failure := build.failure:
            of_step = [line for line in await self._builds.log(build.id) if line.step == failure.step]
            reason = {"message": failure.message, "logEntries": list(map(_entry, of_step[-_LINES_IN_REASON:]))}
            return JSONResponse(
                reply | {"logEntries": list(map(_entry, shown)), "reason": reason | _step(failure.step)}
            )
        return JSONResponse(reply | {"logEntries": list(map(_entry, shown))})

    async def logs(self, request: Request, team_id: str) -> Response:
        query, (_, build) = read_query(request.query_params, _LogQuery), await self._find(request, team_id)
        step = 1 if query.direction == "forward" else -1
        lines = _at_level(await self._builds.log(build.id), query.level)[::step]
        lines = [line for line in lines if query.cursor is None or (milliseconds(line.at) - query.cursor) * step >= 0]
        return JSONResponse({"logs": list(map(_entry, lines[: query.limit]))})

    async def _find(self, request: Request, team_id: str) -> tuple[Template, Build]:
        template = await self._templates.get(team_id, request.path_params["id"])
        return template, await self._builds.get(template, request.path_params["build"])


def _at_level(lines: list[LogLine], level: str) -> list[LogLine]:
    return [line for line in lines if LEVELS.index(line.level) >= LEVELS.index(level)]


def _step(step: str | None) -> Json:
    return {"step": step} if step else {}


def _entry(line: LogLine) -> Json:
    return {"timestamp": timestamp(line.at), "level": line.level, "message": line.message, "step": line.step}
