"""Starts meters and changes their rates, inside the caller's transaction.

A transaction that changes one sandbox locks its meter last. One that locks several meters is a `Database.writing` that
runs alone. So no two wait for each other.
"""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

from sqlalchemy import Connection, Select, bindparam, insert, select, update
from sqlmodel import col

from hullbox.domain.metering.report import MAX_METADATA_CHARACTERS
from hullbox.store.database import AnyRow
from hullbox.store.tables import MeterRow, MeterSpanRow

HOUR_MS = 3_600_000
SPAN_HOURS = (1, 24, 24 * 32, 24 * 1024, 2**30)
"""Spans are indexed by which of these lengths they fit. That tells a query how long after its period one can end."""
MAX_UNSEEN_MS = 180_000
"""A VM that has not been seen for longer than this is counted only until it was last seen."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)

AnySelect = Select[*tuple[Any, ...]]
Kind = Literal["sandbox", "build", "volume"]


class Rates(NamedTuple):
    """Holds the sizes that are counted for each second. The first two belong to a VM, and the others are storage."""

    vcpus: int = 0
    memory_mib: int = 0
    disk_mib: int = 0
    snapshot_mib: int = 0
    volume_mib: int = 0

    @classmethod
    def of(cls, row: AnyRow) -> "Rates":
        """Take the rates from the columns that have their names. A missing column is zero."""
        return cls(*(int(getattr(row, name, 0)) for name in cls._fields))


OWNER_COLUMNS = ("team_id", "team_name", "template_id", "template_name", "key_id", "key_name")
# A create waits for these statements, so they are built only once.
_INSERT_METER = insert(MeterRow)
_INSERT_SPAN = insert(MeterSpanRow)
_IS_METER = col(MeterRow.id) == bindparam("meter")
_UPDATE_METER = update(MeterRow).where(_IS_METER)
_LOCK_METER = (
    select(*(getattr(MeterRow, name) for name in ("id", "since_ms", "seen_ms", *Rates._fields)))
    .where(_IS_METER)
    .with_for_update()
)


def to_ms(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def from_ms(milliseconds: int) -> datetime:
    return _EPOCH + milliseconds * _MILLISECOND


def now_ms() -> int:
    return to_ms(datetime.now(UTC))


def label_name(metadata_key: str) -> str:
    """Return the name that a metadata key has in `MeterRow.labels`."""
    return quote(metadata_key, safe="", errors="replace")


def lock(connection: Connection, meter_id: str) -> AnyRow | None:
    """Lock and return a meter's times and rates, or None if there is no such meter."""
    return connection.execute(_LOCK_METER, {"meter": meter_id}).first()


def start(connection: Connection, kind: Kind, resource: AnyRow, *, is_counted: bool) -> None:
    """Add the meter of a resource, whose row has its id, its rates and whichever of the meter's names apply."""
    now = now_ms()
    rates = Rates.of(resource)
    columns = {
        "id": resource.id,
        "kind": kind,
        **{name: getattr(resource, name, None) or None for name in OWNER_COLUMNS},
        "labels": kept_labels(getattr(resource, "labels", {})),
        "counted_ms": now if is_counted else None,
    }
    connection.execute(_INSERT_METER, columns | _columns_from(now, rates))


def set_rates(
    connection: Connection, meter: AnyRow, rates: Rates, *, at_ms: int | None = None, is_vm_lost: bool = False
) -> None:
    """Store the time at a locked meter's rates, and count at the new ones from `at_ms`, which by default is now.

    `is_vm_lost` says that its VM has ended at some unknown time since it was last seen.
    """
    # A clock that was set back, or is behind another replica's, must not count any time twice.
    end_ms = max(now_ms() if at_ms is None else at_ms, meter.since_ms)
    old = Rates.of(meter)
    vm_end_ms = end_ms
    if old.memory_mib and (is_vm_lost or end_ms - meter.seen_ms > MAX_UNSEEN_MS):
        vm_end_ms = min(meter.seen_ms, end_ms)
    _add_span(connection, meter.id, meter.since_ms, vm_end_ms, old)
    _add_span(connection, meter.id, vm_end_ms, end_ms, old._replace(vcpus=0, memory_mib=0))
    connection.execute(_UPDATE_METER, {"meter": meter.id} | _columns_from(end_ms, rates))


def stop(connection: Connection, meter_id: str, at_ms: int | None = None) -> None:
    """Stop counting a resource that is gone, if it has a meter."""
    meter = lock(connection, meter_id)
    if meter and any(Rates.of(meter)):
        set_rates(connection, meter, Rates(), at_ms=at_ms)


def _columns_from(since_ms: int, rates: Rates) -> dict[str, Any]:
    return {"since_ms": since_ms, "seen_ms": since_ms, "is_active": any(rates), **rates._asdict()}


def _add_span(connection: Connection, meter_id: str, start_ms: int, end_ms: int, rates: Rates) -> None:
    if end_ms > start_ms and any(rates):
        max_hours = next(hours for hours in SPAN_HOURS if end_ms - start_ms <= hours * HOUR_MS)
        times = {"start_ms": start_ms, "end_ms": end_ms, "max_hours": max_hours}
        connection.execute(_INSERT_SPAN, {"meter_id": meter_id, **times, **rates._asdict()})


def kept_labels(metadata: Mapping[str, str]) -> dict[str, str]:
    """Return as many of the shortest entries as may be kept. PostgreSQL cannot search JSON that holds a NUL."""
    labels = {}
    characters = 0
    for key, value in sorted(metadata.items(), key=lambda entry: len(entry[0]) + len(entry[1])):
        characters += len(key) + len(value)
        if characters > MAX_METADATA_CHARACTERS:
            break
        labels[label_name(key)] = value.replace("\0", "\ufffd")
    return labels
