"""The VMs in a cluster's pools."""

from hullbox.domain.cluster import WarmVm
from hullbox.store.cluster.database import SharedDatabase
from hullbox.store.cluster.workers import WorkerStore

_FIELDS = "id, template_id, tag, saved_id, worker, is_ready"


class WarmVmStore:
    def __init__(self, database: SharedDatabase, workers: WorkerStore) -> None:
        self._database = database
        self._take = f"""
            DELETE FROM spares WHERE id = (
                SELECT id FROM spares
                WHERE template_id = $1 AND tag = $2 AND saved_id IS NOT DISTINCT FROM $3 AND is_ready
                    AND (SELECT {workers.is_open} FROM workers WHERE id = worker)
                ORDER BY created_at LIMIT 1 FOR UPDATE SKIP LOCKED
            ) RETURNING {_FIELDS}
        """

    async def all(self) -> list[WarmVm]:
        return await self._spares(f"SELECT {_FIELDS} FROM spares ORDER BY created_at")

    async def on(self, worker: int | None) -> list[WarmVm]:
        return await self._spares(f"SELECT {_FIELDS} FROM spares WHERE worker = $1", worker)

    async def add(self, spare: WarmVm) -> None:
        added = f"INSERT INTO spares ({_FIELDS}, created_at) VALUES ($1, $2, $3, $4, $5, $6, localtimestamp)"
        await self._database.rows(added, *vars(spare).values())

    async def mark_ready(self, spare: WarmVm) -> bool:
        return bool(
            await self._database.value("UPDATE spares SET is_ready = true WHERE id = $1 RETURNING true", spare.id)
        )

    async def take(self, template_id: str, tag: str, saved_id: str | None) -> WarmVm | None:
        return next(iter(await self._spares(self._take, template_id, tag, saved_id)), None)

    async def remove(self, spare: WarmVm) -> bool:
        return bool(await self._database.value("DELETE FROM spares WHERE id = $1 RETURNING true", spare.id))

    async def _spares(self, statement: str, *values: object) -> list[WarmVm]:
        return [WarmVm(*row) for row in await self._database.rows(statement, *values)]
