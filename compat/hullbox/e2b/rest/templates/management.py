"""Serves E2B's REST routes for templates and their tags. `builds` has the routes that build one."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Literal

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from hullbox.domain.errors import InvalidError, NotFoundError
from hullbox.domain.ids import UUID
from hullbox.domain.templates.template import (
    DEFAULT_TAG,
    TEMPLATE_ID,
    Build,
    BuildStatus,
    Page,
    SandboxSource,
    TaggedBuild,
    Template,
    TemplateReference,
)
from hullbox.e2b.rest.listing import MAX_UNPAGED, PageQuery
from hullbox.e2b.rest.models import CommaSeparated, Json, RequestBody
from hullbox.e2b.rest.schemas import ENVD_VERSION, size_range_fields
from hullbox.engine.engine import Engine
from hullbox.engine.templates.built_in import BUILT_IN
from hullbox.web.bodies import read_json, read_query
from hullbox.web.rights.checks import key_of
from hullbox.web.timestamps import timestamp

BUILD_STATUS_NAMES = {status: status.value for status in BuildStatus} | {BuildStatus.FAILED: "error"}
"""This gives E2B's name for each status of a build."""


class _NewTags(RequestBody):
    target: str
    tags: list[str]


class _TagsToRemove(RequestBody):
    name: str
    tags: list[str]


class _TemplateUpdate(RequestBody):
    public: bool | None = None


class _BuildListQuery(PageQuery):
    statuses: Annotated[frozenset[Literal["waiting", "building", "ready", "error"]], CommaSeparated] = frozenset()
    tags: Annotated[frozenset[str], CommaSeparated] = frozenset()


class TemplateRoutes:
    """Lists, shows, publishes, tags and deletes a team's templates."""

    def __init__(self, engine: Engine) -> None:
        self._templates = engine.templates
        self._builds = engine.builds
        self._installed_disks = engine.installed_disks

    async def list_all(self, request: Request, team_id: str) -> Response:
        templates = await self._templates.with_builds(team_id, Page(MAX_UNPAGED), key_of(request).scope)
        return JSONResponse([await self.describe(template) for template in templates])

    async def list_page(self, request: Request, team_id: str) -> Response:
        query = read_query(request.query_params, PageQuery)
        templates = await self._templates.with_builds(team_id, query.to_page(TEMPLATE_ID), key_of(request).scope)
        page, headers = query.cut_page(templates)
        return JSONResponse([await self.describe(template) for template in page], headers=headers)

    async def list_built_in(self, request: Request, team_id: str) -> Response:
        installed = await self._installed_disks()
        sources = [BUILT_IN[name] for name in sorted(BUILT_IN)]
        sources = [source for source in sources if key_of(request).scope.includes_template(source.template_id)]
        return JSONResponse([_built_in_json(source, source.machine.disk in installed) for source in sources])

    async def get(self, request: Request, team_id: str) -> Response:
        template = await self._find_template(request, team_id)
        builds, headers = await self._page_of_builds(request, template)
        reply = await self.describe(template)
        reply["builds"] = builds
        return JSONResponse(reply, headers=headers)

    async def list_builds(self, request: Request, team_id: str) -> Response:
        template = await self._find_template(request, team_id)
        builds, headers = await self._page_of_builds(request, template)
        return JSONResponse(builds, headers=headers)

    async def update(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, _TemplateUpdate)
        template = await self._find_template(request, team_id)
        if body.public is not None:
            await self._templates.publish(template, body.public)
        return JSONResponse({"names": template_identity(template)["names"]})

    async def delete(self, request: Request, team_id: str) -> Response:
        template = await self._find_template(request, team_id)
        await self._builds.delete_template(template)
        return Response(status_code=204)

    async def look_up_alias(self, request: Request, team_id: str) -> Response:
        """Give the id of the template with a name, which is how clients ask whether it exists.

        A template exists once a build of it has started, since Harbor asks for its id to wait for that build. One whose
        builds have all failed does not exist, or nobody would build it again. If the name has no tag, any tag will do.
        """
        reference = request.path_params["reference"]
        with suppress(InvalidError, NotFoundError):
            template = await self._templates.get(team_id, reference, or_public=True)
            tags = await self._tags_by_name(template, with_running=template.team_id == team_id)
            wanted_tag = TemplateReference.parse(reference).tag
            exists = wanted_tag in tags if wanted_tag else bool(tags)
            if exists:
                return JSONResponse({"templateID": template.id, "public": template.is_public})
        # What is left is a built-in template, a build's id, or an error that names the cause.
        source = await self._templates.resolve(team_id, reference)
        is_public = source.tagged.template.is_public if source.tagged else True
        return JSONResponse({"templateID": source.template_id, "public": is_public})

    async def list_tags(self, request: Request, team_id: str) -> Response:
        template = await self._find_template(request, team_id)
        tags = await self._tags_by_name(template, with_running=True)
        return JSONResponse(list(tags.values()))

    async def assign_tags(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, _NewTags)
        build, tags = await self._templates.assign_tags(team_id, body.target, body.tags)
        return JSONResponse({"buildID": build.id, "tags": tags}, 201)

    async def remove_tags(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, _TagsToRemove)
        await self._templates.remove_tags(team_id, body.name, body.tags)
        return Response(status_code=204)

    async def describe(self, template: Template) -> Json:
        """Describe a template, with the fields of both generations of E2B's list."""
        tagged_builds = await self._templates.tagged(template)
        newest_builds = await self._templates.builds(template.id, Page(1))
        default_builds = [tagged.build for tagged in tagged_builds if tagged.tag == DEFAULT_TAG]
        # One build stands for the template: that of the default tag, or else of any tag, or else the newest.
        candidates = default_builds or [tagged.build for tagged in tagged_builds] or newest_builds
        main_build = _build_json(candidates[0], tagged_builds) if candidates else {}
        description = {
            **template_identity(template),
            "cpuCount": main_build.get("cpuCount", 0),
            "memoryMB": main_build.get("memoryMB", 0),
            "diskSizeMB": main_build.get("diskSizeMB", 0),
            "buildID": main_build.get("buildID", ""),
            "buildStatus": main_build.get("status", "waiting"),
            "buildCount": await self._templates.count_builds(template.id),
            "createdAt": timestamp(template.created_at),
            "updatedAt": timestamp(template.updated_at),
            "createdBy": None,
            "lastSpawnedAt": timestamp(template.last_spawned_at) if template.last_spawned_at else None,
            "spawnCount": template.spawn_count,
            "envdVersion": ENVD_VERSION,
            "isDefault": False,
        }
        if candidates:
            description |= size_range_fields(candidates[0].size_range)
        if default_builds:
            description["defaultBuild"] = main_build
        return description

    async def _find_template(self, request: Request, team_id: str) -> Template:
        return await self._templates.get(team_id, request.path_params["reference"])

    async def _tags_by_name(self, template: Template, *, with_running: bool) -> dict[str, Json]:
        """Describe a template's tags.

        E2B gives a build its tags when it starts, so a running build is shown in place of a finished one.
        """
        tags: dict[str, Json] = {}
        # The running builds are read first, so that one which finishes between the two reads is not missed.
        if with_running:
            for build in await self._templates.running_builds(template):
                for tag in build.wanted_tags:
                    tags.setdefault(tag, _tag_json(tag, build, build.created_at))
        for tagged in await self._templates.tagged(template):
            tags.setdefault(tagged.tag, _tag_json(tagged.tag, tagged.build, tagged.tagged_at))
        return tags

    async def _page_of_builds(self, request: Request, template: Template) -> tuple[list[Json], dict[str, str]]:
        """Describe the builds that the request's query selects, and return the headers that lead to the next page."""
        query = read_query(request.query_params, _BuildListQuery)
        statuses = [status for status, name in BUILD_STATUS_NAMES.items() if name in query.statuses]
        builds = await self._templates.builds(template.id, query.to_page(UUID), statuses, query.tags)
        page, headers = query.cut_page(builds)
        tagged_builds = await self._templates.tagged(template)
        return [_build_json(build, tagged_builds) for build in page], headers


