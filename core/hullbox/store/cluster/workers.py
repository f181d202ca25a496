"""Stores the leases and the capacity of a cluster's workers.

A worker joins, gets a lease number, and then renews its lease with a report of its state. Once it has started a VM it
is prepared, and gets sandboxes. If it leaves, or a replica finds its lease overdue, it is marked as lost. Its row is
removed after its sandboxes have been moved or deleted.
"""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace

from hullbox.domain.cluster import HostFeatures, PlacementRequest
from hullbox.domain.measures import WorkerMeasures
from hullbox.domain.storage import WorkerStatus
from hullbox.store.cluster.database import SharedDatabase
from hullbox.store.cluster.placement import WorkerChooser

# This gives the memory and the number of VMs that the sandboxes on the worker $1 leave of its limits.
_FREE_CAPACITY = """(
    SELECT {limit_mib} - coalesce(sum(memory_mib), 0), {limit_vms} - count(*) FROM sandboxes WHERE worker = $1
)"""


@dataclass(frozen=True)
class WorkerReport:
    """Holds what a worker says about itself at each renewal of its lease."""

    status: WorkerStatus
    fit: str
    """This names the worker's VMM and CPU. It can restore the memory of snapshots that have the same `fit`."""
    lineage: str
    """This is a hash of the worker's host, guest kernel and agent, as in `Build.lineage`."""
    limit_mib: int
    """The memory sizes of its VMs may add up to this much. It is 0 while the worker is short of disk or memory."""
    limit_vms: int
    is_draining: bool
    features: HostFeatures
    measures: WorkerMeasures | None = None


@dataclass(frozen=True)
class LeaseRenewal:
    """Holds what a worker is told when its lease has been renewed."""

    is_prepared: bool
    """This says whether the worker has started a VM since it joined, and so may get sandboxes."""
    sandboxes: int
    """The database places this many sandboxes on the worker."""


