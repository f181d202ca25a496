"""Decides how long a finished build is kept once it has no tag. All functions run in the caller's transaction."""

from dataclasses import asdict
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, delete, func, update
from sqlmodel import col, select
from sqlmodel.ext.asyncio.session import AsyncSession

from hullbox.domain.template import MAX_RETAINED_BUILDS, BuildStatus, CommandDefaults
from hullbox.store.tables import BuildRow, TagRow

_KEPT_LOGS = 100
UNFINISHED = col(BuildRow.status).in_([BuildStatus.WAITING, BuildStatus.BUILDING])
RETAINED = col(BuildRow.retained_since).is_not(None)
_TAGGED = col(BuildRow.id).in_(select(TagRow.build_id))


async def review(session: AsyncSession, template_id: str) -> None:
    """Bring a template's builds up to date after its tags have changed, or one of its builds has finished."""
    own = col(BuildRow.template_id) == template_id
    untagged = own & ~_TAGGED & ~UNFINISHED
    has_disk = col(BuildRow.disk_id).is_not(None)
    await session.exec(update(BuildRow).where(own, _TAGGED, RETAINED).values(retained_since=None))
    # Programs save to one snapshot name again and again, and rely on the earlier snapshot going away.
    await release(session, untagged & has_disk & col(BuildRow.is_snapshot))
    await session.exec(update(BuildRow).where(untagged, has_disk, ~RETAINED).values(retained_since=datetime.now(UTC)))

    # Identical builds share their saved memory, so they count as one.
    most_recent_first = (
        select(BuildRow.memory_id)
        .where(own, RETAINED)
        .group_by(col(BuildRow.memory_id))
        .order_by(func.max(BuildRow.retained_since).desc())
    )
    await release(session, own & RETAINED & col(BuildRow.memory_id).in_(most_recent_first.offset(MAX_RETAINED_BUILDS)))

    only_logs = select(BuildRow.id).where(untagged, ~has_disk).order_by(col(BuildRow.created_at).desc())
    await session.exec(delete(BuildRow).where(col(BuildRow.id).in_(only_logs.offset(_KEPT_LOGS))))


async def release(session: AsyncSession, which: ColumnElement[bool]) -> None:
    """Give up the disk, memory and variables of these builds. Their status and their logs stay."""
    emptied = {"disk_id": None, "memory_id": None, "context": asdict(CommandDefaults()), "retained_since": None}
    await session.exec(update(BuildRow).where(which).values(**emptied))
