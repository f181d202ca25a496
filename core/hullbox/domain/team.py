"""Teams, their keys and their quotas."""

from dataclasses import dataclass
from datetime import datetime

from hullbox.domain.errors import QuotaError
from hullbox.domain.machine import Size


@dataclass(frozen=True)
class Usage:
    sandboxes: int = 0
    """In any state."""
    running_sandboxes: int = 0
    """Those that have a VM, so also paused ones, and one for each running build. The next two are their sums."""
    vcpus: int = 0
    memory_mib: int = 0
    templates: int = 0
    """With snapshots."""
    volumes: int = 0


def sandbox_usage(size: Size, *, is_new: bool) -> Usage:
    return Usage(int(is_new), 1, size.vcpus, size.memory_mib)


Quota = dict[str, int]
"""By the names of Usage's fields. What is not named has no limit."""


def require_within(quota: Quota, used: Usage, wanted: Usage) -> None:
    for name, limit in quota.items():
        if (more := getattr(wanted, name, 0)) and (now := getattr(used, name)) + more > limit:
            raise QuotaError(
                name,
                f"The team's quota of {name} is {limit}. It uses {now}, and this needs {more} more. "
                "Free some, or ask an admin to raise it with `hullbox teams set`.",
            )


@dataclass(frozen=True)
class Team:
    id: str
    name: str
    quota: Quota
    created_at: datetime


@dataclass(frozen=True)
class ApiKey:
    id: str
    team_id: str
    team_name: str
    name: str
    hint: str
    """Its last four characters, for people to tell keys apart."""
    is_admin: bool
    created_at: datetime
    expires_at: datetime | None = None
    revoked_at: datetime | None = None
