"""Defines credentials, which are secrets that a sandbox can use but cannot read.

The gateway adds a credential to a request after the request has left the sandbox. Credentials of one name may exist in
several scopes. The narrowest that has a value supplies the value, and the restrictions of all of them apply.
"""

import base64
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Literal, assert_never

INSTALLATION_OWNER = ""
"""This stands for the installation as the owner of a credential, since it has no id."""
MAX_WINDOW_SECONDS = 31 * 86400
"""No rate limit may count requests over a longer time than this."""
VALUE_MARK = "{value}"
"""This stands for the credential's value in the template of a custom header."""


# The members are ordered from the widest to the narrowest, and the engine relies on that order.
# `hullbox.engine.credentials` lists the steps for adding one.
class Scope(StrEnum):
    """Says which sandboxes a credential applies to: all in the installation, those of one team, or a single one."""

    INSTALLATION = "installation"
    TEAM = "team"
    SANDBOX = "sandbox"


def owner_in(scope: Scope, team_id: str | None, sandbox_id: str | None) -> str | None:
    """Return which of these ids owns the credentials of a scope, or None if that id is not given."""
    match scope:
        case Scope.INSTALLATION:
            return INSTALLATION_OWNER
        case Scope.TEAM:
            return team_id
        case Scope.SANDBOX:
            return sandbox_id
        case _:
            assert_never(scope)


@dataclass(frozen=True)
class Binding:
    """Selects the requests that may carry a credential."""

    hosts: tuple[str, ...]
    methods: tuple[str, ...] = ()
    """If this is empty, every method matches."""
    paths: tuple[str, ...] = ()
    """Each entry matches that path and all paths below it. If this is empty, every path matches."""
    websocket: bool = False
    """This says whether the request that opens a WebSocket may carry the credential too."""

    def has_path(self, path: str) -> bool:
        if not self.paths:
            return True
        return any(path == prefix or path.startswith(prefix.rstrip("/") + "/") for prefix in self.paths)


@dataclass(frozen=True)
class RateLimit:
    """Lets at most this many requests carry a credential in each window of this many seconds."""

    requests: int
    seconds: int


@dataclass(frozen=True)
class HeaderFormat:
    """Says which HTTP header carries a credential, and how the value is written in it."""

    kind: Literal["bearer", "basic", "custom"] = "bearer"
    """`bearer` sends a bearer token, `basic` sends the value as a password, and `custom` fills in `template`."""
    header: str = "Authorization"
    username: str = ""
    """The kind `basic` sends this as the user's name."""
    template: str = VALUE_MARK
    """The kind `custom` sends this text, with the credential's value in place of `{value}`."""

    def fill(self, value: str) -> str:
        """Return the text of the header that carries this value."""
        if self.kind == "basic":
            return "Basic " + base64.b64encode(f"{self.username}:{value}".encode()).decode()
        if self.kind == "bearer":
            return f"Bearer {value}"
        return self.template.replace(VALUE_MARK, value)


@dataclass(frozen=True)
class CredentialTerms:
    """Says which requests may carry a credential, in which header, and how often."""

    binding: Binding | None = None
    """The gateway adds the credential to these requests.

    A credential that has no binding, here or in a wider scope, is used only by header rules that refer to it.
    """
    format: HeaderFormat | None = None
    """With None, the format is that of a wider scope, or else a bearer token."""
    rate_limit: RateLimit | None = None


@dataclass(frozen=True)
class Credential:
    """Holds a credential as it is stored, with its value encrypted."""

    id: str
    scope: Scope
    team_id: str | None
    """This is None in the installation's scope."""
    sandbox_id: str | None
    """This is set only in a sandbox's scope."""
    name: str
    version: int
    """This counts the values that the credential has had.

    A credential that has had none only narrows the credential of the same name in a wider scope.
    """
    encrypted_value: bytes | None = field(repr=False)
    """This is None if the credential has no value of its own."""
    terms: CredentialTerms
    metadata: dict[str, str]
    created_at: datetime
    updated_at: datetime
    alias: str | None = field(default=None, repr=False)
    """If this random text is set, header rules must refer to the credential by it, and cannot use its name."""

    @property
    def owner(self) -> str:
        """Return the id of the team or the sandbox in whose scope the credential is, or `INSTALLATION_OWNER`."""
        owner = owner_in(self.scope, self.team_id, self.sandbox_id)
        if owner is None:
            raise ValueError(f"Credential {self.id} has the scope {self.scope}, but no owner in it")
        return owner

    @property
    def purpose(self) -> str:
        """Return the associated data of the value's encryption, which ties it to this credential and version."""
        return f"{self.id} {self.version}"
