"""A sandbox as the engine knows it."""

import re
import secrets
import string
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from hullbox.domain.machine import Machine

SANDBOX_ID = re.compile(r"i[a-z0-9]{20}")
"""An id is part of a host name, a path and a cgroup's name."""


def new_sandbox_id() -> str:
    return "i" + "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(20))


class State(StrEnum):
    RUNNING = "running"
    DELETED = "deleted"


class Intent(StrEnum):
    """A change that is recorded before it is made, so that a restarted engine can finish or undo it."""

    CREATE = "create"
    DELETE = "delete"


class EndReason(StrEnum):
    KILLED = "killed"
    EXPIRED = "expired"
    LOST = "lost"


@dataclass(frozen=True)
class SandboxRequest:
    template: str
    lifetime_seconds: int
    metadata: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Sandbox:
    id: str
    team_id: str
    template_id: str
    template_name: str
    machine: Machine
    disk_mib: int
    state: State
    intent: Intent | None
    started_at: datetime
    expires_at: datetime
    metadata: dict[str, str]
    env: dict[str, str] = field(repr=False)
    access_token: str = field(repr=False)
    """Grants use of this sandbox alone, and never changes."""

    @property
    def is_visible(self) -> bool:
        return self.state != State.DELETED and self.intent not in (Intent.CREATE, Intent.DELETE)


@dataclass(frozen=True)
class SandboxQuery:
    """Selects visible sandboxes, newest first."""

    limit: int
    metadata: dict[str, str] = field(default_factory=dict)
    after: tuple[datetime, str] | None = None
    """The start time and id of the last sandbox on the previous page."""
