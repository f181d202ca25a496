"""Queues, starts and cancels a team's builds, and deletes a template with all of its builds."""

import asyncio
import logging
import time
import uuid
from collections.abc import AsyncIterable, Collection, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from hullbox.domain.access import withholding
from hullbox.domain.errors import HullboxError, InvalidError, NoRoomForVmError, NotFoundError, UnavailableError
from hullbox.domain.sandboxes.machine import BLANK_DISK, Machine, Size
from hullbox.domain.sandboxes.sizes import SizeRange
from hullbox.domain.team import sandbox_usage
from hullbox.domain.templates.recipe import Recipe
from hullbox.domain.templates.template import (
    BUILD_RETENTION,
    DEFAULT_TAG,
    TEMPLATE_ID,
    Build,
    BuildFailure,
    BuildStatus,
    LogLine,
    LogQuery,
    Template,
    TemplateReference,
)
from hullbox.engine import limits
from hullbox.engine.actions.notes import note
from hullbox.engine.builds.dependencies import BuildDependencies
from hullbox.engine.builds.identical import IdenticalBuilds
from hullbox.engine.builds.log import MAX_INSTRUCTION_CHARACTERS, BuildLog
from hullbox.engine.builds.runner import BuildRunner
from hullbox.engine.builds.slots import BuildSlots
from hullbox.engine.coordinator import Topic
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.teams import TeamService
from hullbox.engine.templates.service import checked_tags
from hullbox.guest.protocol import RefusedError
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.templates import TemplateStore

log = logging.getLogger(__name__)
_WAIT_FOR_RECIPE = timedelta(days=1)
_STALLED_UPLOAD = timedelta(hours=1)
_KEEP_LAYERS = timedelta(days=14)
# A build waits up to 10 minutes in all for a full server to have room for its VM.
_PAUSES_FOR_ROOM_SECONDS = (2, 3, 5, 10, 10, *[30] * 19)
_STOPPED = "The server stopped during the build. Build again: the steps that had finished are cached."


@dataclass
class _RunningBuild:
    task: asyncio.Task[None]
    why_cancelled: str = _STOPPED


