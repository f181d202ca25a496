"""Takes one build from its recipe to a started template."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from hullbox.agent_client import scripts
from hullbox.agent_client.disk import free_mib
from hullbox.domain.sandboxes.machine import Startup
from hullbox.domain.templates.built_in import template_for_image
from hullbox.domain.templates.image import ImageReference
from hullbox.domain.templates.recipe import Recipe
from hullbox.domain.templates.template import Build, SandboxSource, Template
from hullbox.engine.builds.dependencies import BuildDependencies
from hullbox.engine.builds.docker_stages import StageBuilder
from hullbox.engine.builds.layers import BuildDisk, BuildJob
from hullbox.engine.builds.log import BuildLog
from hullbox.engine.builds.steps import build_steps
from hullbox.engine.templates.built_in import BUILT_IN

# ext4 keeps 1.6% of new space for its inodes, and drops a last block group that is too small.
_FILESYSTEM_OVERHEAD = 1.02
_SPARE_MIB = 128


class BuildRunner:
    """Runs one build. Call `run` only once."""

    def __init__(
        self, services: BuildDependencies, template: Template, build: Build, recipe: Recipe, build_log: BuildLog
    ) -> None:
        self._job = BuildJob(services, template, build, recipe, build_log)

    @asynccontextmanager
    async def run(self) -> AsyncIterator[Build]:
        """Yield the finished build, for the block to record."""
        job = self._job
        async with job.pins:
            async with job.vms:
                if job.recipe.docker:
                    disk, startup = await StageBuilder(job, job.recipe.docker).build()
                else:
                    parent = await self._parent()
                    disk = await build_steps(job, parent)
                    startup = self._startup(parent)
                await self._finalize(disk)
                if job.build.min_free_disk_mib:
                    await self._ensure_free_space(disk, job.build.min_free_disk_mib)
            layer = disk.layer
            job.log.write(f"Starting {startup.start}" if startup.start else "Starting the template")
            build = replace(
                job.build,
                machine=replace(job.build.machine, disk=layer.disk),
                disk_mib=layer.disk_mib,
                disk_id=layer.snapshot_id,
                context=layer.context,
                startup=startup,
            )
            started = job.services.sandboxes.start_and_snapshot(job.template, build, job.log.output)
            yield await job.start_from(layer, job.pins.enter_async_context(started))

    async def _parent(self) -> SandboxSource | None:
        """Find the template that the build starts from. A build from a container image has none."""
        job = self._job
        if job.recipe.template is not None:
            return await job.services.templates.resolve(job.template.team_id, job.recipe.template)
        built_in = template_for_image(ImageReference.parse(job.recipe.image or ""), in_dockerfile=False)
        return BUILT_IN[built_in.name] if built_in else None

    def _startup(self, parent: SandboxSource | None) -> Startup:
        """Return the recipe's start and ready commands. Without a start command, the parent's is inherited."""
        startup = self._job.recipe.startup
        if startup.start or parent is None:
            return startup
        return replace(parent.startup, ready=startup.ready or parent.startup.ready)

    async def _finalize(self, disk: BuildDisk) -> None:
        """Add the last layer, which gives `user` its home and lets it install programs."""
        job = self._job
        key = disk.key("finalize")
        job.log.begin_step("finalize")
        if not await disk.reuse(key, len(job.recipe.steps)):
            async with job.deadline("Finalizing the template"):
                await scripts.step(await disk.agent(), "finalize", job.log.output)
            await disk.save(key, disk.layer.context)

    async def _ensure_free_space(self, disk: BuildDisk, wanted_mib: int) -> None:
        """Add a layer whose disk has that much free space, or as much of it as the server's limit allows."""
        job = self._job
        max_mib = job.services.settings.max_disk_mib
        key = disk.key("free space", wanted_mib, max_mib)
        if await disk.reuse(key, len(job.recipe.steps)):
            return
        async with job.deadline("Growing the disk"):
            missing_mib = wanted_mib - await free_mib(await disk.agent())
            if missing_mib > 0:
                disk_mib = disk.layer.disk_mib + int(missing_mib * _FILESYSTEM_OVERHEAD) + _SPARE_MIB
                if disk_mib > max_mib:
                    job.log.write(f"A disk may grow to only {max_mib} MiB, so less space will be free", "warn")
                    disk_mib = max(max_mib, disk.layer.disk_mib)
                job.log.write(f"Growing the disk to {disk_mib} MiB")
                await disk.grow(disk_mib)
        await disk.save(key, disk.layer.context)
