"""Serves E2B's REST routes for building a template."""

from datetime import UTC, datetime
from typing import Annotated, Literal
from urllib.parse import urlencode

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from hullbox.domain.errors import InvalidError
from hullbox.domain.templates.template import Build, LogQuery, Template
from hullbox.e2b.rest.models import Json, LogLevel, key_of, levels_from
from hullbox.e2b.rest.templates.build_schemas import BuildStart, NewBuild
from hullbox.e2b.rest.templates.management import BUILD_STATUS_NAMES, TemplateRoutes, template_identity
from hullbox.engine.engine import Engine
from hullbox.web.bodies import read_json, read_query
from hullbox.web.timestamps import timestamp

_MAX_LOG_PAGE_SIZE = 100
_LINES_IN_FAILURE_REASON = 20


class _BuildLogQuery(BaseModel):
    """Selects lines of a build's log. `status` pages by `offset`, and `logs` by `cursor`, a time in milliseconds."""

    offset: Annotated[int, Field(alias="logsOffset", ge=0, lt=2**31)] = 0
    limit: Annotated[int, Field(ge=0, le=_MAX_LOG_PAGE_SIZE)] = _MAX_LOG_PAGE_SIZE
    level: LogLevel = "debug"
    cursor: Annotated[int | None, Field(ge=0, lt=2**47)] = None
    direction: Literal["forward", "backward"] = "forward"

    def cursor_time(self) -> datetime | None:
        if self.cursor is None:
            return None
        # Lines have microseconds. Going backward starts at the end of the cursor's millisecond, to include them all.
        milliseconds = self.cursor + 0.999 if self.direction == "backward" else self.cursor
        return datetime.fromtimestamp(milliseconds / 1000, UTC)


class BuildRoutes:
    """Takes a client through a build: `create`, `upload_link` and `upload` for each COPY, `start`, then `status`."""

    def __init__(self, engine: Engine, public_url: str | None) -> None:
        self._builds = engine.builds
        self._templates = engine.templates
        self._describe_template = TemplateRoutes(engine).describe
        self._public_url = public_url

    async def create(self, request: Request, team_id: str) -> Response:
        """Create a build that waits for its steps, and its template if that is new."""
        template, build = await self._request_build(request, team_id)
        return JSONResponse(template_identity(template) | {"buildID": build.id, "tags": build.wanted_tags}, 202)

    async def create_v2(self, request: Request, team_id: str) -> Response:
        """Do the same for older clients, which expect the whole template in the reply."""
        template, build = await self._request_build(request, team_id)
        size = build.machine.size
        new_build = {"buildID": build.id, "cpuCount": size.vcpus, "memoryMB": size.memory_mib}
        return JSONResponse(await self._describe_template(template) | new_build, 202)

    async def refuse_first_generation(self, request: Request, team_id: str) -> Response:
        raise InvalidError(
            f"This server does not support POST {request.scope['path'][:200]}, which is E2B's first generation of "
            "builds. Use `e2b template create`, or `Template.build` in an SDK."
        )

    async def upload_link(self, request: Request, team_id: str) -> Response:
        """Say whether the team has uploaded the files with this hash, and give a signed link to upload them."""
        template = await self._templates.get(team_id, request.path_params["id"])
        digest = request.path_params["hash"]
        is_present = self._builds.uploads.has(team_id, digest)
        query = urlencode({"permit": self._builds.uploads.permit(template, digest)})
        url = f"{self._origin(request)}/templates/{template.id}/files/{digest}?{query}"
        return JSONResponse({"present": is_present, "url": url}, 201)

    async def upload(self, request: Request) -> Response:
        """Store an upload. The permit in the link takes the place of an API key."""
        permit = request.query_params.get("permit", "")
        await self._builds.upload(request.path_params["id"], request.path_params["hash"], permit, request.stream())
        return Response()

    async def start(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, BuildStart)
        recipe = body.to_recipe()
        template, build = await self._find_build(request, team_id)
        await self._builds.start(template, build.id, recipe)
        return Response(status_code=202)

    async def status(self, request: Request, team_id: str) -> Response:
        query = read_query(request.query_params, _BuildLogQuery)
        template, build = await self._find_build(request, team_id)
        # A client stops at the first answer that says the build has ended, so that answer has the rest of the log.
        limit = None if build.finished_at and query.limit == _MAX_LOG_PAGE_SIZE else query.limit
        entries = await self._log_entries(build, LogQuery(limit, query.offset, levels_from(query.level)))
        reply: Json = {
            "templateID": template.id,
            "buildID": build.id,
            "status": BUILD_STATUS_NAMES[build.status],
            "logs": [],
        }
        if failure := build.failure:
            last_lines = LogQuery(_LINES_IN_FAILURE_REASON, step=failure.step, newest_first=True)
            last_entries = await self._log_entries(build, last_lines)
            reply["reason"] = {"message": failure.message, "step": failure.step, "logEntries": last_entries[::-1]}
        reply["logEntries"] = entries
        return JSONResponse(reply)

    async def logs(self, request: Request, team_id: str) -> Response:
        query = read_query(request.query_params, _BuildLogQuery)
        _, build = await self._find_build(request, team_id)
        log_query = LogQuery(
            limit=query.limit,
            levels=levels_from(query.level),
            newest_first=query.direction == "backward",
            bound=query.cursor_time(),
        )
        return JSONResponse({"logs": await self._log_entries(build, log_query)})

    async def _request_build(self, request: Request, team_id: str) -> tuple[Template, Build]:
        body = await read_json(request, NewBuild)
        name = body.name or body.alias
        if not name:
            raise InvalidError("name: a template needs one")
        return await self._builds.request(
            team_id,
            name,
            body.tags or (),
            body.size(),
            max_vcpus=body.max_vcpus,
            max_memory_mib=body.max_memory_mib,
            min_free_disk_mib=body.min_free_disk_mib or 0,
            key_id=key_of(request).id,
        )

    def _origin(self, request: Request) -> str:
        """Return the start of a URL for this server. Without a public URL, it is the one that the client has used."""
        if self._public_url:
            return self._public_url
        scheme = request.headers.get("x-forwarded-proto", request.url.scheme).partition(",")[0]
        return f"{scheme}://{request.headers.get('host', '')}"

    async def _log_entries(self, build: Build, query: LogQuery) -> list[Json]:
        return [
            {"timestamp": timestamp(line.at), "level": line.level, "message": line.message, "step": line.step}
            for line in await self._builds.log(build.id, query)
        ]

    async def _find_build(self, request: Request, team_id: str) -> tuple[Template, Build]:
        template = await self._templates.get(team_id, request.path_params["id"])
        return template, await self._builds.get(template, request.path_params["build"])
