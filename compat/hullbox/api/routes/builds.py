"""Serves the building of templates, and the uploads from which a build copies its files."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from pydantic import Field

from hullbox.api.base_models import QueryParameters, Reply, RequestBody, Time
from hullbox.api.dependencies import CallerDep, EngineDep, KeyDep
from hullbox.api.openapi import binary_request
from hullbox.api.request_checks import ApiRequest, ApiRoute
from hullbox.api.routes.templates import Build, TemplateReference
from hullbox.domain.access import withholding
from hullbox.domain.dockerfile import parsing
from hullbox.domain.errors import InvalidError, NotFoundError
from hullbox.domain.sandboxes.machine import Size, Startup
from hullbox.domain.templates import recipe
from hullbox.domain.templates.template import LogQuery
from hullbox.engine import limits

router = APIRouter(tags=["Templates"], route_class=ApiRoute)

UploadHash = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
LineNumber = Annotated[str, Field(pattern=r"^[0-9]{1,7}$")]


class RunStep(RequestBody):
    """Runs a command during a build."""

    type: Literal["run"]
    command: str
    user: str = ""

    def to_step(self) -> recipe.Step:
        return recipe.Run(self.command, self.user)


class EnvStep(RequestBody):
    """Sets environment variables during a build."""

    type: Literal["env"]
    variables: dict[str, str]

    def to_step(self) -> recipe.Step:
        return recipe.SetEnv(tuple(self.variables.items()))


class UserStep(RequestBody):
    """Sets the user for the steps that follow."""

    type: Literal["user"]
    name: str

    def to_step(self) -> recipe.Step:
        return recipe.SetUser(self.name)


class WorkdirStep(RequestBody):
    """Sets the working directory for the steps that follow."""

    type: Literal["workdir"]
    path: str

    def to_step(self) -> recipe.Step:
        return recipe.SetWorkdir(self.path)


class CopyStep(RequestBody):
    """Copies files from an upload into the template."""

    type: Literal["copy"]
    upload: UploadHash
    source: str
    """This is a path or a pattern in the upload."""
    target: str
    owner: str = ""
    mode: Annotated[int | None, Field(ge=0, le=0o7777)] = None

    def to_step(self) -> recipe.Step:
        return recipe.Copy(self.source, self.target, self.upload, self.owner, self.mode)


Step = Annotated[RunStep | EnvStep | UserStep | WorkdirStep | CopyStep, Field(discriminator="type")]


class DockerfileBuild(RequestBody):
    """Describes a build from a Dockerfile."""

    text: str
    arguments: dict[str, str] = Field(default_factory=dict)
    """These are the values for the Dockerfile's ARG instructions."""
    context: UploadHash | None = None
    """COPY, ADD and bind mounts take their files from this upload."""
    uploads: dict[LineNumber, UploadHash] = Field(default_factory=dict)
    """This maps the number of an instruction's first line to an upload that it uses in place of `context`."""
    sets_defaults: bool = True
    """If this is true, the last USER, WORKDIR, ENTRYPOINT and CMD apply to sandboxes."""

    def parse(self) -> recipe.DockerBuild:
        """Parse the Dockerfile. This blocks, so call it in a thread."""
        limits.check_env(self.arguments)
        try:
            dockerfile = parsing.parse(self.text, self.arguments)
        except InvalidError as error:
            raise InvalidError(f"The Dockerfile cannot be built: {error}") from None
        uploads = {int(line): upload for line, upload in self.uploads.items()}
        return recipe.DockerBuild(dockerfile, uploads, self.context or "", self.sets_defaults)


