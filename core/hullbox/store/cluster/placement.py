"""Chooses the worker for a new VM, and reserves the VM's room there in the same statement.

The worker with the most free memory wins. The free memory of a worker that has the VM's snapshot in its cache counts
double, since that worker has nothing to download.
"""

import random
from collections.abc import Collection
from typing import NamedTuple

from hullbox.domain.cluster import PlacementRequest
from hullbox.domain.errors import HullboxError, NoCapacityError, NotFoundError, UnavailableError, UnusableSnapshotError
from hullbox.store.cluster.database import SharedDatabase

# $1 is the VM's memory, $2 is its snapshot, $3 are the workers to avoid, $4 is a random number, and $5 to $8 are
# what `_CAN_RESTORE` compares.
# This reads only a few rows, however many workers there are: a random sample of those that have the snapshot, and
# those with the most free memory.
_RESERVE_ON_BEST_WORKER = """
    WITH sample AS (
        (SELECT worker FROM cached WHERE saved_id = $2 AND shuffle >= $4 ORDER BY shuffle LIMIT 4)
        UNION ALL
        (SELECT worker FROM cached WHERE saved_id = $2 AND shuffle < $4 ORDER BY shuffle DESC LIMIT 4)
    ), candidates AS (
        SELECT with_snapshot.* FROM sample, LATERAL (
            SELECT id, 2 * free_mib AS score FROM workers WHERE id = sample.worker AND {is_eligible} LIMIT 1
        ) with_snapshot
        UNION ALL
        (SELECT id, free_mib FROM workers WHERE {is_eligible} ORDER BY free_mib DESC LIMIT 8)
    )
    UPDATE workers SET free_mib = free_mib - $1, free_vms = free_vms - 1
    WHERE id = (SELECT id FROM candidates ORDER BY score DESC, random() LIMIT 1)
    RETURNING id, address
"""


# A worker of an earlier release reports no features, and speaks to agents up to version 5.
_CAN_RESTORE = """fit = {fit} AND greatest(agent_version, 5) >= {agent} AND (
    host_kernel = 0 OR host_kernel >= {kernel} AND string_to_array(cpu_flags, ' ') @> string_to_array({cpu_flags}, ' ')
)"""


class _SavedOn(NamedTuple):
    """Describes the host that saved a snapshot's memory. Its `fit` is empty if any worker will do."""

    fit: str = ""
    kernel: int = 0
    cpu_flags: str = ""
    agent_version: int = 0


class WorkerChooser:
    """Places VMs on the workers that meet the given SQL condition, and explains why when none can take a VM."""

    def __init__(self, database: SharedDatabase, accepts_vms_sql: str) -> None:
        self._database = database
        self._accepts_vms_sql = accepts_vms_sql

    async def place(self, request: PlacementRequest, avoided: Collection[int]) -> tuple[int, str]:
        """Reserve room on the best worker that is not to be avoided, and return its lease number and address."""
        # Any worker can boot from a disk, but saved memory needs a host like the one that it was saved on.
        saved_on = _SavedOn()
        if request.snapshot_id and request.memory:
            saved_on = await self._host_of(request.snapshot_id)

        is_eligible = f"{self._accepts_vms_sql} AND free_mib >= $1 AND free_vms > 0 AND id <> ALL($3::int[])"
        values = [request.memory_mib, request.snapshot_id, list(avoided), random.random()]
        if saved_on.fit:
            is_eligible += " AND " + _CAN_RESTORE.format(fit="$5", kernel="$6", cpu_flags="$7", agent="$8")
            values += saved_on
        rows = await self._database.fetch_rows(_RESERVE_ON_BEST_WORKER.format(is_eligible=is_eligible), *values)
        if not rows:
            raise await self._explain_failure(request, saved_on)
        number, address = rows[0]
        return number, address

    async def _host_of(self, snapshot_id: str) -> _SavedOn:
        statement = "SELECT fit, host_kernel, cpu_flags, agent_version FROM saved WHERE id = $1"
        rows = await self._database.fetch_rows(statement, snapshot_id)
        if not rows:
            raise NotFoundError("The snapshot was not found")
        return _SavedOn(*rows[0])

    async def _explain_failure(self, request: PlacementRequest, saved_on: _SavedOn) -> HullboxError:
        """Return the error that says why no worker could take the VM."""
        can_restore = "($1 = '' OR " + _CAN_RESTORE.format(fit="$1", kernel="$2", cpu_flags="$3", agent="$4") + ")"
        statement = f"""
            SELECT
                count(*) FILTER (WHERE {self._accepts_vms_sql}),
                count(*) FILTER (WHERE {can_restore}),
                count(*) FILTER (WHERE {self._accepts_vms_sql} AND {can_restore})
            FROM workers WHERE NOT is_lost
        """
        rows = await self._database.fetch_rows(statement, *saved_on)
        accepting, compatible, accepting_and_compatible = rows[0]
        if accepting and not compatible:
            return UnusableSnapshotError(
                "no worker has the kind of CPU and the VMM that its memory was saved on, "
                "and a kernel and a Hullbox as new"
            )
        if not accepting_and_compatible:
            return UnavailableError("No worker that could run it is ready. Try again shortly.")
        return NoCapacityError(
            f"No worker has room for a sandbox of {request.memory_mib} MiB. Kill or suspend one, or add a worker."
        )
