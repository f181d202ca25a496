"""Stores the records of templates, with their builds, their tags and the sizes of their pools."""

from collections.abc import Collection
from dataclasses import asdict, replace
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, delete, func, union, update
from sqlmodel import and_, col, or_, select
from sqlmodel.sql.expression import Select

from hullbox.domain.access.rights import WHOLE_TEAM, SandboxScope
from hullbox.domain.errors import NotFoundError, TooManyBuildsError
from hullbox.domain.templates.template import Build, BuildStatus, Page, TaggedBuild, Template, TemplateReference
from hullbox.store.database import Database
from hullbox.store.mapping.templates import build_from_row, template_from_row
from hullbox.store.metering.resources import stop_builds
from hullbox.store.queries import SelectT, count_rows, paginate
from hullbox.store.rules import builds as build_rules
from hullbox.store.rules import retention, scopes
from hullbox.store.tables import (
    BuildRow,
    CheckpointRow,
    LayerRow,
    PoolRow,
    SizeSnapshotRow,
    TagRow,
    TeamRow,
    TemplateRow,
)

MAX_UNFINISHED = 200
"""A team may have this many builds that are waiting or running."""
_EVERYTHING = Page(limit=2**31 - 1)
_TEMPLATES_WITH_TEAM_NAMES = select(TemplateRow, TeamRow.name).join(TeamRow)


