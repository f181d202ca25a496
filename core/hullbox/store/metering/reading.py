"""Selects what was consumed in a period, and sums it by group and bucket.

It is all one statement, so a span that ends meanwhile is seen exactly once. That statement reads the active meters, and
uses an index to reach the other rows of its period. It reads a span at most twice, however many buckets that covers:
the first and the last bucket get their shares of it, and `report` fills in those between.

Where `daily_sums` can answer, it is asked instead, and gives the same report.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Double,
    Select,
    Subquery,
    case,
    cast,
    func,
    literal_column,
    select,
    true,
    union_all,
)
from sqlmodel import col

from hullbox.domain.errors import InvalidError
from hullbox.domain.metering.report import MAX_REPORT_ROWS, ConsumptionQuery, ConsumptionReport, Group
from hullbox.store.database import AnyRow, Database
from hullbox.store.metering import daily_sums
from hullbox.store.metering.meters import HOUR_MS, MAX_UNSEEN_MS, SPAN_HOURS, Rates, label_name, now_ms
from hullbox.store.metering.report import COUNTS, TOO_MANY_ROWS, Buckets, BucketSums, GroupSums, make_report
from hullbox.store.tables import MeterRow, MeterSpanRow, MeterTrafficRow


async def read_report(database: Database, query: ConsumptionQuery) -> ConsumptionReport:
    """Answer the query. Raise InvalidError if the answer has too many rows."""
    buckets = Buckets.of(query)
    if buckets.since_ms == buckets.until_ms:  # Whatever spans that moment would get a row of zeros.
        return make_report(buckets, [])
    now = now_ms()
    async with database.reading() as session:
        connection = await session.connection()
        if (days := await connection.run_sync(daily_sums.read, query, buckets, now)) is not None:
            groups = daily_sums.by_group(query, buckets, now, days)
        else:
            statement = _sums(query, buckets, _facts(buckets.since_ms, buckets.until_ms, now))
            groups = _by_group(query, (await connection.execute(statement.limit(MAX_REPORT_ROWS + 1))).all())
    return await asyncio.to_thread(make_report, buckets, groups)


def _by_group(query: ConsumptionQuery, rows: Sequence[AnyRow]) -> Iterator[GroupSums]:
    """Turn the rows that `_sums` selects into the sums of each group, which has the names of its last bucket."""
    if len(rows) > MAX_REPORT_ROWS:
        raise InvalidError(TOO_MANY_ROWS)
    rows_by_group: dict[object, dict[int, AnyRow]] = defaultdict(dict)
    for row in rows:
        rows_by_group[row[: row._fields.index("bucket")]][row.bucket] = row
    for by_bucket in rows_by_group.values():
        last = by_bucket[max(by_bucket)]
        names = {name: value for name, value in last._asdict().items() if name.endswith(("_id", "_name"))}
        metadata = {key: getattr(last, f"metadata_{number}") for number, key in enumerate(query.grouping.metadata_keys)}
        yield Group(**names, metadata=metadata), {number: _bucket_sums(row) for number, row in by_bucket.items()}


def _bucket_sums(row: AnyRow) -> BucketSums:
    return BucketSums(
        [int(getattr(row, f"{name}_step")) for name in Rates._fields],
        [getattr(row, f"{name}_ms") for name in Rates._fields],
        [int(getattr(row, name)) for name in COUNTS],
    )


def inline_number(value: int) -> ColumnElement[int]:
    """Write a number into the SQL, where PostgreSQL's planner can see it."""
    return literal_column(f"({value:d})", BigInteger)


def _fact(meter_id: Any, start_ms: Any, end_ms: Any, **amounts: Any) -> Select[Any]:
    """Select rates that held from one time to another, or counts, which start and end at the same time."""
    columns = {"meter_id": meter_id, "start_ms": start_ms, "end_ms": end_ms}
    columns |= {name: amounts.get(name, inline_number(0)) for name in (*Rates._fields, *COUNTS)}
    return select(*(column.label(name) for name, column in columns.items()))


