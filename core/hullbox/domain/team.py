"""Defines teams, their API keys and their quotas."""

from dataclasses import dataclass, field
from datetime import datetime

from hullbox.domain.access.rights import NO_LIMITS, KeyLimits, Role, SandboxScope
from hullbox.domain.errors import QuotaError
from hullbox.domain.sandboxes.machine import Size
from hullbox.domain.timeline.entries import TeamTimeline


@dataclass(frozen=True)
class Usage:
    """Counts what a team has, or what a request would add to that. Each field is also the name of a quota."""

    sandboxes: int = 0
    """This counts sandboxes that are running, paused or suspended."""
    running_sandboxes: int = 0
    """This counts the sandboxes that have a VM, which includes paused ones, and one for each running build."""
    vcpus: int = 0
    """This is the sum over everything that `running_sandboxes` counts."""
    memory_mib: int = 0
    """This is the sum over everything that `running_sandboxes` counts."""
    templates: int = 0
    """This includes the templates that hold users' snapshots."""
    volumes: int = 0
    checkpoints: int = 0


def sandbox_usage(size: Size, *, is_new: bool) -> Usage:
    """Return what starting a VM adds to a team's usage. Only a create adds a sandbox too, and a wake does not."""
    return Usage(sandboxes=1 if is_new else 0, running_sandboxes=1, vcpus=size.vcpus, memory_mib=size.memory_mib)


def size_increase(current: Size, wanted: Size) -> Usage:
    """Return what replacing a VM with one of another size adds to a team's usage."""
    return Usage(vcpus=max(wanted.vcpus - current.vcpus, 0), memory_mib=max(wanted.memory_mib - current.memory_mib, 0))


Quota = dict[str, int]
"""This maps the names of `Usage`'s fields to their limits. A field that is not named has no limit."""


def require_within(quota: Quota, used: Usage, wanted: Usage) -> None:
    """Raise QuotaError if adding `wanted` to `used` would pass a limit. A limit on what is not wanted is ignored."""
    for name, limit in quota.items():
        increase = getattr(wanted, name, 0)
        if not increase:
            continue
        current = getattr(used, name)
        if current + increase > limit:
            raise QuotaError(
                name,
                f"The team's quota of {name} is {limit}. It uses {current}, and this needs {increase} more. "
                "Free some, or ask an admin to raise it with `hullbox teams set`.",
            )


@dataclass(frozen=True)
class Team:
    """Describes a tenant of the installation, which owns sandboxes, templates, volumes and credentials."""

    id: str
    name: str
    quota: Quota
    created_at: datetime
    timeline: TeamTimeline = field(default_factory=TeamTimeline)
    private_ports: bool = False
    """If this is true, a new sandbox's ports are private unless its create asks for public ones."""


@dataclass(frozen=True)
class ApiKey:
    """Describes an API key, with which a client acts for a team. It does not hold the key itself."""

    id: str
    team_id: str
    team_name: str
    name: str
    hint: str
    """These are the key's last four characters, by which people can tell their keys apart."""
    role: Role
    created_at: datetime
    expires_at: datetime | None = None
    revoked_at: datetime | None = None
    limits: KeyLimits = NO_LIMITS

    @property
    def is_admin(self) -> bool:
        """Say whether the key may also manage the installation, and act for any team."""
        return self.role == Role.ADMIN

    @property
    def is_viewer(self) -> bool:
        return self.role == Role.VIEWER

    @property
    def is_restricted(self) -> bool:
        """Say whether the key may do less than a member without limits."""
        return self.is_viewer or self.limits != NO_LIMITS

    @property
    def scope(self) -> SandboxScope:
        """Return which of its team's sandboxes the key reaches."""
        return SandboxScope(self.limits.template_ids, self.id if self.limits.own_sandboxes else None)

    def has_rights_of(self, earlier: "ApiKey") -> bool:
        """Say whether the key is sure to allow all that it did before a change."""
        return self.role.includes(earlier.role) and self.limits in (NO_LIMITS, earlier.limits)