class BuildService:
    """Requests, starts and cancels builds for the front ends.

    A build is requested, gets its uploads, and is then started.
    """

    def __init__(
        self,
        dependencies: EngineDependencies,
        services: BuildDependencies,
        store: TemplateStore,
        sandboxes: SandboxStore,
        teams: TeamService,
    ) -> None:
        self._services = services
        self._store = store
        self._sandboxes = sandboxes
        self._teams = teams
        self._identical = IdenticalBuilds(services.templates, store, services.store)
        self._coordinator = dependencies.coordinator
        self._tasks = dependencies.tasks
        self._counters = dependencies.counters
        self._coordinator.listen(Topic.CANCEL_BUILD, self._on_cancel)
        self._running: dict[str, _RunningBuild] = {}
        self._slots = BuildSlots(dependencies, "builds")
        self._wait_on_machine = dependencies.siblings.call_all("wait for cancelled builds", self._wait_for_builds)
        self._started_at = datetime.now(UTC)
        self.uploads = services.uploads
        self.log = services.store.lines

    async def request(
        self,
        team_id: str,
        name: str,
        tags: Sequence[str],
        size: Size,
        template_id: str = "",
        *,
        max_vcpus: int | None = None,
        max_memory_mib: int | None = None,
        min_free_disk_mib: int = 0,
        key_id: str | None = None,
    ) -> tuple[Template, Build]:
        """Record a build that waits for `start`. A template that is migrated from elsewhere may bring its id."""
        if template_id and not TEMPLATE_ID.fullmatch(template_id):
            raise InvalidError("A template's id has 16 to 32 small letters and digits")
        reference = await self._services.templates.check_new_name(team_id, name)
        named_tags = [reference.tag, *tags] if reference.tag else tags
        wanted = checked_tags(named_tags or [DEFAULT_TAG])
        limits.check_new_size(size)
        size_range = SizeRange.of_template(size, max_vcpus, max_memory_mib)
        limits.check_min_free_disk(min_free_disk_mib, self._services.settings.max_disk_mib)
        await self._check_room(team_id, reference, wanted, size)
        build = Build(
            str(uuid.uuid4()),
            template_id,
            BuildStatus.WAITING,
            Machine(BLANK_DISK, size),
            wanted,
            datetime.now(UTC),
            size_range=size_range,
            min_free_disk_mib=min_free_disk_mib,
            key_id=key_id,
        )
        template, build = await self._store.add_build(team_id, reference.name, build)
        note("template", id=template.id, name=template.name)
        return template, build

    async def get(self, template: Template, build_id: str) -> Build:
        build = await self._store.build(template.id, build_id)
        if build is None:
            raise NotFoundError(f"Build {build_id[:100]!r} was not found")
        return build

    async def with_failed_instruction(self, build: Build) -> Build:
        """Take the failed step's text from the log, if an earlier release or a crash has left it out of the record."""
        failure = build.failure
        if failure is None or failure.step_number is None or failure.instruction:
            return build
        titles = await self.log(build.id, LogQuery(1, levels=("info",), step=failure.step, only_steps=True))
        instruction = titles[0].message.partition("] ")[2][:MAX_INSTRUCTION_CHARACTERS] if titles else ""
        return replace(build, failure=replace(failure, instruction=instruction))

    async def read_log(self, build: Build, query: LogQuery, *, for_viewer: bool) -> list[LogLine]:
        """List lines of a build's log. A viewer's log has only the steps, since output may show any variable."""
        lines = await self.log(build.id, replace(query, only_steps=for_viewer))
        return [withholding.step_line_for_viewer(line) for line in lines] if for_viewer else lines

    async def upload(self, template_id: str, digest: str, permit: str, chunks: AsyncIterable[bytes]) -> None:
        await self.uploads.store(await self._store.by_id(template_id), digest, permit, chunks)

    async def start(self, template: Template, build_id: str, recipe: Recipe) -> None:
        """Run the build, or let it follow an identical one. It cancels other builds that want one of its tags."""

        async def start() -> None:
            build = await self.get(template, build_id)
            build = replace(build, recipe_digest=await self._identical.digest(template, build, recipe))
            async with AsyncExitStack() as pin:
                await pin.enter_async_context(self._coordinator.pin(build.id))
                async with self._coordinator.lock(f"builds {template.id}"):
                    build, replaced_ids = await self._store.start_build(template.team_id, build)
                    self._cancel(replaced_ids, f"Build {build.id}, with the same tag, has replaced this one")
                    running = self._run(template, build, recipe, pin.pop_all())
                    self._running[build.id] = _RunningBuild(self._tasks.start(running))
                    await asyncio.sleep(0)  # A task that is cancelled before its first step would keep its pin.

        limits.check_recipe(recipe)
        await self._tasks.finish(start())

    async def delete_template(self, template: Template) -> None:
        """Delete a template with its builds, snapshots and layers. Sandboxes that were made from it run on."""

        async def delete() -> None:
            running_ids = [build.id for build in await self._services.templates.running_builds(template)]
            self._cancel(running_ids, "The template was deleted")
            await self._wait_on_machine(running_ids)
            try:
                await self._store.remove(template.id)
            except UnavailableError:
                if self._services.settings.database_url:
                    raise
                # The disk may be full, and then only freeing the template's space lets the database write again.
                await self._services.snapshots.force_delete(await self._store.exclusive_snapshot_ids(template.id))
                await self._store.remove(template.id)
            try:
                await self._services.snapshots.collect()
            except UnavailableError:
                self._services.snapshots.collect_soon()

        await self._tasks.finish(delete())

    def stop(self) -> None:
        """Cancel the builds that run in this process."""
        for running in self._running.values():
            running.task.cancel()

    async def purge(self) -> None:
        """Delete old builds, layers and uploads, and fail the builds of a server that has died."""
        now = datetime.now(UTC)
        unfinished = await self._store.unfinished()
        build_sandboxes = await self._sandboxes.build_sandboxes()
        # The pins are read last, because a pin is taken before its record is written and released after it.
        pinned = await self._coordinator.pins()
        for build in unfinished:
            if build.status == BuildStatus.BUILDING and build.id not in pinned:
                lines = await self.log(build.id, LogQuery(1, newest_first=True))
                await self._fail(build, BuildFailure(_STOPPED, lines[-1].step if lines else "base"))
                self._counters.count_build("failed", None)
            elif build.status == BuildStatus.WAITING and build.created_at < now - _WAIT_FOR_RECIPE:
                await self._fail(build, BuildFailure("The build was never started"))
        for sandbox in build_sandboxes:
            if sandbox.build_id not in pinned:
                await self._services.sandboxes.remove(sandbox)
        await self._store.release_builds(unused_since=now - BUILD_RETENTION)
        await self._services.store.remove_layers(unused_since=now - _KEEP_LAYERS)
        # On a single machine, an unfinished upload from before this process started cannot be under way.
        abandoned_before = now - _STALLED_UPLOAD if self._coordinator.is_cluster else self._started_at
        await asyncio.to_thread(self.uploads.purge, abandoned_before.timestamp())
        self._services.snapshots.collect_soon()

    async def _check_room(self, team_id: str, reference: TemplateReference, tags: Collection[str], size: Size) -> None:
        """Refuse early, so that a client which keeps retrying leaves no waiting builds. `start` has the last word."""
        if template := await self._store.get(team_id, reference):
            for running in await self._services.templates.running_builds(template):
                if set(tags) & set(running.wanted_tags):
                    return  # The new build will follow or replace this one, and so may need no more room.
        await self._teams.check_room(team_id, sandbox_usage(size, is_new=False))

    def _cancel(self, build_ids: Collection[str], why: str) -> None:
        """Cancel builds in every replica."""
        for build_id in build_ids:
            self._coordinator.notify(Topic.CANCEL_BUILD, f"{build_id} {why}")

    async def _wait_for_builds(self, build_ids: Collection[str]) -> None:
        """Return when those of the builds that run in this process have ended."""
        if tasks := [self._running[build_id].task for build_id in build_ids if build_id in self._running]:
            await asyncio.wait(tasks)

    def _on_cancel(self, notification: str) -> None:
        build_id, _, why = notification.partition(" ")
        running = self._running.get(build_id)
        if running and not running.task.cancelling():
            running.why_cancelled = why
            running.task.cancel()

    async def _run(self, template: Template, build: Build, recipe: Recipe, pin: AsyncExitStack) -> None:
        build_log = BuildLog(self._services.store, build.id, self._tasks)
        started_at = time.monotonic()
        result = "ready"
        try:
            if build.follows_id:
                await self._identical.follow(build, build_log)
                self._services.snapshots.collect_soon()
            else:
                await self._run_when_there_is_room(template, build, recipe, build_log)
        except (Exception, asyncio.CancelledError) as error:
            message = str(error)
            result = "failed"
            if isinstance(error, asyncio.CancelledError):
                result = "cancelled"
                message = self._running[build.id].why_cancelled
            elif not isinstance(error, HullboxError | RefusedError):
                log.exception("Build %s failed", build.id)
                message = "Internal error. The server's log has the cause."
            await self._tasks.finish(self._report_failure(build, build_log, message))
        finally:
            self._counters.count_build(result, time.monotonic() - started_at)
            del self._running[build.id]
            await pin.aclose()

    async def _run_when_there_is_room(
        self, template: Template, build: Build, recipe: Recipe, build_log: BuildLog
    ) -> None:
        if await self._slots.are_all_taken():
            build_log.write("Waiting for other builds to finish")
        async with self._slots.hold(template.team_id):
            for pause_seconds in _PAUSES_FOR_ROOM_SECONDS:
                try:
                    return await self._attempt(template, build, recipe, build_log)
                except NoRoomForVmError as error:
                    build_log.write(f"{error} The build goes on in {pause_seconds} s.", "warn")
                await asyncio.sleep(pause_seconds)
            return await self._attempt(template, build, recipe, build_log)

    async def _attempt(self, template: Template, build: Build, recipe: Recipe, build_log: BuildLog) -> None:
        async with BuildRunner(self._services, template, build, recipe, build_log).run() as finished:
            build_log.end_output()
            build_log.write(f"Built in {(datetime.now(UTC) - build.created_at).total_seconds():.0f} s")
            await build_log.flush()
            ready = replace(finished, status=BuildStatus.READY, finished_at=datetime.now(UTC))
            await self._store.save_build_if_status(ready, BuildStatus.BUILDING)

    async def _report_failure(self, build: Build, build_log: BuildLog, message: str) -> None:
        build_log.end_output()
        message = message.encode(errors="replace").decode()
        build_log.write(message, "error")
        await build_log.flush()
        await self._fail(build, BuildFailure(message, build_log.step, build_log.instruction))

    async def _fail(self, build: Build, failure: BuildFailure) -> None:
        failed = replace(build, status=BuildStatus.FAILED, failure=failure, finished_at=datetime.now(UTC))
        await self._store.save_build_if_status(failed, build.status)
