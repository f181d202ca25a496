"""E2B's REST routes for templates and their tags."""

from contextlib import suppress
from typing import Annotated, Literal

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from hullbox.domain.errors import InvalidError, NotFoundError
from hullbox.domain.ids import UUID
from hullbox.domain.template import (
    DEFAULT_TAG,
    TEMPLATE_ID,
    Build,
    BuildStatus,
    Page,
    TaggedBuild,
    Template,
    TemplateReference,
)
from hullbox.e2b.rest import listing
from hullbox.e2b.rest.schemas import ENVD_VERSION, Json
from hullbox.engine.engine import Engine
from hullbox.web.bodies import Body, read_json, read_query, timestamp

STATUS = {status: status.value for status in BuildStatus} | {BuildStatus.FAILED: "error"}
_MAX_UNPAGED = 10_000


class _Tagging(Body):
    target: str
    tags: list[str]


class _Untagging(Body):
    name: str
    tags: list[str]


class _Update(Body):
    public: bool | None = None


class _BuildQuery(listing.Paged):
    statuses: Annotated[frozenset[Literal["waiting", "building", "ready", "error"]], listing.CommaSeparated] = (
        frozenset()
    )
    tags: Annotated[frozenset[str], listing.CommaSeparated] = frozenset()


class Templates:
    def __init__(self, engine: Engine) -> None:
        self._templates = engine.templates
        self._builds = engine.builds

    async def list_all(self, request: Request, team_id: str) -> Response:
        return JSONResponse([await self._row(one) for one in await self._templates.built(team_id, Page(_MAX_UNPAGED))])

    async def list_page(self, request: Request, team_id: str) -> Response:
        query = read_query(request.query_params, listing.Paged)
        page, headers = query.cut(await self._templates.built(team_id, query.page(TEMPLATE_ID)))
        return JSONResponse([await self._row(template) for template in page], headers=headers)

    async def get(self, request: Request, team_id: str) -> Response:
        template = await self._find(request, team_id)
        builds, headers = await self._page_of_builds(request, template)
        return JSONResponse(await self._row(template) | {"builds": builds}, headers=headers)

    async def builds(self, request: Request, team_id: str) -> Response:
        builds, headers = await self._page_of_builds(request, await self._find(request, team_id))
        return JSONResponse(builds, headers=headers)

    async def update(self, request: Request, team_id: str) -> Response:
        body, template = await read_json(request, _Update), await self._find(request, team_id)
        if body.public is not None:
            await self._templates.publish(template, body.public)
        return JSONResponse({"names": names(template)["names"]})

    async def delete(self, request: Request, team_id: str) -> Response:
        await self._builds.delete_template(await self._find(request, team_id))
        return Response(status_code=204)

    async def alias(self, request: Request, team_id: str) -> Response:
        """A template exists once a build of it has started, since Harbor asks for its id to wait for that build.

        One whose builds have all failed does not exist, or nobody would build it again. With no tag, any will do.
        """
        text = request.path_params["reference"]
        with suppress(InvalidError, NotFoundError):
            template = await self._templates.get(team_id, text, or_public=True)
            tags = await self._tags_of(template, with_running=template.team_id == team_id)
            wanted = TemplateReference.parse(text).tag
            if (wanted in tags) if wanted else tags:
                return JSONResponse({"templateID": template.id, "public": template.is_public})
        # What is left is a built-in template, a build's id, or an error that names the cause.
        origin = await self._templates.resolve(team_id, text)
        return JSONResponse(
            {"templateID": origin.template_id, "public": not origin.tagged or origin.tagged.template.is_public}
        )

    async def tags(self, request: Request, team_id: str) -> Response:
        tags = await self._tags_of(await self._find(request, team_id), with_running=True)
        return JSONResponse(list(tags.values()))

    async def assign_tags(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, _Tagging)
        build, tags = await self._templates.assign_tags(team_id, body.target, body.tags)
        return JSONResponse({"buildID": build.id, "tags": tags}, 201)

    async def remove_tags(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, _Untagging)
        await self._templates.remove_tags(team_id, body.name, body.tags)
        return Response(status_code=204)

    async def _find(self, request: Request, team_id: str) -> Template:
        return await self._templates.get(team_id, request.path_params["reference"])

    async def _tags_of(self, template: Template, *, with_running: bool) -> dict[str, Json]:
        """E2B gives a build its tags when it starts, so a running build is shown in place of a finished one."""
        # The running builds are read first, so that one which finishes between the two reads is not missed.
        running = await self._templates.running_builds(template) if with_running else []
        entries = [(tag, build.id, build.created_at) for build in running for tag in build.wanted_tags]
        entries += [(found.tag, found.build.id, found.tagged_at) for found in await self._templates.tagged(template)]
        tags: dict[str, Json] = {}
        for tag, build_id, created_at in entries:
            tags.setdefault(tag, {"tag": tag, "buildID": build_id, "createdAt": timestamp(created_at)})
        return tags

    async def _page_of_builds(self, request: Request, template: Template) -> tuple[list[Json], dict[str, str]]:
        query = read_query(request.query_params, _BuildQuery)
        statuses = [status for status, word in STATUS.items() if word in query.statuses]
        page, headers = query.cut(await self._templates.builds(template.id, query.page(UUID), statuses, query.tags))
        tagged = await self._templates.tagged(template)
        return [_build(build, tagged) for build in page], headers

    async def _row(self, template: Template) -> Json:
        """With the fields of both generations of the list."""
        tagged, latest = await self._templates.tagged(template), await self._templates.builds(template.id, Page(1))
        default = [found.build for found in tagged if found.tag == DEFAULT_TAG]
        shown = next((_build(build, tagged) for build in (*default, *(t.build for t in tagged), *latest)), {})
        return {
            **names(template),
            **{name: shown.get(name, 0) for name in ("cpuCount", "memoryMB", "diskSizeMB")},
            "buildID": shown.get("buildID", ""),
            "buildStatus": shown.get("status", "waiting"),
            "buildCount": await self._templates.count_builds(template.id),
            "createdAt": timestamp(template.created_at),
            "updatedAt": timestamp(template.updated_at),
            "createdBy": None,
            "lastSpawnedAt": template.last_spawned_at and timestamp(template.last_spawned_at),
            "spawnCount": template.spawn_count,
            "envdVersion": ENVD_VERSION,
            "isDefault": False,
        } | ({"defaultBuild": shown} if default else {})


def names(template: Template) -> Json:
    aliases = [template.name] if template.name else []
    full = [f"{template.team_name}/{alias}" for alias in aliases]
    return {"templateID": template.id, "public": template.is_public, "aliases": aliases, "names": full}


def _build(build: Build, tagged: list[TaggedBuild]) -> Json:
    return {
        "buildID": build.id,
        "status": STATUS[build.status],
        "createdAt": timestamp(build.created_at),
        "updatedAt": timestamp(build.finished_at or build.created_at),
        "cpuCount": build.machine.size.vcpus,
        "memoryMB": build.machine.size.memory_mib,
        "diskSizeMB": build.disk_mib,
        "envdVersion": ENVD_VERSION,
        "tags": [found.tag for found in tagged if found.build.id == build.id],
    } | ({"finishedAt": timestamp(build.finished_at)} if build.finished_at else {})
