"""Turns the database's sums into a report, with a row for each bucket in which a group consumed something."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain, islice
from typing import Any

from hullbox.domain.errors import InvalidError
from hullbox.domain.metering.report import (
    MAX_REPORT_ROWS,
    Consumption,
    ConsumptionQuery,
    ConsumptionReport,
    ConsumptionRow,
    Group,
)
from hullbox.store.database import AnyRow
from hullbox.store.metering.meters import Rates, from_ms, to_ms

COUNTS = ("egress_sent_bytes", "egress_received_bytes", "sandboxes", "builds")
"""These fields of `Consumption` are counted at one moment. Each of the others is one of `Rates` times its duration."""
_TIMED = ("vcpu_seconds", "memory_mib_seconds", "disk_mib_seconds", "snapshot_mib_seconds", "volume_mib_seconds")
_TOO_MANY_ROWS = f"The report would have over {MAX_REPORT_ROWS} rows. Ask for a shorter period, or divide it less."


@dataclass(frozen=True)
class Buckets:
    """Divides a period into buckets, numbered from 0. The first and the last may reach beyond the period."""

    since_ms: int
    until_ms: int
    origin_ms: int
    length_ms: int

    @classmethod
    def of(cls, query: ConsumptionQuery) -> "Buckets":
        since_ms, until_ms = to_ms(query.since), to_ms(query.until)
        if query.bucket is None:
            return cls(since_ms, until_ms, since_ms, max(until_ms - since_ms, 1))
        length_ms = query.bucket // timedelta(milliseconds=1)
        return cls(since_ms, until_ms, since_ms - since_ms % length_ms, length_ms)

    def row(self, number: int, group: Group, consumption: Consumption) -> ConsumptionRow:
        start_ms = self.origin_ms + number * self.length_ms
        since, until = max(start_ms, self.since_ms), min(start_ms + self.length_ms, self.until_ms)
        return ConsumptionRow(from_ms(since), from_ms(until), group, consumption)


def make_report(query: ConsumptionQuery, buckets: Buckets, sums: Sequence[AnyRow]) -> ConsumptionReport:
    """Make the report from rows that each have a group's columns, a `bucket`, the `COUNTS` and two sums for each rate.

    `RATE_step` is by how much the rate that passes from this bucket into the next exceeds the one that came into it.
    `RATE_ms` is what the bucket has beyond the rate that came into it, had that held throughout.
    """
    if len(sums) > MAX_REPORT_ROWS:
        raise InvalidError(_TOO_MANY_ROWS)
    sums_by_group: dict[object, dict[int, AnyRow]] = defaultdict(dict)
    for row in sums:
        sums_by_group[row[: row._fields.index("bucket")]][row.bucket] = row
    all_rows = chain.from_iterable(_rows_of_group(query, buckets, by_bucket) for by_bucket in sums_by_group.values())
    rows = list(islice(all_rows, MAX_REPORT_ROWS + 1))
    if len(rows) > MAX_REPORT_ROWS:
        raise InvalidError(_TOO_MANY_ROWS)
    rows.sort(key=_position)
    total = {name: round(sum(getattr(row.consumption, name) for row in rows), 3) for name in (*_TIMED, *COUNTS)}
    return ConsumptionReport(from_ms(buckets.since_ms), from_ms(buckets.until_ms), rows, Consumption(**total))


def _rows_of_group(query: ConsumptionQuery, buckets: Buckets, sums: dict[int, AnyRow]) -> Iterator[ConsumptionRow]:
    group = _group_of(query, sums[max(sums)])
    carried = dict.fromkeys(Rates._fields, 0)
    numbers = sorted(sums)
    for number, next_number in zip(numbers, [*numbers[1:], numbers[-1] + 1], strict=True):
        row = sums[number]
        amounts = [rate * buckets.length_ms + getattr(row, f"{name}_ms") for name, rate in carried.items()]
        yield buckets.row(number, group, _consumption(amounts, {name: int(getattr(row, name)) for name in COUNTS}))
        carried = {name: rate + int(getattr(row, f"{name}_step")) for name, rate in carried.items()}
        if any(carried.values()):
            steady = _consumption([rate * buckets.length_ms for rate in carried.values()], {})
            yield from (buckets.row(between, group, steady) for between in range(number + 1, next_number))


def _consumption(rates_times_ms: list[float], counts: dict[str, int]) -> Consumption:
    figures: dict[str, Any] = {name: amount / 1000 for name, amount in zip(_TIMED, rates_times_ms, strict=True)}
    return Consumption(**figures, **counts)


def _group_of(query: ConsumptionQuery, row: AnyRow) -> Group:
    names = {name: value for name, value in row._asdict().items() if name.endswith(("_id", "_name"))}
    keys = query.grouping.metadata_keys
    return Group(**names, metadata={key: getattr(row, f"metadata_{number}") for number, key in enumerate(keys)})


def _position(row: ConsumptionRow) -> tuple[object, ...]:
    group = row.group
    texts = (group.team_name, group.team_id, group.template_name, group.template_id, group.key_name, group.key_id)
    return row.since, *((text is None, text or "") for text in (*texts, *group.metadata.values()))
