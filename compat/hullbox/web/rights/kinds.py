"""Defines the rights that a route can require."""

from dataclasses import dataclass
from enum import Enum, auto

from hullbox.domain.access.rights import Role


class Reach(Enum):
    """Says what a route reaches, which decides whether a key with limits may use it."""

    NOTHING_OUTSIDE = auto()
    """The route itself keeps to the key's scope, as a list does by leaving things out."""
    SANDBOX = auto()
    """The sandbox in the path must be in the key's scope."""
    TEMPLATE = auto()
    """The template in the path must be in the key's scope."""
    TEAM = auto()
    """The whole team shares what the route reaches, so a key with limits is refused."""


@dataclass(frozen=True)
class KeyRight:
    """Requires an API key that has at least this role."""

    role: Role
    reach: Reach


class Keyless(Enum):
    """Marks a route on which an API key counts for nothing."""

    PUBLIC = auto()
    TOKEN = auto()
    """The route checks a sandbox's token, a volume's token or a signed link. Only a member's key can get those."""


Right = KeyRight | Keyless

PUBLIC = Keyless.PUBLIC
TOKEN = Keyless.TOKEN
# A route with one of these four must change nothing, wake no sandbox, and withhold secrets from a viewer.
READ = KeyRight(Role.VIEWER, Reach.NOTHING_OUTSIDE)
READ_SANDBOX = KeyRight(Role.VIEWER, Reach.SANDBOX)
READ_TEMPLATE = KeyRight(Role.VIEWER, Reach.TEMPLATE)
READ_TEAM = KeyRight(Role.VIEWER, Reach.TEAM)

ACT = KeyRight(Role.MEMBER, Reach.NOTHING_OUTSIDE)
USE_SANDBOX = KeyRight(Role.MEMBER, Reach.SANDBOX)
CHANGE_TEAM = KeyRight(Role.MEMBER, Reach.TEAM)
ADMIN = KeyRight(Role.ADMIN, Reach.TEAM)
