"""Counts what a team uses, and refuses what would take it over its quota.

A check locks the team's row, and runs in the transaction that adds to the usage, so no race gets past it.
"""

from collections.abc import Collection
from dataclasses import fields

from sqlalchemy import ColumnElement, Connection, bindparam, func, select
from sqlmodel import col
from sqlmodel.ext.asyncio.session import AsyncSession

from hullbox.domain.errors import NotFoundError
from hullbox.domain.sandboxes.lifecycle import Intent, State
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.domain.team import Usage, require_within, sandbox_usage
from hullbox.domain.templates.template import BuildStatus
from hullbox.store.queries import without_index
from hullbox.store.tables import BuildRow, CheckpointRow, SandboxRow, TeamRow, TemplateRow, VolumeRow

# On PostgreSQL this is FOR NO KEY UPDATE, which excludes other checks but not inserts that refer to the team.
_LOCK_TEAM_AND_READ_QUOTA = (
    select(col(TeamRow.quota)).where(col(TeamRow.id) == bindparam("team")).with_for_update(key_share=True)
)
# This is FOR KEY SHARE, which only keeps the team from being deleted and its quota from being changed.
_SHARE_TEAM_AND_READ_QUOTA = _LOCK_TEAM_AND_READ_QUOTA.with_for_update(read=True, key_share=True)
_ALL_QUOTAS = tuple(field.name for field in fields(Usage))
_VM_QUOTAS = {"running_sandboxes", "vcpus", "memory_mib"}
# A build has room for its VM reserved from its start to its end, so it cannot be refused between two of its VMs.
_HAS_RESERVATION = (col(BuildRow.status) == BuildStatus.BUILDING) & col(BuildRow.follows_id).is_(None)


def lock_team(connection: Connection, team_id: str) -> None:
    """Lock the team's row until the transaction ends."""
    connection.execute(_LOCK_TEAM_AND_READ_QUOTA, {"team": team_id}).all()


async def usage(session: AsyncSession, team_id: str) -> Usage:
    """Count everything that the team uses."""
    connection = await session.connection()
    return await connection.run_sync(_count_usage, team_id, _ALL_QUOTAS, ())


async def require_room(
    session: AsyncSession, team_id: str, wanted: Usage, *, without_builds: Collection[str] = ()
) -> None:
    """Lock the team, and raise QuotaError unless it has room. The builds with the given ids are not counted."""
    connection = await session.connection()
    await connection.run_sync(_require_room, team_id, wanted, without_builds)


def require_room_for_checkpoint(connection: Connection, team_id: str) -> None:
    """Lock the team, and raise QuotaError unless it may have one more checkpoint."""
    _require_room(connection, team_id, Usage(checkpoints=1), without_builds=())


def require_room_for_vm(connection: Connection, sandbox: Sandbox, *, is_new: bool) -> None:
    """Lock the team, and raise QuotaError unless it has room for the sandbox's VM, or its build has reserved that.

    This takes a blocking connection, so that `Database.write` can run it.
    """
    if sandbox.build_id and _has_reservation(connection, sandbox.build_id):
        wanted = Usage()
    else:
        wanted = sandbox_usage(sandbox.machine.size, is_new=is_new)
    _require_room(connection, sandbox.team_id, wanted, without_builds=())


def pin_if_unlimited(connection: Connection, team_id: str) -> bool:
    """Say whether the team exists and has no quota. That stays true until the transaction ends.

    Unlike a check of its room, this does not make the team's other transactions wait for this one's commit.
    """
    team = connection.execute(_SHARE_TEAM_AND_READ_QUOTA, {"team": team_id}).first()
    return team is not None and not team.quota


def _has_reservation(connection: Connection, build_id: str) -> bool:
    reservation = select(col(BuildRow.id)).where(col(BuildRow.id) == build_id, _HAS_RESERVATION)
    return connection.execute(reservation).first() is not None


def _require_room(connection: Connection, team_id: str, wanted: Usage, without_builds: Collection[str]) -> None:
    team = connection.execute(_LOCK_TEAM_AND_READ_QUOTA, {"team": team_id}).first()
    if team is None:
        raise NotFoundError("The team has just been deleted")
    # Counting is slow for a large team, so only what is both limited and wanted is counted.
    quota = team.quota or {}
    relevant_quota = {name: limit for name, limit in quota.items() if getattr(wanted, name, 0)}
    if relevant_quota:
        used = _count_usage(connection, team_id, relevant_quota, without_builds)
        require_within(relevant_quota, used, wanted)


def _count_usage(
    connection: Connection, team_id: str, quota_names: Collection[str], without_builds: Collection[str]
) -> Usage:
    """Count what the team uses of the named quotas. The other fields of the result may be left at 0."""
    counts = {}
    if _VM_QUOTAS.intersection(quota_names):
        counts = _count_vms(connection, team_id, without_builds)
    is_teams_sandbox = col(SandboxRow.team_id) == team_id
    conditions = {
        "sandboxes": is_teams_sandbox & col(SandboxRow.ended_at).is_(None) & col(SandboxRow.build_id).is_(None),
        "templates": col(TemplateRow.team_id) == team_id,
        "volumes": col(VolumeRow.team_id) == team_id,
        "checkpoints": is_teams_sandbox & (col(CheckpointRow.sandbox_id) == SandboxRow.id),
    }
    for name, condition in conditions.items():
        if name in quota_names:
            counts[name] = connection.execute(select(func.count()).where(condition)).scalar_one()
    return Usage(**counts)


def _count_vms(connection: Connection, team_id: str, without_builds: Collection[str]) -> dict[str, int]:
    """Add up the reservations of the team's builds, and its sandboxes that have a VM or are waking."""
    builds = select(col(BuildRow.id), col(BuildRow.machine)).join(TemplateRow)
    reservations = connection.execute(builds.where(col(TemplateRow.team_id) == team_id, _HAS_RESERVATION)).all()
    reserved_sizes = [machine["size"] for build_id, machine in reservations if build_id not in without_builds]

    conditions: list[ColumnElement[bool]] = [col(SandboxRow.team_id) == team_id, col(SandboxRow.ended_at).is_(None)]
    if reservations:
        # A build's reservation stands for its sandboxes, so those are not counted again.
        conditions.append(func.coalesce(SandboxRow.build_id, "").not_in([build_id for build_id, _ in reservations]))
    # Each of the two has an index, so the team's suspended sandboxes are not read.
    sizes = select(col(SandboxRow.id), col(SandboxRow.vcpus), col(SandboxRow.memory_mib))
    with_vm = sizes.where(col(SandboxRow.state).in_([State.RUNNING, State.PAUSED]), *conditions)
    waking = sizes.where(col(SandboxRow.intent).in_([Intent.WAKE, Intent.ROLLBACK]), without_index(*conditions))
    both = with_vm.union(waking).subquery().c
    sums = select(func.count(both.id), func.sum(both.vcpus), func.sum(both.memory_mib))
    count, vcpus, memory_mib = connection.execute(sums).one()
    return {
        "running_sandboxes": count + len(reserved_sizes),
        "vcpus": (vcpus or 0) + sum(size["vcpus"] for size in reserved_sizes),
        "memory_mib": (memory_mib or 0) + sum(size["memory_mib"] for size in reserved_sizes),
    }
