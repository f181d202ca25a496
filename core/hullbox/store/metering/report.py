"""Turns the database's sums into a report, with a row for each bucket in which a group consumed something."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice, pairwise
from operator import add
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
from hullbox.store.metering.meters import Rates, from_ms, to_ms

COUNTS = ("egress_sent_bytes", "egress_received_bytes", "sandboxes", "builds")
"""These fields of `Consumption` are counted at one moment. Each of the others is one of `Rates` times its duration."""
_TIMED = ("vcpu_seconds", "memory_mib_seconds", "disk_mib_seconds", "snapshot_mib_seconds", "volume_mib_seconds")
TOO_MANY_ROWS = f"The report would have over {MAX_REPORT_ROWS} rows. Ask for a shorter period, or divide it less."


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


@dataclass
class BucketSums:
    """Holds what changed for one group in one bucket. The first two fields have an entry for each of `Rates`."""

    steps: Sequence[int] = (0,) * len(Rates._fields)
    """This is by how much the rate that passes from this bucket into the next exceeds the one that came into it."""
    rates_times_ms: Sequence[float] = (0,) * len(Rates._fields)
    """This is what the bucket has beyond the rate that came into it, had that held throughout."""
    counts: Sequence[int] = (0,) * len(COUNTS)

    def add(self, other: "BucketSums") -> None:
        self.steps = tuple(map(add, self.steps, other.steps))
        self.rates_times_ms = tuple(map(add, self.rates_times_ms, other.rates_times_ms))
        self.counts = tuple(map(add, self.counts, other.counts))


GroupSums = tuple[Group, Mapping[int, BucketSums]]
"""This is a group with its sums, by the number of each bucket in which something changed."""


def make_report(buckets: Buckets, groups: Iterable[GroupSums]) -> ConsumptionReport:
    """Make the report. Raise InvalidError if it has too many rows."""
    all_rows = (
        buckets.row(number, group, consumption)
        for group, sums in groups
        for numbers, consumption in consumed_by_bucket(buckets, sums)
        for number in numbers
    )
    rows = list(islice(all_rows, MAX_REPORT_ROWS + 1))
    if len(rows) > MAX_REPORT_ROWS:
        raise InvalidError(TOO_MANY_ROWS)
    rows.sort(key=_position)
    total = {name: round(sum(getattr(row.consumption, name) for row in rows), 3) for name in (*_TIMED, *COUNTS)}
    return ConsumptionReport(from_ms(buckets.since_ms), from_ms(buckets.until_ms), rows, Consumption(**total))


def consumed_by_bucket(buckets: Buckets, sums: Mapping[int, BucketSums]) -> Iterator[tuple[range, Consumption]]:
    """Yield in order the buckets in which something was consumed, with what each one in the range has."""
    carried = [0] * len(Rates._fields)
    for number, next_number in pairwise([*sorted(sums), None]):
        assert number is not None
        one = sums[number]
        amounts = [rate * buckets.length_ms + more for rate, more in zip(carried, one.rates_times_ms, strict=True)]
        if any(amounts) or any(one.counts):
            yield range(number, number + 1), _consumption(amounts, dict(zip(COUNTS, one.counts, strict=True)))
        carried = list(map(add, carried, one.steps))
        if any(carried) and next_number is not None and next_number > number + 1:
            yield range(number + 1, next_number), _consumption([rate * buckets.length_ms for rate in carried], {})


def _consumption(rates_times_ms: list[float], counts: dict[str, int]) -> Consumption:
    figures: dict[str, Any] = {name: amount / 1000 for name, amount in zip(_TIMED, rates_times_ms, strict=True)}
    return Consumption(**figures, **counts)


def _position(row: ConsumptionRow) -> tuple[object, ...]:
    group = row.group
    texts = (group.team_name, group.team_id, group.template_name, group.template_id, group.key_name, group.key_id)
    return row.since, *((text is None, text or "") for text in (*texts, *group.metadata.values()))
