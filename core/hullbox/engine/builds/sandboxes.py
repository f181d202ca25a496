"""Creates and removes the sandboxes in which builds run."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from hullbox.agent_client import scripts
from hullbox.domain.errors import HullboxError
from hullbox.domain.sandboxes.lifecycle import LifecyclePolicy
from hullbox.domain.sandboxes.machine import Machine
from hullbox.domain.sandboxes.sandbox import Ingress, Sandbox, SandboxRequest
from hullbox.domain.templates.template import Build, CommandDefaults, Layer, SandboxSource, Template
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.guests.connections import GuestConnections
from hullbox.engine.sandboxes.operations.create import SandboxCreator
from hullbox.engine.sandboxes.operations.delete import SandboxDeleter
from hullbox.engine.sandboxes.operations.grow_disk import DiskGrower
from hullbox.engine.sandboxes.records import SandboxRecords
from hullbox.engine.snapshots.service import SnapshotService
from hullbox.engine.templates.built_in import BASE

_LIFETIME_SECONDS = 7 * 86400


class BuildSandboxes:
    """Gives a build sandboxes that its team does not see, and deletes each one when its block ends."""

    def __init__(
        self,
        dependencies: EngineDependencies,
        records: SandboxRecords,
        creator: SandboxCreator,
        deleter: SandboxDeleter,
        guests: GuestConnections,
        snapshots: SnapshotService,
        disks: DiskGrower,
    ) -> None:
        self._settings = dependencies.settings
        self._coordinator = dependencies.coordinator
        self._tasks = dependencies.tasks
        self._creator = creator
        self._deleter = deleter
        self._snapshots = snapshots
        self._records = records
        self._disks = disks
        self.agent = guests.agent
        self.worker_of = records.worker_of

    @asynccontextmanager
    async def open(
        self, template: Template, build: Build, layer: Layer, defaults: CommandDefaults
    ) -> AsyncIterator[Sandbox]:
        """Yield a running sandbox whose disk is that layer."""
        machine = Machine(layer.disk, build.machine.size)
        source = SandboxSource(
            template.id, template.name or "", machine, defaults, snapshot_id=layer.snapshot_id, disk_mib=layer.disk_mib
        )
        # Restoring `base` is quicker than booting it, and gives the same result.
        is_plain_base = layer.snapshot_id is None and machine == BASE.machine
        request = SandboxRequest(
            template.id,
            LifecyclePolicy(_LIFETIME_SECONDS, idle_seconds=0),
            from_pool=False,
            ingress=Ingress(token=secrets.token_hex(32)),
            memory=is_plain_base,
            key_id=build.key_id,
        )
        async with self._coordinator.pin(build.id):
            creating = self._tasks.start_awaited(
                self._creator.create(template.team_id, request, source, build_id=build.id)
            )
            try:
                sandbox = await asyncio.shield(creating)
                await self._write_build_file(sandbox, build)
                yield sandbox
            finally:
                await self._tasks.finish(self._remove_when_created(creating))

    @asynccontextmanager
    async def start_and_snapshot(
        self, template: Template, build: Build, on_output: Callable[[str], None] | None = None
    ) -> AsyncIterator[Build]:
        """Boot the build's disk, run its start command and take a snapshot. Yield the build for the block to record."""
        layer = Layer("", build.disk_id, build.machine.disk, build.disk_mib, build.context)
        async with self.open(template, build, layer, build.context) as sandbox:
            agent = self.agent(sandbox.id)
            worker = await self.worker_of(sandbox)
            lineage = await worker.lineage()
            await scripts.start_up(agent, build.startup, self._settings.build_ready_timeout_seconds, on_output)
            async with asyncio.timeout(self._settings.build_step_timeout_seconds):
                await scripts.warm_up(agent)
            async with self._snapshots.take(None, sandbox.id, memory=True, flush=False) as (_, snapshot_id):
                await self.remove(sandbox)
                yield replace(build, memory_id=snapshot_id, lineage=lineage, source_id=sandbox.id)

    async def grow_disk(self, sandbox: Sandbox, disk_mib: int) -> None:
        async def grow() -> None:
            async with self._records.locked(None, sandbox.id) as current:
                await self._disks.grow(current, disk_mib)

        await self._tasks.finish(grow())

    async def remove(self, sandbox: Sandbox) -> None:
        async def remove() -> None:
            with suppress(HullboxError):  # The reconciler tries again.
                await self._deleter.kill(None, sandbox.id)
            self._snapshots.collect_soon()  # A snapshot that the build gave up waiting for has ended by now.

        await self._tasks.finish(remove())

    async def _write_build_file(self, sandbox: Sandbox, build: Build) -> None:
        """Write the file in which E2B's guests find their template and their build."""
        lines = f"ENV_ID={build.template_id}\nTEMPLATE_ID={build.template_id}\nBUILD_ID={build.id}\n"
        async with self.agent(sandbox.id).transfers.upload("/.e2b", "root", {}) as upload:
            await upload.write(lines.encode())

    async def _remove_when_created(self, creating: asyncio.Task[Sandbox]) -> None:
        with suppress(HullboxError):
            await self.remove(await creating)
