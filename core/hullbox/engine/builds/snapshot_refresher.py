"""Saves a build's memory anew, once the host, its kernel or the agent has changed or the old one is damaged."""

import asyncio
import logging
from dataclasses import replace

from hullbox.domain.errors import HullboxError, VmError
from hullbox.domain.template import Build, SandboxSource, TaggedBuild
from hullbox.engine.builds.dependencies import BuildDependencies
from hullbox.engine.templates.service import source_of
from hullbox.guest.protocol import RefusedError
from hullbox.store.templates import TemplateStore
from hullbox.tasks.background import BackgroundTasks

log = logging.getLogger(__name__)
_OUTCOME_STANDS_SECONDS = 60


class SnapshotRefresher:
    def __init__(self, shop: BuildDependencies, store: TemplateStore, tasks: BackgroundTasks) -> None:
        self._shop = shop
        self._store = store
        self._tasks = tasks
        self._attempts: dict[str | None, asyncio.Task[Build]] = {}
        """By the memory that each replaces."""
        self._slots = asyncio.Semaphore(shop.settings.max_builds)

    async def if_outdated(self, origin: SandboxSource) -> None:
        """In the background, since the old memory most often still runs."""
        found = origin.tagged
        if found and not found.build.is_snapshot and found.build.lineage not in await self._shop.nodes.lineages():
            self._attempt(found)

    async def now(self, found: TaggedBuild) -> SandboxSource:
        return source_of(replace(found, build=await asyncio.shield(self._attempt(found))))

    def stop(self) -> None:
        for attempt in self._attempts.values():
            attempt.cancel()

    def _attempt(self, found: TaggedBuild) -> asyncio.Task[Build]:
        """Its outcome stands for a while, also for those who read the record before it changed."""
        if (old := found.build.memory_id) not in self._attempts:
            self._attempts[old] = self._tasks.start(self._rewarm(found))
            later = asyncio.get_running_loop().call_later
            self._attempts[old].add_done_callback(lambda _: later(_OUTCOME_STANDS_SECONDS, self._attempts.pop, old))
        return self._attempts[old]

    async def _rewarm(self, found: TaggedBuild) -> Build:
        name = found.template.name or found.template.id
        log.info("Starting template %s again, to save its memory anew", name)
        try:
            async with self._slots, self._shop.sites.started(found.template, found.build) as build:
                await self._store.replace_memory(build)
                return build
        except (HullboxError, RefusedError, TimeoutError) as error:
            log.warning("Template %s did not start again: %r", name, str(error))
            raise VmError(
                f"The template's saved memory is of no use here, and it did not start again: {error}"
            ) from None
