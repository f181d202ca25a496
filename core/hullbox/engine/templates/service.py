"""Resolves the names of templates, and manages their tags."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from hullbox.domain.errors import InvalidError, NotFoundError, TagNotFoundError
from hullbox.domain.ids import UUID
from hullbox.domain.templates.template import (
    BUILD_RETENTION,
    DEFAULT_TAG,
    MAX_RETAINED_BUILDS,
    Build,
    BuildStatus,
    Page,
    SandboxSource,
    TaggedBuild,
    Template,
    TemplateReference,
)
from hullbox.engine.actions.notes import note
from hullbox.engine.snapshots.service import SnapshotService
from hullbox.engine.templates.built_in import BASE, BUILT_IN
from hullbox.store.teams import TeamStore
from hullbox.store.templates import MAX_UNFINISHED, TemplateStore

_MAX_TAGS_AT_ONCE = 100


class TemplateService:
    """Finds templates and manages their tags, for the front ends and the other services."""

    def __init__(self, store: TemplateStore, teams: TeamStore, snapshots: SnapshotService) -> None:
        self._store = store
        self._teams = teams
        self._snapshots = snapshots
        self.with_builds = store.with_builds
        self.of_team = store.of_team
        self.builds = store.builds
        self.count_builds = store.count_builds
        self.tagged = store.tagged

    async def resolve(self, team_id: str, text: str) -> SandboxSource:
        """Find what a sandbox starts from. Of the built-in names, only `base` cannot be a team's own.

        `text` is a template's name or id, with an optional `team/` and an optional `:tag` or `:build id`.
        """
        with suppress(InvalidError):
            reference = TemplateReference.parse(text, allow_build_id=True)
            tag = reference.tag or DEFAULT_TAG
            built_in = BUILT_IN.get(reference.name) if reference.team is None and tag == DEFAULT_TAG else None
            if built_in is BASE:
                return BASE
            if template := await self._store.get(team_id, reference, or_public=True):
                try:
                    return source_of(await self._usable_build(team_id, template, tag))
                except TagNotFoundError:
                    if not built_in:
                        raise
            if built_in:
                return built_in
        raise NotFoundError(
            f"Template {text[:300]!r} was not found. This server has {', '.join(BUILT_IN)} and your team's own."
        )

    async def get(self, team_id: str, text: str, *, or_public: bool = False) -> Template:
        """Find a template by its name or its id. A tag in `text` is ignored."""
        with suppress(InvalidError):
            if template := await self._store.get(team_id, TemplateReference.parse(text), or_public=or_public):
                note("template", id=template.id, name=template.name)
                return template
        if text.strip().lower().partition(":")[0] in BUILT_IN:
            raise InvalidError(
                f"The template {text.strip()} is built in, so it has no builds, and cannot be changed or deleted"
            )
        raise NotFoundError(f"Template {text[:300]!r} was not found")

    async def id_of(self, team_id: str, text: str) -> str:
        """Return the id of a template that the team may use, which may be a built-in one or have no build yet."""
        if ":" in text:
            raise InvalidError(f"Name the template {text[:300]!r} without a tag")
        with suppress(InvalidError, NotFoundError):
            return (await self.get(team_id, text, or_public=True)).id
        return (await self.resolve(team_id, text)).template_id

    async def running_builds(self, template: Template) -> list[Build]:
        """List the builds that have been started and have not ended, newest first."""
        return await self._store.builds(template.id, Page(MAX_UNFINISHED), [BuildStatus.BUILDING])

    async def check_new_name(self, team_id: str, text: str) -> TemplateReference:
        """Parse the name of a new template or snapshot, and check that the team may use it."""
        reference = TemplateReference.parse(text)
        if reference.name == BASE.name:
            raise InvalidError(f"The name {BASE.name} is the built-in template's")
        if reference.team not in (None, await self._teams.name_of(team_id)):
            raise InvalidError(f"{reference.team!r} is not the name of your team")
        return reference

    async def publish(self, template: Template, is_public: bool) -> None:
        await self._store.publish(template.id, is_public)

    async def assign_tags(self, team_id: str, target: str, tags: Sequence[str]) -> tuple[Build, tuple[str, ...]]:
        """Point the tags at the build that `target` names by a tag or by its id."""
        wanted = checked_tags(tags)
        template = await self.get(team_id, target.partition(":")[0])
        tag_or_id = TemplateReference.parse(target, allow_build_id=True).tag or DEFAULT_TAG
        tagged = await self._usable_build(team_id, template, tag_or_id)
        await self._store.tag(tagged.build, wanted)
        self._snapshots.collect_soon()
        return tagged.build, wanted

    async def remove_tags(self, team_id: str, text: str, tags: Sequence[str]) -> None:
        """Remove tags. A snapshot is deleted with its last tag, and any other build stays usable by id for a while."""
        tags = checked_tags(tags)
        if DEFAULT_TAG in tags:
            raise InvalidError(f"The tag {DEFAULT_TAG} cannot be removed. Delete the template, or move the tag.")
        template = await self.get(team_id, text)
        await self._store.untag(template.id, tags)
        self._snapshots.collect_soon()

    async def _usable_build(self, team_id: str, template: Template, tag_or_id: str) -> TaggedBuild:
        name = template.name or template.id
        if not UUID.fullmatch(tag_or_id):
            if matches := await self._store.tagged(template, tag_or_id):
                return matches[0]
            raise TagNotFoundError(name, tag_or_id, f"it has no finished build tagged {tag_or_id}")

        build = await self._store.build(template.id, tag_or_id)
        if matches := await self._store.tagged(template, build_id=tag_or_id):
            return matches[0]
        # A public template's earlier builds may hold what its owner has removed since.
        if build is None or template.team_id != team_id:
            raise TagNotFoundError(name, tag_or_id, "it has no build with that id")
        if build.disk_id is None:
            raise TagNotFoundError(name, build.id, _why_unusable(build))
        await self._store.renew_retention(build.id)
        return TaggedBuild(template, replace(build, retained_since=datetime.now(UTC)), build.id, build.created_at)


def _why_unusable(build: Build) -> str:
    if build.status == BuildStatus.FAILED:
        return "that build has failed"
    if build.status != BuildStatus.READY:
        return "that build has not finished yet"
    if build.is_snapshot:
        return "that snapshot was deleted when it lost its last tag"
    return (
        f"that build has no tag, and its disk has been deleted. A template keeps up to {MAX_RETAINED_BUILDS} builds "
        f"without a tag, each until it has gone unused for {BUILD_RETENTION.days} days or is pruned. Build it again."
    )


def source_of(tagged: TaggedBuild) -> SandboxSource:
    """Return what a sandbox of this build starts from."""
    build = tagged.build
    return SandboxSource(
        template_id=build.template_id,
        name=tagged.template.name or "",
        machine=build.machine,
        context=build.context,
        startup=build.startup,
        snapshot_id=build.memory_id or build.disk_id,
        disk_mib=build.disk_mib,
        source_id=build.source_id,
        tagged=tagged,
        size_range=build.size_range,
        must_boot=build.memory_id is None,
        template_build_id=build.id,
    )


def checked_tags(tags: Sequence[str]) -> tuple[str, ...]:
    """Return the tags in lower case and without repeats, or raise if one is not valid."""
    if not 0 < len(tags) <= _MAX_TAGS_AT_ONCE:
        raise InvalidError(f"tags: give from 1 to {_MAX_TAGS_AT_ONCE} tags")
    try:
        return tuple(dict.fromkeys(TemplateReference.parse(f"a:{tag.strip()}").tag or "" for tag in tags))
    except InvalidError:
        rule = "A tag has 1 to 128 letters, digits, dots, dashes and underscores, and is no UUID"
        raise InvalidError(f"tags: one is not valid. {rule}") from None
