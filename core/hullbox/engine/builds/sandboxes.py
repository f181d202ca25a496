"""The sandbox in which a build runs."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from hullbox.agent_client import scripts
from hullbox.agent_client.scripts import Say
from hullbox.domain.errors import HullboxError
from hullbox.domain.lifecycle import LifecyclePolicy
from hullbox.domain.machine import Machine
from hullbox.domain.sandbox import EndReason, Ingress, Sandbox, SandboxRequest
from hullbox.domain.template import Build, CommandDefaults, Layer, SandboxSource, Template
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.sandboxes.create import SandboxCreator
from hullbox.engine.sandboxes.lifecycle import Lifecycle
from hullbox.engine.snapshots.service import SnapshotService
from hullbox.engine.templates.built_in import BASE

_LIFETIME_SECONDS = 7 * 86400


class BuildSandboxes:
    def __init__(
        self, ground: EngineDependencies, creator: SandboxCreator, lifecycle: Lifecycle, saved: SnapshotService
    ) -> None:
        self._settings, self._peers, self._tasks = ground.settings, ground.peers, ground.tasks
        self._creator = creator
        self._lifecycle = lifecycle
        self._saved = saved
        self.agent = lifecycle.guests.agent
        self.node_of = lifecycle.node_of

    @asynccontextmanager
    async def open(
        self, template: Template, build: Build, layer: Layer, context: CommandDefaults
    ) -> AsyncIterator[Sandbox]:
        machine = Machine(layer.disk, build.machine.size)
        origin = SandboxSource(
            template.id, template.name or "", machine, context, snapshot_id=layer.snapshot_id, disk_mib=layer.disk_mib
        )
        request = SandboxRequest(
            template.id,
            LifecyclePolicy(_LIFETIME_SECONDS, idle_seconds=0),
            from_pool=False,
            ingress=Ingress(token=secrets.token_hex(32)),
            memory=(layer.snapshot_id, machine) == (None, BASE.machine),  # Quicker than a boot, and otherwise the same.
        )
        async with self._peers.pin(build.id):
            creating = self._tasks.start(self._creator.create(template.team_id, request, origin, build_id=build.id))
            try:
                sandbox = await asyncio.shield(creating)
                await self._name_build(sandbox, build)
                yield sandbox
            finally:
                await self._tasks.finish(self._close(creating))

    @asynccontextmanager
    async def started(self, template: Template, build: Build, say: Say | None = None) -> AsyncIterator[Build]:
        """Boots the build's disk and runs its start command. Yields it with its memory, for the block to record."""
        layer = Layer("", build.disk_id, build.machine.disk, build.disk_mib, build.context)
        async with self.open(template, build, layer, build.context) as sandbox:
            agent, lineage = self.agent(sandbox.id), await (await self.node_of(sandbox)).lineage()
            await scripts.start_up(agent, build.startup, self._settings.build_ready_timeout_seconds, say)
            async with asyncio.timeout(self._settings.build_step_timeout_seconds):
                await scripts.warm_up(agent)
            async with self._saved.passing(None, sandbox.id, memory=True, flush=False) as (_, saved_id):
                await self.remove(sandbox)
                yield replace(build, memory_id=saved_id, lineage=lineage, source_id=sandbox.id)

    async def remove(self, sandbox: Sandbox) -> None:
        async def remove() -> None:
            with suppress(HullboxError):  # The lifecycle tries again.
                async with self._lifecycle.holding(None, sandbox.id, settle=False) as current:
                    await self._lifecycle.delete(current, EndReason.KILLED)
            self._saved.collect_soon()  # A save that was given up on has ended by now.

        await self._tasks.finish(remove())

    async def _name_build(self, sandbox: Sandbox, build: Build) -> None:
        """Write the file in which E2B's guests find their template and their build."""
        lines = f"ENV_ID={build.template_id}\nTEMPLATE_ID={build.template_id}\nBUILD_ID={build.id}\n"
        async with self.agent(sandbox.id).transfers.upload("/.e2b", "root", {}) as upload:
            await upload.write(lines.encode())

    async def _close(self, creating: asyncio.Task[Sandbox]) -> None:
        with suppress(HullboxError):
            await self.remove(await creating)
