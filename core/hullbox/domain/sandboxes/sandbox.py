"""Defines the record of a sandbox, the request that creates one, and the events in its log."""

import hashlib
import json
import re
import secrets
import string
import time
import uuid
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Literal

from hullbox.domain.access.rights import WHOLE_TEAM, SandboxScope
from hullbox.domain.cluster import Placement, SavedSize
from hullbox.domain.errors import InvalidError
from hullbox.domain.network.egress import NetworkPolicy
from hullbox.domain.sandboxes.checkpoint import Checkpoint
from hullbox.domain.sandboxes.lifecycle import (
    UNREQUESTED_CAUSES,
    Cause,
    Downtime,
    Intent,
    LifecyclePolicy,
    Memory,
    State,
)
from hullbox.domain.sandboxes.machine import Machine, Startup
from hullbox.domain.sandboxes.sizes import FIXED_SIZE, SizeRange
from hullbox.domain.volume import Mount

_ID_CHARACTERS = string.ascii_lowercase + string.digits
SANDBOX_ID = re.compile(r"i[a-z0-9]{20}")
"""Every sandbox's id has this form, which is safe in a host name, a path and a cgroup's name."""
DEFAULT_SSH_LOGIN = "default-user"
"""An SSH client must name a user. This name stands for the sandbox's default one."""
NEVER = datetime(9999, 1, 1, tzinfo=UTC)
"""A sandbox without a timeout has this as its `expires_at`."""
_IDEMPOTENCY_KEY = re.compile(r"[!-~]{1,255}")


def expiry(start: datetime, lifetime_seconds: float | None) -> datetime:
    """Return when a timeout that begins at `start` passes, which is NEVER if there is no limit."""
    return NEVER if lifetime_seconds is None else start + timedelta(seconds=lifetime_seconds)


