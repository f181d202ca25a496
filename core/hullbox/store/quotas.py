"""Counts what a team has. A quota is checked in the transaction that adds to it, so no race gets past."""

from collections.abc import Collection
from dataclasses import fields

from sqlalchemy import Connection, bindparam, func, or_, select
from sqlmodel import col
from sqlmodel.ext.asyncio.session import AsyncSession

from hullbox.domain.errors import NotFoundError
from hullbox.domain.lifecycle import Intent, State
from hullbox.domain.team import Usage, require_within
from hullbox.store.tables import SandboxRow, TeamRow, TemplateRow, VolumeRow

_QUOTA = select(col(TeamRow.quota)).where(col(TeamRow.id) == bindparam("team")).with_for_update(key_share=True)
_ALL = tuple(field.name for field in fields(Usage))
_OF_VMS = ("running_sandboxes", "vcpus", "memory_mib")


def usage(connection: Connection, team_id: str, names: Collection[str] = _ALL) -> Usage:
    own, state, counts = col(SandboxRow.team_id) == team_id, col(SandboxRow.state), {}
    if set(_OF_VMS) & set(names):
        has_vm = or_(state.in_([State.RUNNING, State.PAUSED]), col(SandboxRow.intent) == Intent.WAKE)
        sums = select(func.count(), func.sum(SandboxRow.vcpus), func.sum(SandboxRow.memory_mib))
        row = connection.execute(sums.where(own, col(SandboxRow.ended_at).is_(None), has_vm)).one()
        counts = {name: count or 0 for name, count in zip(_OF_VMS, row, strict=True)}
    for name, condition in (
        ("sandboxes", own & col(SandboxRow.ended_at).is_(None) & col(SandboxRow.build_id).is_(None)),
        ("templates", col(TemplateRow.team_id) == team_id),
        ("volumes", col(VolumeRow.team_id) == team_id),
    ):
        if name in names:
            counts[name] = connection.execute(select(func.count()).where(condition)).scalar_one()
    return Usage(**counts)


async def lock_team(session: AsyncSession, team_id: str) -> None:
    """Its events then commit in the order of their numbers, so that a follower passes over none."""
    await (await session.connection()).execute(_QUOTA, {"team": team_id})


def admit(connection: Connection, team_id: str, wanted: Usage) -> None:
    if (team := connection.execute(_QUOTA, {"team": team_id}).first()) is None:
        raise NotFoundError("The team has just been deleted")
    if quota := {name: limit for name, limit in (team[0] or {}).items() if getattr(wanted, name, 0)}:
        require_within(quota, usage(connection, team_id, quota), wanted)


async def admit_in(session: AsyncSession, team_id: str, wanted: Usage) -> None:
    await (await session.connection()).run_sync(admit, team_id, wanted)
