"""Workers' leases, and the choice of one for a VM."""

import json
import random
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace

from hullbox.domain.cluster import PlacementRequest
from hullbox.domain.errors import NoCapacityError, NotFoundError, UnavailableError, UnusableSnapshotError
from hullbox.domain.storage import WorkerStatus
from hullbox.store.cluster.database import SharedDatabase

_COUNTED = """(
    SELECT {limit_mib} - coalesce(sum(memory_mib), 0), {limit_vms} - count(*) FROM sandboxes WHERE worker = $1
)"""
# It reads a few rows, however many workers there are: some that have the saved VM, and the emptiest.
_PLACE = """
    WITH drawn AS (
        (SELECT worker FROM cached WHERE saved_id = $2 AND shuffle >= $4 ORDER BY shuffle LIMIT 4)
        UNION ALL
        (SELECT worker FROM cached WHERE saved_id = $2 AND shuffle < $4 ORDER BY shuffle DESC LIMIT 4)
    ), candidates AS (
        SELECT found.* FROM drawn, LATERAL (
            SELECT id, 2 * free_mib AS score FROM workers WHERE id = drawn.worker AND {suits} LIMIT 1
        ) found
        UNION ALL
        (SELECT id, free_mib FROM workers WHERE {suits} ORDER BY free_mib DESC LIMIT 8)
    )
    UPDATE workers SET free_mib = free_mib - $1, free_vms = free_vms - 1
    WHERE id = (SELECT id FROM candidates ORDER BY score DESC, random() LIMIT 1)
    RETURNING id, address
"""


@dataclass(frozen=True)
class Report:
    """What a worker says of itself at each renewal."""

    status: WorkerStatus
    fit: str
    lineage: str
    limit_mib: int
    limit_vms: int
    is_draining: bool


@dataclass(frozen=True)
class Renewed:
    is_prepared: bool
    sandboxes: int


