"""Decides which template a new build joins, which builds it follows or replaces, and when tags move to it."""

import secrets
from collections.abc import Collection
from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta

from sqlalchemy import delete, update
from sqlmodel import col, or_, select
from sqlmodel.ext.asyncio.session import AsyncSession

from hullbox.domain.errors import ConflictError, InvalidError
from hullbox.domain.team import Usage, sandbox_usage
from hullbox.domain.templates.tags import MAX_ASSIGNMENTS_PER_TAG
from hullbox.domain.templates.template import Build, BuildStatus
from hullbox.store.metering.resources import meter_build, meter_new_build
from hullbox.store.queries import count_rows
from hullbox.store.rules import quotas, retention
from hullbox.store.tables import BuildRow, TagHistoryRow, TagRow, TemplateRow

MAX_TEMPLATES_PER_TEAM = 100_000
MAX_TAGS_PER_TEMPLATE = 10_000


async def find_or_add_template(session: AsyncSession, team_id: str, name: str | None, build: Build) -> TemplateRow:
    """Return the team's template that has this name or id, or else add one for the build.

    If the build has a `template_id`, an existing template must have that id, and a new one gets it.
    """
    of_team = col(TemplateRow.team_id) == team_id
    if name:
        by_name_or_id = select(TemplateRow).where(of_team, or_(TemplateRow.name == name, TemplateRow.id == name))
        if existing := (await session.exec(by_name_or_id)).first():
            if build.template_id and existing.id != build.template_id:
                raise ConflictError(f"The template {name} has the id {existing.id}. Delete it, to give it another.")
            return existing

    if build.template_id and await session.get(TemplateRow, build.template_id) is not None:
        raise ConflictError(f"The id {build.template_id} belongs to a template of another name or team")
    await quotas.require_room(session, team_id, Usage(templates=1))
    if await count_rows(session, select(TemplateRow.id).where(of_team)) >= MAX_TEMPLATES_PER_TEAM:
        raise InvalidError(f"A team may have {MAX_TEMPLATES_PER_TEAM} templates and snapshots. Delete some.")
    template = TemplateRow(
        id=build.template_id or secrets.token_hex(10),
        team_id=team_id,
        name=name,
        upload_key=secrets.token_hex(32),
        created_at=build.created_at,
        updated_at=build.created_at,
    )
    session.add(template)
    await session.flush()
    return template


async def start(session: AsyncSession, team_id: str, build: Build) -> tuple[Build, list[str]]:
    """Mark a waiting build as running. Return it as saved, and the ids of the builds that it replaces."""
    row = await session.get(BuildRow, build.id)
    if row is None or row.status != BuildStatus.WAITING:
        raise InvalidError(f"Build {build.id} has been started already")

    running_builds = select(BuildRow).where(
        BuildRow.template_id == build.template_id, BuildRow.status == BuildStatus.BUILDING
    )
    replaced_ids = []
    for other in await session.exec(running_builds):
        if other.recipe_digest == build.recipe_digest:
            if other.follows_id is None:
                build = replace(build, follows_id=other.id)
        elif set(other.wanted_tags) & set(build.wanted_tags):
            replaced_ids.append(other.id)
            other.recipe_digest = None  # It is about to fail, so no later build may follow it.

    # A build that follows another starts no VM.
    if build.follows_id is None:
        wanted = sandbox_usage(build.machine.size, is_new=False)
        await quotas.require_room(session, team_id, wanted, without_builds=replaced_ids)
    build = replace(build, status=BuildStatus.BUILDING)
    row.sqlmodel_update(asdict(build))
    await session.flush()
    await (await session.connection()).run_sync(meter_new_build, build.id)
    return build, replaced_ids


async def save_if_status(session: AsyncSession, build: Build, expected_statuses: Collection[BuildStatus]) -> bool:
    """Save a build if its row has one of these statuses, and say whether it did. A ready build takes its tags."""
    row = update(BuildRow).where(col(BuildRow.id) == build.id, col(BuildRow.status).in_(expected_statuses))
    result = await session.exec(row.values(**asdict(build)))
    if not result.rowcount:
        return False
    # A build that failed takes no tags, but the retention of the template's builds is still reviewed.
    tags = build.wanted_tags if build.status == BuildStatus.READY else ()
    await assign_tags(session, build, tags)
    return True


async def assign_tags(session: AsyncSession, build: Build, tags: Collection[str]) -> None:
    """Point the tags at this build, and review the retention of the builds that had them."""
    for tag in tags:
        if row := await session.get(TagRow, (build.template_id, tag)):
            await _move_tag(session, row, build.id)
        else:
            session.add(TagRow(template_id=build.template_id, tag=tag, build_id=build.id, created_at=datetime.now(UTC)))
    all_tags = select(TagRow.tag).where(TagRow.template_id == build.template_id)
    if await count_rows(session, all_tags) > MAX_TAGS_PER_TEMPLATE:
        raise InvalidError(f"A template may have {MAX_TAGS_PER_TEMPLATE} tags. Remove some.")
    await (await session.connection()).run_sync(meter_build, build.id)
    await retention.review(session, build.template_id)
    await update_template(session, build.template_id)


async def _move_tag(session: AsyncSession, row: TagRow, build_id: str) -> None:
    """Point a tag at a build. Its last assignment goes into its history, which loses the oldest if it is full."""
    session.add(
        TagHistoryRow(template_id=row.template_id, tag=row.tag, assigned_at=row.created_at, build_id=row.build_id)
    )
    row.build_id = build_id
    # The history is ordered by time, so the time must grow even if this replica's clock is behind another's.
    row.created_at = max(datetime.now(UTC), row.created_at + timedelta(microseconds=1))

    assigned_at = col(TagHistoryRow.assigned_at)
    of_tag = (col(TagHistoryRow.template_id) == row.template_id) & (col(TagHistoryRow.tag) == row.tag)
    excess = select(assigned_at).where(of_tag).order_by(assigned_at.desc()).offset(MAX_ASSIGNMENTS_PER_TAG - 1)
    await session.exec(delete(TagHistoryRow).where(of_tag, assigned_at.in_(excess)))


async def update_template(session: AsyncSession, template_id: str, **columns: object) -> None:
    """Set a template's `updated_at` to now, along with any other columns that are given."""
    row = update(TemplateRow).where(col(TemplateRow.id) == template_id)
    await session.exec(row.values(updated_at=datetime.now(UTC), **columns))
