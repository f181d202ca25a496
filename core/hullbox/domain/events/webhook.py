"""Defines webhooks, the deliveries that are owed to them, and the record of each attempt at a delivery."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from hullbox.domain.events.lifecycle import EventType, LifecycleEvent

ATTEMPT_SECONDS = 10
"""An attempt may take this long, from the lookup of the receiver's name to the end of its reply."""


@dataclass(frozen=True)
class Webhook:
    """Says where a team wants its lifecycle events posted, and which ones."""

    id: str
    team_id: str
    name: str
    url: str
    event_types: tuple[EventType, ...]
    is_enabled: bool
    """While this is false, nothing is sent, and no new event is owed."""
    encrypted_secret: bytes = field(repr=False)
    """Each request is signed with this secret."""
    created_at: datetime

    @property
    def purpose(self) -> str:
        """Return what the secret is encrypted for, so that it cannot be decrypted as another record's."""
        return f"webhook {self.id}"


@dataclass(frozen=True)
class Delivery:
    """Holds one event that a webhook has not received yet."""

    webhook: Webhook
    event: LifecycleEvent
    event_number: int
    """This is the store's key for the event."""
    failed_attempts: int


class Failure(StrEnum):
    """Says why an attempt failed."""

    STATUS = "status"
    """The receiver answered with a status other than 2xx."""
    LOOKUP = "lookup"
    TIMEOUT = "timeout"
    CONNECTION = "connection"
    REFUSED = "refused"
    """The server may not connect to the receiver's address."""
    SECRET = "secret"
    """The webhook's secret could not be decrypted."""


@dataclass(frozen=True)
class Outcome:
    """Says how one request to a receiver ended. The status, the headers and the body are None if it gave no reply."""

    failure: Failure | None = None
    message: str | None = None
    status: int | None = None
    headers: dict[str, str] | None = None
    body: str | None = None


@dataclass(frozen=True)
class Attempt:
    """Records one try at a delivery."""

    id: str
    webhook_id: str
    event_number: int
    at: datetime
    duration_ms: int
    url: str
    outcome: Outcome


@dataclass(frozen=True)
class AttemptQuery:
    """Selects a webhook's attempts, for one page of events. A filter that is None or empty matches all."""

    limit: int
    """This many events are on a page, each with all of its attempts that match."""
    after: int | None = None
    """This is the number of the last event on the previous page."""
    oldest_first: bool = False
    start: datetime | None = None
    end: datetime | None = None
    has_failed: bool | None = None
    event_types: tuple[EventType, ...] = ()


@dataclass(frozen=True)
class EventAttempts:
    """Holds an event, and the attempts to deliver it to one webhook."""

    event_number: int
    event: LifecycleEvent
    attempts: list[Attempt]


@dataclass(frozen=True)
class AttemptTotals:
    """Sums up a webhook's attempts in one step of a period."""

    unix_seconds: int
    """The step begins at this time."""
    count: int
    failed: int
    shortest_ms: int
    longest_ms: int
    total_ms: int
