"""Defines the role and the limits of an API key, and the sandboxes that those limits leave to it."""

from dataclasses import dataclass
from enum import StrEnum

MAX_TEMPLATES_PER_KEY = 100


class Role(StrEnum):
    """Says what a key may do. A viewer reads, a member also changes, and an admin also manages the installation."""

    VIEWER = "viewer"
    MEMBER = "member"
    ADMIN = "admin"

    def includes(self, other: "Role") -> bool:
        """Say whether this role may do all that the other may."""
        weakest_first = list(Role)
        return weakest_first.index(self) >= weakest_first.index(other)


@dataclass(frozen=True)
class KeyLimits:
    """Narrows a key to a part of its team's sandboxes. If both limits are set, a sandbox must meet both."""

    template_ids: tuple[str, ...] | None = None
    """The key reaches only these templates and their sandboxes. None means every template."""
    own_sandboxes: bool = False
    """If this is true, the key reaches only the sandboxes that it has created or forked."""


NO_LIMITS = KeyLimits()


@dataclass(frozen=True)
class SandboxScope:
    """Selects the sandboxes of a team that one key reaches. A field that is None matches all."""

    template_ids: tuple[str, ...] | None = None
    key_id: str | None = None
    """The key with this id must have made the sandbox."""

    @property
    def is_limited(self) -> bool:
        return self.template_ids is not None or self.key_id is not None

    def includes_template(self, template_id: str) -> bool:
        return self.template_ids is None or template_id in self.template_ids

    def includes(self, template_id: str, key_id: str | None) -> bool:
        """Say whether a sandbox of that template, which that key has made, is in the scope."""
        return self.includes_template(template_id) and self.key_id in (None, key_id)


WHOLE_TEAM = SandboxScope()
