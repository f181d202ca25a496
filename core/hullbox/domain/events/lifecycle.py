"""Defines lifecycle events, and works out which one a change to a sandbox's record amounts to."""

import uuid
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from hullbox.domain.access.rights import WHOLE_TEAM, SandboxScope
from hullbox.domain.sandboxes.machine import Size
from hullbox.domain.sandboxes.sandbox import EndReason, Event, Sandbox


class EventType(StrEnum):
    """Says what has happened to a sandbox."""

    CREATED = "created"
    UPDATED = "updated"
    """Its timeout or its network policy has changed."""
    PAUSED = "paused"
    """An owner pause has begun."""
    RESUMED = "resumed"
    """An owner pause has ended."""
    SNAPSHOTTED = "snapshotted"
    DELETED = "deleted"


@dataclass(frozen=True)
class Execution:
    """Says what a sandbox has used in the execution that an event ends."""

    started_at: datetime
    size: Size
    duration_ms: int
    """This is 0 for the delete of a paused sandbox, whose pause has reported the time already."""


@dataclass(frozen=True)
class EgressRules:
    """Holds the part of a network policy that an event reports. Header rules are left out, as they hold secrets."""

    internet: bool
    allow: tuple[str, ...]
    deny: tuple[str, ...]


@dataclass(frozen=True)
class EventDetails:
    """Holds what only some types of event report."""

    execution: Execution | None = None
    end_reason: EndReason | None = None
    expires_at: datetime | None = None
    egress: EgressRules | None = None


@dataclass(frozen=True)
class LifecycleEvent:
    """Reports one change to a sandbox."""

    id: str
    type: EventType
    at: datetime
    team_id: str
    sandbox_id: str
    execution_id: str
    template_id: str
    template_build_id: str | None
    metadata: dict[str, str]
    running_change: int
    """The event adds this to the number of sandboxes that its team sees as running. It is 1, 0 or -1."""
    details: EventDetails


@dataclass(frozen=True)
class EventQuery:
    """Selects one page of a team's lifecycle events, ordered by time."""

    limit: int
    offset: int = 0
    sandbox_id: str | None = None
    types: tuple[EventType, ...] = ()
    """If this is empty, every type matches."""
    oldest_first: bool = False
    scope: SandboxScope = WHOLE_TEAM


def event_for_create(sandbox: Sandbox) -> LifecycleEvent:
    return _new_event(sandbox, EventType.CREATED, sandbox.created_at, 1, EventDetails())


def event_for_change(before: Sandbox, after: Sandbox, logged: Event) -> LifecycleEvent | None:
    """Compare the stored record with the one that replaces it. `logged` is the line that the change adds to the log.

    Pauses and resumes are found from the records alone, so a recovery from a crash reports them like any other change.
    """
    at = logged.at
    if logged.kind == "created":
        return event_for_create(after)
    if after.owner_pause and not before.owner_pause:
        return _new_event(after, EventType.PAUSED, at, -1, EventDetails(execution=_execution_until(before, at)))
    if before.owner_pause and not after.owner_pause:
        return _new_event(after, EventType.RESUMED, at, 1, EventDetails())
    if logged.kind == "snapshotted":
        return _new_event(after, EventType.SNAPSHOTTED, at, 0, EventDetails())
    if after.network.version != before.network.version:
        egress = EgressRules(after.network.internet, after.network.allow, after.network.deny)
        return _new_event(after, EventType.UPDATED, at, 0, EventDetails(egress=egress))
    if logged.kind == "changed" and after.expires_at != before.expires_at:
        return _new_event(after, EventType.UPDATED, at, 0, EventDetails(expires_at=after.expires_at))
    return None


def event_for_delete(before: Sandbox, reason: EndReason, at: datetime) -> LifecycleEvent | None:
    """Return the event for a delete, or None if the delete is being repeated and has been reported already."""
    if not before.is_visible:
        return None
    details = EventDetails(execution=_execution_until(before, at), end_reason=reason)
    return _new_event(before, EventType.DELETED, at, 0 if before.owner_pause else -1, details)


def _execution_until(sandbox: Sandbox, end: datetime) -> Execution:
    started_at = sandbox.resumed_at or sandbox.created_at
    # The clock may have been set back since the start.
    seconds = 0 if sandbox.owner_pause else max((end - started_at).total_seconds(), 0)
    return Execution(started_at, sandbox.machine.size, round(seconds * 1000))


def _new_event(
    sandbox: Sandbox, event_type: EventType, at: datetime, running_change: int, details: EventDetails
) -> LifecycleEvent:
    return LifecycleEvent(
        id=str(uuid.uuid4()),
        type=event_type,
        at=at,
        team_id=sandbox.team_id,
        sandbox_id=sandbox.id,
        execution_id=sandbox.execution_id,
        template_id=sandbox.template_id,
        template_build_id=sandbox.template_build_id,
        metadata=sandbox.metadata,
        running_change=running_change,
        details=details,
    )
