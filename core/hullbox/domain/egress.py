"""What a sandbox may reach, and what the gateway is told about it."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum


@dataclass(frozen=True)
class NetworkPolicy:
    """Every entry is a canonical `Destination`."""

    internet: bool = True
    """Whether what no rule names is allowed."""
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    """A name here beats `allow`, and an address does not."""
    passthrough: tuple[str, ...] = ()
    """Names whose TLS is never terminated."""
    headers: dict[str, dict[str, str]] = field(default_factory=dict, repr=False)
    """Headers to set, by host. A value may refer to credentials."""
    version: int = 1


class Scope(StrEnum):
    """From the farthest to the nearest."""

    INSTALLATION = "installation"
    TEAM = "team"
    SANDBOX = "sandbox"


@dataclass(frozen=True)
class Binding:
    """The requests that a credential is for. No methods, or no paths, means any."""

    hosts: tuple[str, ...]
    methods: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    """Each is a path and all below it."""
    websocket: bool = False

    def has_path(self, path: str) -> bool:
        return not self.paths or any(path == own or path.startswith(own.rstrip("/") + "/") for own in self.paths)


MAX_WINDOW_SECONDS = 31 * 86400


@dataclass(frozen=True)
class RateLimit:
    requests: int
    seconds: int


@dataclass(frozen=True)
class ResolvedCredential:
    """A credential as it applies to one sandbox."""

    id: str
    name: str
    scope: Scope
    version: int
    value: str = field(repr=False)
    bindings: tuple[Binding, ...]
    """One from each scope that has one. A request must fit them all."""
    limits: dict[str, RateLimit]
    """By the id of the credential that sets each."""


@dataclass(frozen=True)
class Injection:
    header: str
    value: str = field(repr=False)
    secrets: tuple[ResolvedCredential, ...] = ()
    missing: str = ""
    """The name of a credential that the value refers to and that is gone."""


@dataclass(frozen=True)
class Grant:
    team_id: str
    policy: NetworkPolicy
    rules: dict[str, tuple[Injection, ...]] = field(default_factory=dict)
    """`policy.headers`, filled in."""
    credentials: tuple[Injection, ...] = ()
    """The nearest scope first."""


@dataclass(frozen=True)
class AuditRecord:
    """It never holds a credential's value, a query or a body."""

    uid: str
    at: datetime
    team_id: str | None
    sandbox_id: str | None
    kind: str
    """dns, connection, request, credential or policy."""
    action: str
    """allow, deny or inject for traffic, and otherwise what was changed."""
    host: str | None = None
    count: int = 1
    """More than one for the summary of a flood."""
    needs: str | None = None
    """The entry of an allowlist that lets this traffic through, if any can."""
    details: dict[str, str | int] = field(default_factory=dict)


@dataclass(frozen=True)
class AuditQuery:
    limit: int
    with_installation: bool = False
    sandbox_id: str | None = None
    kind: str | None = None
    action: str | None = None
    host: str | None = None
    since: datetime | None = None
    after: int | None = None
    before: int | None = None
