"""A sandbox as the engine knows it."""

import hashlib
import json
import re
import secrets
import string
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Literal

from hullbox.domain.cluster import Placement
from hullbox.domain.egress import NetworkPolicy
from hullbox.domain.errors import InvalidError
from hullbox.domain.lifecycle import UNREQUESTED_CAUSES, Cause, Downtime, Intent, LifecyclePolicy, Memory, State
from hullbox.domain.machine import Machine, Startup
from hullbox.domain.volume import Mount

SANDBOX_ID = re.compile(r"i[a-z0-9]{20}")
"""An id is part of a host name, a path and a cgroup's name."""


NEVER = datetime(9999, 1, 1, tzinfo=UTC)
"""When a sandbox without a timeout expires."""
_IDEMPOTENCY_KEY = re.compile(r"[!-~]{1,255}")


def expiry(start: datetime, lifetime_seconds: float | None) -> datetime:
    return NEVER if lifetime_seconds is None else start + timedelta(seconds=lifetime_seconds)


def new_sandbox_id() -> str:
    return "i" + "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(20))


class EndReason(StrEnum):
    KILLED = "killed"
    EXPIRED = "expired"
    UNCLAIMED = "unclaimed"
    """Its retention passed."""
    LOST = "lost"


@dataclass(frozen=True)
class Ingress:
    """How visitors reach the sandbox's ports."""

    token: str | None = field(default=None, repr=False)
    """If there is one, every visitor must show it."""
    host_mask: str | None = None
    """Replaces the Host header. `${PORT}` in it stands for the port."""
    loopback: bool = True
    """Whether listeners bound to the guest's loopback are reached too."""
    tls_ports: tuple[int, ...] = ()


@dataclass(frozen=True)
class Idempotency:
    """A repeated create with the same key gets the same sandbox."""

    key: str
    request_digest: str

    @classmethod
    def of(cls, key: str, request: object) -> "Idempotency":
        """Give the request without its defaults, so that a field which a later release adds changes no digest."""
        if not _IDEMPOTENCY_KEY.fullmatch(key):
            raise InvalidError("Idempotency-Key must be 1 to 255 visible ASCII characters")
        return cls(key, hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest())


EventKind = Literal["created", "paused", "suspended", "woke", "deleted", "changed", "snapshotted", "note"]


@dataclass(frozen=True)
class Event:
    """A line of a sandbox's log."""

    at: datetime
    level: Literal["debug", "info", "warn", "error"]
    message: str
    fields: dict[str, str] = field(default_factory=dict)
    kind: EventKind = "note"


@dataclass(frozen=True)
class TeamEvent:
    number: int
    """It rises, and is never given out twice."""
    sandbox_id: str
    event: Event


@dataclass(frozen=True)
class SandboxRequest:
    template: str
    policy: LifecyclePolicy
    metadata: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    ingress: Ingress = Ingress()
    network: NetworkPolicy = field(default_factory=NetworkPolicy)
    inherited_credentials: tuple[str, ...] = ()
    vcpus: int | None = None
    memory_mib: int | None = None
    idempotency: Idempotency | None = None
    memory: bool = True
    """If false, it boots from its snapshot's disk."""
    mounts: tuple[tuple[str, str], ...] = ()
    """Each a path and a volume's name."""
    from_pool: bool = True
    """Whether it may be a spare VM."""


@dataclass(frozen=True)
class Sandbox:
    id: str
    team_id: str
    template_id: str
    template_name: str
    machine: Machine
    disk_mib: int
    user: str
    workdir: str
    state: State
    intent: Intent | None
    policy: LifecyclePolicy
    downtime: Downtime | None
    """Set unless it is running. It is also set from the start of a pause or a suspend, to say why."""
    created_at: datetime
    started_at: datetime
    """When it was created, or last woken after its owner had put it to rest."""
    expires_at: datetime
    metadata: dict[str, str]
    env: dict[str, str] = field(repr=False)
    access_token: str = field(repr=False)
    """Grants use of this sandbox alone, and never changes."""
    ingress: Ingress
    network: NetworkPolicy
    inherited_credentials: tuple[str, ...]
    """The ids of those that the source of a fork had in its own scope."""
    idempotency: Idempotency | None
    mounts: tuple[Mount, ...] = ()
    startup: Startup = field(default_factory=Startup)
    build_id: str | None = None
    """Set for one in which a template is built. Its team does not see it."""
    placement: Placement = field(default_factory=Placement)

    def is_of(self, team_id: str) -> bool:
        return self.team_id == team_id and self.build_id is None

    @property
    def is_visible(self) -> bool:
        return self.state != State.DELETED and self.intent not in (Intent.CREATE, Intent.DELETE)

    @property
    def is_running(self) -> bool:
        """And no change is under way."""
        return self.state == State.RUNNING and self.intent is None

    @property
    def owner_pause(self) -> Downtime | None:
        """Its rest, if that is one which stops its timeout and which its owner has to end."""
        return (
            self.downtime
            if self.state != State.RUNNING and self.downtime and self.downtime.cause not in UNREQUESTED_CAUSES
            else None
        )

    @property
    def wakes_on_use(self) -> bool:
        if (rest := self.owner_pause) is None or rest.cause == Cause.REFUSED:
            return True
        return self.policy.wake_on_traffic and rest.memory != Memory.DROPPED

    @property
    def due_at(self) -> datetime | None:
        """When its timeout or its retention passes."""
        return self.owner_pause.delete_at if self.owner_pause else self.timeout_at

    @property
    def timeout_at(self) -> datetime | None:
        return None if self.owner_pause or self.expires_at == NEVER else self.expires_at


@dataclass(frozen=True)
class SandboxQuery:
    """Selects visible sandboxes, by their start time."""

    limit: int
    metadata: dict[str, str] = field(default_factory=dict)
    template: str | None = None
    owner_paused: bool | None = None
    state: State | None = None
    started_since: datetime | None = None
    oldest_first: bool = False
    after: tuple[datetime, str] | None = None
    """The start time and id of the last sandbox on the previous page."""
