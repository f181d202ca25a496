"""Serves the recent past in steps, for charts: a team's sandboxes, and the room that the workers had."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from hullbox.api.base_models import QueryParameters, Reply, Time
from hullbox.api.dependencies import CallerDep, EngineDep
from hullbox.api.request_checks import ApiRoute
from hullbox.domain.metering.activity import MAX_PERIOD_SECONDS, MIN_PERIOD_SECONDS, step_seconds_for
from hullbox.engine.workers.history import KEPT_SECONDS, SAMPLE_SECONDS

router = APIRouter(tags=["Activity"], route_class=ApiRoute)


class RecentPeriod(QueryParameters):
    """Selects a period that ends now."""

    seconds: Annotated[int, Field(ge=MIN_PERIOD_SECONDS, le=MAX_PERIOD_SECONDS)] = 3600


class ActivitySample(Reply):
    """Describes the team's sandboxes during the step that begins at `at`."""

    at: Time
    running: int
    """At most this many were in the state `running` at once."""
    starts: int
    """This many were created or forked."""
    start_p50_ms: float | None
    """This is the median time of those creates. Null means that none was timed."""
    start_p90_ms: float | None


class Activity(Reply):
    """Lists every step of a period, oldest first. The last one is still under way."""

    step_seconds: int
    samples: list[ActivitySample]


@router.get("/v1/activity")
async def get_activity(query: Annotated[RecentPeriod, Query()], engine: EngineDep, caller: CallerDep) -> Activity:
    """Show how many sandboxes the team has run and created lately, and how long the creates took."""
    step_seconds = step_seconds_for(query.seconds)
    samples = await engine.metering.activity(caller.team_id, query.seconds, step_seconds)
    return Activity(step_seconds=step_seconds, samples=[ActivitySample(**vars(sample)) for sample in samples])


class WorkersSample(Reply):
    """Sums up the workers that answered at one time."""

    at: Time
    memory_mib: int
    promised_memory_mib: int
    """This is the sum of the VMs' memory sizes, which may be more than the hosts have."""
    free_disk_bytes: int
    vms: int


class WorkersHistory(Reply):
    """Lists the last sample of each step that this front end has one for, oldest first. The last is the present."""

    step_seconds: int
    samples: list[WorkersSample]


@router.get("/v1/workers/history")
async def get_workers_history(query: Annotated[RecentPeriod, Query()], engine: EngineDep) -> WorkersHistory:
    """Show how much room the workers have had, for at most a day and since this front end started."""
    step_seconds = max(step_seconds_for(min(query.seconds, KEPT_SECONDS)), SAMPLE_SECONDS)
    samples = await engine.capacity_history.samples(query.seconds, step_seconds)
    return WorkersHistory(step_seconds=step_seconds, samples=[WorkersSample(**vars(sample)) for sample in samples])
