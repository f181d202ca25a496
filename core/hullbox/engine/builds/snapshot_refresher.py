"""Saves a build's memory again, when the host, its kernel or the agent has changed or the old snapshot is damaged."""

import asyncio
import logging
from dataclasses import replace
from functools import partial

from hullbox.domain.errors import HullboxError, VmError
from hullbox.domain.templates.template import Build, SandboxSource, TaggedBuild
from hullbox.engine.builds.sandboxes import BuildSandboxes
from hullbox.engine.builds.slots import BuildSlots
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.templates.service import source_of
from hullbox.guest.protocol import RefusedError
from hullbox.store.templates import TemplateStore
from hullbox.tasks.shared_attempts import SharedAttempts

log = logging.getLogger(__name__)

# Creates that read the build's record just before it changed get the same outcome, and do not start another attempt.
_KEEP_OUTCOME_SECONDS = 60


class SnapshotRefresher:
    """Boots a build's disk, runs its start command, and replaces the snapshot that its sandboxes start from.

    The first sibling does that for all, so that a build is started only once.
    """

    def __init__(self, dependencies: EngineDependencies, store: TemplateStore, sandboxes: BuildSandboxes) -> None:
        self._workers = dependencies.workers
        self._sandboxes = sandboxes
        self._store = store
        self._attempts = SharedAttempts[Build](dependencies.tasks, lambda _: _KEEP_OUTCOME_SECONDS)
        self._slots = BuildSlots(dependencies, "refreshes")
        self._begin_in_first = dependencies.siblings.tell_first("begin a refresh", self._begin)
        self.refresh_now = dependencies.siblings.call_first("refresh a template", self._refresh_now)

    async def refresh_if_outdated(self, source: SandboxSource) -> None:
        """Start a refresh without waiting for it, because the old snapshot most often still runs."""
        tagged = source.tagged
        if tagged and not tagged.build.is_snapshot and tagged.build.lineage not in await self._workers.lineages():
            self._begin_in_first(tagged)

    def stop(self) -> None:
        self._attempts.cancel_all()

    def _begin(self, tagged: TaggedBuild) -> None:
        self._attempt(tagged)

    async def _refresh_now(self, tagged: TaggedBuild) -> SandboxSource:
        build = await asyncio.shield(self._attempt(tagged))
        return source_of(replace(tagged, build=build))

    def _attempt(self, tagged: TaggedBuild) -> asyncio.Task[Build]:
        return self._attempts.join(tagged.build.memory_id, partial(self._refresh, tagged))

    async def _refresh(self, tagged: TaggedBuild) -> Build:
        name = tagged.template.name or tagged.template.id
        log.info("Starting template %s again, to save its memory anew", name)
        try:
            async with (
                self._slots.hold(tagged.template.team_id),
                self._sandboxes.start_and_snapshot(tagged.template, tagged.build) as build,
            ):
                await self._store.replace_memory(build)
                return build
        except (HullboxError, RefusedError, TimeoutError) as error:
            log.warning("Template %s did not start again: %r", name, str(error))
            raise VmError(
                f"The template's saved memory is of no use here, and it did not start again: {error}"
            ) from None
