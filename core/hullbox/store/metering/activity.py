"""Counts from the meters how many sandboxes a team ran and created in each step of a period."""

from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Select, Subquery, case, cast, func, select, true, union_all
from sqlmodel import col

from hullbox.domain.metering.activity import ActivitySample
from hullbox.store.database import Database
from hullbox.store.metering.meters import MAX_UNSEEN_MS, SPAN_HOURS, AnySelect, from_ms, now_ms
from hullbox.store.metering.reading import inline_number
from hullbox.store.tables import MeterRow, MeterSpanRow, SandboxRow


async def read_activity(
    database: Database, team_id: str, period_seconds: int, step_seconds: int
) -> list[ActivitySample]:
    """Describe every step that reaches into the period up to now. Steps begin at multiples of their length."""
    now = now_ms()
    step_ms = step_seconds * 1000
    since_ms = (now - period_seconds * 1000) // step_ms * step_ms
    async with database.reading() as session:
        connection = await session.connection()
        changes = await connection.execute(_running_by_step(_runs(team_id, since_ms, now), step_ms))
        creates = await connection.execute(_creates_by_step(team_id, since_ms, step_ms))
    changes_by_step = {step: counts for step, *counts in changes}
    creates_by_step = {step: figures for step, *figures in creates}
    samples = []
    running = 0
    for step in range(since_ms // step_ms, now // step_ms + 1):
        most, net_change = changes_by_step.get(step, (0, 0))
        samples.append(ActivitySample(from_ms(step * step_ms), max(running, most), *creates_by_step.get(step, ())))
        running += net_change
    return samples


def _runs(team_id: str, since_ms: int, now: int) -> Subquery:
    """Select each time since then in which one of the team's sandboxes ran. Only a running VM has vCPUs metered."""
    since = inline_number(since_ms)
    span, meter = MeterSpanRow, MeterRow

    def run(meter_id: Any, start: Any, end: Any) -> AnySelect:
        clipped_start = case((start < since, since), else_=start)
        columns = (meter_id.label("meter_id"), clipped_start.label("start_ms"), end.label("end_ms"))
        return select(*columns).where(end > since, end > start)

    ended = run(span.meter_id, span.start_ms, span.end_ms).where(
        col(span.max_hours).in_([inline_number(hours) for hours in SPAN_HOURS]), col(span.vcpus) > 0
    )
    is_unseen = col(meter.seen_ms) < inline_number(now - MAX_UNSEEN_MS)
    current = run(meter.id, meter.since_ms, case((is_unseen, meter.seen_ms), else_=inline_number(now + 1)))
    is_running = (col(meter.is_active) == true()) & (col(meter.memory_mib) > 0) & (col(meter.vcpus) > 0)
    runs = union_all(ended, current.where(is_running)).subquery("all_runs")

    # A build's sandbox is not counted as created. Neither is one from before there were meters, whose row tells.
    is_counted = col(meter.counted_ms).is_not(None)
    return (
        select(runs.c.start_ms, runs.c.end_ms)
        .join_from(runs, meter, col(meter.id) == runs.c.meter_id)
        .outerjoin(SandboxRow, ~is_counted & (col(SandboxRow.id) == meter.id) & col(SandboxRow.build_id).is_(None))
        .where(col(meter.team_id) == team_id, is_counted | col(SandboxRow.id).is_not(None))
        .subquery("runs")
    )


def _running_by_step(runs: Subquery, step_ms: int) -> AnySelect:
    """Select each step in which a run began or ended, the most that ran after such a moment, and the net change."""
    signs: list[Select[Any]] = [select(inline_number(sign).label("sign")) for sign in (1, -1)]
    sign = union_all(*signs).subquery("signs").c.sign
    at = case((sign > 0, runs.c.start_ms), else_=runs.c.end_ms)
    edges = select(at.label("at"), sign).join_from(runs, sign.table, true()).subquery("edges")
    # The sum takes in all edges of the same moment, so a run that goes on at other rates is not counted twice.
    running = func.sum(edges.c.sign).over(order_by=edges.c.at)
    step = edges.c.at // inline_number(step_ms)
    counts = select(step.label("step"), edges.c.sign, running.label("running")).subquery("counts")
    most, net_change = cast(func.max(counts.c.running), BigInteger), cast(func.sum(counts.c.sign), BigInteger)
    return select(counts.c.step, most, net_change).group_by(counts.c.step)


def _creates_by_step(team_id: str, since_ms: int, step_ms: int) -> AnySelect:
    """Select each step in which a sandbox was created, how many were, and the two percentiles of their times."""
    counted_ms, create_ms = col(MeterRow.counted_ms), col(SandboxRow.create_ms)
    step = counted_ms // inline_number(step_ms)
    creates = (
        select(
            step.label("step"),
            create_ms,
            func.row_number().over(partition_by=step, order_by=create_ms.nulls_last()).label("rank"),
            func.count(create_ms).over(partition_by=step).label("timed"),
        )
        .outerjoin_from(MeterRow, SandboxRow, col(SandboxRow.id) == MeterRow.id)
        .where(counted_ms >= inline_number(since_ms), col(MeterRow.team_id) == team_id, col(MeterRow.kind) == "sandbox")
        .subquery("creates")
    )

    def percentile(percent: int) -> ColumnElement[float]:
        return func.min(case((creates.c.rank * 100 >= creates.c.timed * percent, creates.c.create_ms)))

    return select(creates.c.step, func.count(), percentile(50), percentile(90)).group_by(creates.c.step)
