"""Decides the rates of sandboxes, builds and volumes, and brings their meters into line with their rows.

Other stores call these functions in the transaction that changes such a row, so a crash cannot part the two. Each can
be repeated. The rates are in SQL, so that one query can also find every meter that is wrong.
"""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    ColumnElement,
    Connection,
    Executable,
    bindparam,
    case,
    func,
    insert,
    literal,
    select,
)
from sqlmodel import col

from hullbox.domain.sandboxes.lifecycle import Intent, Memory, State
from hullbox.domain.sandboxes.sandbox import Event
from hullbox.store.database import AnyRow
from hullbox.store.metering import meters
from hullbox.store.metering.meters import AnySelect, Kind, Rates
from hullbox.store.tables import (
    ApiKeyRow,
    BuildRow,
    CheckpointRow,
    MeterRow,
    SandboxRow,
    TeamRow,
    TemplateRow,
    VolumeRow,
)


def _when(condition: Any, amount: Any) -> ColumnElement[int]:
    return case((condition, amount), else_=0)


_CHECKPOINT_MEMORY_MIB = _when(col(CheckpointRow.has_memory), col(CheckpointRow.size)["memory_mib"].as_integer())
_CHECKPOINTS_MIB = (
    select(func.coalesce(func.sum(col(CheckpointRow.disk_mib) + _CHECKPOINT_MEMORY_MIB), 0))
    .where(col(CheckpointRow.sandbox_id) == SandboxRow.id)
    .scalar_subquery()
)
_IS_SUSPENDED = col(SandboxRow.state) == State.SUSPENDED
_HAS_SAVED_MEMORY = _IS_SUSPENDED & (col(SandboxRow.rest)["memory"].as_string() == Memory.KEPT.value)

SANDBOXES: AnySelect = (
    select(
        col(SandboxRow.id),
        col(SandboxRow.team_id),
        col(TeamRow.name).label("team_name"),
        col(SandboxRow.template_id),
        col(SandboxRow.template_name),
        col(SandboxRow.key_id),
        col(ApiKeyRow.name).label("key_name"),
        col(SandboxRow.labels),
        col(SandboxRow.build_id),
        _when(col(SandboxRow.state) == State.RUNNING, SandboxRow.vcpus).label("vcpus"),
        _when(~_IS_SUSPENDED, SandboxRow.memory_mib).label("memory_mib"),
        col(SandboxRow.disk_mib),
        (_when(_HAS_SAVED_MEMORY, SandboxRow.memory_mib) + _CHECKPOINTS_MIB).label("snapshot_mib"),
    )
    .join_from(SandboxRow, TeamRow)
    .outerjoin(ApiKeyRow, col(ApiKeyRow.id) == SandboxRow.key_id)
    .where(
        col(SandboxRow.ended_at).is_(None),
        func.coalesce(SandboxRow.intent, "") != Intent.CREATE.value,
        func.coalesce(SandboxRow.intent, "") != Intent.DELETE.value,
    )
)
"""This selects what a meter needs of each sandbox, from the end of its create until the start of its delete."""

_BUILD_MEMORY_MIB = _when(
    col(BuildRow.memory_id).is_not(None), col(BuildRow.machine)[("size", "memory_mib")].as_integer()
)
BUILDS: AnySelect = (
    select(
        col(BuildRow.id),
        col(TemplateRow.team_id),
        col(TeamRow.name).label("team_name"),
        col(BuildRow.template_id),
        col(TemplateRow.name).label("template_name"),
        col(BuildRow.key_id),
        col(ApiKeyRow.name).label("key_name"),
        _when(col(BuildRow.disk_id).is_not(None), col(BuildRow.disk_mib) + _BUILD_MEMORY_MIB).label("snapshot_mib"),
    )
    .join_from(BuildRow, TemplateRow)
    .join_from(TemplateRow, TeamRow)
    .outerjoin(ApiKeyRow, col(ApiKeyRow.id) == BuildRow.key_id)
)
"""This selects what a meter needs of each build, which may be a user's snapshot."""

# A create waits for this statement, so it is built only once.
_ONE_SANDBOX = SANDBOXES.where(col(SandboxRow.id) == bindparam("sandbox"))
_ONE_BUILD = BUILDS.where(col(BuildRow.id) == bindparam("build"))


