"""Lists the pools that this replica knows of, and keeps each one pointed at its template's current build."""

from dataclasses import dataclass

from hullbox.config.settings import Settings
from hullbox.domain.template import SandboxSource
from hullbox.engine.pools.sizing import PoolSizer
from hullbox.engine.templates.built_in import BASE, BUILT_IN
from hullbox.engine.templates.service import source_of
from hullbox.store.templates import TemplateStore

MAX_POOLS = 100
PoolKey = tuple[str, str]
"""This is a template's id and a tag. A built-in template has an empty tag."""


@dataclass
class Pool:
    """Says what the warm VMs of one template and tag start from, how many are wanted and how many are ready."""

    source: SandboxSource
    sizer: PoolSizer
    ready: int = 0
    failures: int = 0
    """The pool counts how many of its VMs in a row have failed to start."""
    next_attempt_at: float = 0
    """No VM is started for it before this time on the event loop's clock."""

    def use_source(self, source: SandboxSource) -> None:
        """Follow a rebuild. The VMs of the old build are then removed, and its failures are forgotten."""
        if self.source.snapshot_id != source.snapshot_id:
            self.source = source
            self.failures = 0
            self.next_attempt_at = 0


def key_of(source: SandboxSource) -> PoolKey:
    return source.template_id, source.tagged.tag if source.tagged else ""


class PoolTable:
    """Holds the pools and their minimum sizes, and ends the periods by which pools shrink."""

    def __init__(self, settings: Settings, store: TemplateStore) -> None:
        self._settings = settings
        self._store = store
        self._admin_sizes: dict[PoolKey, int] = {}
        self.pools: dict[PoolKey, Pool] = {}
        self.period_ends_at = 0.0
        self.is_enabled = False
        """This is false before the engine serves, once it begins to close, and if the setting `pool_size` is 0.
        """

    def get_or_add(self, source: SandboxSource) -> Pool | None:
        """Return the source's pool, or None if it has none and there are too many pools for another."""
        key = key_of(source)
        if key not in self.pools and len(self.pools) < MAX_POOLS:
            self.pools[key] = Pool(source, PoolSizer(self._min_size(source), self._settings.pool_max_size))
        return self.pools.get(key)

    async def load(self, template_id: str, tag: str) -> Pool | None:
        """Add the pool of a template that is known only by its id."""
        if template_id in BUILT_IN:
            return self.get_or_add(BUILT_IN[template_id])
        template = await self._store.by_id(template_id)
        builds = await self._store.tagged(template, tag) if template else []
        return self.get_or_add(source_of(builds[0])) if builds else None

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
            if tagged := pool.source.tagged:
                builds = await self._store.tagged(tagged.template, tagged.tag)
                if builds and not builds[0].build.is_snapshot:
                    pool.use_source(source_of(builds[0]))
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
            if pool.sizer.is_unused:
                del self.pools[key]

    def _min_size(self, source: SandboxSource) -> int:
        default = self._settings.pool_size if source is BASE else 0
        return self._admin_sizes.get(key_of(source), default)
