"""Stores the warm VMs of a cluster's pools, so that any replica can claim any of them."""

from hullbox.domain.cluster import WarmVm
from hullbox.store.cluster.database import SharedDatabase
from hullbox.store.cluster.workers import WorkerStore

# These are in the order of the fields of `WarmVm`.
_COLUMNS = "id, template_id, tag, saved_id, worker, is_ready"


class WarmVmStore:
    """Keeps one row for each warm VM. Whoever deletes the row owns the VM, so no VM is claimed twice."""

    def __init__(self, database: SharedDatabase, workers: WorkerStore) -> None:
        self._database = database
        # With SKIP LOCKED, creates that race each get a different VM, instead of waiting for the same one.
        self._claim_oldest = f"""
            DELETE FROM spares WHERE id = (
                SELECT id FROM spares
                WHERE template_id = $1 AND tag = $2 AND saved_id IS NOT DISTINCT FROM $3 AND is_ready
                    AND (SELECT {workers.accepts_vms_sql} FROM workers WHERE id = worker)
                ORDER BY created_at LIMIT 1 FOR UPDATE SKIP LOCKED
            ) RETURNING {_COLUMNS}
        """

    async def all(self) -> list[WarmVm]:
        """List every warm VM, oldest first."""
        return await self._fetch(f"SELECT {_COLUMNS} FROM spares ORDER BY created_at")

    async def on_worker(self, worker: int | None) -> list[WarmVm]:
        """List the warm VMs on one worker."""
        return await self._fetch(f"SELECT {_COLUMNS} FROM spares WHERE worker = $1", worker)

    async def add(self, vm: WarmVm) -> None:
        statement = f"INSERT INTO spares ({_COLUMNS}, created_at) VALUES ($1, $2, $3, $4, $5, $6, localtimestamp)"
        await self._database.execute(statement, vm.id, vm.template_id, vm.tag, vm.snapshot_id, vm.worker, vm.is_ready)

    async def mark_ready(self, vm: WarmVm) -> bool:
        """Let creates claim the VM. Return False if it has been removed meanwhile."""
        statement = "UPDATE spares SET is_ready = true WHERE id = $1 RETURNING true"
        return bool(await self._database.fetch_value(statement, vm.id))

    async def take(self, template_id: str, tag: str, snapshot_id: str | None) -> WarmVm | None:
        """Claim the pool's oldest ready VM that started from this snapshot, on a worker that accepts new VMs."""
        vms = await self._fetch(self._claim_oldest, template_id, tag, snapshot_id)
        return vms[0] if vms else None

    async def remove(self, vm: WarmVm) -> bool:
        """Take the VM out of its pool. Return False if someone else has claimed or removed it first."""
        return bool(await self._database.fetch_value("DELETE FROM spares WHERE id = $1 RETURNING true", vm.id))

    async def _fetch(self, statement: str, *values: object) -> list[WarmVm]:
        return [WarmVm(*row) for row in await self._database.fetch_rows(statement, *values)]
