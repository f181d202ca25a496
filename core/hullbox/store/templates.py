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

from hullbox.domain.errors import ConflictError, InvalidError, NotFoundError
from hullbox.domain.team import Usage
from hullbox.domain.template import Build, BuildStatus, Context, Page, Reference, Tagged, Template
from hullbox.store import quotas
from hullbox.store.database import Database
from hullbox.store.tables import BuildRow, LayerRow, PoolRow, TagRow, TeamRow, TemplateRow, UtcTime

MAX_TEMPLATES, MAX_TAGS, MAX_UNFINISHED = 100_000, 10_000, 200
_KEPT_UNTAGGED = 100
_BUILD = TypeAdapter(Build)
_UNFINISHED = col(BuildRow.status).in_([BuildStatus.WAITING, BuildStatus.BUILDING])
_UNTAGGED = col(BuildRow.id).not_in(select(TagRow.build_id))


class TemplateStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, team_id: str, reference: Reference, *, or_public: bool = False) -> Template | None:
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
            unfinished = select(BuildRow.id).join(TemplateRow).where(own, _UNFINISHED)
            if not build.is_snapshot and await _count(session, unfinished) >= MAX_UNFINISHED:
                raise InvalidError(f"A team may have {MAX_UNFINISHED} builds that are not finished")
            session.add(BuildRow(**asdict(build := replace(build, template_id=row.id))))
            await session.flush()
            if build.status == BuildStatus.READY:
                await _tag(session, build, build.wanted_tags)
            return _template(row, (await session.get_one(TeamRow, team_id)).name), build

    async def advance(self, build: Build, *before: BuildStatus) -> bool:
        """Save it, unless it is gone or has another status. One that becomes ready takes its tags."""
        async with self._database.writing() as session:
            current = update(BuildRow).where(col(BuildRow.id) == build.id, col(BuildRow.status).in_(before))
            if not (await session.exec(current.values(**asdict(build)))).rowcount:
                return False
            await _tag(session, build, build.wanted_tags if build.status == BuildStatus.READY else ())
            return True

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
        return await self._builds(Page(2**31 - 1), _UNFINISHED)

    async def tagged(self, template: Template, tag: str | None = None) -> list[Tagged]:
        """Newest first."""
        statement = select(BuildRow, TagRow).join(TagRow).where(TagRow.template_id == template.id)
        statement = statement.where(TagRow.tag == tag) if tag else statement
        async with self._database.reading() as session:
            rows = await session.exec(statement.order_by(col(TagRow.created_at).desc(), col(TagRow.tag)))
            return [Tagged(template, _build(build), row.tag, row.created_at) for build, row in rows]

    async def snapshots(
        self, team_id: str, page: Page, source_id: str | None, template_id: str | None, tag: str | None
    ) -> list[Tagged]:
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
            return [Tagged(_template(one, team), _build(row), tag, row.created_at) for one, team, row, tag in rows]

    async def tag(self, build: Build, tags: Collection[str]) -> None:
        async with self._database.writing() as session:
            if (row := await session.get(BuildRow, build.id)) is None or row.disk_id is None:
                raise NotFoundError("That build has just been replaced or deleted")
            await _tag(session, build, tags)

    async def untag(self, template_id: str, tags: Collection[str]) -> None:
        async with self._database.writing() as session:
            await session.exec(delete(TagRow).where(col(TagRow.template_id) == template_id, col(TagRow.tag).in_(tags)))
            await _let_go(session, template_id)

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


async def _tag(session: AsyncSession, build: Build, tags: Collection[str]) -> None:
    for tag in tags:
        await session.merge(
            TagRow(template_id=build.template_id, tag=tag, build_id=build.id, created_at=datetime.now(UTC))
        )
    if await _count(session, select(TagRow.tag).where(TagRow.template_id == build.template_id)) > MAX_TAGS:
        raise InvalidError(f"A template may have {MAX_TAGS} tags. Remove some.")
    await _let_go(session, build.template_id)


async def _let_go(session: AsyncSession, template_id: str) -> None:
    """A finished build without a tag keeps only its log, and that for a while."""
    spent = (col(BuildRow.template_id) == template_id, _UNTAGGED, ~_UNFINISHED)
    await session.exec(update(BuildRow).where(*spent).values(disk_id=None, memory_id=None, context=asdict(Context())))
    old = select(BuildRow.id).where(*spent).order_by(col(BuildRow.created_at).desc()).offset(_KEPT_UNTAGGED)
    await session.exec(delete(BuildRow).where(col(BuildRow.id).in_(old)))
    await _touch(session, template_id)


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
