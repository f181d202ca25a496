"""Serves E2B's REST routes for a sandbox's metrics and logs."""

import asyncio
import json
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from hullbox.agent_client.history import Sample
from hullbox.domain.errors import HullboxError
from hullbox.domain.sandboxes.sandbox import Event, Sandbox
from hullbox.e2b.rest.models import CommaSeparated, Json, LogLevel, levels_from
from hullbox.engine.engine import Engine
from hullbox.web.bodies import read_query
from hullbox.web.rights.checks import key_of
from hullbox.web.timestamps import timestamp

_NonNegative = Annotated[int, Field(ge=0)]


class _MetricsQuery(BaseModel):
    """Selects a period, in Unix seconds."""

    start: _NonNegative = 0
    end: _NonNegative = 2**63


class _LatestMetricsQuery(BaseModel):
    """Names the sandboxes to measure."""

    sandbox_ids: Annotated[set[str], CommaSeparated, Field(max_length=100)]


class _LogQuery(BaseModel):
    """Selects a sandbox's log from a time in Unix milliseconds."""

    start: _NonNegative = 0
    limit: _NonNegative = 1000


class _LogQueryV2(BaseModel):
    """Selects a sandbox's log in either direction from `cursor`, a time in Unix milliseconds."""

    cursor: _NonNegative | None = None
    limit: Annotated[int, Field(ge=0, le=1000)] = 1000
    direction: Literal["forward", "backward"] = "forward"
    level: LogLevel = "debug"
    search: Annotated[str, Field(max_length=256)] = ""

    def matches(self, event: Event) -> bool:
        if event.level not in levels_from(self.level) or self.search not in event.message:
            return False
        if self.cursor is None:
            return True
        if self.direction == "forward":
            return _unix_milliseconds(event.at) >= self.cursor
        return _unix_milliseconds(event.at) <= self.cursor


class MetricsAndLogRoutes:
    """Shows sandboxes' use of resources, and what has happened to them."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def metrics(self, request: Request, team_id: str) -> Response:
        query = read_query(request.query_params, _MetricsQuery)
        sandbox = await self._engine.sandboxes.get(team_id, request.path_params["id"])
        samples = await self._engine.guest_history.samples(sandbox, counts_as_use=not key_of(request).is_viewer)
        selected = [sample for sample in samples if query.start <= int(sample.unix_seconds) <= query.end]
        return JSONResponse([_sample_json(sandbox, sample) for sample in selected])

    async def latest_metrics(self, request: Request, team_id: str) -> Response:
        """Measure several sandboxes now. One that is gone, or does not answer, is left out."""
        query = read_query(request.query_params, _LatestMetricsQuery)
        key = key_of(request)
        samples_by_id = {}

        async def measure(sandbox_id: str) -> None:
            with suppress(HullboxError):
                await self._engine.sandboxes.require_within(key.scope, sandbox_id)
                sandbox = await self._engine.sandboxes.get(team_id, sandbox_id)
                if sample := await self._engine.guest_history.sample_now(sandbox, counts_as_use=not key.is_viewer):
                    samples_by_id[sandbox_id] = _sample_json(sandbox, sample)

        await asyncio.gather(*(measure(sandbox_id) for sandbox_id in query.sandbox_ids))
        return JSONResponse({"sandboxes": samples_by_id})

    async def logs(self, request: Request, team_id: str) -> Response:
        query = read_query(request.query_params, _LogQuery)
        events = await self._engine.sandboxes.log(
            team_id, request.path_params["id"], for_viewer=key_of(request).is_viewer
        )
        selected = [event for event in events if _unix_milliseconds(event.at) >= query.start][: query.limit]
        lines = [_log_line(event) for event in selected]
        entries = [_log_entry(event) for event in selected]
        return JSONResponse({"logs": lines, "logEntries": entries})

    async def logs_v2(self, request: Request, team_id: str) -> Response:
        query = read_query(request.query_params, _LogQueryV2)
        events = await self._engine.sandboxes.log(
            team_id, request.path_params["id"], for_viewer=key_of(request).is_viewer
        )
        if query.direction == "backward":
            events = events[::-1]
        selected = [event for event in events if query.matches(event)][: query.limit]
        return JSONResponse({"logs": [_log_entry(event) for event in selected]})


def _sample_json(sandbox: Sandbox, sample: Sample) -> Json:
    return {
        "timestamp": timestamp(sample.at.replace(microsecond=0)),
        "timestampUnix": int(sample.unix_seconds),
        "cpuCount": sandbox.machine.size.vcpus,
        "cpuUsedPct": sample.cpu_percent,
        "memUsed": sample.memory_used,
        "memTotal": sample.memory_total,
        "memCache": sample.memory_cache,
        "diskUsed": sample.disk_used,
        "diskTotal": sample.disk_total,
    }


def _unix_milliseconds(moment: datetime) -> int:
    """Round a time down to milliseconds, without the rounding error of a float."""
    return int(moment.replace(microsecond=0).timestamp()) * 1000 + moment.microsecond // 1000


def _log_entry(event: Event) -> Json:
    return {"timestamp": timestamp(event.at), "level": event.level, "message": event.message, "fields": event.fields}


def _log_line(event: Event) -> Json:
    """Describe an event for E2B's command line, which reads `line` as one flat JSON object."""
    line = {**event.fields, "level": event.level, "message": event.message}
    return {"timestamp": timestamp(event.at), "line": json.dumps(line)}