class WorkerStore:
    def __init__(self, database: SharedDatabase, lease_seconds: int) -> None:
        self._database = database
        self._lease_end = f"localtimestamp + interval '{lease_seconds:d} s'"
        # After the setting is lowered, a worker that has missed our reply still counts on the old end.
        self._renewed_end = f"greatest(expires_at, {self._lease_end})"
        # It has renewed its lease in the last third of one.
        self._answers = f"NOT is_lost AND expires_at > localtimestamp + interval '{lease_seconds * 2 // 3:d} s'"
        self.is_open = f"is_prepared AND NOT is_draining AND {self._answers}"

    async def join(self, name: str, address: str, number: int) -> int:
        """Returns that number if its lease still stands, or else a new one. A restored database reuses numbers."""
        again = f"""
            UPDATE workers SET address = $2, expires_at = {self._renewed_end}, is_prepared = false
            WHERE id = $3::bigint AND name = $1 AND NOT is_lost RETURNING id
        """
        anew = f"""
            INSERT INTO workers (
                name, address, expires_at, fit, lineage, limit_mib, limit_vms, free_mib, free_vms,
                is_prepared, is_draining, is_lost
            ) VALUES ($1, $2, {self._lease_end}, '', '', 0, 0, 0, 0, false, false, false) RETURNING id
        """
        database = self._database
        return int(await database.value(again, name, address, number) or await database.value(anew, name, address))

    async def renew(self, number: int, report: Report) -> Renewed | None:
        """None if it has been given up for lost. Until then even a lease that has run out is renewed."""
        renewal = f"""
            UPDATE workers SET
                expires_at = {self._renewed_end}, status = $2, fit = $3, lineage = $4, limit_mib = $5, limit_vms = $6,
                is_draining = $7, (free_mib, free_vms) = {_COUNTED.format(limit_mib="$5::bigint", limit_vms="$6::int")}
            WHERE id = $1 AND NOT is_lost RETURNING is_prepared, limit_vms - free_vms
        """
        facts = (report.fit, report.lineage, report.limit_mib, report.limit_vms, report.is_draining)
        rows = await self._database.rows(renewal, number, json.dumps(asdict(report.status)), *facts)
        return Renewed(*rows[0]) if rows else None

    async def mark_prepared(self, number: int) -> bool:
        """Returns whether that is news."""
        marked = "UPDATE workers SET is_prepared = true WHERE id = $1 AND NOT is_prepared RETURNING true"
        return bool(await self._database.value(marked, number))

    async def recount(self, number: int) -> None:
        counted = _COUNTED.format(limit_mib="limit_mib", limit_vms="limit_vms")
        await self._database.rows(f"UPDATE workers SET (free_mib, free_vms) = {counted} WHERE id = $1", number)

    async def give_up(self, number: int) -> None:
        await self._database.rows("UPDATE workers SET is_lost = true WHERE id = $1", number)

    async def give_up_overdue(self) -> dict[int, str]:
        """Returns their names."""
        overdue = "UPDATE workers SET is_lost = true WHERE expires_at < localtimestamp AND NOT is_lost"
        return dict(await self._database.rows(f"{overdue} RETURNING id, name"))

    async def lost(self) -> list[int]:
        return await self._database.column("SELECT id FROM workers WHERE is_lost")

    async def remove(self, number: int) -> None:
        """Unless a sandbox is still on it."""
        removed = "DELETE FROM workers WHERE id = $1 AND NOT EXISTS (SELECT FROM sandboxes WHERE worker = $1)"
        await self._database.rows(removed, number)

    async def addresses(self, numbers: Collection[int]) -> dict[int, str]:
        """Of those that are not lost."""
        found = "SELECT id, address FROM workers WHERE id = ANY($1) AND NOT is_lost"
        return dict(await self._database.rows(found, list(numbers)))

    async def answering(self, limit: int, first: int | None = None) -> dict[int, str]:
        """The addresses of some that have started a VM."""
        found = f"SELECT id, address FROM workers WHERE is_prepared AND {self._answers}"
        return dict(await self._database.rows(f"{found} ORDER BY id = $2 DESC, id DESC LIMIT $1", limit, first or 0))

    async def count_open(self, limit: int) -> int:
        some = f"SELECT FROM workers WHERE {self.is_open} LIMIT $1"
        return int(await self._database.value(f"SELECT count(*) FROM ({some}) found", limit))

    async def is_draining(self, number: int) -> bool:
        return bool(await self._database.value("SELECT is_draining FROM workers WHERE id = $1", number))

    async def lineages(self) -> set[str]:
        return set(await self._database.column("SELECT DISTINCT lineage FROM workers WHERE NOT is_lost"))

    async def statuses(self) -> list[WorkerStatus]:
        found = f"""
            SELECT status, CASE
                WHEN NOT ({self._answers}) THEN 'unavailable' WHEN is_draining THEN 'draining'
                WHEN is_prepared THEN 'ready' ELSE 'starting'
            END FROM workers WHERE status IS NOT NULL AND NOT is_lost ORDER BY name, id
        """
        rows = await self._database.rows(found)
        return [replace(WorkerStatus(**json.loads(status)), state=state) for status, state in rows]

    async def place(self, need: PlacementRequest, avoided: Collection[int]) -> tuple[int, str]:
        """Takes the room on the worker with the most free memory. That of one with the saved VM counts double."""
        fit = await self._fit_of(need.snapshot_id) if need.snapshot_id and need.memory else ""
        suits = f"{self.is_open} AND free_mib >= $1 AND free_vms > 0 AND id <> ALL($3::int[])"
        statement = _PLACE.format(suits=f"{suits} AND fit = $5" if fit else suits)
        values = (need.memory_mib, need.snapshot_id, list(avoided), random.random(), *filter(None, [fit]))
        for number, address in await self._database.rows(statement, *values):
            return number, address
        raise await self._why_none(need, fit)

    async def _fit_of(self, saved_id: str) -> str:
        if (fit := await self._database.value("SELECT fit FROM saved WHERE id = $1", saved_id)) is None:
            raise NotFoundError("The snapshot was not found")
        return str(fit)

    async def _why_none(self, need: PlacementRequest, fit: str) -> Exception:
        counts = f"""
            SELECT count(*) FILTER (WHERE {self.is_open}), count(*) FILTER (WHERE $1 IN ('', fit)),
                count(*) FILTER (WHERE {self.is_open} AND $1 IN ('', fit))
            FROM workers WHERE NOT is_lost
        """
        ((are_open, that_fit, both),) = await self._database.rows(counts, fit)
        if are_open and not that_fit:
            return UnusableSnapshotError("no worker has the kind of CPU and the VMM that its memory was saved on")
        if not both:
            return UnavailableError("No worker that could run it is ready. Try again shortly.")
        return NoCapacityError(
            f"No worker has room for a sandbox of {need.memory_mib} MiB. Kill or suspend one, or add a worker."
        )
