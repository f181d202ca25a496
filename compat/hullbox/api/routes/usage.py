"""Serves reports of what teams have consumed over a period, as JSON or CSV."""

import asyncio
import re
from dataclasses import fields
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import AwareDatetime, Field

from hullbox.api.base_models import QueryParameters, Reply, Time
from hullbox.api.dependencies import CallerDep, EngineDep
from hullbox.api.request_checks import ApiRoute
from hullbox.domain.errors import ForbiddenError, InvalidError
from hullbox.domain.metering.report import Consumption, ConsumptionQuery, ConsumptionReport, Grouping
from hullbox.domain.sandboxes.sandbox import NEVER
from hullbox.web import csv_export

router = APIRouter(tags=["Usage"], route_class=ApiRoute)

_DIMENSIONS = ("team", "template", "key")
_METADATA = "metadata."
_KEY_ID = re.compile(r"first|key_[0-9a-f]{16}")
_BUCKETS = {"hour": timedelta(hours=1), "day": timedelta(days=1), None: None}
_FIGURES = [field.name for field in fields(Consumption)]

Moment = Annotated[AwareDatetime | None, Field(ge=datetime(1970, 1, 1, tzinfo=UTC), le=NEVER)]


class UsageQuery(QueryParameters):
    """Selects a period, and says how its usage is divided."""

    repeatable = ("group_by",)

    since: Moment = None
    """The period starts at this time. The default is the start of the month in which it ends, in UTC."""
    until: Moment = None
    """The period ends just before this time. The default is now."""
    bucket: Literal["hour", "day"] | None = None
    """This gives each hour or each day, in UTC, rows of its own."""
    group_by: Annotated[list[Annotated[str, Field(max_length=1000)]], Field(max_length=10, default_factory=list)]
    """Each is `team`, `template`, `key` or `metadata.KEY`."""
    all_teams: bool = False
    """This includes every team, also those that have been deleted. It needs an admin key."""
    key_id: Annotated[str | None, Field(pattern=r"^[\w-]{1,100}$")] = None
    """This includes only the sandboxes and builds that were made with that key."""
    format: Literal["json", "csv"] = "json"

    def grouping(self) -> Grouping:
        for name in self.group_by:
            if name not in _DIMENSIONS and not name.startswith(_METADATA):
                raise InvalidError(f"group_by: {name[:100]!r} is not team, template, key or metadata.KEY")
        keys = dict.fromkeys(name.removeprefix(_METADATA) for name in self.group_by if name not in _DIMENSIONS)
        return Grouping(**{name: name in self.group_by for name in _DIMENSIONS}, metadata_keys=tuple(keys))

    def period(self) -> tuple[datetime, datetime]:
        until = self.until.astimezone(UTC) if self.until else NEVER
        last_moment = min(until - timedelta(microseconds=1), datetime.now(UTC))
        since = self.since or last_moment.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
        if since >= until:
            raise InvalidError("since: must be before until")
        return since, until


class UsageFigures(Reply):
    """Adds up what was consumed. Sizes are those that were provided, whether or not a guest used all of them."""

    vcpu_seconds: float
    """This is the vCPUs of running VMs, times the seconds for which they ran."""
    memory_mib_seconds: float
    """This counts the memory of running and paused VMs."""
    disk_mib_seconds: float
    """This counts the disks of sandboxes in any state."""
    snapshot_mib_seconds: float
    """This counts suspended sandboxes' memory, and the disks and memory of checkpoints, snapshots and templates."""
    volume_mib_seconds: float
    """This counts the files in volumes, which are measured every hour."""
    egress_sent_bytes: int
    """Sandboxes sent these bytes through the gateway."""
    egress_received_bytes: int
    """Sandboxes received these bytes through the gateway."""
    sandboxes: int
    """This many sandboxes were created, including forks."""
    builds: int
    """This many builds were started."""


class UsageRow(UsageFigures):
    """Describes what one group consumed in one bucket. A name or an id is null unless the report is grouped by it."""

    since: Time
    until: Time
    team_id: str | None
    team_name: str | None
    template_id: str | None
    template_name: str | None
    key_id: str | None
    key_name: str | None
    metadata: dict[str, str | None]
    """This has the metadata keys by which the report is grouped. The value is null for whatever lacks that key."""


class UsageReport(Reply):
    """Describes what was consumed in the part of the period that has passed and is still kept."""

    since: Time
    until: Time
    rows: list[UsageRow]
    """These are in the order of their times, and then of their names. A row that would have only zeros is left out."""
    total: UsageFigures


@router.get(
    "/v1/usage",
    response_model=UsageReport,
    responses={200: {"content": {csv_export.MEDIA_TYPE: {"schema": {"type": "string"}}}}},
)
async def report_usage(query: Annotated[UsageQuery, Query()], engine: EngineDep, caller: CallerDep) -> Response:
    """Report what your team has consumed over a period. For what it holds now of its quota, see `GET /v1/me`."""
    if query.all_teams and not caller.is_admin:
        raise ForbiddenError("Only an admin key may see the usage of all teams.")
    # Only the form can be checked, since usage outlasts its key. A key's name would get a report of zeros.
    if query.key_id and not _KEY_ID.fullmatch(query.key_id):
        raise InvalidError("key_id: must be a key's id, not its name or the key itself. Group by key to see the ids.")
    team_id = None if query.all_teams else caller.team_id
    grouping = query.grouping()
    question = ConsumptionQuery(*query.period(), team_id, query.key_id, grouping, _BUCKETS[query.bucket])
    report = await engine.metering.report(question)
    # A long report would hold up the event loop.
    if query.format == "csv":
        return await asyncio.to_thread(_as_csv, report, grouping)
    return await asyncio.to_thread(_as_json, report)


def _as_json(report: ConsumptionReport) -> Response:
    rows = [
        UsageRow(since=row.since, until=row.until, **vars(row.group), **vars(row.consumption)) for row in report.rows
    ]
    reply = UsageReport(since=report.since, until=report.until, rows=rows, total=UsageFigures(**vars(report.total)))
    return Response(reply.model_dump_json(), media_type="application/json")


def _as_csv(report: ConsumptionReport, grouping: Grouping) -> Response:
    names = [f"{name}_{part}" for name in _DIMENSIONS if getattr(grouping, name) for part in ("id", "name")]
    columns = ["since", "until", *names, *(_METADATA + key for key in grouping.metadata_keys), *_FIGURES]
    rows = (
        [
            row.since,
            row.until,
            *(getattr(row.group, name) for name in names),
            *row.group.metadata.values(),
            *(getattr(row.consumption, name) for name in _FIGURES),
        ]
        for row in report.rows
    )
    return csv_export.csv_response("usage.csv", columns, rows)
