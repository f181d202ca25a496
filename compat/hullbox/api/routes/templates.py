"""Templates, snapshots and builds."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from pydantic import Field

from hullbox.api.operations import Body, Call, Operations, Query, Reply, Time
from hullbox.domain import recipe
from hullbox.domain import template as domain
from hullbox.domain.dockerfile import parsing
from hullbox.domain.errors import InvalidError, NotFoundError
from hullbox.domain.machine import Size, Startup
from hullbox.domain.template import TEMPLATE_ID, BuildStatus, LogQuery, Page
from hullbox.engine import limits
from hullbox.engine.templates.built_in import BUILT_IN
from hullbox.web import paging

api = Operations("Templates")
_SHOWN_BUILDS = 100
UploadHash = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class Build(Reply):
    id: str
    template_id: str
    status: BuildStatus
    snapshot: bool
    tags: list[str]
    vcpus: int
    memory_mib: int
    error: str | None
    created_at: Time
    finished_at: Time | None

    @classmethod
    def of(cls, build: domain.Build, tagged: list[domain.TaggedBuild]) -> "Build":
        tags = [found.tag for found in tagged if found.build.id == build.id]
        error = build.failure.message if build.failure else None
        return cls(**vars(build), **vars(build.machine.size), snapshot=build.is_snapshot, tags=tags, error=error)


class Template(Reply):
    id: str
    name: str | None
    public: bool
    tags: list[str]
    spawn_count: int
    created_at: Time
    builds: list[Build]
    """The newest first. A list of templates gives only that one."""

    @classmethod
    async def of(cls, call: Call, template: domain.Template, builds: int) -> "Template":
        tagged, latest = (
            await call.engine.templates.tagged(template),
            await call.engine.templates.builds(template.id, Page(builds)),
        )
        shown = [Build.of(build, tagged) for build in latest]
        return cls(**vars(template), public=template.is_public, tags=[found.tag for found in tagged], builds=shown)


class TemplatePage(Reply):
    built_in: list[str]
    templates: list[Template]
    next: str | None


@api("GET /v1/templates")
async def list_templates(call: Call, query: paging.Cursor) -> TemplatePage:
    """List the team's templates and snapshots, newest first."""
    found = await call.engine.templates.of_team(call.team_id, Page(query.limit + 1, query.position(TEMPLATE_ID)))
    page = found[: query.limit]
    return TemplatePage(
        built_in=list(BUILT_IN),
        templates=[await Template.of(call, template, 1) for template in page],
        next=paging.token(page[-1].created_at, page[-1].id) if len(found) > len(page) else None,
    )


@api("GET /v1/templates/{template}")
async def get_template(call: Call) -> Template:
    """Show a template, by its name or id."""
    return await Template.of(call, await _template(call), _SHOWN_BUILDS)


@api("DELETE /v1/templates/{template}", 204)
async def delete_template(call: Call) -> None:
    """Delete a template with all of its tags. Sandboxes that were made from it run on."""
    template, (_, has_tag, tag) = await _template(call), call.path("template").partition(":")
    if has_tag and [found.tag for found in await call.engine.templates.tagged(template)] != [tag]:
        raise InvalidError("This deletes a template with all of its tags, so name it without one")
    await call.engine.builds.delete_template(template)


class RunStep(Body):
    type: Literal["run"]
    command: str
    user: str = ""

    def to_step(self) -> recipe.Step:
        return recipe.Run(self.command, self.user)


class EnvStep(Body):
    type: Literal["env"]
    variables: dict[str, str]

    def to_step(self) -> recipe.Step:
        return recipe.SetEnv(tuple(self.variables.items()))


class UserStep(Body):
    type: Literal["user"]
    name: str

    def to_step(self) -> recipe.Step:
        return recipe.SetUser(self.name)


class WorkdirStep(Body):
    type: Literal["workdir"]
    path: str

    def to_step(self) -> recipe.Step:
        return recipe.SetWorkdir(self.path)


class CopyStep(Body):
    type: Literal["copy"]
    upload: UploadHash
    source: str
    """A path or a pattern in the upload."""
    target: str
    owner: str = ""
    mode: Annotated[int | None, Field(ge=0, le=0o7777)] = None

    def to_step(self) -> recipe.Step:
        return recipe.Copy(self.source, self.target, self.upload, self.owner, self.mode)