class NewBuild(RequestBody):
    """Describes a build to start."""

    template_id: str = ""
    """A new template gets this id. It is for a template that has had the id on another server."""
    image: str | None = None
    template: str | None = None
    """The build starts either from this template or from `image`."""
    steps: list[Step] = Field(default_factory=list)
    dockerfile: DockerfileBuild | None = None
    """The Dockerfile is built as Docker would build it, and takes the place of `image`, `template` and `steps`."""
    start_command: str = ""
    ready_command: str = ""
    start_user: str = ""
    vcpus: int = 2
    memory_mib: int = 1024
    max_vcpus: int | None = None
    """Sandboxes may ask for from 1 to this many vCPUs."""
    max_memory_mib: int | None = None
    """Sandboxes may ask for from `memory_mib` to this much memory, in steps of 128 MiB."""
    min_free_disk_mib: int = 0
    """After the steps, the disk is grown until this much of it is free."""
    cache: bool = True

    async def to_recipe(self) -> recipe.Recipe:
        return recipe.Recipe(
            image=self.image,
            template=self.template,
            steps=tuple(step.to_step() for step in self.steps),
            startup=Startup(self.start_command, self.ready_command, self.start_user),
            fresh_from=None if self.cache else 0,
            docker=await asyncio.to_thread(self.dockerfile.parse) if self.dockerfile else None,
        )


@router.post("/v1/templates/{template}/builds", status_code=202)
async def start_build(
    reference: TemplateReference, request: ApiRequest, body: NewBuild, engine: EngineDep, caller: CallerDep
) -> Build:
    """Start to build a template, which is created if it is new. Its name may end in a tag, as in `app:v1`."""
    build_recipe = await body.to_recipe()
    limits.check_recipe(build_recipe)
    size = Size(body.vcpus, body.memory_mib)
    template, build = await engine.builds.request(
        caller.team_id,
        reference,
        (),
        size,
        body.template_id,
        max_vcpus=body.max_vcpus,
        max_memory_mib=body.max_memory_mib,
        min_free_disk_mib=body.min_free_disk_mib,
        key_id=request.key.id,
    )
    await engine.builds.start(template, build.id, build_recipe)
    return Build.from_domain(await engine.builds.get(template, build.id), tagged_builds=[])


class BuildLogQuery(QueryParameters):
    """Selects lines of a build's log."""

    offset: Annotated[int, Field(ge=0, lt=2**31)] = 0
    limit: Annotated[int, Field(ge=0, le=10_000)] = 1000


class BuildLine(Reply):
    """Describes one line of a build's log."""

    at: Time
    level: Literal["debug", "info", "warn", "error"]
    step: str
    message: str


class BuildWithLog(Build):
    """Describes a build, with a part of its log."""

    log: list[BuildLine]


@router.get("/v1/templates/{template}/builds/{build_id}")
async def get_build(
    reference: TemplateReference,
    build_id: str,
    query: Annotated[BuildLogQuery, Query()],
    engine: EngineDep,
    caller: CallerDep,
    key: KeyDep,
) -> BuildWithLog:
    """Show a build, with a part of its log. The log of a finished build is complete."""
    template = await engine.templates.get(caller.team_id, reference)
    build = await engine.builds.with_failed_instruction(await engine.builds.get(template, build_id))
    if key.is_viewer:
        build = withholding.build_for_viewer(build)
    lines = await engine.builds.read_log(build, LogQuery(query.limit, query.offset), for_viewer=key.is_viewer)
    description = Build.from_domain(build, await engine.templates.tagged(template))
    return BuildWithLog(**dict(description), log=[BuildLine(**vars(line)) for line in lines])


@router.get("/v1/uploads/{sha256}", status_code=204)
async def find_upload(sha256: str, engine: EngineDep, caller: CallerDep) -> None:
    """Ask whether the team has an upload."""
    if not engine.builds.uploads.has(caller.team_id, sha256):
        raise NotFoundError("There is no such upload")


@router.put("/v1/uploads/{sha256}", status_code=204, openapi_extra=binary_request("application/gzip"))
async def upload(sha256: str, request: Request, engine: EngineDep, caller: CallerDep) -> None:
    """Upload a gzipped tar file for `copy` steps, under its SHA-256."""

    async def read_and_verify() -> AsyncIterator[bytes]:
        digest = hashlib.sha256()
        async for chunk in request.stream():
            digest.update(chunk)
            yield chunk
        if digest.hexdigest() != sha256:
            raise InvalidError(f"The upload's SHA-256 is {digest.hexdigest()}")

    await engine.builds.uploads.put(caller.team_id, sha256, read_and_verify())
