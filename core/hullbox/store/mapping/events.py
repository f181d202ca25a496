"""Converts lifecycle events, webhooks and attempts to rows and back."""

from typing import Any

from pydantic import TypeAdapter

from hullbox.domain.events.lifecycle import EventDetails, EventType, LifecycleEvent
from hullbox.domain.events.webhook import Attempt, Outcome, Webhook
from hullbox.store.tables import AttemptRow, LifecycleEventRow, WebhookRow

_DETAILS = TypeAdapter(EventDetails)
_OUTCOME = TypeAdapter(Outcome)


def event_columns(event: LifecycleEvent) -> dict[str, Any]:
    return {
        "uid": event.id,
        "team_id": event.team_id,
        "sandbox_id": event.sandbox_id,
        "type": event.type,
        "at": event.at,
        "execution_id": event.execution_id,
        "running_change": event.running_change,
        "details": _DETAILS.dump_python(event.details, mode="json", exclude_none=True),
    }


def event_from_row(
    row: LifecycleEventRow, template_id: str, template_build_id: str | None, metadata: dict[str, str]
) -> LifecycleEvent:
    """Make an event from its own row, and from those columns of its sandbox's row."""
    return LifecycleEvent(
        id=row.uid,
        type=EventType(row.type),
        at=row.at,
        team_id=row.team_id,
        sandbox_id=row.sandbox_id,
        execution_id=row.execution_id,
        template_id=template_id,
        template_build_id=template_build_id,
        metadata=metadata,
        running_change=row.running_change,
        details=_DETAILS.validate_python(row.details),
    )


def webhook_columns(webhook: Webhook) -> dict[str, Any]:
    return vars(webhook) | {"event_types": list(webhook.event_types)}


def webhook_from_row(row: WebhookRow) -> Webhook:
    return Webhook(**row.model_dump(exclude={"event_types"}), event_types=tuple(map(EventType, row.event_types)))


def attempt_columns(attempt: Attempt) -> dict[str, Any]:
    outcome = _OUTCOME.dump_python(attempt.outcome, mode="json", exclude_none=True)
    return vars(attempt) | {"outcome": outcome, "has_failed": attempt.outcome.failure is not None}


def attempt_from_row(row: AttemptRow) -> Attempt:
    return Attempt(**row.model_dump(exclude={"has_failed", "outcome"}), outcome=_OUTCOME.validate_python(row.outcome))
