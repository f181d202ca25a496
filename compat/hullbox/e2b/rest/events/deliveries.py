"""Serves E2B's REST routes that list the attempts to deliver events to a webhook, and that sum them up."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from hullbox.domain.errors import InvalidError
from hullbox.domain.events.lifecycle import LifecycleEvent
from hullbox.domain.events.webhook import Attempt, AttemptQuery, AttemptTotals, EventAttempts, Failure
from hullbox.e2b.rest.events.formats import TYPE_NAMES, NamedType, request_body, request_headers
from hullbox.e2b.rest.models import CommaSeparated, Json
from hullbox.engine.engine import Engine
from hullbox.web.bodies import read_query
from hullbox.web.timestamps import timestamp

_ERROR_CLASSES = {
    None: None,
    Failure.STATUS: "http_error",
    Failure.LOOKUP: "dns_error",
    Failure.TIMEOUT: "timeout",
    Failure.CONNECTION: "transport_error",
    Failure.REFUSED: "request_error",
    Failure.SECRET: "signature_error",
}
_DEFAULT_PERIOD = timedelta(hours=24)
# Each pair is the longest period, and the seconds in each of its buckets.
_BUCKET_SECONDS = ((timedelta(hours=2), 60), (timedelta(days=7), 3600), (timedelta.max, 86400))
_Time = Annotated[AwareDatetime, Field(ge=datetime(2, 1, 1, tzinfo=UTC), le=datetime(9998, 1, 1, tzinfo=UTC))]


class _PeriodQuery(BaseModel):
    """Selects a period."""

    start: _Time | None = None
    end: _Time | None = None


class _DeliveryQuery(_PeriodQuery):
    """Selects one page of events, and which of their attempts are shown."""

    cursor: Annotated[int | None, Field(ge=0, lt=2**63)] = None
    limit: Annotated[int, Field(ge=1, le=100)] = 25
    oldest_first: Annotated[bool, Field(alias="orderAsc")] = False
    statuses: Annotated[frozenset[Literal["success", "failed"]], CommaSeparated, Field(alias="deliveryStatus")] = (
        frozenset()
    )
    types: Annotated[frozenset[NamedType], CommaSeparated, Field(alias="eventType")] = frozenset()


class DeliveryRoutes:
    """Shows what has been sent to a webhook, and how its receiver replied."""

    def __init__(self, engine: Engine) -> None:
        self._webhooks = engine.webhooks

    async def list_page(self, request: Request, team_id: str) -> Response:
        query = read_query(request.query_params, _DeliveryQuery)
        _require_order(query.start, query.end)
        attempt_query = AttemptQuery(
            limit=query.limit + 1,  # One more shows whether another page follows.
            after=query.cursor,
            oldest_first=query.oldest_first,
            start=query.start,
            end=query.end,
            has_failed="failed" in query.statuses if len(query.statuses) == 1 else None,
            event_types=tuple(query.types),
        )
        groups = await self._webhooks.attempts(team_id, request.path_params["webhook"], attempt_query)
        page = groups[: query.limit]
        next_cursor = str(page[-1].event_number) if len(groups) > len(page) else None
        return JSONResponse({"data": [_group_json(group) for group in page], "nextCursor": next_cursor})

    async def statistics(self, request: Request, team_id: str) -> Response:
        query = read_query(request.query_params, _PeriodQuery)
        end = query.end or datetime.now(UTC)
        start = query.start or end - _DEFAULT_PERIOD
        _require_order(start, end)
        bucket_seconds = next(seconds for longest, seconds in _BUCKET_SECONDS if end - start <= longest)
        steps = await self._webhooks.totals(team_id, request.path_params["webhook"], start, end, bucket_seconds)
        buckets = [
            {"timestamp": timestamp(datetime.fromtimestamp(step.unix_seconds, UTC))} | _totals_json([step])
            for step in steps
        ]
        return JSONResponse(_totals_json(steps) | {"buckets": buckets})


def _require_order(start: datetime | None, end: datetime | None) -> None:
    if start and end and start > end:
        raise InvalidError("start: it is after end")


def _event_fields(event: LifecycleEvent) -> Json:
    return {"eventId": event.id, "eventType": TYPE_NAMES[event.type], "sandboxId": event.sandbox_id}


def _group_json(group: EventAttempts) -> Json:
    about_event = {"teamId": group.event.team_id, "requestBody": request_body(group.event)} | _event_fields(group.event)
    return _event_fields(group.event) | {"attempts": [_attempt_json(each) | about_event for each in group.attempts]}


def _attempt_json(attempt: Attempt) -> Json:
    outcome = attempt.outcome
    return {
        "id": attempt.id,
        "webhookId": attempt.webhook_id,
        "status": "failed" if outcome.failure else "success",
        "timestamp": timestamp(attempt.at),
        "durationMs": attempt.duration_ms,
        "requestUrl": attempt.url,
        "requestHeaders": json.dumps(request_headers(attempt.webhook_id, attempt.id, "[REDACTED]")),
        "responseHttpStatusCode": outcome.status,
        "responseBody": outcome.body,
        "responseHeaders": None if outcome.headers is None else json.dumps(outcome.headers),
        "errorMessage": outcome.message,
        "errorClass": _ERROR_CLASSES[outcome.failure],
    }


def _totals_json(steps: Sequence[AttemptTotals]) -> Json:
    count = sum(step.count for step in steps)
    return {
        "total": count,
        "failed": sum(step.failed for step in steps),
        "durationMs": {
            "minimum": min((step.shortest_ms for step in steps), default=0),
            "average": sum(step.total_ms for step in steps) / count if count else 0,
            "maximum": max((step.longest_ms for step in steps), default=0),
        },
    }