def template_identity(template: Template) -> Json:
    """Return the fields that name a template. E2B's `aliases` are bare names, and its `names` include the team."""
    aliases = [template.name] if template.name else []
    names = [f"{template.team_name}/{alias}" for alias in aliases]
    return {"templateID": template.id, "public": template.is_public, "aliases": aliases, "names": names}


def _built_in_json(source: SandboxSource, is_installed: bool) -> Json:
    """Describe a built-in template. It has no record and no build, so the fields for those are zero or empty."""
    never = timestamp(datetime.fromtimestamp(0, UTC))
    return {
        "templateID": source.template_id,
        "public": True,
        "aliases": [source.name],
        "names": [source.name],
        "cpuCount": source.machine.size.vcpus,
        "memoryMB": source.machine.size.memory_mib,
        "diskSizeMB": source.disk_mib,
        **size_range_fields(source.size_range),
        "buildID": "",
        "buildStatus": "ready" if is_installed else "waiting",
        "buildCount": 0,
        "createdAt": never,
        "updatedAt": never,
        "createdBy": None,
        "lastSpawnedAt": None,
        "spawnCount": 0,
        "envdVersion": ENVD_VERSION,
        "isDefault": True,
    }


def _tag_json(tag: str, build: Build, created_at: datetime) -> Json:
    return {"tag": tag, "buildID": build.id, "createdAt": timestamp(created_at)}


def _build_json(build: Build, tagged_builds: list[TaggedBuild]) -> Json:
    description = {
        "buildID": build.id,
        "status": BUILD_STATUS_NAMES[build.status],
        "createdAt": timestamp(build.created_at),
        "updatedAt": timestamp(build.finished_at or build.created_at),
        "cpuCount": build.machine.size.vcpus,
        "memoryMB": build.machine.size.memory_mib,
        "diskSizeMB": build.disk_mib,
        **size_range_fields(build.size_range),
        "envdVersion": ENVD_VERSION,
        "tags": [tagged.tag for tagged in tagged_builds if tagged.build.id == build.id],
    }
    if build.finished_at:
        description["finishedAt"] = timestamp(build.finished_at)
    return description
