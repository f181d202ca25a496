"""Lists the pools that this replica knows of, and keeps each one pointed at its template's current build."""

from dataclasses import dataclass

from hullbox.config.settings import Settings
from hullbox.domain.sandboxes.machine import Size
from hullbox.domain.sandboxes.sizes import SizeError
from hullbox.domain.templates.template import SandboxSource
from hullbox.engine.pools.keys import PoolKey, key_of, split_pool_tag
from hullbox.engine.pools.sizing import PoolSizer
from hullbox.engine.templates.built_in import BASE, BUILT_IN
from hullbox.engine.templates.service import source_of
from hullbox.store.size_snapshots import SizeSnapshotStore
from hullbox.store.templates import TemplateStore

MAX_POOLS = 100


@dataclass
class Pool:
    """Says what the warm VMs of one template, tag and size start from, and how many are wanted and are ready."""

    source: SandboxSource
    sizer: PoolSizer
    ready: int = 0
    failures: int = 0
    """The pool counts how many of its VMs in a row have failed to start."""
    next_attempt_at: float = 0
    """No VM is started for it before this time on the event loop's clock."""
    last_take_at: float = 0
    has_served: bool = False
    """This says whether a create has found a warm VM in it during this period."""

    def use_source(self, source: SandboxSource) -> None:
        """Follow a rebuild. The VMs of the old build are then removed, and its failures are forgotten."""
        if self.source.snapshot_id != source.snapshot_id:
            self.source = source
            self.failures = 0
            self.next_attempt_at = 0


class PoolTable:
    """Holds the pools and their minimum sizes, and ends the periods by which pools shrink."""

    def __init__(self, settings: Settings, store: TemplateStore, size_snapshots: SizeSnapshotStore) -> None:
        self._settings = settings
        self._store = store
        self._size_snapshots = size_snapshots
        self._admin_sizes: dict[PoolKey, int] = {}
        self.pools: dict[PoolKey, Pool] = {}
        self.period_ends_at = 0.0
        self.is_enabled = False
        """This is false before the engine serves, once it begins to close, and if the setting `pool_size` is 0.
        """

    def get_or_add(self, source: SandboxSource) -> Pool | None:
        """Return the source's pool, or None if it has none and pools with a minimum size take up all the room."""
        key = key_of(source)
        if key not in self.pools and len(self.pools) >= MAX_POOLS:
            self._evict_least_used()
        if key not in self.pools and len(self.pools) < MAX_POOLS:
            self.pools[key] = Pool(source, PoolSizer(self._min_size(source), self._settings.pool_max_size))
        return self.pools.get(key)

    def _evict_least_used(self) -> None:
        """Remove the pool that has been unused the longest. Those that have not served lately go first."""
        evictable = [key for key, pool in self.pools.items() if not pool.sizer.min_size]
        if evictable:
            del self.pools[min(evictable, key=lambda key: (self.pools[key].has_served, self.pools[key].last_take_at))]

    async def load(self, template_id: str, pool_tag: str) -> Pool | None:
        """Add a pool that is known only by its key."""
        source = await self._current_source(template_id, pool_tag)
        return self.get_or_add(source) if source else None

    def sizes_with_minimum(self) -> set[tuple[str, Size]]:
        """Return the build's id and the size of each pool of a team's template that an admin keeps filled."""
        sources = [pool.source for pool in self.pools.values() if pool.sizer.min_size]
        return {(source.tagged.build.id, source.machine.size) for source in sources if source.tagged}

    async def set_min_size(self, pool: Pool, size: int | None) -> None:
        await self._store.set_pool_size(*key_of(pool.source), size)
        self._admin_sizes = await self._store.pool_sizes()
        pool.sizer.reset(self._min_size(pool.source))

    async def reload(self) -> None:
        """Catch up with the sizes that admins have set, and with rebuilt and deleted templates."""
        self._admin_sizes = await self._store.pool_sizes()
        for key in {key_of(BASE), *self._admin_sizes} - self.pools.keys():
            await self.load(*key)
        for key, pool in list(self.pools.items()):
            min_size = self._min_size(pool.source)
            if pool.sizer.min_size != min_size:
                pool.sizer.reset(min_size)
            if pool.source.tagged:
                source = await self._current_source(*key)
                # A size whose snapshot has been evicted keeps its pool only if an admin wants that.
                if source and (min_size or not source.must_boot):
                    pool.use_source(source)
                else:
                    self.pools.pop(key, None)

    @property
    def can_shrink(self) -> bool:
        """Return whether the end of a period could shrink or remove any pool. If not, no timer is set for it."""
        return any(pool.sizer.target > pool.sizer.min_size or not pool.sizer.min_size for pool in self.pools.values())

    def start_period(self, now: float) -> None:
        self.period_ends_at = now + self._settings.pool_idle_seconds

    def end_period(self, now: float) -> None:
        self.start_period(now)
        for key, pool in list(self.pools.items()):
            pool.sizer.end_period()
            pool.has_served = False
            if pool.sizer.is_unused:
                del self.pools[key]

    async def _current_source(self, template_id: str, pool_tag: str) -> SandboxSource | None:
        """Return what the pool with this key would start from, or None if there can be no such pool."""
        tag, size = split_pool_tag(pool_tag)
        if template_id in BUILT_IN:
            return BUILT_IN[template_id].at_size(size) if size else BUILT_IN[template_id]
        template = await self._store.by_id(template_id)
        builds = await self._store.tagged(template, tag) if template else []
        if not builds or builds[0].build.is_snapshot:
            return None
        source = source_of(builds[0])
        if size is None:
            return source
        # After a rebuild, the size may be the template's own, or out of its range.
        if size == source.machine.size:
            return None
        try:
            source.size_range.check(source.machine.size, size)
        except SizeError:
            return None
        snapshot = await self._size_snapshots.get(builds[0].build.id, size)
        return source.at_size(size).restoring(snapshot) if snapshot else source.at_size(size)

    def _min_size(self, source: SandboxSource) -> int:
        default = self._settings.pool_size if key_of(source) == key_of(BASE) else 0
        return self._admin_sizes.get(key_of(source), default)
