"""A secret that sandboxes can use and cannot read."""

import base64
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from hullbox.domain.egress import Binding, RateLimit, Scope

VALUE_MARK = "{value}"


@dataclass(frozen=True)
class HeaderFormat:
    kind: Literal["bearer", "basic", "custom"] = "bearer"
    header: str = "Authorization"
    username: str = ""
    """For basic."""
    template: str = VALUE_MARK
    """For custom."""

    def fill(self, value: str) -> str:
        if self.kind == "basic":
            return "Basic " + base64.b64encode(f"{self.username}:{value}".encode()).decode()
        return f"Bearer {value}" if self.kind == "bearer" else self.template.replace(VALUE_MARK, value)


@dataclass(frozen=True)
class CredentialTerms:
    """How a credential may be used."""

    binding: Binding | None = None
    """Without one, here or in a wider scope, only header rules use it."""
    format: HeaderFormat | None = None
    """None is that of a wider scope, or else bearer."""
    rate_limit: RateLimit | None = None


@dataclass(frozen=True)
class Credential:
    id: str
    scope: Scope
    team_id: str | None
    sandbox_id: str | None
    name: str
    version: int
    """How many values it has had. One with none only narrows the credential of its name in a wider scope."""
    sealed: bytes | None = field(repr=False)
    terms: CredentialTerms
    metadata: dict[str, str]
    created_at: datetime
    updated_at: datetime

    @property
    def purpose(self) -> str:
        """What its value is sealed for."""
        return f"{self.id} {self.version}"
