"""Lets a build share the outcome of an identical one that is already running, in any replica."""

import asyncio
import hashlib
from contextlib import suppress
from dataclasses import asdict

from hullbox.domain.errors import BuildError, NotFoundError, UnavailableError
from hullbox.domain.templates.recipe import Recipe
from hullbox.domain.templates.template import Build, LogQuery, Template
from hullbox.engine.builds.log import BuildLog
from hullbox.engine.templates.service import TemplateService
from hullbox.store.builds import BuildStore
from hullbox.store.templates import TemplateStore

_POLL_SECONDS = 0.5


class IdenticalBuilds:
    """Recognises identical builds, and makes the later one follow the earlier one instead of running."""

    def __init__(self, templates: TemplateService, store: TemplateStore, logs: BuildStore) -> None:
        self._templates = templates
        self._store = store
        self._logs = logs

    async def digest(self, template: Template, build: Build, recipe: Recipe) -> str:
        """Return a hash that is the same for builds with the same recipe, parent build, size and tags."""
        parent_build_id = None
        if recipe.template is not None:
            with suppress(NotFoundError):  # The build itself reports a missing parent.
                parent = await self._templates.resolve(template.team_id, recipe.template)
                parent_build_id = parent.tagged.build.id if parent.tagged else None
        sizes = [build.machine.size, build.size_range, build.min_free_disk_mib]
        text = ascii([asdict(recipe), parent_build_id, sizes, sorted(build.wanted_tags)])
        # The hash is stored, and the recipe may hold a registry's password, so it has to be slow to compute.
        hashed = await asyncio.to_thread(hashlib.scrypt, text.encode(), salt=template.id.encode(), n=2**14, r=8, p=1)
        return hashed.hex()

    async def follow(self, build: Build, build_log: BuildLog) -> None:
        """Copy the log of the build that this one follows, and then take its result or raise its failure.

        The wait is bounded by the time limits of that build's steps. If its replica dies, a purge fails it.
        """
        assert build.follows_id
        build_log.write(f"Build {build.follows_id} is identical and is running already. This build shares its result.")
        copied_lines = 0
        while True:
            with suppress(UnavailableError):  # The other build runs on while the database is away.
                original = await self._store.build(build.template_id, build.follows_id)
                for line in await self._logs.lines(build.follows_id, LogQuery(None, offset=copied_lines)):
                    if line.level != "error":  # That line is the failure, which this build logs when it fails.
                        build_log.copy(line)
                    copied_lines += 1
                if original is None or original.finished_at:
                    break
            await asyncio.sleep(_POLL_SECONDS)
        if original and original.failure:
            build_log.begin_step(original.failure.step, original.failure.instruction)
            raise BuildError(original.failure.message)
        await build_log.flush()
        if not await self._store.copy_followed_result(build):
            raise BuildError(f"The result of build {build.follows_id} has been deleted. Build again.")
