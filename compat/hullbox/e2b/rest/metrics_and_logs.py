"""E2B's REST routes for a sandbox's metrics and logs."""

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
from hullbox.domain.sandbox import Event, Sandbox
from hullbox.e2b.rest.listing import CommaSeparated
from hullbox.e2b.rest.schemas import Json
from hullbox.engine.engine import Engine
from hullbox.web.bodies import read_query, timestamp

LEVELS = ("debug", "info", "warn", "error")
Count = Annotated[int, Field(ge=0)]


class _Interval(BaseModel):
    start: Count = 0
    end: Count = 2**63


class _Many(BaseModel):
    sandbox_ids: Annotated[set[str], CommaSeparated, Field(max_length=100)]


class _LogQuery(BaseModel):
    start: Count = 0
    limit: Count = 1000


class _LogQueryV2(BaseModel):
    cursor: Count | None = None
    limit: Annotated[int, Field(ge=0, le=1000)] = 1000
    direction: Literal["forward", "backward"] = "forward"
    level: Literal["debug", "info", "warn", "error"] = "debug"
    search: Annotated[str, Field(max_length=256)] = ""


class Observing:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def metrics(self, request: Request, team_id: str) -> Response:
        interval = read_query(request.query_params, _Interval)
        sandbox = await self._engine.sandboxes.get(team_id, request.path_params["id"])
        samples = await self._engine.guest_history.samples(sandbox)
        within = (sample for sample in samples if interval.start <= int(sample.unix_seconds) <= interval.end)
        return JSONResponse([_metric(sandbox, sample) for sample in within])

    async def latest_metrics(self, request: Request, team_id: str) -> Response:
        """A sandbox that is gone, or does not answer, is left out."""
        found = {}

        async def measure(sandbox_id: str) -> None:
            with suppress(HullboxError):
                sandbox = await self._engine.sandboxes.get(team_id, sandbox_id)
                if sample := await self._engine.guest_history.sample_now(sandbox):
                    found[sandbox_id] = _metric(sandbox, sample)

        await asyncio.gather(*map(measure, read_query(request.query_params, _Many).sandbox_ids))
        return JSONResponse({"sandboxes": found})

    async def logs(self, request: Request, team_id: str) -> Response:
        query = read_query(request.query_params, _LogQuery)
        events = await self._engine.sandboxes.log(team_id, request.path_params["id"])
        entries = [_entry(event) for event in events if milliseconds(event.at) >= query.start][: query.limit]
        # The CLI reads `line` as one flat JSON object.
        flat = ({**entry["fields"], "level": entry["level"], "message": entry["message"]} for entry in entries)
        lines = [{"timestamp": e["timestamp"], "line": json.dumps(line)} for e, line in zip(entries, flat, strict=True)]
        return JSONResponse({"logs": lines, "logEntries": entries})

    async def logs_v2(self, request: Request, team_id: str) -> Response:
        query = read_query(request.query_params, _LogQueryV2)
        step = 1 if query.direction == "forward" else -1
        entries = [
            _entry(event)
            for event in (await self._engine.sandboxes.log(team_id, request.path_params["id"]))[::step]
            if (query.cursor is None or (milliseconds(event.at) - query.cursor) * step >= 0)
            and LEVELS.index(event.level) >= LEVELS.index(query.level)
            and query.search in event.message
        ]
        return JSONResponse({"logs": entries[: query.limit]})


def _metric(sandbox: Sandbox, sample: Sample) -> Json:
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


def milliseconds(at: datetime) -> int:
    return int(at.replace(microsecond=0).timestamp()) * 1000 + at.microsecond // 1000


def _entry(event: Event) -> Json:
    return {"timestamp": timestamp(event.at), "level": event.level, "message": event.message, "fields": event.fields}
