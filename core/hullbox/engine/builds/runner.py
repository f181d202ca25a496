"""Takes one build from its recipe to a started template."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from hullbox.agent_client import scripts
from hullbox.domain.image import ImageReference
from hullbox.domain.machine import Startup
from hullbox.domain.recipe import Recipe
from hullbox.domain.template import Build, SandboxSource, Template
from hullbox.engine.builds.dependencies import BuildDependencies
from hullbox.engine.builds.docker_stages import StageBuilder
from hullbox.engine.builds.layers import BuildDisk, BuildJob
from hullbox.engine.builds.log import BuildLog
from hullbox.engine.builds.steps import build_steps
from hullbox.engine.templates.built_in import BASE


class BuildRunner:
    """Runs one build. Enter `built` once."""

    def __init__(
        self, shop: BuildDependencies, template: Template, build: Build, recipe: Recipe, journal: BuildLog
    ) -> None:
        self._job = BuildJob(shop, template, build, recipe, journal)

    @asynccontextmanager
    async def built(self) -> AsyncIterator[Build]:
        """Yield the finished build, for the block to record."""
        job = self._job
        async with job.pins:
            async with job.vms:
                if job.recipe.docker:
                    disk, startup = await StageBuilder(job, job.recipe.docker).build()
                else:
                    parent = await self._parent()
                    disk, startup = await build_steps(job, parent), self._startup(parent)
                await self._finalize(disk)
            layer = disk.layer
            job.journal.say(f"Starting {startup.start}" if startup.start else "Starting the template")
            build = replace(
                job.build,
                machine=replace(job.build.machine, disk=layer.disk),
                disk_mib=layer.disk_mib,
                disk_id=layer.snapshot_id,
                context=layer.context,
                startup=startup,
            )
            started = job.shop.sites.started(job.template, build, job.journal.output)
            yield await job.start_from(layer, job.pins.enter_async_context(started))

    async def _parent(self) -> SandboxSource | None:
        """Find the template that the build starts from. A build from a container image has none."""
        job = self._job
        if job.recipe.template is not None:
            return await job.shop.templates.resolve(job.template.team_id, job.recipe.template)
        return BASE if ImageReference.parse(job.recipe.image or "").is_base else None

    def _startup(self, parent: SandboxSource | None) -> Startup:
        own = self._job.recipe.startup
        return own if own.start or parent is None else replace(parent.startup, ready=own.ready or parent.startup.ready)

    async def _finalize(self, disk: BuildDisk) -> None:
        """Add the last layer, which gives `user` its home and lets it install programs."""
        job, key = self._job, disk.key("finalize")
        job.journal.step = "finalize"
        if not await disk.reuse(key, len(job.recipe.steps)):
            async with job.deadline("Finalizing the template"):
                await scripts.step(await disk.agent(), "finalize", job.journal.output)
            await disk.save(key, disk.layer.context)
