"""Makes the changes to meters that no change to a resource brings about."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, false, func, insert, or_, select, update
from sqlmodel import col

from hullbox.domain.metering.traffic import TrafficCount
from hullbox.domain.sandboxes.lifecycle import Intent, State
from hullbox.store.database import Database
from hullbox.store.metering import daily_sums, meters, resources
from hullbox.store.metering.meters import SPAN_HOURS, AnySelect, Kind, Rates, to_ms
from hullbox.store.queries import delete_in_batches
from hullbox.store.tables import MeterRow, MeterSpanRow, MeterTrafficRow, SandboxRow, VolumeRow


class MeterStore:
    """Confirms that VMs exist, stores traffic and volumes' sizes, repairs meters, and deletes old rows."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def confirm_vms(self, states: Mapping[str, State], seen_at: datetime, *, after_gap: bool = False) -> None:
        """Record that a worker had VMs in these states at that time, for the sandboxes whose records agree.

        With `after_gap`, the time since each was last seen is not counted.
        """
        ids = [sandbox_id for sandbox_id, state in states.items() if state in (State.RUNNING, State.PAUSED)]
        if not ids:
            return
        recorded = select(col(SandboxRow.id), col(SandboxRow.state)).where(
            col(SandboxRow.id).in_(ids), func.coalesce(SandboxRow.intent, "") != Intent.ROLLBACK.value
        )
        seen_ids = [sandbox_id for sandbox_id, state in await self._fetch(recorded) if states[sandbox_id] == state]

        def confirm(connection: Connection) -> None:
            is_earlier = col(MeterRow.id).in_(seen_ids) & (col(MeterRow.seen_ms) < to_ms(seen_at))
            connection.execute(update(MeterRow).where(is_earlier).values(seen_ms=to_ms(seen_at)))

        def start_again(connection: Connection) -> None:
            for sandbox_id in seen_ids:
                if meter := meters.lock(connection, sandbox_id):
                    meters.set_rates(connection, meter, Rates.of(meter), is_vm_lost=True)

        if seen_ids:
            await self._write(start_again if after_gap else confirm)

    async def add_traffic(self, counts: Sequence[TrafficCount]) -> None:
        """Store these counts. One that is stored already can only grow."""

        def store(connection: Connection) -> None:
            totals = col(MeterTrafficRow.sent_bytes) + col(MeterTrafficRow.received_bytes)
            is_reported = col(MeterTrafficRow.id).in_([count.id for count in counts])
            stored = dict(connection.execute(select(col(MeterTrafficRow.id), totals).where(is_reported)).all())
            for count in counts:
                amounts = {"sent_bytes": count.sent_bytes, "received_bytes": count.received_bytes}
                if count.id not in stored:
                    names = {"id": count.id, "meter_id": count.sandbox_id, "start_ms": to_ms(count.started_at)}
                    connection.execute(insert(MeterTrafficRow), names | amounts)
                elif sum(amounts.values()) > stored[count.id]:
                    connection.execute(update(MeterTrafficRow).where(col(MeterTrafficRow.id) == count.id), amounts)

        await self._write(store)

    async def volume_sizes(self) -> dict[str, int]:
        """Return the size in MiB at which each volume is being counted, by its id."""
        statement = select(col(VolumeRow.id), func.coalesce(MeterRow.volume_mib, 0))
        return dict(await self._fetch(statement.outerjoin(MeterRow, col(MeterRow.id) == VolumeRow.id)))

    async def set_volume_sizes(self, sizes_mib: Mapping[str, int]) -> None:
        def set_size(connection: Connection, volume_id: str) -> None:
            resources.meter_volume(connection, volume_id, sizes_mib[volume_id])

        await self._change_each(list(sizes_mib), set_size)

    async def repair(self) -> None:
        """Put right the meters of whatever an earlier release has made, changed or deleted, since that keeps none."""
        await self._change_each(await self._differing("sandbox", resources.SANDBOXES), _repair_sandbox)
        await self._change_each(await self._differing("build", resources.BUILDS), resources.meter_build)
        await self._change_each(await self._orphans("volume", select(col(VolumeRow.id))), meters.stop)

    async def purge(self, before: datetime) -> None:
        """Delete what ended before that time."""
        before_ms = to_ms(before)
        has_ended = col(MeterSpanRow.max_hours).in_(SPAN_HOURS) & (col(MeterSpanRow.end_ms) <= before_ms)
        is_stopped = (col(MeterRow.is_active) == false()) & (col(MeterRow.memory_mib) == 0)  # The index has both.
        for table, key, condition in (
            (MeterSpanRow, col(MeterSpanRow.id), has_ended),
            (MeterTrafficRow, col(MeterTrafficRow.id), col(MeterTrafficRow.start_ms) < before_ms),
            (MeterRow, col(MeterRow.id), is_stopped & (col(MeterRow.since_ms) < before_ms)),
        ):
            await delete_in_batches(self._database, table, key, condition)
        await self._database.write(daily_sums.delete_empty)

    async def _differing(self, kind: Kind, statement: AnySelect) -> list[str]:
        """List the ids of the selected resources whose rates are not their meters', and of those that are gone."""
        actual = statement.subquery()
        rate_names = [name for name in Rates._fields if name in actual.c]
        differs = or_(*(actual.c[name] != func.coalesce(getattr(MeterRow, name), 0) for name in rate_names))
        changed = select(actual.c.id).outerjoin(MeterRow, col(MeterRow.id) == actual.c.id).where(differs)
        return [*(row[0] for row in await self._fetch(changed)), *await self._orphans(kind, statement)]

    async def _orphans(self, kind: Kind, statement: AnySelect) -> list[str]:
        """List the ids of the active meters of this kind whose resources the statement does not select."""
        actual = statement.subquery()
        exists = select(actual.c.id).where(actual.c.id == MeterRow.id).exists()
        is_active = col(MeterRow.is_active) == True  # noqa: E712  # SQLite uses the index only for a comparison.
        orphans = select(col(MeterRow.id)).where(is_active, col(MeterRow.kind) == kind, ~exists)
        return [row[0] for row in await self._fetch(orphans)]

    async def _fetch(self, statement: AnySelect) -> Sequence[Any]:
        async with self._database.reading() as session:
            return (await (await session.connection()).execute(statement)).all()

    async def _write(self, work: Callable[[Connection], None]) -> None:
        async with self._database.writing() as session:
            await (await session.connection()).run_sync(work)

    async def _change_each(self, ids: list[str], change: Callable[[Connection, str], None]) -> None:
        """Use a transaction for each, so that a create never waits for more than one."""
        for one_id in ids:
            async with self._database.writing() as session:
                await (await session.connection()).run_sync(change, one_id)


def _repair_sandbox(connection: Connection, sandbox_id: str) -> None:
    end = select(col(SandboxRow.ended_at)).where(col(SandboxRow.id) == sandbox_id)
    if ended_at := connection.scalar(end.with_for_update(key_share=True)):
        meters.stop(connection, sandbox_id, to_ms(ended_at))
    else:
        resources.meter_sandbox(connection, sandbox_id)