def new_sandbox_id() -> str:
    # One draw serves for all the characters, since each draw is a system call.
    base = len(_ID_CHARACTERS)
    number = secrets.randbelow(base**20)
    return "i" + "".join(_ID_CHARACTERS[number // base**place % base] for place in range(20))


class EndReason(StrEnum):
    """Says why a sandbox was deleted."""

    KILLED = "killed"
    """Its owner deleted it, or the build that it served no longer needed it."""
    EXPIRED = "expired"
    """Its timeout passed."""
    UNCLAIMED = "unclaimed"
    """Its retention passed before its owner woke it."""
    LOST = "lost"
    """A failure left nothing that it could be restored from."""


@dataclass(frozen=True)
class Ingress:
    """Says how requests from outside reach a sandbox's ports."""

    token: str | None = field(default=None, repr=False)
    """If this is set, every request must carry it. Otherwise the ports are public."""
    host_mask: str | None = None
    """This replaces the Host header of each request. `${PORT}` in it stands for the port."""
    loopback: bool = True
    """This says whether servers that listen only on the guest's loopback address are reached too."""
    tls_ports: tuple[int, ...] = ()
    """The servers on these ports speak TLS, so the proxy connects to them with HTTPS."""


@dataclass(frozen=True)
class Idempotency:
    """Identifies a create request, so that repeating it with the same key gives the same sandbox."""

    key: str
    """The client chooses this, and sends it in the Idempotency-Key header."""
    request_digest: str
    """This hash of the request shows whether a key has come again with a different request."""

    @classmethod
    def of(cls, key: str, request: object) -> "Idempotency":
        """Check the key, and hash the request, which must be JSON data.

        Pass the request without its defaults, so that a field which a later release adds changes no digest.
        """
        if not _IDEMPOTENCY_KEY.fullmatch(key):
            raise InvalidError("Idempotency-Key must be 1 to 255 visible ASCII characters")
        return cls(key, hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest())

    def private_to(self, key_id: str | None) -> "Idempotency":
        """Return a key that no other API key can send, so that neither gets the other's reply."""
        return replace(self, key=f"{key_id} {self.key}")


EventKind = Literal[
    "created", "paused", "suspended", "woke", "deleted", "changed", "snapshotted", "checkpointed", "rolled_back", "note"
]
"""This tells programs what happened. `changed` is a new timeout or policy, and `note` is anything else."""


@dataclass(frozen=True)
class Event:
    """Records one thing that happened to a sandbox, as a line of its log."""

    at: datetime
    level: Literal["debug", "info", "warn", "error"]
    message: str
    fields: dict[str, str] = field(default_factory=dict)
    kind: EventKind = "note"


@dataclass(frozen=True)
class TeamEvent:
    """Holds an event as it appears in the stream of all of a team's events."""

    number: int
    """Later events have higher numbers, and no number is used twice, so a reader can resume after one."""
    sandbox_id: str
    event: Event


@dataclass(frozen=True)
class SandboxRequest:
    """Holds what a client asks for when it creates a sandbox, whichever API it uses."""

    template: str
    """This is the template's name or id, as `TemplateReference` parses it."""
    policy: LifecyclePolicy
    name: str | None = None
    """If another of the team's sandboxes has this name, the create raises NameTakenError."""
    metadata: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    ingress: Ingress = Ingress()
    network: NetworkPolicy = field(default_factory=NetworkPolicy)
    inherit_network: bool = False
    """If this is true, the rules that the snapshot's source had take the place of `network`."""
    inherited_credentials: tuple[str, ...] = ()
    """A fork sets this, as `Sandbox.inherited_credentials` describes."""
    vcpus: int | None = None
    """This and `memory_mib` must be within the template's `SizeRange`. None means the template's own."""
    memory_mib: int | None = None
    disk_mib: int | None = None
    """The disk is grown to this size. None means the template's own."""
    idempotency: Idempotency | None = None
    memory: bool = True
    """If this is false, the sandbox boots from its snapshot's disk instead of restoring the snapshot's memory."""
    mounts: tuple[tuple[str, str], ...] = ()
    """Each pair is a path in the guest and the name of the volume to mount there."""
    from_pool: bool = True
    """This says whether the sandbox may claim a warm VM."""
    mcp_servers: tuple[str, ...] = ()
    """The client goes on to start the MCP servers with these keys. The event `created` lists them under that name."""
    key_id: str | None = None
    """This is the id of the API key that asks."""
    scope: SandboxScope = WHOLE_TEAM
    """This is what that key reaches. A create that would reach further is refused."""
    asked_at: float = field(default_factory=lambda: time.monotonic(), compare=False)
    """The create is timed from this reading of the monotonic clock."""


@dataclass(frozen=True)
class Sandbox:
    """Holds the engine's record of one sandbox, as the database stores it."""

    id: str
    team_id: str
    template_id: str
    template_name: str
    machine: Machine
    disk_mib: int
    user: str
    """Commands run as this user, and in `workdir`, unless they say otherwise."""
    workdir: str
    state: State
    intent: Intent | None
    """This is the change that is under way, if there is one."""
    policy: LifecyclePolicy
    downtime: Downtime | None
    """This is set unless the sandbox is running. It is set from the very start of a pause or a suspend, to say why."""
    created_at: datetime
    started_at: datetime
    """This is when the sandbox was created, or last woke from an owner pause."""
    expires_at: datetime
    """The timeout passes at this time, which may be NEVER. It does not apply during an owner pause."""
    metadata: dict[str, str]
    """The owner chooses these labels, and can list sandboxes by them."""
    env: dict[str, str] = field(repr=False)
    access_token: str = field(repr=False)
    """This token grants the use of this sandbox alone. It never changes."""
    ingress: Ingress
    network: NetworkPolicy
    inherited_credentials: tuple[str, ...]
    """For a fork, these are the ids of the credentials that its source had in its own scope."""
    idempotency: Idempotency | None
    name: str | None = None
    """The owner chooses this, and may use it in place of the id. No other live sandbox of the team has it."""
    mounts: tuple[Mount, ...] = ()
    startup: Startup = field(default_factory=Startup)
    build_id: str | None = None
    """This is set for a sandbox in which a template is being built. Its team does not see such a sandbox."""
    placement: Placement = field(default_factory=Placement)
    size_range: SizeRange = FIXED_SIZE
    """The sandbox may boot at any of these sizes. They are its template's, which it may outlive."""
    pending_disk_mib: int | None = None
    """The disk is being grown to this size, or will be when the sandbox wakes."""
    template_build_id: str | None = None
    """This is the build of its template that the sandbox came from. A built-in template has none."""
    resumed_at: datetime | None = None
    """This is when the latest wake from an owner pause began. Unlike `started_at`, no change of policy moves it."""
    last_checkpoint_id: str | None = None
    """This is the nearest checkpoint that the sandbox's present state descends from."""
    rollback_to: Checkpoint | None = None
    """This is set along with the intent to roll back."""
    key_id: str | None = None
    """This is the id of the API key that created or forked the sandbox. Earlier releases recorded none."""
    create_ms: float | None = None
    """The create took this long, up to the commit that ended it. Earlier releases did not record that."""

    def placement_for_resize(self) -> Placement:
        """Return the placement to record along with a new size or disk size, which remembers the snapshot's."""
        if self.placement.snapshot_at is None or self.placement.snapshot_size:
            return self.placement
        return replace(self.placement, snapshot_size=SavedSize(self.machine.size, self.disk_mib))

    def is_usable_by(self, team_id: str) -> bool:
        """Say whether this team may use the sandbox, which it may not if the sandbox belongs to a build."""
        return self.team_id == team_id and self.build_id is None

    def is_within(self, scope: SandboxScope) -> bool:
        return scope.includes(self.template_id, self.key_id)

    @property
    def execution_id(self) -> str:
        """Return a UUID for the time from the create, or from the latest resume, until the next owner pause."""
        resumed = self.resumed_at.timestamp() if self.resumed_at else "never"
        return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{self.id} {resumed}"))

    @property
    def is_visible(self) -> bool:
        """Say whether the sandbox exists for clients, which it does from the end of its create until its delete."""
        return self.state != State.DELETED and self.intent not in (Intent.CREATE, Intent.DELETE)

    @property
    def is_running(self) -> bool:
        """Say whether the sandbox is running, with no change under way."""
        return self.state == State.RUNNING and self.intent is None

    @property
    def has_memory(self) -> bool:
        """Say whether the sandbox still has its processes, in a VM or in a snapshot."""
        return self.downtime is None or self.downtime.memory == Memory.KEPT

    @property
    def owner_pause(self) -> Downtime | None:
        """Return the downtime if it is an owner pause, which stops the timeout and is up to the owner to end.

        The sandbox may be paused or suspended. E2B's clients see it as `paused` only during an owner pause.
        """
        if self.state == State.RUNNING or self.downtime is None or self.downtime.cause in UNREQUESTED_CAUSES:
            return None
        return self.downtime

    @property
    def wakes_on_use(self) -> bool:
        """Say whether a command or a request for one of its ports would wake the sandbox."""
        pause = self.owner_pause
        if pause is None or pause.cause == Cause.REFUSED:
            return True
        return self.policy.wake_on_traffic and pause.memory != Memory.DROPPED

    @property
    def due_at(self) -> datetime | None:
        """Return when the engine must next act: when the retention passes in an owner pause, or else the timeout."""
        return self.owner_pause.delete_at if self.owner_pause else self.timeout_at

    @property
    def timeout_at(self) -> datetime | None:
        """Return when the timeout passes, or None if there is none or an owner pause has stopped it."""
        if self.owner_pause or self.expires_at == NEVER:
            return None
        return self.expires_at


ListPosition = tuple[datetime, str] | tuple[str | int, datetime, str]
"""This is a sandbox's place in a sorted list: the sorted value if that is no time, then a time, then its id."""


class SandboxSort(StrEnum):
    """Names what a list of sandboxes is sorted by. Sandboxes with the same value are sorted by their creation."""

    STARTED = "started"
    CREATED = "created"
    NAME = "name"
    STATE = "state"
    TEMPLATE = "template"
    MEMORY = "memory"

    def position_of(self, sandbox: Sandbox) -> ListPosition:
        if self == SandboxSort.STARTED:
            return sandbox.started_at, sandbox.id
        if self == SandboxSort.CREATED:
            return sandbox.created_at, sandbox.id
        values: dict[SandboxSort, str | int] = {
            SandboxSort.NAME: sandbox.name or sandbox.id,
            SandboxSort.STATE: sandbox.state.value,
            SandboxSort.TEMPLATE: sandbox.template_name or sandbox.template_id,
            SandboxSort.MEMORY: sandbox.machine.size.memory_mib,
        }
        return values[self], sandbox.created_at, sandbox.id


@dataclass(frozen=True)
class SandboxQuery:
    """Selects one page of a team's visible sandboxes. A filter that is None matches all."""

    limit: int
    metadata: dict[str, str] = field(default_factory=dict)
    """A sandbox must have every one of these labels."""
    template: str | None = None
    """This is a template's id."""
    owner_paused: bool | None = None
    """True selects the sandboxes that are in an owner pause, and False selects the others."""
    state: State | None = None
    started_since: datetime | None = None
    words: tuple[str, ...] = ()
    """Each must be part of the id, the name, the template's name or a label's `key=value`, in any case."""
    sort: SandboxSort = SandboxSort.STARTED
    ascending: bool = False
    after: ListPosition | None = None
    """This is the position of the last sandbox on the previous page."""
    scope: SandboxScope = WHOLE_TEAM
