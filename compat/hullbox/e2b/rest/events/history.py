"""Serves E2B's REST routes for a team's lifecycle events, and for the metrics that follow from them."""

import time
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from hullbox.domain.errors import ForbiddenError, InvalidError
from hullbox.domain.events.activity import ActivityStep
from hullbox.domain.events.lifecycle import EventQuery
from hullbox.e2b.rest.events.formats import NamedType, event_json
from hullbox.e2b.rest.models import CommaSeparated, Json
from hullbox.engine.engine import Engine
from hullbox.web.bodies import read_query
from hullbox.web.rights.checks import key_of
from hullbox.web.timestamps import timestamp

_HOUR = 3600
_DAY = 24 * _HOUR
_DEFAULT_PERIOD_SECONDS = 7 * _DAY
# Each pair is a length that the period must be under, and the length of its steps.
_STEP_SECONDS = ((_HOUR, 5), (6 * _HOUR, 30), (12 * _HOUR, 60), (_DAY, 120), (7 * _DAY, 300))
_SHORTEST_STEP_SECONDS = 5
_LONGEST_STEP_SECONDS = 900
_UnixSeconds = Annotated[int, Field(ge=0, le=int(datetime(9999, 1, 1, tzinfo=UTC).timestamp()))]


class _EventListQuery(BaseModel):
    """Selects one page of events."""

    offset: Annotated[int, Field(ge=0, lt=2**31)] = 0
    limit: Annotated[int, Field(ge=1, le=100)] = 10
    oldest_first: Annotated[bool, Field(alias="orderAsc")] = False
    types: Annotated[frozenset[NamedType], CommaSeparated] = frozenset()


class _MetricsQuery(BaseModel):
    """Selects a period."""

    start: _UnixSeconds | None = None
    end: _UnixSeconds | None = None

    def period(self) -> tuple[int, int]:
        end = int(time.time()) if self.end is None else self.end
        start = max(end - _DEFAULT_PERIOD_SECONDS, 0) if self.start is None else self.start
        if start > end:
            raise InvalidError("start: it is after end")
        return start, end


class _PeakQuery(_MetricsQuery):
    """Selects a period, and the metric whose peak is wanted."""

    metric: Literal["concurrent_sandboxes", "sandbox_start_rate"]

    def value_of(self, step: ActivityStep) -> float:
        return step.most_running if self.metric == "concurrent_sandboxes" else step.starts_per_second


class EventHistoryRoutes:
    """Shows what has happened to a team's sandboxes."""

    def __init__(self, engine: Engine) -> None:
        self._history = engine.event_history

    async def list_page(self, request: Request, team_id: str) -> Response:
        """List the events of the sandbox that the path names, or else of the whole team."""
        query = read_query(request.query_params, _EventListQuery)
        sandbox_id = request.path_params.get("id")
        event_query = EventQuery(
            query.limit, query.offset, sandbox_id, tuple(query.types), query.oldest_first, key_of(request).scope
        )
        return JSONResponse([event_json(event) for event in await self._history.find(team_id, event_query)])

    async def team_metrics(self, request: Request, team_id: str) -> Response:
        _require_own_team(request, team_id)
        start, end = read_query(request.query_params, _MetricsQuery).period()
        step_seconds = next((step for limit, step in _STEP_SECONDS if end - start < limit), _LONGEST_STEP_SECONDS)
        steps = await self._history.activity(team_id, start, end, step_seconds)
        return JSONResponse([_step_json(step) for step in steps])

    async def team_peak(self, request: Request, team_id: str) -> Response:
        """Give a metric's highest value, and the first time at which it had that value."""
        _require_own_team(request, team_id)
        query = read_query(request.query_params, _PeakQuery)
        start, end = query.period()
        steps = await self._history.activity(team_id, start, end, _SHORTEST_STEP_SECONDS, skip_unchanged=True)
        peak = max(steps, key=query.value_of, default=ActivityStep(start, 0, 0))
        return JSONResponse(_time_json(peak) | {"value": query.value_of(peak)})


def _require_own_team(request: Request, team_id: str) -> None:
    if request.path_params["team"].lower() != team_id:
        raise ForbiddenError(f"This API key can read only the metrics of its own team, whose id is {team_id}")


def _time_json(step: ActivityStep) -> Json:
    return {"timestamp": timestamp(datetime.fromtimestamp(step.unix_seconds, UTC)), "timestampUnix": step.unix_seconds}


def _step_json(step: ActivityStep) -> Json:
    return _time_json(step) | {"concurrentSandboxes": step.most_running, "sandboxStartRate": step.starts_per_second}
