"""Decides how long a finished build is kept once it has no tag.

Such a build is first *retained*: it keeps its snapshots, and can be used by its id. It is later *released*, which
leaves only its status and its log. In the end its row is deleted too.
"""

from dataclasses import asdict
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, delete, func, update
from sqlmodel import col, select
from sqlmodel.ext.asyncio.session import AsyncSession

from hullbox.domain.templates.template import MAX_RETAINED_BUILDS, BuildStatus, CommandDefaults
from hullbox.store.metering.resources import stop_builds
from hullbox.store.tables import BuildRow, SizeSnapshotRow, TagRow

# For the sake of their logs, a template keeps this many builds that have failed or been released.
_MAX_BUILDS_WITHOUT_DISK = 100

IS_UNFINISHED = col(BuildRow.status).in_([BuildStatus.WAITING, BuildStatus.BUILDING])
IS_RETAINED = col(BuildRow.retained_since).is_not(None)
_IS_TAGGED = col(BuildRow.id).in_(select(TagRow.build_id))


async def review(session: AsyncSession, template_id: str) -> None:
    """Bring a template's builds up to date after its tags have changed, or one of its builds has finished."""
    of_template = col(BuildRow.template_id) == template_id
    untagged = of_template & ~_IS_TAGGED & ~IS_UNFINISHED
    has_disk = col(BuildRow.disk_id).is_not(None)

    await session.exec(update(BuildRow).where(of_template, _IS_TAGGED, IS_RETAINED).values(retained_since=None))
    # A user's snapshot is not retained. Programs save under one name again and again, and rely on the earlier
    # snapshot going away.
    await release(session, untagged & has_disk & col(BuildRow.is_snapshot))
    newly_untagged = update(BuildRow).where(untagged, has_disk, ~IS_RETAINED)
    await session.exec(newly_untagged.values(retained_since=datetime.now(UTC)))

    # Identical builds share the snapshot of their memory, so they count as one.
    most_recent_first = (
        select(BuildRow.memory_id)
        .where(of_template, IS_RETAINED)
        .group_by(col(BuildRow.memory_id))
        .order_by(func.max(BuildRow.retained_since).desc())
    )
    is_excess = col(BuildRow.memory_id).in_(most_recent_first.offset(MAX_RETAINED_BUILDS))
    await release(session, of_template & IS_RETAINED & is_excess)

    without_disk = select(BuildRow.id).where(untagged, ~has_disk).order_by(col(BuildRow.created_at).desc())
    await session.exec(delete(BuildRow).where(col(BuildRow.id).in_(without_disk.offset(_MAX_BUILDS_WITHOUT_DISK))))


async def release(session: AsyncSession, condition: ColumnElement[bool]) -> None:
    """Give up the disk, memory and variables of the builds that match. Their status and their logs stay."""
    await (await session.connection()).run_sync(stop_builds, condition)
    build_ids = select(BuildRow.id).where(condition)
    await session.exec(delete(SizeSnapshotRow).where(col(SizeSnapshotRow.build_id).in_(build_ids)))
    builds = update(BuildRow).where(condition)
    await session.exec(
        builds.values(disk_id=None, memory_id=None, context=asdict(CommandDefaults()), retained_since=None)
    )
