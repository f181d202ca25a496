"""Serves a sandbox's log, and its use of CPU, memory and disk."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from hullbox.agent_client.history import Sample
from hullbox.api.base_models import QueryParameters, Reply, Time
from hullbox.api.dependencies import CallerDep, EngineDep, KeyDep, SandboxId
from hullbox.api.request_checks import ApiRoute
from hullbox.api.routes.events import LogEntry

router = APIRouter(tags=["Sandboxes"], route_class=ApiRoute)


class Log(Reply):
    """Lists what has happened to a sandbox."""

    entries: list[LogEntry]


@router.get("/v1/sandboxes/{id}/logs")
async def get_sandbox_log(sandbox_id: SandboxId, engine: EngineDep, caller: CallerDep, key: KeyDep) -> Log:
    """Show what has happened to a sandbox, also a deleted one. While it runs, its commands are there too."""
    events = await engine.sandboxes.log(caller.team_id, sandbox_id, for_viewer=key.is_viewer)
    return Log(entries=[LogEntry(**vars(event)) for event in events])


class MetricsQuery(QueryParameters):
    """Selects the period of a sandbox's metrics."""

    seconds: Annotated[int, Field(ge=0, le=2 * 86400)] = 3600
    """The samples go back this far from the newest. 0 takes one sample now."""


class MetricSample(Reply):
    """Describes a sandbox's use of resources at one moment."""

    at: Time
    cpu_percent: float
    memory_used_bytes: int
    memory_total_bytes: int
    disk_used_bytes: int
    disk_total_bytes: int

    @classmethod
    def from_agent(cls, sample: Sample) -> "MetricSample":
        return cls(
            at=sample.at,
            cpu_percent=sample.cpu_percent,
            memory_used_bytes=sample.memory_used,
            memory_total_bytes=sample.memory_total,
            disk_used_bytes=sample.disk_used,
            disk_total_bytes=sample.disk_total,
        )


class Metrics(Reply):
    """Lists samples of a sandbox's use of resources."""

    samples: list[MetricSample]


@router.get("/v1/sandboxes/{id}/metrics")
async def get_sandbox_metrics(
    sandbox_id: SandboxId, query: Annotated[MetricsQuery, Query()], engine: EngineDep, caller: CallerDep, key: KeyDep
) -> Metrics:
    """Show a sandbox's use of CPU, memory and disk, as its guest reports it. A paused one has its earlier samples."""
    sandbox = await engine.sandboxes.get(caller.team_id, sandbox_id)
    if query.seconds:
        samples = await engine.guest_history.samples(sandbox, counts_as_use=not key.is_viewer)
    else:
        current = await engine.guest_history.sample_now(sandbox, counts_as_use=not key.is_viewer)
        samples = [current] if current else []
    recent = [sample for sample in samples if samples[-1].unix_seconds - sample.unix_seconds <= query.seconds]
    return Metrics(samples=[MetricSample.from_agent(sample) for sample in recent])
