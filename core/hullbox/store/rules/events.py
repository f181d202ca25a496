"""Appends to a sandbox's log, keeping its length bounded and its team's events in order."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, select
from sqlmodel import col

from hullbox.domain.events.lifecycle import LifecycleEvent
from hullbox.domain.sandboxes.sandbox import Event
from hullbox.store.database import AnyRow
from hullbox.store.inserts import NewRow, insert_all
from hullbox.store.rules import lifecycle_events
from hullbox.store.tables import EventRow, TeamRow, TimelineEntryRow, WebhookRow
from hullbox.store.timeline import appending

MAX_EVENTS = 1000
"""A sandbox's log keeps this many of its latest events."""

_HAS_WEBHOOKS = select(col(WebhookRow.id)).where(col(WebhookRow.team_id) == TeamRow.id).exists()
_LOCK_TEAM = (
    select(col(TeamRow.quota), col(TeamRow.timeline), _HAS_WEBHOOKS.label("has_webhooks"))
    .where(col(TeamRow.id) == bindparam("team"))
    .with_for_update(key_share=True)
)
_IN_THIS_LOG = col(EventRow.sandbox_id) == bindparam("sandbox")
_NEWEST_FIRST = select(col(EventRow.id)).where(_IN_THIS_LOG).order_by(col(EventRow.id).desc())
_DELETE_EXCESS = delete(EventRow).where(
    _IN_THIS_LOG, col(EventRow.id) <= _NEWEST_FIRST.offset(MAX_EVENTS).limit(1).scalar_subquery()
)


class LogOwner(NamedTuple):
    """Holds the columns of a sandbox's row that decide where its events go, as they are after the change."""

    id: str
    team_id: str
    build_id: str | None
    policy: dict[str, Any]
    env: dict[str, str]


def lock_team(connection: Connection, team_id: str) -> AnyRow | None:
    """Take the lock of `quotas.lock_team`, and return the team's `quota`, its `timeline` and `has_webhooks`.

    With this lock, a team's events commit in the order of their numbers, so a reader who follows them skips none. All
    the team's changes queue for it, so run as few statements after it as possible.
    """
    return connection.execute(_LOCK_TEAM, {"team": team_id}).first()


def append(
    connection: Connection,
    sandbox: LogOwner,
    team: AnyRow | None,
    event: Event,
    lifecycle_event: LifecycleEvent | None,
    first_rows: Sequence[NewRow] = (),
) -> bool:
    """Add an event to the log and the timeline, store its lifecycle event, and say whether a webhook is owed that.

    `team` is from `lock_team`, or None for a build's sandbox, whose events are only in its own log. `first_rows` are
    inserted along with these.
    """
    team_id = sandbox.team_id if team else None
    rows: list[NewRow] = [*first_rows, (EventRow, {"sandbox_id": sandbox.id, "team_id": team_id, **vars(event)})]
    if team:
        recording = appending.Recording.of(sandbox.team_id, sandbox.policy, sandbox.env, team.timeline)
        if entry := appending.entry_for_event(sandbox.id, recording, event):
            rows.append((TimelineEntryRow, appending.to_row(entry)))
    is_owed = False
    if team and lifecycle_event:
        is_owed = lifecycle_events.append(connection, lifecycle_event, rows, has_webhooks=team.has_webhooks)
    else:
        insert_all(connection, rows)
    if event.kind != "created":  # That one begins the log.
        connection.execute(_DELETE_EXCESS, {"sandbox": sandbox.id})
    return is_owed
