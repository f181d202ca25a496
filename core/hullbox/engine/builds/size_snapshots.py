"""Gives a build a snapshot at each other size that its sandboxes are created at."""

import asyncio
import logging
from collections.abc import Callable, Collection
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

from hullbox.domain.errors import BuildError, NotFoundError, VmError
from hullbox.domain.sandboxes.machine import Size
from hullbox.domain.templates.template import SandboxSource, SizeSnapshot, TaggedBuild
from hullbox.engine.builds.sandboxes import BuildSandboxes
from hullbox.engine.builds.slots import BuildSlots
from hullbox.engine.dependencies import EngineDependencies
from hullbox.guest.protocol import RefusedError
from hullbox.store.size_snapshots import SizeSnapshotStore
from hullbox.tasks.shared_attempts import SharedAttempts

log = logging.getLogger(__name__)

# The time of last use is only this exact, so that a burst of creates does not write it again and again.
_USE_RESOLUTION = timedelta(seconds=10)


class SizeSnapshots:
    """Boots a build at a new size, runs its start command and saves it, so that creates at that size restore.

    Each team keeps the `max_size_snapshots` that it has used last. `sizes_with_pools` lists the builds and sizes for
    which an admin keeps a pool, and those are never evicted. The workers do the same for the built-in templates.
    """

    def __init__(
        self,
        dependencies: EngineDependencies,
        store: SizeSnapshotStore,
        sandboxes: BuildSandboxes,
        sizes_with_pools: Callable[[], Collection[tuple[str, Size]]],
    ) -> None:
        self._limit = dependencies.settings.max_size_snapshots
        self._coordinator = dependencies.coordinator
        self._workers = dependencies.workers
        self._store = store
        self._sandboxes = sandboxes
        self._sizes_with_pools = sizes_with_pools
        self._attempts = SharedAttempts[SizeSnapshot](dependencies.tasks, lambda _: 0)
        self._slots = BuildSlots(dependencies, "other sizes")
        self.discard = store.remove

    async def with_snapshot(self, source: SandboxSource) -> SandboxSource:
        """Return the source with a snapshot at its size, after making one if necessary. Most sources need none."""
        tagged = source.tagged
        if not source.must_boot or tagged is None or tagged.build.is_snapshot:
            return source
        size = source.machine.size
        snapshot = await self._find(tagged, size)
        if snapshot is None:
            attempt = self._attempts.join((tagged.build.id, size), partial(self._find_or_make, tagged, size))
            snapshot = await asyncio.shield(attempt)
        elif snapshot.used_at < datetime.now(UTC) - _USE_RESOLUTION:
            await self._store.mark_used(snapshot.id)
        return source.restoring(snapshot)

    def stop(self) -> None:
        self._attempts.cancel_all()

    async def _find(self, tagged: TaggedBuild, size: Size) -> SizeSnapshot | None:
        snapshot = await self._store.get(tagged.build.id, size)
        return snapshot if snapshot and snapshot.lineage in await self._workers.lineages() else None

    async def _find_or_make(self, tagged: TaggedBuild, size: Size) -> SizeSnapshot:
        async with self._coordinator.lock(f"size {tagged.build.id} {size.vcpus} {size.memory_mib}"):
            # Another replica may have made it while this one waited for the lock.
            if snapshot := await self._find(tagged, size):
                return snapshot
            try:
                return await self._make(tagged, size)
            except (BuildError, RefusedError, TimeoutError) as error:
                raise VmError(
                    f"The template did not start with {size.vcpus} CPUs and {size.memory_mib} MiB: {error}"
                ) from None

    async def _make(self, tagged: TaggedBuild, size: Size) -> SizeSnapshot:
        template = tagged.template
        log.info("Starting template %s with %d CPUs and %d MiB", template.id, size.vcpus, size.memory_mib)
        resized = replace(tagged.build, machine=replace(tagged.build.machine, size=size))
        async with self._slots.hold(template.team_id), self._sandboxes.start_and_snapshot(template, resized) as started:
            assert started.memory_id
            snapshot = SizeSnapshot(started.memory_id, started.source_id, started.lineage, datetime.now(UTC))
            if not await self._store.put(tagged.build.id, size, snapshot):
                raise NotFoundError("That build has just been replaced or deleted")
            await self._store.evict(template.team_id, self._limit, self._sizes_with_pools())
            return snapshot
