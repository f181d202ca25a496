"""Defines the records of the action log, which says who changed what through the API."""

import itertools
import re
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any

from hullbox.domain.team import ApiKey

ACTION_ID = re.compile(r"act_[0-9a-f]{28}")
OTHER_REQUEST = "request.refuse"
"""This is the action of a refused request whose route has no action of its own, such as a read."""
OMITTED_REFUSALS = "request.omit"
"""This is the action of a record that only counts the refusals which were left out."""
REFUSAL_GROUPS = "refusals"
"""The name of each retention group of refusals begins with this."""
MAX_TEXT_CHARACTERS = 256

# A key that was cut short, or whose case was changed, still gives most of itself away.
_API_KEY_OR_PART = re.compile(r"e2b_[0-9a-f]{8,}", re.IGNORECASE)
_TOKEN = re.compile(r"[0-9a-f]{32,}", re.IGNORECASE)
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_MASK = "[masked]"
_id_counter = itertools.count()
_TEAM_RESOURCES = {"sandbox", "checkpoint", "snapshot", "template", "upload", "credential", "volume", "webhook"}


class Result(StrEnum):
    """Says how a request ended."""

    SUCCEEDED = "succeeded"
    REFUSED = "refused"
    FAILED = "failed"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class Actor:
    """Names a key and its team as they were at the time, so that a record outlives both."""

    key_id: str
    key_name: str
    team_id: str
    team_name: str

    @classmethod
    def of(cls, key: ApiKey) -> "Actor":
        return cls(key.id, safe_text(key.name), key.team_id, key.team_name)


@dataclass(frozen=True)
class ActionRecord:
    """Describes one request that changed something or tried to."""

    id: str
    at: datetime
    action: str
    result: Result
    status: int | None = None
    actor: Actor | None = None
    """This is None if the request had no key that the server knows."""
    team_id: str | None = None
    """This and `team_name` are the actor's team, or the one that an admin acted as."""
    team_name: str | None = None
    source_address: str | None = None
    request_id: str | None = None
    route: str | None = None
    via_mcp: bool = False
    target: str | None = None
    target_name: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    count: int = 1

    @property
    def is_refusal(self) -> bool:
        """Say whether anybody could cause any number of such records, without the right to change anything."""
        return self.result == Result.REFUSED or (self.actor is None and self.result != Result.SUCCEEDED)

    @property
    def retention_group(self) -> str:
        """Name the records that share a size limit with this one, and which are therefore all that it can push out."""
        if self.is_refusal:
            return f"{REFUSAL_GROUPS} {self.actor.key_id if self.actor else 'anonymous'}"
        if self.action.partition(".")[0] not in _TEAM_RESOURCES:
            return "changes installation"
        return f"changes {self.team_id or 'anonymous'}"


@dataclass(frozen=True)
class ActionQuery:
    """Selects records of the action log. A filter that is None matches every record."""

    team_name: str | None = None
    key_id: str | None = None
    action: str | None = None
    target: str | None = None
    target_name: str | None = None
    result: Result | None = None
    source_address: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    after: tuple[datetime, str] | None = None
    limit: int = 100
    oldest_first: bool = False


@dataclass(frozen=True)
class ActionPage:
    """Holds one page of records. It may be short, or even empty, and still have a next page."""

    records: list[ActionRecord]
    next: tuple[datetime, str] | None


def new_action_id() -> str:
    """Return an id that sorts after this process's earlier ones, which puts records of the same time in order."""
    return f"act_{time.time_ns() // 1000:014x}{next(_id_counter) % 16**6:06x}{secrets.token_hex(4)}"


def safe_text(text: str) -> str:
    """Return a user's text without API keys, at a bounded length, and in a form that both databases can store."""
    text = _UNSTORABLE.sub("\ufffd", _API_KEY_OR_PART.sub(_MASK, text))
    return text if len(text) <= MAX_TEXT_CHARACTERS else text[: MAX_TEXT_CHARACTERS - 1] + "…"


def safe_unknown_text(text: str) -> str:
    """Do the same for text that named nothing, and which may therefore be a token that was pasted in by mistake."""
    return safe_text(_TOKEN.sub(_MASK, _API_KEY_OR_PART.sub(_MASK, text)))
