"""Finds what has changed on a sandbox's disk, since a checkpoint or since its template."""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing

from hullbox.domain.errors import ConflictError
from hullbox.domain.sandboxes.changes import ChangesFilter, ChangesPart, ComparedDisks
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.engine.checkpoints.service import CheckpointService
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.sandboxes.records import SandboxRecords
from hullbox.engine.sandboxes.state import StateChanger
from hullbox.engine.snapshots.service import SnapshotService
from hullbox.engine.templates.built_in import BUILT_IN
from hullbox.store.templates import TemplateStore


class ChangeService:
    """Chooses the two disks to compare and the worker that compares them. It never wakes a sandbox."""

    def __init__(
        self,
        dependencies: EngineDependencies,
        records: SandboxRecords,
        state: StateChanger,
        snapshots: SnapshotService,
        checkpoints: CheckpointService,
        templates: TemplateStore,
    ) -> None:
        self._workers = dependencies.workers
        self._storage = dependencies.snapshot_storage
        self._tasks = dependencies.tasks
        self._records = records
        self._state = state
        self._snapshots = snapshots
        self._checkpoints = checkpoints
        self._templates = templates

    async def compare(
        self, team_id: str, sandbox_id: str, since: str | None, until: str | None, wanted: ChangesFilter
    ) -> AsyncGenerator[ChangesPart]:
        """Yield the result in parts. `since` and `until` name checkpoints, and default to the template and to now."""
        sandbox = await self._tasks.finish(self._settled(team_id, sandbox_id))
        wanted.check()
        is_in_bucket = not self._storage.is_on_worker and sandbox.placement.worker is None
        async with AsyncExitStack() as pins:
            new_id = sandbox.placement.snapshot_id if is_in_bucket else None
            if until is not None:
                new_id = (await self._checkpoints.get(team_id, sandbox.id, until)).snapshot_id
            if since is None:
                old_id = await self._template_snapshot_id(sandbox)
            else:
                old_id = (await self._checkpoints.get(team_id, sandbox.id, since)).snapshot_id
            for snapshot_id in filter(None, (old_id, new_id)):
                await pins.enter_async_context(self._snapshots.pin(snapshot_id))

            worker = await self._workers.any() if is_in_bucket else await self._records.worker_of(sandbox)
            disks = ComparedDisks(old_id, new_id, is_template=since is None)
            async with aclosing(worker.client.compare(sandbox, disks, wanted)) as parts:
                async for part in parts:
                    yield part

    async def _settled(self, team_id: str, sandbox_id: str) -> Sandbox:
        """Return the record once any change that is under way has ended, so that it says where the disk is."""
        async with self._state.locked(team_id, sandbox_id) as sandbox:
            return sandbox

    async def _template_snapshot_id(self, sandbox: Sandbox) -> str | None:
        """Return the snapshot that the template's sandboxes start from, or None for a built-in template."""
        if sandbox.template_id in BUILT_IN:
            return None
        build = await self._templates.build(sandbox.template_id, sandbox.template_build_id or "")
        if build is None or build.disk_id is None:
            raise ConflictError(
                "The disk that this sandbox started from is no longer known, because its template or that build of it "
                "has been deleted. Compare with a checkpoint instead."
            )
        return build.memory_id or build.disk_id