class TemplateStore:
    """Reads and writes templates, builds and tags. A user's snapshot is a build here, with `is_snapshot` set."""

    def __init__(self, database: Database) -> None:
        self._database = database

    # Templates

    async def get(self, team_id: str, reference: TemplateReference, *, or_public: bool = False) -> Template | None:
        """Find the team's template by its id or its name. The reference's tag is ignored.

        With `or_public`, another team's public template is found too, by its id or as `team/name`. The team's own
        template is preferred, and after that a match by id.
        """
        of_team = col(TemplateRow.team_id) == team_id
        by_id = col(TemplateRow.id) == reference.name
        by_name = col(TemplateRow.name) == reference.name
        is_allowed = or_(of_team, col(TemplateRow.is_public)) if or_public else of_team
        if reference.team:
            matches = and_(or_(by_id, by_name), TeamRow.name == reference.team)
        else:
            matches = or_(by_id, and_(by_name, of_team))
        statement = _TEMPLATES_WITH_TEAM_NAMES.where(is_allowed, matches).order_by(of_team.desc(), by_id.desc())
        templates = await self._fetch_templates(statement)
        return templates[0] if templates else None

    async def by_id(self, template_id: str) -> Template | None:
        """Return a template, whichever team owns it."""
        templates = await self._fetch_templates(_TEMPLATES_WITH_TEAM_NAMES.where(TemplateRow.id == template_id))
        return templates[0] if templates else None

    async def of_team(
        self, team_id: str, page: Page, scope: SandboxScope = WHOLE_TEAM, *, snapshots: bool | None = None
    ) -> list[Template]:
        """List all of the team's templates, or with `snapshots` either those that hold only snapshots or the others."""
        statement = _TEMPLATES_WITH_TEAM_NAMES.where(TemplateRow.team_id == team_id, *scopes.template_within(scope))
        if snapshots is not None:
            builds = select(BuildRow.id).where(BuildRow.template_id == TemplateRow.id)
            has_only_snapshots = builds.exists() & ~builds.where(~col(BuildRow.is_snapshot)).exists()
            statement = statement.where(has_only_snapshots if snapshots else ~has_only_snapshots)
        return await self._fetch_templates(_newest_first(statement, TemplateRow, page))

    async def with_builds(self, team_id: str, page: Page, scope: SandboxScope = WHOLE_TEAM) -> list[Template]:
        """List the team's templates that have a build from a recipe, and not only snapshots."""
        has_builds = col(TemplateRow.id).in_(select(BuildRow.template_id).where(~col(BuildRow.is_snapshot)))
        statement = _TEMPLATES_WITH_TEAM_NAMES.where(
            TemplateRow.team_id == team_id, has_builds, *scopes.template_within(scope)
        )
        return await self._fetch_templates(_newest_first(statement, TemplateRow, page))

    async def publish(self, template_id: str, is_public: bool) -> None:
        """Set whether other teams may use the template."""
        async with self._database.writing() as session:
            await build_rules.update_template(session, template_id, is_public=is_public)

    async def remove(self, template_id: str) -> None:
        """Delete a template with its builds, tags, layers and pool sizes."""
        async with self._database.writing() as session:
            await (await session.connection()).run_sync(stop_builds, col(BuildRow.template_id) == template_id)
            await session.exec(delete(TemplateRow).where(col(TemplateRow.id) == template_id))
            await session.exec(delete(PoolRow).where(col(PoolRow.template_id) == template_id))

    # Pools

    async def pool_sizes(self) -> dict[tuple[str, str], int]:
        """Return the pool sizes that admins have set, by template id and tag."""
        async with self._database.reading() as session:
            return {(row.template_id, row.tag): row.size for row in await session.exec(select(PoolRow))}

    async def set_pool_size(self, template_id: str, tag: str, size: int | None) -> None:
        """Fix the size of a pool, or with None leave it to the engine again."""
        async with self._database.writing() as session:
            await session.exec(delete(PoolRow).where(col(PoolRow.template_id) == template_id, col(PoolRow.tag) == tag))
            if size is not None:
                session.add(PoolRow(template_id=template_id, tag=tag, size=size))

    # Builds

    async def add_build(self, team_id: str, name: str | None, build: Build) -> tuple[Template, Build]:
        """Add a build to the team's template of that name or id, or to a new one. Return both as they were saved.

        If the build has a `template_id`, the template must have that id, or gets it. A ready build takes its tags.
        """
        async with self._database.writing() as session:
            template_row = await build_rules.find_or_add_template(session, team_id, name, build)
            if not build.is_snapshot:
                team_builds = select(BuildRow.id).join(TemplateRow).where(TemplateRow.team_id == team_id)
                if await count_rows(session, team_builds.where(retention.IS_UNFINISHED)) >= MAX_UNFINISHED:
                    raise TooManyBuildsError(f"A team may have {MAX_UNFINISHED} builds that are not finished")
            build = replace(build, template_id=template_row.id)
            session.add(BuildRow(**asdict(build)))
            await session.flush()
            if build.status == BuildStatus.READY:
                await build_rules.assign_tags(session, build, build.wanted_tags)
            team = await session.get_one(TeamRow, team_id)
            return template_from_row(template_row, team.name), build

    async def start_build(self, team_id: str, build: Build) -> tuple[Build, list[str]]:
        """Mark a waiting build as running, within its team's quota. The build must have its `recipe_digest`.

        It follows an identical build if one is running. Return it as saved, and the ids of the builds that it
        replaces, which the caller has to cancel. Those are the other running builds that want one of its tags.
        """
        async with self._database.writing() as session:
            return await build_rules.start(session, team_id, build)

    async def save_build_if_status(self, build: Build, *before: BuildStatus) -> bool:
        """Save a build if its stored status is one of `before`, and say whether it was. A ready one takes its tags."""
        async with self._database.writing() as session:
            return await build_rules.save_if_status(session, build, before)

    async def copy_followed_result(self, follower: Build) -> bool:
        """Make a running build ready with the disk and memory of the build that it follows, and say whether it was.

        That fails if the other build has no disk, or if this one is no longer running.
        """
        async with self._database.writing() as session:
            original = await session.get(BuildRow, follower.follows_id)
            if original is None or original.disk_id is None:
                return False
            ready_build = replace(
                build_from_row(original),
                id=follower.id,
                created_at=follower.created_at,
                finished_at=datetime.now(UTC),
                follows_id=follower.follows_id,
            )
            return await build_rules.save_if_status(session, ready_build, [BuildStatus.BUILDING])

    async def replace_memory(self, build: Build) -> None:
        """Record that a build's memory has been saved again, unless the build has been released meanwhile."""
        row = update(BuildRow).where(col(BuildRow.id) == build.id, col(BuildRow.disk_id).is_not(None))
        async with self._database.writing() as session:
            await session.exec(row.values(memory_id=build.memory_id, lineage=build.lineage, source_id=build.source_id))

    async def renew_retention(self, build_id: str) -> None:
        """Let a build that has no tag begin its retention again."""
        row = update(BuildRow).where(col(BuildRow.id) == build_id, retention.IS_RETAINED)
        async with self._database.writing() as session:
            await session.exec(row.values(retained_since=datetime.now(UTC)))

    async def release_builds(self, *, unused_since: datetime) -> None:
        """End the retention of the builds that have had no tag and no use since then."""
        async with self._database.writing() as session:
            await retention.release(session, col(BuildRow.retained_since) < unused_since)

    async def build(self, template_id: str, build_id: str) -> Build | None:
        """Return a build, if it belongs to this template."""
        of_template = col(BuildRow.template_id) == template_id
        builds = await self._fetch_builds(Page(limit=1), of_template, col(BuildRow.id) == build_id)
        return builds[0] if builds else None

    async def builds(
        self, template_id: str, page: Page, statuses: Collection[BuildStatus] = (), tags: Collection[str] = ()
    ) -> list[Build]:
        """List a template's builds. `statuses` and `tags` narrow the list, unless they are empty."""
        conditions = [col(BuildRow.template_id) == template_id]
        if statuses:
            conditions.append(col(BuildRow.status).in_(statuses))
        if tags:
            conditions.append(col(BuildRow.id).in_(select(TagRow.build_id).where(col(TagRow.tag).in_(tags))))
        return await self._fetch_builds(page, *conditions)

    async def count_builds(self, template_id: str) -> int:
        async with self._database.reading() as session:
            return await count_rows(session, select(BuildRow.id).where(BuildRow.template_id == template_id))

    async def unfinished(self) -> list[Build]:
        """List the builds of all teams that are waiting or running."""
        return await self._fetch_builds(_EVERYTHING, retention.IS_UNFINISHED)

    # Tags

    async def tagged(
        self, template: Template, tag: str | None = None, *, build_id: str | None = None
    ) -> list[TaggedBuild]:
        """List the template's tags, newest first. `tag` and `build_id` narrow the list."""
        statement = select(BuildRow, TagRow).join(TagRow).where(TagRow.template_id == template.id)
        if tag:
            statement = statement.where(TagRow.tag == tag)
        if build_id:
            statement = statement.where(TagRow.build_id == build_id)
        async with self._database.reading() as session:
            rows = await session.exec(statement.order_by(col(TagRow.created_at).desc(), col(TagRow.tag)))
            return [
                TaggedBuild(template, build_from_row(build_row), tag_row.tag, tag_row.created_at)
                for build_row, tag_row in rows
            ]

    async def tag(self, build: Build, tags: Collection[str]) -> None:
        """Point the tags at a build, which must still have its disk."""
        async with self._database.writing() as session:
            row = await session.get(BuildRow, build.id)
            if row is None or row.disk_id is None:
                raise NotFoundError("That build has just been replaced or deleted")
            await build_rules.assign_tags(session, build, tags)

    async def untag(self, template_id: str, tags: Collection[str]) -> None:
        """Remove the tags. A build that is left without any begins its retention."""
        async with self._database.writing() as session:
            await session.exec(delete(TagRow).where(col(TagRow.template_id) == template_id, col(TagRow.tag).in_(tags)))
            await retention.review(session, template_id)
            await build_rules.update_template(session, template_id)

    # Snapshots

    async def snapshots(
        self, team_id: str, page: Page, source_id: str | None, template_id: str | None, tag: str | None
    ) -> list[TaggedBuild]:
        """List the snapshots that the team has taken, each once, under its alphabetically first tag.

        `source_id`, `template_id` and `tag` narrow the list, unless they are None.
        """
        statement = (
            select(TemplateRow, TeamRow.name, BuildRow, func.min(TagRow.tag))
            .select_from(BuildRow)
            .join(TemplateRow, col(TemplateRow.id) == BuildRow.template_id)
            .join(TeamRow)
            .join(TagRow, col(TagRow.build_id) == BuildRow.id)
            .where(TemplateRow.team_id == team_id, col(BuildRow.is_snapshot))
            .group_by(BuildRow.id, TemplateRow.id, TeamRow.name)
        )
        if source_id:
            statement = statement.where(BuildRow.source_id == source_id)
        if template_id:
            statement = statement.where(TemplateRow.id == template_id)
        if tag:
            statement = statement.where(TagRow.tag == tag)
        async with self._database.reading() as session:
            rows = await session.exec(_newest_first(statement, BuildRow, page))
            return [
                TaggedBuild(
                    template=template_from_row(template_row, team_name),
                    build=build_from_row(build_row),
                    tag=first_tag,
                    tagged_at=build_row.created_at,
                )
                for template_row, team_name, build_row, first_tag in rows
            ]

    async def referenced_snapshot_ids(self, *, without_template: str = "") -> set[str]:
        """Return the ids of the snapshots that records need, apart from those of one template if it is given."""
        snapshot_ids = union(
            select(BuildRow.disk_id).where(BuildRow.template_id != without_template),
            select(BuildRow.memory_id).where(BuildRow.template_id != without_template),
            select(LayerRow.saved_id).where(LayerRow.template_id != without_template),
            select(SizeSnapshotRow.saved_id).join(BuildRow).where(BuildRow.template_id != without_template),
            select(CheckpointRow.snapshot_id),
        ).subquery()
        async with self._database.reading() as session:
            return {snapshot_id for snapshot_id in await session.exec(select(snapshot_ids.c[0])) if snapshot_id}

    async def exclusive_snapshot_ids(self, template_id: str) -> set[str]:
        """Return the ids of the snapshots that this template needs and no other does."""
        needed_by_any = await self.referenced_snapshot_ids()
        needed_by_others = await self.referenced_snapshot_ids(without_template=template_id)
        return needed_by_any - needed_by_others

    async def _fetch_templates(self, statement: Select[TemplateRow, str]) -> list[Template]:
        async with self._database.reading() as session:
            return [template_from_row(row, team_name) for row, team_name in await session.exec(statement)]

    async def _fetch_builds(self, page: Page, *conditions: ColumnElement[bool]) -> list[Build]:
        statement = _newest_first(select(BuildRow).where(*conditions), BuildRow, page)
        async with self._database.reading() as session:
            return [build_from_row(row) for row in await session.exec(statement)]


def _newest_first(statement: SelectT, table: type[TemplateRow | BuildRow], page: Page) -> SelectT:
    return paginate(statement, col(table.created_at), col(table.id), after=page.after, limit=page.limit)
