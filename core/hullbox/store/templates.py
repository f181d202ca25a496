"""Templates' records, with their builds and tags."""

import secrets
from collections.abc import Collection
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, delete, func, literal, tuple_, union, update
from sqlmodel import col, or_, select
from sqlmodel.ext.asyncio.session import AsyncSession

from hullbox.domain.errors import ConflictError, InvalidError, NotFoundError, TooManyBuildsError
from hullbox.domain.team import Usage, sandbox_usage
from hullbox.domain.template import Build, BuildStatus, Page, TaggedBuild, Template, TemplateReference
from hullbox.store.database import Database
from hullbox.store.rules import quotas, retention
from hullbox.store.tables import BuildRow, LayerRow, PoolRow, TagRow, TeamRow, TemplateRow, UtcTime

MAX_TEMPLATES, MAX_TAGS, MAX_UNFINISHED = 100_000, 10_000, 200
_BUILD = TypeAdapter(Build)


class TemplateStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, team_id: str, reference: TemplateReference, *, or_public: bool = False) -> Template | None:
        """By its id, or else its name. The tag is not looked at."""
        own = col(TemplateRow.team_id) == team_id
        by_id, by_name = col(TemplateRow.id) == reference.name, col(TemplateRow.name) == reference.name
        statement = (
            select(TemplateRow, TeamRow.name)
            .join(TeamRow)
            .where(or_(own, col(TemplateRow.is_public)) if or_public else own)
            .where(or_(by_id, by_name) & (TeamRow.name == reference.team) if reference.team else by_id | by_name & own)
            .order_by(own.desc(), by_id.desc())
        )
        async with self._database.reading() as session:
            return next((_template(*row) for row in await session.exec(statement)), None)

    async def by_id(self, template_id: str) -> Template | None:
        statement = select(TemplateRow, TeamRow.name).join(TeamRow).where(TemplateRow.id == template_id)
        async with self._database.reading() as session:
            return next((_template(*row) for row in await session.exec(statement)), None)

    async def built(self, team_id: str, page: Page) -> list[Template]:
        """Those that are more than snapshots."""
        has_builds = col(TemplateRow.id).in_(select(BuildRow.template_id).where(~col(BuildRow.is_snapshot)))
        statement = select(TemplateRow, TeamRow.name).join(TeamRow).where(TemplateRow.team_id == team_id, has_builds)
        async with self._database.reading() as session:
            return [_template(*row) for row in await session.exec(_paged(statement, TemplateRow, page))]

    async def of_team(self, team_id: str, page: Page) -> list[Template]:
        statement = select(TemplateRow, TeamRow.name).join(TeamRow).where(TemplateRow.team_id == team_id)
        async with self._database.reading() as session:
            return [_template(*row) for row in await session.exec(_paged(statement, TemplateRow, page))]

    async def pool_sizes(self) -> dict[tuple[str, str], int]:
        async with self._database.reading() as session:
            return {(row.template_id, row.tag): row.size for row in await session.exec(select(PoolRow))}

    async def set_pool_size(self, template_id: str, tag: str, size: int | None) -> None:
        async with self._database.writing() as session:
            await session.exec(delete(PoolRow).where(col(PoolRow.template_id) == template_id, col(PoolRow.tag) == tag))
            if size is not None:
                session.add(PoolRow(template_id=template_id, tag=tag, size=size))

    async def publish(self, template_id: str, is_public: bool) -> None:
        async with self._database.writing() as session:
            await _touch(session, template_id, is_public=is_public)

    async def remove(self, template_id: str) -> None:
        async with self._database.writing() as session:
            await session.exec(delete(TemplateRow).where(col(TemplateRow.id) == template_id))
            await session.exec(delete(PoolRow).where(col(PoolRow.template_id) == template_id))

    async def add_build(self, team_id: str, name: str | None, build: Build) -> tuple[Template, Build]:
        """To the team's template of that name or id, or to a new one. A ready build takes its tags.

        If the build names a template id, the template has or gets that.
        """
        async with self._database.writing() as session:
            own = col(TemplateRow.team_id) == team_id
            named = select(TemplateRow).where(own, or_(TemplateRow.name == name, TemplateRow.id == name))
            row = (await session.exec(named)).first() if name else None
            if build.template_id and (row.id if row else None) != build.template_id:
                if row:
                    raise ConflictError(f"The template {name} has the id {row.id}. Delete it, to give it another.")
                if await session.get(TemplateRow, build.template_id):
                    raise ConflictError(f"The id {build.template_id} belongs to a template of another name or team")
            if row is None:
                await quotas.admit_in(session, team_id, Usage(templates=1))
                if await _count(session, select(TemplateRow.id).where(own)) >= MAX_TEMPLATES:
                    raise InvalidError(f"A team may have {MAX_TEMPLATES} templates and snapshots. Delete some.")
                new_id, key, now = build.template_id or secrets.token_hex(10), secrets.token_hex(32), build.created_at
                row = TemplateRow(id=new_id, team_id=team_id, name=name, upload_key=key, created_at=now, updated_at=now)
                session.add(row)
                await session.flush()
            unfinished = select(BuildRow.id).join(TemplateRow).where(own, retention.UNFINISHED)
            if not build.is_snapshot and await _count(session, unfinished) >= MAX_UNFINISHED:
                raise TooManyBuildsError(f"A team may have {MAX_UNFINISHED} builds that are not finished")
            session.add(BuildRow(**asdict(build := replace(build, template_id=row.id))))
            await session.flush()
            if build.status == BuildStatus.READY:
                await _tag(session, build, build.wanted_tags)
            return _template(row, (await session.get_one(TeamRow, team_id)).name), build

    async def start_build(self, team_id: str, build: Build) -> tuple[Build, list[str]]:
        """Mark a waiting build as running, within its team's quota. The build must have its `recipe_digest`.

        It follows an identical build if one is running. Returns it as saved, and the ids of the builds that it
        replaces, which the caller has to cancel. Those are the other running builds that want one of its tags.
        """
        async with self._database.writing() as session:
            row = await session.get(BuildRow, build.id)
            if row is None or row.status != BuildStatus.WAITING:
                raise InvalidError(f"Build {build.id} has been started already")
            running = select(BuildRow).where(
                BuildRow.template_id == build.template_id, BuildRow.status == BuildStatus.BUILDING
            )
            replaced = []
            for other in await session.exec(running):
                if other.recipe_digest == build.recipe_digest:
                    if other.follows_id is None:
                        build = replace(build, follows_id=other.id)
                elif set(other.wanted_tags) & set(build.wanted_tags):
                    replaced.append(other.id)
                    other.recipe_digest = None  # It is about to fail, so no later build may follow it.
            if build.follows_id is None:
                await quotas.admit_in(session, team_id, sandbox_usage(build.machine.size, is_new=False), replaced)
            build = replace(build, status=BuildStatus.BUILDING)
            row.sqlmodel_update(asdict(build))
            return build, replaced

    async def share_result(self, follower: Build) -> bool:
        """Make a build ready with the disk and memory of the build that it follows, unless those are gone."""
        async with self._database.writing() as session:
            original = await session.get(BuildRow, follower.follows_id)
            if original is None or original.disk_id is None:
                return False
            own = {"id": follower.id, "created_at": follower.created_at, "follows_id": follower.follows_id}
            ready = _BUILD.validate_python(original.model_dump() | own | {"finished_at": datetime.now(UTC)})
            return await _advance(session, ready, [BuildStatus.BUILDING])

    async def advance(self, build: Build, *before: BuildStatus) -> bool:
        """Save it, unless it is gone or has another status. One that becomes ready takes its tags."""
        async with self._database.writing() as session:
            return await _advance(session, build, before)

    async def renew_retention(self, build_id: str) -> None:
        """Let a build that has no tag begin its retention again."""
        retained = update(BuildRow).where(col(BuildRow.id) == build_id, retention.RETAINED)
        async with self._database.writing() as session:
            await session.exec(retained.values(retained_since=datetime.now(UTC)))

    async def release_builds(self, *, unused_since: datetime) -> None:
        """End the retention of the builds that have had no tag and no use since then."""
        async with self._database.writing() as session:
            await retention.release(session, col(BuildRow.retained_since) < unused_since)

    async def replace_memory(self, build: Build) -> None:
        held = update(BuildRow).where(col(BuildRow.id) == build.id, col(BuildRow.disk_id).is_not(None))
        async with self._database.writing() as session:
            await session.exec(held.values(memory_id=build.memory_id, lineage=build.lineage, source_id=build.source_id))

    async def build(self, template_id: str, build_id: str) -> Build | None:
        return next(
            iter(await self._builds(Page(1), BuildRow.template_id == template_id, BuildRow.id == build_id)), None
        )

    async def builds(
        self, template_id: str, page: Page, statuses: Collection[BuildStatus] = (), tags: Collection[str] = ()
    ) -> list[Build]:
        conditions = [col(BuildRow.status).in_(statuses)] if statuses else []
        if tags:
            conditions.append(col(BuildRow.id).in_(select(TagRow.build_id).where(col(TagRow.tag).in_(tags))))
        return await self._builds(page, BuildRow.template_id == template_id, *conditions)

    async def count_builds(self, template_id: str) -> int:
        async with self._database.reading() as session:
            return await _count(session, select(BuildRow.id).where(BuildRow.template_id == template_id))

    async def unfinished(self) -> list[Build]:
        return await self._builds(Page(2**31 - 1), retention.UNFINISHED)

    async def tagged(
        self, template: Template, tag: str | None = None, *, build_id: str | None = None
    ) -> list[TaggedBuild]:
        """List the template's tags, newest first. `tag` and `build_id` narrow the list."""
        statement = select(BuildRow, TagRow).join(TagRow).where(TagRow.template_id == template.id)
        statement = statement.where(TagRow.tag == tag) if tag else statement
        statement = statement.where(TagRow.build_id == build_id) if build_id else statement
        async with self._database.reading() as session:
            rows = await session.exec(statement.order_by(col(TagRow.created_at).desc(), col(TagRow.tag)))
            return [TaggedBuild(template, _build(build), row.tag, row.created_at) for build, row in rows]

    async def snapshots(
        self, team_id: str, page: Page, source_id: str | None, template_id: str | None, tag: str | None
    ) -> list[TaggedBuild]:
        """Each once, under its first tag."""
        conditions: list[Any] = [TemplateRow.team_id == team_id, col(BuildRow.is_snapshot)]
        for column, wanted in ((BuildRow.source_id, source_id), (TemplateRow.id, template_id), (TagRow.tag, tag)):
            conditions += [column == wanted] if wanted else []
        statement = (
            select(TemplateRow, TeamRow.name, BuildRow, func.min(TagRow.tag))
            .select_from(BuildRow)
            .join(TemplateRow, col(TemplateRow.id) == BuildRow.template_id)
            .join(TeamRow)
            .join(TagRow, col(TagRow.build_id) == BuildRow.id)
            .where(*conditions)
            .group_by(BuildRow.id, TemplateRow.id, TeamRow.name)
        )
        async with self._database.reading() as session:
            rows = await session.exec(_paged(statement, BuildRow, page))
            return [TaggedBuild(_template(one, team), _build(row), tag, row.created_at) for one, team, row, tag in rows]

    async def tag(self, build: Build, tags: Collection[str]) -> None:
        async with self._database.writing() as session:
            if (row := await session.get(BuildRow, build.id)) is None or row.disk_id is None:
                raise NotFoundError("That build has just been replaced or deleted")
            await _tag(session, build, tags)

    async def untag(self, template_id: str, tags: Collection[str]) -> None:
        async with self._database.writing() as session:
            await session.exec(delete(TagRow).where(col(TagRow.template_id) == template_id, col(TagRow.tag).in_(tags)))
            await retention.review(session, template_id)
            await _touch(session, template_id)

    async def saved_ids(self, *, without_template: str = "") -> set[str]:
        """Of the saved VMs that builds and layers need."""
        parts = [
            select(column).where(owner != without_template)
            for column, owner in (
                (BuildRow.disk_id, BuildRow.template_id),
                (BuildRow.memory_id, BuildRow.template_id),
                (LayerRow.saved_id, LayerRow.template_id),
            )
        ]
        async with self._database.reading() as session:
            return set(filter(None, await session.exec(select(union(*parts).subquery().c[0]))))

    async def saved_ids_only_of(self, template_id: str) -> set[str]:
        return await self.saved_ids() - await self.saved_ids(without_template=template_id)

    async def _builds(self, page: Page, *conditions: ColumnElement[bool] | bool) -> list[Build]:
        async with self._database.reading() as session:
            return list(map(_build, await session.exec(_paged(select(BuildRow).where(*conditions), BuildRow, page))))


