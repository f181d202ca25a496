"""Reads usage from the sums that SQLite keeps for each day, so that a report's time does not grow with its sandboxes.

A span is two *steps*: its rates are added at its start, and taken away at its end. A meter that has only storage is one
*open* step, which holds until now. The table `meter_days` has a row for each day and each team, template and key, and
another for the open steps. A row has the sum of the steps of each rate, the sum of each step times its time of day
(`RATE_ms`), and the counts. Triggers keep it, in the transaction of whatever changes a meter, a span or traffic.

Two things are read from the rows themselves. One is the meters that have a VM, since those depend on when the VM was
seen. The other is the rest of a day in which the period begins or ends. That is empty for a month up to now.

PostgreSQL has no such table, since transactions that run side by side would queue for its rows.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cache

from sqlalchemy import Connection

from hullbox.domain.metering.report import MAX_REPORT_ROWS, ConsumptionQuery, Group
from hullbox.store.database import AnyRow
from hullbox.store.metering.meters import HOUR_MS, MAX_UNSEEN_MS, SPAN_HOURS, Rates
from hullbox.store.metering.report import COUNTS, Buckets, BucketSums, GroupSums, consumed_by_bucket

DAY_MS = 24 * HOUR_MS
MAX_SUMS = 2 * MAX_REPORT_ROWS
"""A report that needs more sums than this is made from the meters instead."""
_RATES = Rates._fields
_OWNERS = ("team_id", "team_name", "template_id", "template_name", "key_id", "key_name")
_AMOUNTS = (*_RATES, *(f"{rate}_ms" for rate in _RATES), *COUNTS)
_METER_OWNERS = ", ".join(f"meters.{name}" for name in _OWNERS)


def _steps(part: str, is_open: str, at: str, source: str, **amounts: str) -> str:
    """Select steps or counts at the time `at`, with the columns of `meter_days`. `source` must include `meters`."""
    time_of_day = f"(({at}) % {DAY_MS})"
    amounts |= {f"{name}_ms": f"{amounts[name]} * {time_of_day}" for name in _RATES if name in amounts}
    columns = ", ".join(amounts.get(name, "0") for name in _AMOUNTS)
    return f"SELECT {_METER_OWNERS}, {part}, {is_open}, ({at}) - {time_of_day}, {columns} FROM {source}"


def _part_of(at: str) -> str:
    return f"CASE WHEN {at} < :since THEN 'before' ELSE 'within' END"


_STORAGE = {name: name for name in _RATES[2:]}
_SPAN_EDGE = "CASE sign WHEN 1 THEN start_ms ELSE end_ms END"
_VM_END = f"CASE WHEN :now - seen_ms > {MAX_UNSEEN_MS} THEN seen_ms ELSE :now END"
_VM_EDGE = f"CASE sign WHEN 1 THEN since_ms ELSE {_VM_END} END"
_HAS_VM = "is_active = 1 AND memory_mib > 0"
# `edges` are the rests of the days in which the period begins and ends. CROSS JOIN fixes the order of SQLite's loops.
_TABLES = f"""
    signs(sign) AS (VALUES (1), (-1)),
    lengths(hours) AS (VALUES {", ".join(f"({hours})" for hours in SPAN_HOURS)}),
    cuts(part, is_open, low) AS (
        VALUES ('head', 0, :since), ('head', 1, :since), ('tail', 0, :until), ('tail', 1, :open_until)
    ),
    edges AS MATERIALIZED (SELECT *, low - low % {DAY_MS} + {DAY_MS} AS high FROM cuts WHERE low % {DAY_MS})
"""
_DAYS = f"""
    SELECT {", ".join(_OWNERS)}, {_part_of("day_ms")}, is_open, day_ms, {", ".join(_AMOUNTS)} FROM meter_days
    WHERE day_ms < :until AND (NOT is_open OR day_ms < :open_until)
"""
# These select the storage and the VMs of the meters that have one, and then each kind of row in the edges.
_SOURCES = (
    _steps(_part_of("since_ms"), "1", "since_ms", f"meters WHERE {_HAS_VM} AND since_ms < :open_until", **_STORAGE),
    _steps(
        _part_of(_VM_EDGE),
        "0",
        _VM_EDGE,
        f"meters CROSS JOIN signs WHERE {_HAS_VM} AND {_VM_END} > since_ms AND {_VM_EDGE} < :until",
        **{name: f"sign * {name}" for name in _RATES[:2]},
    ),
    _steps(
        "part",
        "1",
        "since_ms",
        """edges CROSS JOIN meters
        WHERE is_open AND is_active = 1 AND memory_mib = 0 AND since_ms >= low AND since_ms < high""",
        **_STORAGE,
    ),
    _steps(
        "part",
        "0",
        _SPAN_EDGE,
        f"""edges CROSS JOIN lengths CROSS JOIN meter_spans span CROSS JOIN signs CROSS JOIN meters
        WHERE NOT is_open AND max_hours = hours AND end_ms >= low AND end_ms < high + hours * {HOUR_MS}
        AND {_SPAN_EDGE} >= low AND {_SPAN_EDGE} < high AND meters.id = meter_id""",
        **{name: f"sign * span.{name}" for name in _RATES},
    ),
    _steps(
        "part",
        "0",
        "counted_ms",
        "edges CROSS JOIN meters WHERE NOT is_open AND counted_ms >= low AND counted_ms < high",
        sandboxes="kind = 'sandbox'",
        builds="kind = 'build'",
    ),
    _steps(
        "part",
        "0",
        "start_ms",
        """edges CROSS JOIN meter_traffic CROSS JOIN meters
        WHERE NOT is_open AND start_ms >= low AND start_ms < high AND meters.id = meter_id""",
        egress_sent_bytes="sent_bytes",
        egress_received_bytes="received_bytes",
    ),
)
_DELETE_EMPTY = f"DELETE FROM meter_days WHERE {' AND '.join(f'{name} = 0' for name in _AMOUNTS)}"


def read(connection: Connection, query: ConsumptionQuery, buckets: Buckets, now: int) -> Sequence[AnyRow] | None:
    """Read the rows for `by_group` in one statement, or return None if the sums cannot answer this query."""
    is_by_whole_days = not (query.bucket or timedelta()) % timedelta(days=1)
    if connection.dialect.name != "sqlite" or query.grouping.metadata_keys or not is_by_whole_days:
        return None
    filters = {name: value for name, value in (("team_id", query.team_id), ("key_id", query.key_id)) if value}
    times = {"since": buckets.since_ms, "until": buckets.until_ms, "open_until": min(buckets.until_ms, now), "now": now}
    statement = _statement(_owner_columns(query), tuple(filters))
    rows = connection.exec_driver_sql(statement, filters | times | {"limit": MAX_SUMS + 1}).all()
    return rows if len(rows) <= MAX_SUMS else None


def delete_empty(connection: Connection) -> None:
    """Delete the sums that have nothing left in them, and with them the names of their owners."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql(_DELETE_EMPTY)


