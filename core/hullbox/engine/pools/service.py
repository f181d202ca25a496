"""Gives warm VMs to creates, and lets admins see and size the pools."""

from hullbox.domain.cluster import WarmVm
from hullbox.domain.errors import ConflictError, InvalidError
from hullbox.domain.templates.template import SandboxSource
from hullbox.engine.coordinator import Topic
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.pools.keys import key_of
from hullbox.engine.pools.refill import PoolRefiller
from hullbox.engine.pools.table import MAX_POOLS, Pool, PoolTable
from hullbox.tasks.timer import WakeupTimer

__all__ = ["Pool", "PoolService"]


class PoolService:
    """Gives a warm VM to a create, and lists and resizes the pools for the front ends.

    On one machine, only the first sibling has warm VMs. The others keep the table just to know the minimum sizes.
    """

    def __init__(self, dependencies: EngineDependencies, table: PoolTable, refiller: PoolRefiller) -> None:
        self._settings = dependencies.settings
        self._coordinator = dependencies.coordinator
        self._registry = dependencies.warm_vms
        self._tasks = dependencies.tasks
        self._table = table
        self._refiller = refiller
        self.hits = 0
        self.misses = 0
        self.reload_timer = WakeupTimer()
        siblings = dependencies.siblings
        self.all = siblings.call_first("list the pools", self._all)
        self._take_in_first = siblings.call_first("take a warm VM", self._take)
        self.resize = siblings.call_first("resize a pool", self._resize)
        self._coordinator.listen(Topic.POOL_TAKE, self._on_take_by_other_replica)
        for topic in (Topic.POOLS_CHANGED, Topic.MISSED):
            self._coordinator.listen(topic, lambda _: self.reload_timer.set_in())

    async def open(self) -> None:
        self._table.is_enabled = self._settings.pool_size > 0
        await self.reload()

    async def close(self) -> None:
        """Stop a single machine's warm VMs. Those of a cluster stay, for the next leader."""
        self._table.is_enabled = False
        if not self._coordinator.is_cluster:
            await self._refiller.remove_warm_vms(None)

    async def reload(self) -> None:
        """Catch up with a change to templates or to pools' sizes."""
        if self._table.is_enabled:
            await self._table.reload()
            self._refiller.timer.set_in()

    async def _all(self) -> list[Pool]:
        await self._refiller.count_warm_vms()
        return list(self._table.pools.values())

    async def take(self, source: SandboxSource) -> WarmVm | None:
        """Take a warm VM for a create, if the source's pool has one. Either way, the pool learns of the demand."""
        return await self._take_in_first(source)

    async def _take(self, source: SandboxSource) -> WarmVm | None:
        if not self._table.is_enabled or _why_no_pool(source):
            return None
        pool = self._table.get_or_add(source)
        if pool is None:
            return None
        pool.use_source(source)
        template_id, tag = key_of(source)
        warm_vm = await self._registry.take(template_id, tag, source.snapshot_id)
        if warm_vm:
            self.hits += 1
        else:
            self.misses += 1
        self._refiller.record_take(pool, hit=warm_vm is not None)
        if self._coordinator.is_cluster:
            self._coordinator.notify_others(Topic.POOL_TAKE, f"{template_id} {tag} {'hit' if warm_vm else 'miss'}")
        return warm_vm

    async def _resize(self, source: SandboxSource, size: int | None) -> Pool:
        """Set the least number of warm VMs that the pool keeps, also after a restart. None restores the default."""
        if not self._table.is_enabled:
            raise ConflictError("Pools are off, since the server's setting pool_size is 0")
        if reason := _why_no_pool(source):
            raise InvalidError(reason)
        pool = self._table.get_or_add(source)
        if pool is None:
            raise ConflictError(f"There are {MAX_POOLS} pools with a minimum size already")
        await self._table.set_min_size(pool, size)
        self._coordinator.notify(Topic.POOLS_CHANGED)
        await self._refiller.count_warm_vms()
        return pool

    def _on_take_by_other_replica(self, notification: str) -> None:
        template_id, tag, result = notification.split(" ")
        self._tasks.start(self._record_take(template_id, tag, hit=result == "hit"))

    async def _record_take(self, template_id: str, tag: str, *, hit: bool) -> None:
        if not self._table.is_enabled:
            return
        pool = self._table.pools.get((template_id, tag)) or await self._table.load(template_id, tag)
        if pool:
            self._refiller.record_take(pool, hit=hit)


def _why_no_pool(source: SandboxSource) -> str | None:
    if source.tagged and source.tagged.build.is_snapshot:
        return "A snapshot has no pool, since its processes would run there"
    if source.tagged and source.tagged.build.retained_since:
        return "Only a build that has a tag can have a pool"
    return None
