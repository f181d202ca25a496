"""Counts what a team has. A quota is checked in the transaction that adds to it, so no race gets past."""

from collections.abc import Collection
from dataclasses import fields

from sqlalchemy import ColumnElement, Connection, bindparam, func, or_, select
from sqlmodel import col
from sqlmodel.ext.asyncio.session import AsyncSession

from hullbox.domain.errors import NotFoundError
from hullbox.domain.lifecycle import Intent, State
from hullbox.domain.sandbox import Sandbox
from hullbox.domain.team import Usage, require_within, sandbox_usage
from hullbox.domain.template import BuildStatus
from hullbox.store.tables import BuildRow, SandboxRow, TeamRow, TemplateRow, VolumeRow

_QUOTA = select(col(TeamRow.quota)).where(col(TeamRow.id) == bindparam("team")).with_for_update(key_share=True)
_ALL = tuple(field.name for field in fields(Usage))
_OF_VMS = ("running_sandboxes", "vcpus", "memory_mib")
# A build has room for its VM reserved from its start to its end, so it cannot be refused between two of its VMs.
_HAS_RESERVATION = (col(BuildRow.status) == BuildStatus.BUILDING) & col(BuildRow.follows_id).is_(None)


def usage(
    connection: Connection, team_id: str, names: Collection[str] = _ALL, without_builds: Collection[str] = ()
) -> Usage:
    """Count what the team uses of the named quotas, leaving out the builds that have these ids."""
    own = col(SandboxRow.team_id) == team_id
    counts = {}
    if set(_OF_VMS) & set(names):
        counts = _usage_of_vms(connection, team_id, without_builds)
    for name, condition in (
        ("sandboxes", own & col(SandboxRow.ended_at).is_(None) & col(SandboxRow.build_id).is_(None)),
        ("templates", col(TemplateRow.team_id) == team_id),
        ("volumes", col(VolumeRow.team_id) == team_id),
    ):
        if name in names:
            counts[name] = connection.execute(select(func.count()).where(condition)).scalar_one()
    return Usage(**counts)


def _usage_of_vms(connection: Connection, team_id: str, without_builds: Collection[str]) -> dict[str, int]:
    builds = select(col(BuildRow.id), col(BuildRow.machine)).join(TemplateRow)
    reserved = connection.execute(builds.where(col(TemplateRow.team_id) == team_id, _HAS_RESERVATION)).all()
    sizes = [machine["size"] for build_id, machine in reserved if build_id not in without_builds]

    conditions: list[ColumnElement[bool]] = [
        col(SandboxRow.team_id) == team_id,
        col(SandboxRow.ended_at).is_(None),
        or_(col(SandboxRow.state).in_([State.RUNNING, State.PAUSED]), col(SandboxRow.intent) == Intent.WAKE),
    ]
    if reserved:
        conditions.append(func.coalesce(SandboxRow.build_id, "").not_in([build_id for build_id, _ in reserved]))
    sums = select(func.count(), func.sum(SandboxRow.vcpus), func.sum(SandboxRow.memory_mib))
    count, vcpus, memory_mib = connection.execute(sums.where(*conditions)).one()
    return {
        "running_sandboxes": count + len(sizes),
        "vcpus": (vcpus or 0) + sum(size["vcpus"] for size in sizes),
        "memory_mib": (memory_mib or 0) + sum(size["memory_mib"] for size in sizes),
    }


async def lock_team(session: AsyncSession, team_id: str) -> None:
    """Its events then commit in the order of their numbers, so that a follower passes over none."""
    await (await session.connection()).execute(_QUOTA, {"team": team_id})


def admit(connection: Connection, team_id: str, wanted: Usage, without_builds: Collection[str] = ()) -> None:
    if (team := connection.execute(_QUOTA, {"team": team_id}).first()) is None:
        raise NotFoundError("The team has just been deleted")
    if quota := {name: limit for name, limit in (team[0] or {}).items() if getattr(wanted, name, 0)}:
        require_within(quota, usage(connection, team_id, quota, without_builds), wanted)


def admit_vm(connection: Connection, sandbox: Sandbox, *, is_new: bool) -> None:
    """Check that the team has room for the sandbox's VM, unless the sandbox's build has reserved that room."""
    reservation = select(col(BuildRow.id)).where(col(BuildRow.id) == sandbox.build_id, _HAS_RESERVATION)
    is_reserved = sandbox.build_id and connection.execute(reservation).first()
    admit(connection, sandbox.team_id, Usage() if is_reserved else sandbox_usage(sandbox.machine.size, is_new=is_new))


async def admit_in(session: AsyncSession, team_id: str, wanted: Usage, without_builds: Collection[str] = ()) -> None:
    await (await session.connection()).run_sync(admit, team_id, wanted, without_builds)