def _facts(since_ms: int, until_ms: int, present_ms: int) -> Subquery:
    """Select everything that lies in the period, cut off at its edges."""
    since, until = inline_number(since_ms), inline_number(until_ms)

    def rates(table: Any, meter_id: Any, start: Any, end: Any, names: tuple[str, ...]) -> Select[Any]:
        clipped = case((start < since, since), else_=start), case((end > until, until), else_=end)
        amounts = {name: getattr(table, name) for name in names}
        return _fact(meter_id, *clipped, **amounts).where(start < until, end > since, end > start)

    def counts(meter_id: Any, at: Any, **amounts: Any) -> Select[Any]:
        return _fact(meter_id, at, at, **amounts).where(at >= since, at < until)

    span, meter, traffic = MeterSpanRow, MeterRow, MeterTrafficRow
    ended = [
        rates(span, span.meter_id, span.start_ms, span.end_ms, Rates._fields).where(
            col(span.max_hours) == inline_number(hours), col(span.end_ms) < inline_number(until_ms + hours * HOUR_MS)
        )
        for hours in SPAN_HOURS
    ]
    now = inline_number(present_ms)
    vm_end = case((now - meter.seen_ms > inline_number(MAX_UNSEEN_MS), meter.seen_ms), else_=now)
    is_active = col(meter.is_active) == true()
    ones = {
        name: case((col(meter.kind) == kind, inline_number(1)), else_=inline_number(0))
        for name, kind in (("sandboxes", "sandbox"), ("builds", "build"))
    }
    moved = {"egress_sent_bytes": traffic.sent_bytes, "egress_received_bytes": traffic.received_bytes}
    return union_all(
        *ended,
        rates(meter, meter.id, meter.since_ms, vm_end, Rates._fields[:2]).where(is_active, col(meter.memory_mib) > 0),
        rates(meter, meter.id, meter.since_ms, now, Rates._fields[2:]).where(is_active),
        counts(meter.id, meter.counted_ms, **ones),
        counts(traffic.meter_id, traffic.start_ms, **moved),
    ).subquery("facts")


def _group_columns(query: ConsumptionQuery) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the columns that tell the groups apart, and those that only name them."""
    dimensions = [name for name in ("team", "template", "key") if getattr(query.grouping, name)]
    ids = {f"{name}_id": getattr(MeterRow, f"{name}_id") for name in dimensions}
    for number, key in enumerate(query.grouping.metadata_keys):
        ids[f"metadata_{number}"] = col(MeterRow.labels)[label_name(key)].as_string()
    return ids, {f"{name}_name": getattr(MeterRow, f"{name}_name") for name in dimensions}


def _sums(query: ConsumptionQuery, buckets: Buckets, facts: Subquery) -> Select[Any]:
    """Sum the facts into a row for each group and bucket, with the figures of `BucketSums`."""
    origin, length = inline_number(buckets.origin_ms), inline_number(buckets.length_ms)
    start, end = facts.c.start_ms - origin, facts.c.end_ms - origin
    first, last = start // length, (end - inline_number(1)) // length
    goes_on = end > (first + inline_number(1)) * length

    # Each fact gives a row for its first bucket. If it goes on beyond that, it also gives one for its last.
    edges = union_all(*(select(inline_number(sign).label("sign")) for sign in ((1, -1) if query.bucket else (1,))))
    sign = edges.subquery("edges").c.sign
    is_first = sign > inline_number(0)
    milliseconds = case(
        (~is_first, end - (last + inline_number(1)) * length),
        (goes_on, (first + inline_number(1)) * length - start),
        else_=end - start,
    )
    ids, names = _group_columns(query)
    conditions: list[ColumnElement[bool]] = [is_first | goes_on]
    if query.team_id:
        conditions.append(col(MeterRow.team_id) == query.team_id)
    if query.key_id:
        conditions.append(col(MeterRow.key_id) == query.key_id)
    shares = (
        select(
            *(column.label(name) for name, column in (ids | names).items()),
            case((is_first, first), else_=last).label("bucket"),
            # A sum of MiB times milliseconds can pass 64 bits.
            cast(milliseconds, Double).label("milliseconds"),
            case((goes_on, sign), else_=inline_number(0)).label("step"),
            *(facts.c[name] for name in (*Rates._fields, *COUNTS)),
        )
        .join_from(facts, MeterRow, col(MeterRow.id) == facts.c.meter_id)
        .join(sign.table, true())
        .where(*conditions)
        .subquery("shares")
    )
    keys = [shares.c[name] for name in (*ids, "bucket")]
    return select(
        *keys,
        *(func.max(shares.c[name]).label(name) for name in names),
        *(func.sum(shares.c[name] * shares.c.milliseconds).label(f"{name}_ms") for name in Rates._fields),
        *(func.sum(shares.c[name] * shares.c.step).label(f"{name}_step") for name in Rates._fields),
        *(func.sum(shares.c[name]).label(name) for name in COUNTS),
    ).group_by(*keys)
