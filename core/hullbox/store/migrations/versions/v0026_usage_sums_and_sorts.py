"""Sorted lists no longer read every suspended sandbox, and on SQLite a report of usage no longer reads every meter."""

import sqlalchemy as sa
from alembic import op

revision = "0026"
down_revision = "0025"

_DAY_MS = 86_400_000
_OWNERS = ("team_id", "team_name", "template_id", "template_name", "key_id", "key_name")
_STORAGE = ("disk_mib", "snapshot_mib", "volume_mib")
_RATES = ("vcpus", "memory_mib", *_STORAGE)
_COUNTS = ("egress_sent_bytes", "egress_received_bytes", "sandboxes", "builds")
_AMOUNTS = (*_RATES, *(f"{rate}_ms" for rate in _RATES), *_COUNTS)
_KEY = ", ".join(("team_id", "day_ms", *_OWNERS[1:], "is_open"))


def upgrade() -> None:
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    _index_sorts("" if is_sqlite else ' COLLATE "C"')

    # Every create wrote to these two. `ix_sandboxes_listing_by_state` does the work of the first.
    op.drop_index("ix_sandboxes_state")
    op.drop_index("ix_sandboxes_idempotency")
    has_key = sa.text("idempotency_key IS NOT NULL")
    op.create_index(
        "ix_sandboxes_idempotency",
        "sandboxes",
        ["team_id", "idempotency_key"],
        unique=True,
        sqlite_where=has_key,
        postgresql_where=has_key,
    )

    op.drop_index("ix_meters_active")
    op.create_index("ix_meters_active", "meters", ["is_active", "memory_mib", "since_ms"])
    op.drop_index("ix_meter_spans_start")
    op.create_index("ix_meter_spans_end", "meter_spans", ["max_hours", "end_ms"])
    if is_sqlite:
        _create_daily_sums()


def _index_sorts(collation: str) -> None:
    for name, first in (
        ("created", ""),
        ("name", f"(coalesce(own_name, id){collation}), "),
        ("template", f"(coalesce(nullif(template_name, ''), template_id){collation}), "),
        ("memory", "memory_mib, "),
    ):
        op.execute(
            f"CREATE INDEX ix_suspended_by_{name} ON sandboxes (team_id, ended_at, state, {first}created_at, id) "
            "WHERE state = 'suspended' AND ended_at IS NULL"
        )


def _create_daily_sums() -> None:
    """Create and fill the table that `store.metering.daily_sums` describes, with the triggers that keep it."""
    columns = [f"{name} TEXT NOT NULL" for name in _OWNERS]
    columns += [f"{name} INTEGER NOT NULL" for name in ("day_ms", "is_open", *_AMOUNTS)]
    op.execute(f"CREATE TABLE meter_days ({', '.join(columns)}, PRIMARY KEY ({_KEY})) WITHOUT ROWID")
    op.create_index("ix_meter_days_traffic", "meter_traffic", ["meter_id"])

    for statement in (
        *_add_meter("meters", "+", "FROM meters WHERE true"),
        *_add_span("span", "+", "FROM meter_spans span, meters WHERE meters.id = meter_id"),
        _add_traffic("traffic", "meters", "+", "FROM meter_traffic traffic, meters WHERE meters.id = meter_id"),
    ):
        op.execute(statement)

    for change, versions in (("INSERT", ["NEW"]), ("DELETE", ["OLD"]), ("UPDATE", ["OLD", "NEW"])):
        meters, spans, traffic = [], [], []
        for row in versions:
            sign = "+" if row == "NEW" else "-"
            of_its_meter = f"FROM meters WHERE meters.id = {row}.meter_id"
            meters += _add_meter(row, sign, "WHERE true", is_update=change == "UPDATE")
            spans += _add_span(row, sign, of_its_meter)
            traffic.append(_add_traffic(row, "meters", sign, of_its_meter))
            if change != "UPDATE":
                # Traffic counts only while its meter exists, but it can be stored before that and stay after it.
                its_traffic = f"FROM meter_traffic traffic WHERE meter_id = {row}.id"
                meters.append(_add_traffic("traffic", row, sign, its_traffic))
        # A running VM's `seen_ms` changes every minute, and is in no sum.
        watched = f" OF since_ms, counted_ms, is_active, {', '.join(_RATES)}" if change == "UPDATE" else ""
        for table, event, statements in (
            ("meters", change + watched, meters),
            ("meter_spans", change, spans),
            ("meter_traffic", change, traffic),
        ):
            body = "; ".join(statements)
            op.execute(f"CREATE TRIGGER sum_{table}_{change.lower()} AFTER {event} ON {table} BEGIN {body}; END")


def _add_meter(row: str, sign: str, source: str, *, is_update: bool = False) -> list[str]:
    is_stored = f"{source} AND {row}.is_active AND {row}.memory_mib = 0"
    is_counted = f"{source} AND {row}.counted_ms IS NOT NULL"
    if is_update:
        is_counted += " AND OLD.counted_ms IS NOT NEW.counted_ms"
    counts = {"sandboxes": f"{row}.kind = 'sandbox'", "builds": f"{row}.kind = 'build'"}
    return [
        _add(row, f"{row}.since_ms", sign, {name: f"{row}.{name}" for name in _STORAGE}, is_stored, is_open=True),
        _add(row, f"{row}.counted_ms", sign, counts, is_counted),
    ]


def _add_span(row: str, sign: str, source: str) -> list[str]:
    return [
        _add("meters", f"{row}.{edge}", sign, {name: f"{direction}{row}.{name}" for name in _RATES}, source)
        for edge, direction in (("start_ms", "+"), ("end_ms", "-"))
    ]


def _add_traffic(row: str, meter: str, sign: str, source: str) -> str:
    counts = {"egress_sent_bytes": f"{row}.sent_bytes", "egress_received_bytes": f"{row}.received_bytes"}
    return _add(meter, f"{row}.start_ms", sign, counts, source)


def _add(meter: str, at: str, sign: str, amounts: dict[str, str], source: str, *, is_open: bool = False) -> str:
    """Return the statement that adds these amounts to the sums of a meter's owners, on the day of the time `at`."""
    time_of_day = f"(({at} % {_DAY_MS} + {_DAY_MS}) % {_DAY_MS})"
    changes = {name: f"{sign}({amount})" for name, amount in amounts.items()}
    changes |= {f"{name}_ms": f"{changes[name]} * {time_of_day}" for name in _RATES if name in amounts}
    values = {name: f"coalesce({meter}.{name}, '')" for name in _OWNERS}
    values |= {"day_ms": f"{at} - {time_of_day}", "is_open": str(int(is_open))} | dict.fromkeys(_AMOUNTS, "0") | changes
    return (
        f"INSERT INTO meter_days ({', '.join(values)}) SELECT {', '.join(values.values())} {source} "
        f"ON CONFLICT ({_KEY}) DO UPDATE SET {', '.join(f'{name} = {name} + excluded.{name}' for name in changes)}"
    )