def _start_from_row() -> Executable:
    """Build the statement that does for a sandbox what `meters.start` does, unless it has a meter."""
    row = _ONE_SANDBOX.subquery()
    now = bindparam("now", type_=BigInteger)
    rates = {name: row.c.get(name, literal(0)) for name in Rates._fields}
    columns = {
        "id": row.c.id,
        "kind": literal("sandbox"),
        **{name: func.nullif(row.c[name], "") for name in meters.OWNER_COLUMNS},
        "labels": bindparam("kept_labels", type_=JSON),
        "counted_ms": case((row.c.build_id.is_(None), now)),
        "since_ms": now,
        "seen_ms": now,
        "is_active": row.c.memory_mib + row.c.disk_mib + row.c.snapshot_mib > 0,
        **rates,
    }
    has_meter = select(col(MeterRow.id)).where(col(MeterRow.id) == row.c.id).exists()
    values = select(*columns.values()).where(~has_meter)
    return insert(MeterRow).from_select(list(columns), values).returning(col(MeterRow.id))


_START_FROM_ROW = _start_from_row()


def meter_new_sandbox(connection: Connection, sandbox_id: str, metadata: Mapping[str, str]) -> bool:
    """Start a sandbox's meter if its create is complete and it has none, and say whether that was so."""
    parameters = {"sandbox": sandbox_id, "now": meters.now_ms(), "kept_labels": meters.kept_labels(metadata)}
    return connection.execute(_START_FROM_ROW, parameters).first() is not None


def meter_sandbox(connection: Connection, sandbox_id: str, event: Event | None = None) -> None:
    """Follow a change to a sandbox, whose row the caller has locked. `event` is what its log says of that change."""
    sandbox = connection.execute(_ONE_SANDBOX, {"sandbox": sandbox_id}).first()
    meter = meters.lock(connection, sandbox_id)
    if meter is None:
        if sandbox:
            meters.start(connection, "sandbox", sandbox, is_counted=not sandbox.build_id)
        return
    rates = Rates.of(sandbox) if sandbox else Rates()
    is_vm_lost = event is not None and event.level == "error" and event.kind in ("suspended", "deleted")
    # A rollback starts another VM. Seeing that one must not vouch for a time in which its predecessor was not seen.
    is_vm_replaced = event is not None and event.kind == "rolled_back"
    if rates != Rates.of(meter) or is_vm_replaced:
        meters.set_rates(connection, meter, rates, is_vm_lost=is_vm_lost)


def meter_new_build(connection: Connection, build_id: str) -> None:
    """Count a build that is starting."""
    meters.start(connection, "build", connection.execute(_ONE_BUILD, {"build": build_id}).one(), is_counted=True)


def meter_build(connection: Connection, build_id: str) -> None:
    """Follow a change to what a build or a user's snapshot has saved."""
    _follow(connection, "build", build_id, connection.execute(_ONE_BUILD, {"build": build_id}).first())


def stop_builds(connection: Connection, condition: ColumnElement[bool]) -> None:
    """Stop counting the builds that match, which are about to be released or deleted."""
    with_disk = select(col(BuildRow.id)).where(condition, col(BuildRow.disk_id).is_not(None))
    for build_id in connection.scalars(with_disk).all():
        meters.stop(connection, build_id)


def meter_volume(connection: Connection, volume_id: str, size_mib: int) -> None:
    """Count a volume at this size from now on, unless it has been deleted."""
    volumes: AnySelect = select(
        col(VolumeRow.id),
        col(VolumeRow.team_id),
        col(TeamRow.name).label("team_name"),
        literal(size_mib).label("volume_mib"),
    ).join_from(VolumeRow, TeamRow)
    _follow(connection, "volume", volume_id, connection.execute(volumes.where(col(VolumeRow.id) == volume_id)).first())


def _follow(connection: Connection, kind: Kind, meter_id: str, resource: AnyRow | None) -> None:
    rates = Rates.of(resource) if resource else Rates()
    if meter := meters.lock(connection, meter_id):
        if rates != Rates.of(meter):
            meters.set_rates(connection, meter, rates)
    elif resource and any(rates):
        meters.start(connection, kind, resource, is_counted=False)