async def _advance(session: AsyncSession, build: Build, before: Collection[BuildStatus]) -> bool:
    current = update(BuildRow).where(col(BuildRow.id) == build.id, col(BuildRow.status).in_(before))
    if not (await session.exec(current.values(**asdict(build)))).rowcount:
        return False
    await _tag(session, build, build.wanted_tags if build.status == BuildStatus.READY else ())
    return True


async def _tag(session: AsyncSession, build: Build, tags: Collection[str]) -> None:
    for tag in tags:
        await session.merge(
            TagRow(template_id=build.template_id, tag=tag, build_id=build.id, created_at=datetime.now(UTC))
        )
    if await _count(session, select(TagRow.tag).where(TagRow.template_id == build.template_id)) > MAX_TAGS:
        raise InvalidError(f"A template may have {MAX_TAGS} tags. Remove some.")
    await retention.review(session, build.template_id)
    await _touch(session, build.template_id)


async def _touch(session: AsyncSession, template_id: str, **values: object) -> None:
    one = update(TemplateRow).where(col(TemplateRow.id) == template_id)
    await session.exec(one.values(updated_at=datetime.now(UTC), **values))


async def _count(session: AsyncSession, statement: Any) -> int:
    return (await session.exec(select(func.count()).select_from(statement.subquery()))).one()


def _paged(statement: Any, table: type[TemplateRow | BuildRow], page: Page) -> Any:
    order = (col(table.created_at), col(table.id))
    if page.after:
        statement = statement.where(tuple_(*order) < tuple_(literal(page.after[0], UtcTime), literal(page.after[1])))
    return statement.order_by(*(column.desc() for column in order)).limit(page.limit)


def _template(row: TemplateRow, team_name: str) -> Template:
    return Template(team_name=team_name, **row.model_dump())


def _build(row: BuildRow) -> Build:
    return _BUILD.validate_python(row.model_dump())