class DockerfileBuild(Body):
    text: str
    arguments: dict[str, str] = Field(default_factory=dict)
    """Values for its ARGs."""
    context: UploadHash | None = None
    """The upload from which COPY, ADD and bind mounts take their files."""
    uploads: dict[Annotated[str, Field(pattern=r"^[0-9]{1,7}$")], UploadHash] = Field(default_factory=dict)
    """By an instruction's first line, an upload that it uses in place of `context`."""
    sets_defaults: bool = True
    """Whether its last USER, WORKDIR, ENTRYPOINT and CMD apply to sandboxes."""

    def to_build(self) -> recipe.DockerBuild:
        """Parse the Dockerfile. This blocks."""
        limits.check_env(self.arguments)
        try:
            dockerfile = parsing.parse(self.text, self.arguments)
        except InvalidError as error:
            raise InvalidError(f"The Dockerfile cannot be built: {error}") from None
        uploads = {int(line): upload for line, upload in self.uploads.items()}
        return recipe.DockerBuild(dockerfile, uploads, self.context or "", self.sets_defaults)


class NewBuild(Body):
    template_id: str = ""
    """For a template that has had this id elsewhere."""
    image: str | None = None
    template: str | None = None
    """It starts from this or from an image."""
    steps: list[Annotated[RunStep | EnvStep | UserStep | WorkdirStep | CopyStep, Field(discriminator="type")]] = Field(
        default_factory=list
    )
    dockerfile: DockerfileBuild | None = None
    """It is built as Docker would build it, and takes the place of `image`, `template` and `steps`."""
    start_command: str = ""
    ready_command: str = ""
    start_user: str = ""
    vcpus: int = 2
    memory_mib: int = 1024
    cache: bool = True


@api("POST /v1/templates/{template}/builds", 202)
async def start_build(call: Call, body: NewBuild) -> Build:
    """Start to build a template, which is created if it is new. Its name may end in a tag, as in `app:v1`."""
    steps, startup = (
        tuple(step.to_step() for step in body.steps),
        Startup(body.start_command, body.ready_command, body.start_user),
    )
    docker = await asyncio.to_thread(body.dockerfile.to_build) if body.dockerfile else None
    fresh_from = None if body.cache else 0
    wanted = recipe.Recipe(body.image, body.template, steps, startup, fresh_from=fresh_from, docker=docker)
    limits.check_recipe(wanted)
    builds, size = call.engine.builds, Size(body.vcpus, body.memory_mib)
    template, build = await builds.request(call.team_id, call.path("template"), (), size, body.template_id)
    await builds.start(template, build.id, wanted)
    return Build.of(await builds.get(template, build.id), [])


class Lines(Query):
    offset: Annotated[int, Field(ge=0, lt=2**31)] = 0
    limit: Annotated[int, Field(ge=0, le=10_000)] = 1000


class BuildLine(Reply):
    at: Time
    level: Literal["debug", "info", "warn", "error"]
    step: str
    message: str


class BuildWithLog(Build):
    log: list[BuildLine]


@api("GET /v1/templates/{template}/builds/{build_id}")
async def get_build(call: Call, query: Lines) -> BuildWithLog:
    """Show a build, with a part of its log. The log of a finished build is complete."""
    build = await call.engine.builds.get(template := await _template(call), call.path("build_id"))
    lines = await call.engine.builds.log(build.id, LogQuery(query.limit, query.offset))
    shown = Build.of(build, await call.engine.templates.tagged(template))
    return BuildWithLog(**dict(shown), log=[BuildLine(**vars(line)) for line in lines])


@api("GET /v1/uploads/{sha256}", 204)
async def find_upload(call: Call) -> None:
    """Ask whether the team has an upload."""
    if not call.engine.builds.uploads.has(call.team_id, call.path("sha256")):
        raise NotFoundError("There is no such upload")


@api("PUT /v1/uploads/{sha256}", 204, takes="application/gzip")
async def upload(call: Call) -> None:
    """Upload a gzipped tar file for `copy` steps, under its SHA-256."""

    async def checked() -> AsyncIterator[bytes]:
        digest = hashlib.sha256()
        async for piece in call.request.stream():
            digest.update(piece)
            yield piece
        if digest.hexdigest() != call.path("sha256"):
            raise InvalidError(f"The upload's SHA-256 is {digest.hexdigest()}")

    await call.engine.builds.uploads.put(call.team_id, call.path("sha256"), checked())


async def _template(call: Call) -> domain.Template:
    return await call.engine.templates.get(call.team_id, call.path("template"))