def by_group(query: ConsumptionQuery, buckets: Buckets, now: int, rows: Sequence[AnyRow]) -> Iterator[GroupSums]:
    """Turn the rows that `read` gave into the sums of each group."""
    columns = _owner_columns(query)
    rows_by_owners: dict[tuple[str | None, ...], list[AnyRow]] = defaultdict(list)
    for row in rows:
        rows_by_owners[row[: len(columns)]].append(row)
    # One id can have had several names. As in `reading`, a group gets the greatest of those in its last bucket.
    sums: dict[object, dict[int, BucketSums]] = defaultdict(lambda: defaultdict(BucketSums))
    candidates: dict[object, list[tuple[int, tuple[str | None, ...]]]] = defaultdict(list)
    for owners, its_rows in rows_by_owners.items():
        its_sums = _by_bucket(buckets, now, its_rows)
        if used := [numbers[-1] for numbers, _ in consumed_by_bucket(buckets, its_sums)]:
            ids = owners[::2]
            candidates[ids].append((used[-1], owners))
            for number, one in its_sums.items():
                sums[ids][number].add(one)
    for group_ids, named in candidates.items():
        last = max(number for number, _ in named)
        latest = zip(*(owners for number, owners in named if number == last), strict=True)
        texts = (max(filter(None, choices), default=None) for choices in latest)
        yield Group(**dict(zip(columns, texts, strict=True)), metadata={}), sums[group_ids]


def _by_bucket(buckets: Buckets, now: int, rows: Sequence[AnyRow]) -> dict[int, BucketSums]:
    """Sum one owner's rows. What held before the period begins with it, and what still holds at its end ends there."""
    sums: dict[int, BucketSums] = defaultdict(BucketSums)
    count = len(_RATES)

    def add_steps(at_ms: int, steps: Sequence[int], steps_times_delay: Sequence[int] = (0,) * count) -> BucketSums:
        number = (min(max(at_ms, buckets.since_ms), buckets.until_ms - 1) - buckets.origin_ms) // buckets.length_ms
        left_ms = buckets.origin_ms + (number + 1) * buckets.length_ms - at_ms
        amounts = [step * left_ms - late for step, late in zip(steps, steps_times_delay, strict=True)]
        sums[number].add(BucketSums(steps, amounts))
        return sums[number]

    for is_open, end_ms in ((False, buckets.until_ms), (True, min(buckets.until_ms, now))):
        if end_ms <= buckets.since_ms:
            continue
        held = [0] * count
        for row in (row for row in rows if row.is_open == is_open):
            # A day's sums include its head and its tail. The head moves into the period, and the tail out of it.
            amounts = [-amount if row.part == "tail" else amount for amount in row[-len(_AMOUNTS) :]]
            steps = amounts[:count]
            if row.part == "before":
                add_steps(buckets.since_ms, steps)
            else:
                add_steps(row.day_ms, steps, amounts[count : 2 * count]).add(BucketSums(counts=amounts[2 * count :]))
            if row.part == "head":
                add_steps(buckets.since_ms, [-step for step in steps])
            else:
                held = [rate + step for rate, step in zip(held, steps, strict=True)]
        add_steps(end_ms, [-rate for rate in held])
    return sums


def _owner_columns(query: ConsumptionQuery) -> tuple[str, ...]:
    return tuple(column for column in _OWNERS if getattr(query.grouping, column.partition("_")[0]))


@cache
def _statement(owners: tuple[str, ...], filters: tuple[str, ...]) -> str:
    keys = [*(f"nullif({name}, '')" for name in owners), "part", "is_open", "iif(part = 'before', 0, day_ms)"]
    # Of the days before the period only the steps matter, and their other sums together could pass 64 bits.
    sums = [f"sum({name})" if name in _RATES else f"sum(iif(part = 'before', 0, {name}))" for name in _AMOUNTS]
    # With `+`, SQLite does not build a temporary index of all meters for a filter.
    sources = [_DAYS + "".join(f" AND {name} = :{name}" for name in filters)]
    sources += [source + "".join(f" AND +{name} = :{name}" for name in filters) for source in _SOURCES]
    return f"""
        WITH {_TABLES}, steps({", ".join((*_OWNERS, "part", "is_open", "day_ms", *_AMOUNTS))}) AS (
            {" UNION ALL ".join(sources)}
        )
        SELECT {", ".join(keys)} AS day_ms, {", ".join(sums)} FROM steps GROUP BY {", ".join(keys)} LIMIT :limit
    """
