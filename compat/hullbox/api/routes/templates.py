"""Serves a team's templates, which include its snapshots. `builds` has the routes that build one."""

from typing import Annotated, Literal

from fastapi import APIRouter, Path, Query

from hullbox.api.base_models import PageQuery, Reply, Time
from hullbox.api.dependencies import CallerDep, EngineDep, KeyDep
from hullbox.api.request_checks import ApiRoute
from hullbox.domain.access import withholding
from hullbox.domain.errors import InvalidError
from hullbox.domain.team import ApiKey
from hullbox.domain.templates import template as domain
from hullbox.domain.templates.template import TEMPLATE_ID, BuildStatus, Page
from hullbox.engine.engine import Engine
from hullbox.engine.templates.built_in import BUILT_IN
from hullbox.web import paging

router = APIRouter(tags=["Templates"], route_class=ApiRoute)

TemplateReference = Annotated[str, Path(alias="template")]
"""This is a template's name or id, which may end in a tag, as in `app:v1`."""
_MAX_SHOWN_BUILDS = 100


class FailedStep(Reply):
    """Names the step at which a build failed."""

    number: int
    """Steps are counted from 1, as in the `step` of the log's lines. A Dockerfile's FROM is no step."""
    instruction: str
    """This is the step's text, such as `RUN make test`. A viewer gets only the instruction's name."""

    @classmethod
    def from_domain(cls, failure: domain.BuildFailure | None) -> "FailedStep | None":
        if failure is None or failure.step_number is None:
            return None
        return cls(number=failure.step_number, instruction=failure.instruction)


class Build(Reply):
    """Describes one build of a template, or one snapshot."""

    id: str
    template_id: str
    status: BuildStatus
    snapshot: bool
    tags: list[str]
    vcpus: int
    memory_mib: int
    disk_mib: int
    """This is 0 until the build is ready."""
    max_vcpus: int | None
    """This and `max_memory_mib` are the most that a sandbox may ask for. Null means that it cannot choose."""
    max_memory_mib: int | None
    error: str | None
    failed_step: FailedStep | None
    """This is null unless the build has failed in one of its steps."""
    created_at: Time
    finished_at: Time | None

    @classmethod
    def from_domain(cls, build: domain.Build, tagged_builds: list[domain.TaggedBuild]) -> "Build":
        return cls(
            id=build.id,
            template_id=build.template_id,
            status=build.status,
            snapshot=build.is_snapshot,
            tags=[tagged.tag for tagged in tagged_builds if tagged.build.id == build.id],
            vcpus=build.machine.size.vcpus,
            memory_mib=build.machine.size.memory_mib,
            disk_mib=build.disk_mib,
            max_vcpus=build.size_range.max_vcpus,
            max_memory_mib=build.size_range.max_memory_mib,
            error=build.failure.message if build.failure else None,
            failed_step=FailedStep.from_domain(build.failure),
            created_at=build.created_at,
            finished_at=build.finished_at,
        )


class Template(Reply):
    """Describes a template."""

    id: str
    name: str | None
    public: bool
    tags: list[str]
    spawn_count: int
    created_at: Time
    builds: list[Build]
    """The newest build comes first. A list of templates gives only that one."""


async def _describe_template(engine: Engine, key: ApiKey, template: domain.Template, max_builds: int) -> Template:
    tagged_builds = await engine.templates.tagged(template)
    newest_builds = await engine.templates.builds(template.id, Page(max_builds))
    newest_builds = [await engine.builds.with_failed_instruction(build) for build in newest_builds]
    if key.is_viewer:
        newest_builds = [withholding.build_for_viewer(build) for build in newest_builds]
    return Template(
        id=template.id,
        name=template.name,
        public=template.is_public,
        tags=[tagged.tag for tagged in tagged_builds],
        spawn_count=template.spawn_count,
        created_at=template.created_at,
        builds=[Build.from_domain(build, tagged_builds) for build in newest_builds],
    )


class TemplateFilter(PageQuery):
    """Selects one page of templates."""

    kind: Literal["template", "snapshot"] | None = None
    """`snapshot` lists those that hold only snapshots, and `template` the others."""


class TemplatePage(Reply):
    """Lists one page of the team's templates, and the names of the built-in ones."""

    built_in: list[str]
    templates: list[Template]
    next: str | None


@router.get("/v1/templates")
async def list_templates(
    query: Annotated[TemplateFilter, Query()], engine: EngineDep, caller: CallerDep, key: KeyDep
) -> TemplatePage:
    """List the team's templates and snapshots, newest first."""
    snapshots = None if query.kind is None else query.kind == "snapshot"
    # The extra template shows whether another page follows.
    templates = await engine.templates.of_team(
        caller.team_id, Page(query.limit + 1, query.position(TEMPLATE_ID)), key.scope, snapshots=snapshots
    )
    page = templates[: query.limit]
    return TemplatePage(
        built_in=[name for name, source in BUILT_IN.items() if key.scope.includes_template(source.template_id)],
        templates=[await _describe_template(engine, key, template, max_builds=1) for template in page],
        next=paging.make_token(page[-1].created_at, page[-1].id) if len(templates) > len(page) else None,
    )


@router.get("/v1/templates/{template}")
async def get_template(reference: TemplateReference, engine: EngineDep, caller: CallerDep, key: KeyDep) -> Template:
    """Show a template, by its name or id."""
    template = await engine.templates.get(caller.team_id, reference)
    return await _describe_template(engine, key, template, _MAX_SHOWN_BUILDS)


@router.delete("/v1/templates/{template}", status_code=204)
async def delete_template(reference: TemplateReference, engine: EngineDep, caller: CallerDep) -> None:
    """Delete a template with all of its tags. Sandboxes that were made from it keep running."""
    template = await engine.templates.get(caller.team_id, reference)
    _, has_tag, tag = reference.partition(":")
    if has_tag:
        all_tags = [tagged.tag for tagged in await engine.templates.tagged(template)]
        if all_tags != [tag]:
            raise InvalidError("This deletes a template with all of its tags, so name it without one")
    await engine.builds.delete_template(template)
