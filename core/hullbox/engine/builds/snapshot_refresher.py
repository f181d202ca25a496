"""Saves a build's memory again, when the host, its kernel or the agent has changed or the old snapshot is damaged."""

import asyncio
import logging
from dataclasses import replace
from functools import partial

from hullbox.domain.errors import HullboxError, VmError
from hullbox.domain.templates.template import Build, SandboxSource, TaggedBuild
from hullbox.engine.builds.dependencies import BuildDependencies
from hullbox.engine.builds.slots import BuildSlots
from hullbox.engine.templates.service import source_of
from hullbox.guest.protocol import RefusedError
from hullbox.store.templates import TemplateStore
from hullbox.tasks.background import BackgroundTasks
from hullbox.tasks.shared_attempts import SharedAttempts

log = logging.getLogger(__name__)

# Creates that read the build's record just before it changed get the same outcome, and do not start another attempt.
_KEEP_OUTCOME_SECONDS = 60


class SnapshotRefresher:
    """Boots a build's disk, runs its start command, and replaces the snapshot that its sandboxes start from."""

    def __init__(
        self, dependencies: BuildDependencies, store: TemplateStore, tasks: BackgroundTasks, slots: BuildSlots
    ) -> None:
        self._workers = dependencies.workers
        self._sandboxes = dependencies.sandboxes
        self._store = store
        self._attempts = SharedAttempts[Build](tasks, lambda _: _KEEP_OUTCOME_SECONDS)
        self._slots = slots

    async def refresh_if_outdated(self, source: SandboxSource) -> None:
        """Start a refresh without waiting for it, because the old snapshot most often still runs."""
        tagged = source.tagged
        if tagged and not tagged.build.is_snapshot and tagged.build.lineage not in await self._workers.lineages():
            self._attempt(tagged)

    async def refresh_now(self, tagged: TaggedBuild) -> SandboxSource:
        build = await asyncio.shield(self._attempt(tagged))
        return source_of(replace(tagged, build=build))

    def stop(self) -> None:
        self._attempts.cancel_all()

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
