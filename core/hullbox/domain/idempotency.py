"""Defines what is kept of a request that came with an idempotency key, so that a repeat can get the same reply."""

from dataclasses import dataclass, field
from datetime import timedelta

KEY_RETENTION = timedelta(hours=24)
MAX_KEYS_PER_TEAM = 10_000
"""Beyond this many, a team's oldest keys are forgotten early."""


@dataclass(frozen=True)
class RequestKey:
    """Names one request. Each team and each kind of operation has keys of its own."""

    team_id: str
    operation: str
    key: str


@dataclass(frozen=True)
class SavedReply:
    """Holds a front end's reply, which the engine does not look into."""

    status: int
    body: bytes = field(repr=False)


@dataclass(frozen=True)
class KeyedRequest:
    """Holds the record of the first request that came with a key."""

    digest: str
    reply: SavedReply | None
    """This is None until the request has succeeded."""
