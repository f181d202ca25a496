"""Defines what a sandbox may reach, what the engine tells the gateway about that, and the audit log's records.

A user sets a `NetworkPolicy`. The engine combines it with the sandbox's decrypted credentials into a `Grant`, which it
sends to the gateway. The gateway enforces the grant, and reports what it did as `AuditRecord`s.
"""

from dataclasses import dataclass, field
from datetime import datetime

from hullbox.domain.access.rights import WHOLE_TEAM, SandboxScope
from hullbox.domain.network.credential import Binding, RateLimit, Scope
from hullbox.domain.network.host_service import ServiceTarget


@dataclass(frozen=True)
class ProxyTls:
    """Says how the certificate of an egress proxy is verified."""

    server_name: str = ""
    """The certificate must be for this name, or if this is empty, for the proxy's host."""
    ca_certificates: str = ""
    """If this is set, the certificates in this PEM text are trusted instead of the system's roots."""


@dataclass(frozen=True)
class EgressProxy:
    """Names the SOCKS5 proxy through which the gateway makes all of a sandbox's connections."""

    host: str
    """This is a name or an IPv4 address, in its canonical form."""
    port: int
    username: str = ""
    password: str = field(default="", repr=False)
    """This is set only in a user's request and in a grant. A sandbox's record has `password_id` instead."""
    password_id: str = ""
    tls: ProxyTls | None = None

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"


@dataclass(frozen=True)
class NetworkPolicy:
    """Holds a sandbox's egress rules. Every entry is a `Destination` in its canonical form."""

    internet: bool = True
    """This says whether a destination that no rule names is allowed."""
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    """A name that is listed here overrides `allow`. An address that is listed here does not."""
    passthrough: tuple[str, ...] = ()
    """The gateway never terminates the TLS of connections to these names."""
    headers: dict[str, dict[str, str]] = field(default_factory=dict, repr=False)
    """These header rules give, for each host, the headers that the gateway sets. A value may refer to credentials."""
    version: int = 1
    """This rises by one at each change to the policy."""
    proxy: EgressProxy | None = None
    identity_tokens: dict[str, str] = field(default_factory=dict)
    """This gives the audience of each identity token that header rules may use, by its name. It never changes."""
    dns_servers: tuple[str, ...] | None = None
    """These are kept only to be shown to their owner. They allow nothing, since the gateway answers all DNS."""

    def closed(self) -> "NetworkPolicy":
        """Return a policy that allows nothing, to stand in for this one where it cannot be enforced."""
        return NetworkPolicy(internet=False, version=self.version)

    def destinations_only(self) -> "NetworkPolicy":
        """Return what this policy allows and denies, without its header rules, its proxy and its identity tokens."""
        return NetworkPolicy(self.internet, self.allow, self.deny, self.passthrough)


@dataclass(frozen=True)
class ResolvedCredential:
    """Holds a decrypted credential as it applies to one sandbox, with the restrictions of all its scopes."""

    id: str
    """This, `scope` and `version` are those of the credential that supplies the value."""
    name: str
    scope: Scope
    version: int
    value: str = field(repr=False)
    bindings: tuple[Binding, ...]
    """There is one binding from each scope that has one. A request must match them all."""
    limits: dict[str, RateLimit]
    """Each rate limit is keyed by the id of the credential that sets it."""
    token_prefix: str = ""
    """This is set for an identity token. All such tokens begin with it, and the gateway masks the echo of any."""


@dataclass(frozen=True)
class Injection:
    """Describes one header that the gateway sets on a request."""

    header: str
    value: str = field(repr=False)
    """This is the header's whole text, with the credentials' values filled in."""
    secrets: tuple[ResolvedCredential, ...] = ()
    """These are the credentials whose values are in the text. The field's name is part of the gateway's protocol."""
    missing: str = ""
    """This names a credential that the header refers to and that is gone. The gateway then refuses the request."""


@dataclass(frozen=True)
class Grant:
    """Holds everything that the gateway needs to know to carry one sandbox's traffic."""

    team_id: str
    policy: NetworkPolicy
    rules: dict[str, tuple[Injection, ...]] = field(default_factory=dict)
    """These are the header rules of `policy.headers`, by host, with the credentials' values filled in."""
    credentials: tuple[Injection, ...] = ()
    """These are the headers of the credentials that have a binding, with the narrowest scope first."""
    services: tuple[ServiceTarget, ...] = ()
    """These services are granted to the team, and named by the policy's allowlist."""


@dataclass(frozen=True)
class AuditRecord:
    """Records a decision about a sandbox's traffic, or a change to a credential or a network policy.

    A record never holds a credential's value, a URL's query or a body.
    """

    uid: str
    """Whoever makes the record chooses this random id, so that a record which is delivered twice is stored once."""
    at: datetime
    team_id: str | None
    """This is None for a change that concerns the whole installation."""
    sandbox_id: str | None
    kind: str
    """This is `dns`, `connection` or `request` for a decision on traffic, and `outcome` for how the traffic ended.

    For a change, it is `credential`, `identity`, `policy` or `service`.
    """
    action: str
    """This is `allow`, `deny` or `inject` for a decision, and `complete` or `fail` for an outcome.

    For a change, it says what was done.
    """
    host: str | None = None
    count: int = 1
    """This is more than one if the record summarises a flood of traffic."""
    needs: str | None = None
    """This is the allowlist entry that would let the traffic through, if any entry could."""
    details: dict[str, str | int] = field(default_factory=dict)


def outcome_uid(attempt_id: object) -> str:
    """Return the `uid` of the record that says how an attempt ended, if its decision has a record of its own."""
    return f"{attempt_id}.outcome"


@dataclass(frozen=True)
class AuditQuery:
    """Selects one page of a team's audit records. A filter that is None matches every record."""

    limit: int
    with_installation: bool = False
    """This adds the records that belong to the installation and to no team, which only admins may see."""
    sandbox_id: str | None = None
    kind: str | None = None
    action: str | None = None
    host: str | None = None
    since: datetime | None = None
    after: int | None = None
    """This selects the oldest records with a higher id. Without it, the page holds the newest records."""
    before: int | None = None
    """This selects only records with a lower id."""
    scope: SandboxScope = WHOLE_TEAM
    """A limited scope leaves out the records that are about no sandbox, or about one whose record is gone."""