class WorkerStore:
    """Reads and writes the workers' rows. A `number` argument is a worker's lease number."""

    def __init__(self, database: SharedDatabase, lease_seconds: int) -> None:
        self._database = database
        self._lease_end_sql = f"localtimestamp + interval '{lease_seconds:d} s'"
        # A lease is never shortened. After the setting is lowered, a worker that has missed our reply still counts on
        # the old end.
        self._renewed_lease_end_sql = f"greatest(expires_at, {self._lease_end_sql})"
        # A worker is responsive if it has renewed its lease within the last third of a lease's length.
        two_thirds = lease_seconds * 2 // 3
        self._is_responsive_sql = f"NOT is_lost AND expires_at > localtimestamp + interval '{two_thirds:d} s'"
        self.accepts_vms_sql = f"is_prepared AND NOT is_draining AND {self._is_responsive_sql}"
        """This SQL condition on the table `workers` matches those that may be given a new VM."""
        self._chooser = WorkerChooser(database, self.accepts_vms_sql)

    async def join(self, name: str, address: str, number: int) -> int:
        """Continue the worker's lease with this number if that still stands, or else begin one. Return its number.

        The name must match too, because a database that was restored from a backup uses numbers again.
        """
        continue_lease = f"""
            UPDATE workers SET address = $2, expires_at = {self._renewed_lease_end_sql}, is_prepared = false
            WHERE id = $3::bigint AND name = $1 AND NOT is_lost RETURNING id
        """
        if await self._database.fetch_value(continue_lease, name, address, number):
            return number
        begin_lease = f"""
            INSERT INTO workers (
                name, address, expires_at, fit, lineage, limit_mib, limit_vms, free_mib, free_vms,
                is_prepared, is_draining, is_lost
            ) VALUES ($1, $2, {self._lease_end_sql}, '', '', 0, 0, 0, 0, false, false, false) RETURNING id
        """
        return int(await self._database.fetch_value(begin_lease, name, address))

    async def renew(self, number: int, report: WorkerReport) -> LeaseRenewal | None:
        """Renew a lease, store the report, and count the worker's free capacity anew.

        Return None if the worker has been marked as lost. Until then, even a lease that has run out is renewed.
        """
        free_capacity = _FREE_CAPACITY.format(limit_mib="$5::bigint", limit_vms="$6::int")
        statement = f"""
            UPDATE workers SET
                expires_at = {self._renewed_lease_end_sql}, status = $2, fit = $3, lineage = $4,
                host_kernel = $8, cpu_flags = $9, agent_version = $10, measures = $11,
                limit_mib = $5, limit_vms = $6, is_draining = $7, (free_mib, free_vms) = {free_capacity}
            WHERE id = $1 AND NOT is_lost RETURNING is_prepared, limit_vms - free_vms
        """
        rows = await self._database.fetch_rows(
            statement,
            number,
            json.dumps(asdict(report.status)),
            report.fit,
            report.lineage,
            report.limit_mib,
            report.limit_vms,
            report.is_draining,
            report.features.kernel,
            " ".join(report.features.cpu_flags),
            report.features.agent_version,
            report.measures.model_dump_json() if report.measures else None,
        )
        if not rows:
            return None
        is_prepared, sandboxes = rows[0]
        return LeaseRenewal(is_prepared, sandboxes)

    async def mark_prepared(self, number: int) -> bool:
        """Record that the worker has started a VM, and say whether that had not been recorded yet."""
        statement = "UPDATE workers SET is_prepared = true WHERE id = $1 AND NOT is_prepared RETURNING true"
        return bool(await self._database.fetch_value(statement, number))

    async def place(self, request: PlacementRequest, avoided: Collection[int]) -> tuple[int, str]:
        """Choose a worker for a VM and reserve room there, as `placement` describes. Return its number and address."""
        return await self._chooser.place(request, avoided)

    async def recount(self, number: int) -> None:
        """Count the worker's free capacity anew from its sandboxes, which gives back any unused reservation."""
        free_capacity = _FREE_CAPACITY.format(limit_mib="limit_mib", limit_vms="limit_vms")
        await self._database.execute(f"UPDATE workers SET (free_mib, free_vms) = {free_capacity} WHERE id = $1", number)

    async def mark_lost(self, number: int) -> None:
        """Mark the worker as lost, which ends its lease for good."""
        await self._database.execute("UPDATE workers SET is_lost = true WHERE id = $1", number)

    async def mark_overdue_lost(self) -> dict[int, str]:
        """Mark the workers whose leases have run out as lost, and return their names by number."""
        statement = """
            UPDATE workers SET is_lost = true WHERE expires_at < localtimestamp AND NOT is_lost RETURNING id, name
        """
        return dict(await self._database.fetch_rows(statement))

    async def lost_numbers(self) -> list[int]:
        """List the numbers of the lost workers that have not been removed yet."""
        return await self._database.fetch_column("SELECT id FROM workers WHERE is_lost")

    async def remove(self, number: int) -> None:
        """Delete the worker's row, unless a sandbox is still on it."""
        statement = "DELETE FROM workers WHERE id = $1 AND NOT EXISTS (SELECT FROM sandboxes WHERE worker = $1)"
        await self._database.execute(statement, number)

    async def addresses(self, numbers: Collection[int]) -> dict[int, str]:
        """Return the addresses of those of the workers that are not lost, by number."""
        statement = "SELECT id, address FROM workers WHERE id = ANY($1) AND NOT is_lost"
        return dict(await self._database.fetch_rows(statement, list(numbers)))

    async def responsive_addresses(self, limit: int, first: int | None = None) -> dict[int, str]:
        """Return the addresses of some prepared and responsive workers, by number.

        The worker `first` leads if it is among them, and the newest leases follow.
        """
        statement = f"""
            SELECT id, address FROM workers WHERE is_prepared AND {self._is_responsive_sql}
            ORDER BY id = $2 DESC, id DESC LIMIT $1
        """
        return dict(await self._database.fetch_rows(statement, limit, first or 0))

    async def count_accepting(self, limit: int) -> int:
        """Count the workers that accept new VMs, up to the limit."""
        statement = f"SELECT count(*) FROM (SELECT FROM workers WHERE {self.accepts_vms_sql} LIMIT $1) accepting"
        return int(await self._database.fetch_value(statement, limit))

    async def is_draining(self, number: int) -> bool:
        return bool(await self._database.fetch_value("SELECT is_draining FROM workers WHERE id = $1", number))

    async def lineages(self) -> set[str]:
        """Return the lineages of all the workers that are not lost."""
        return set(await self._database.fetch_column("SELECT DISTINCT lineage FROM workers WHERE NOT is_lost"))

    async def statuses(self) -> list[WorkerStatus]:
        """List what each worker that is not lost last reported, with the state that its lease gives it now."""
        statement = f"""
            SELECT status, CASE
                WHEN NOT ({self._is_responsive_sql}) THEN 'unavailable'
                WHEN is_draining THEN 'draining'
                WHEN is_prepared THEN 'ready'
                ELSE 'starting'
            END FROM workers WHERE status IS NOT NULL AND NOT is_lost ORDER BY name, id
        """
        rows = await self._database.fetch_rows(statement)
        return [replace(WorkerStatus(**json.loads(status)), state=state) for status, state in rows]

    async def measures(self) -> dict[str, WorkerMeasures]:
        """Return what each responsive worker last measured, by its name. Of two with one name, the later counts."""
        statement = f"""
            SELECT name, measures FROM workers WHERE measures IS NOT NULL AND {self._is_responsive_sql} ORDER BY id
        """
        rows = await self._database.fetch_rows(statement)
        return {name: WorkerMeasures.model_validate_json(measures) for name, measures in rows}
