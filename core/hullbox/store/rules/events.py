"""Appends to a sandbox's log, keeping its length bounded and its team's events in order."""

from sqlalchemy import Connection, bindparam, delete, insert
from sqlmodel import col, select

from hullbox.domain.sandbox import Event
from hullbox.store.rules import quotas
from hullbox.store.tables import EventRow
from hullbox.store.timeline import appending

MAX_EVENTS = 1000
"""A sandbox's log keeps this many of its latest events."""

_INSERT = insert(EventRow)
_IN_THIS_LOG = col(EventRow.sandbox_id) == bindparam("sandbox")
_NEWEST_FIRST = select(EventRow.id).where(_IN_THIS_LOG).order_by(col(EventRow.id).desc())
_DELETE_EXCESS = delete(EventRow).where(
    _IN_THIS_LOG, col(EventRow.id) <= _NEWEST_FIRST.offset(MAX_EVENTS).limit(1).scalar_subquery()
)


def append(connection: Connection, sandbox_id: str, team_id: str | None, event: Event) -> None:
    """Add an event to the log. `team_id` is None for a build's sandbox, whose events are not in its team's stream."""
    if team_id:
        # With this lock, a team's events commit in the order of their numbers, so a reader who follows them skips none.
        quotas.lock_team(connection, team_id)
        appending.append_event(connection, sandbox_id, event)
    connection.execute(_INSERT, {"sandbox_id": sandbox_id, "team_id": team_id, **vars(event)})
    if event.kind != "created":  # That one begins the log.
        connection.execute(_DELETE_EXCESS, {"sandbox": sandbox_id})
