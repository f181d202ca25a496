"""What a team can ask of its builds: to begin one, to follow it, and to delete a template with all of its own."""

import asyncio
import logging
import uuid
from collections import defaultdict
from collections.abc import AsyncIterable, Collection, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from hullbox.domain.errors import HullboxError, InvalidError, NoRoomForVmError, NotFoundError, UnavailableError
from hullbox.domain.machine import BLANK_DISK, Machine, Size
from hullbox.domain.recipe import Recipe
from hullbox.domain.team import sandbox_usage
from hullbox.domain.template import (
    BUILD_RETENTION,
    DEFAULT_TAG,
    TEMPLATE_ID,
    Build,
    BuildFailure,
    BuildStatus,
    LogQuery,
    Template,
    TemplateReference,
)
from hullbox.engine import limits
from hullbox.engine.builds.dependencies import BuildDependencies
from hullbox.engine.builds.identical import IdenticalBuilds
from hullbox.engine.builds.log import BuildLog
from hullbox.engine.builds.runner import BuildRunner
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
class _Running:
    task: asyncio.Task[None]
    why_cancelled: str = _STOPPED


class BuildService:
    def __init__(
        self,
        ground: EngineDependencies,
        shop: BuildDependencies,
        store: TemplateStore,
        sandboxes: SandboxStore,
        teams: TeamService,
    ) -> None:
        self._shop = shop
        self._store = store
        self._sandboxes = sandboxes
        self._teams = teams
        self._identical = IdenticalBuilds(shop.templates, store, shop.store)
        self._peers, self._tasks = ground.peers, ground.tasks
        self._peers.listen(Topic.CANCEL, self._on_cancel)
        self._running: dict[str, _Running] = {}
        self._slots = asyncio.Semaphore(shop.settings.max_builds)
        # A team queues for the slots with no more builds than fit in them, so it cannot keep the others out.
        self._turns: defaultdict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(shop.settings.max_builds)
        )
        self._born = datetime.now(UTC)
        self.uploads = shop.uploads
        self.log = shop.store.lines

    async def request(
        self, team_id: str, name: str, tags: Sequence[str], size: Size, template_id: str = ""
    ) -> tuple[Template, Build]:
        """The build then waits for `start`. A template that comes from elsewhere may bring its id."""
        if template_id and not TEMPLATE_ID.fullmatch(template_id):
            raise InvalidError("A template's id has 16 to 32 small letters and digits")
        reference = await self._shop.templates.own_name(team_id, name)
        wanted = checked_tags([*filter(None, [reference.tag]), *tags] or [DEFAULT_TAG])
        limits.check_new_size(size)
        await self._check_room(team_id, reference, wanted, size)
        build = Build(
            str(uuid.uuid4()), template_id, BuildStatus.WAITING, Machine(BLANK_DISK, size), wanted, datetime.now(UTC)
        )
        return await self._store.add_build(team_id, reference.name, build)

    async def get(self, template: Template, build_id: str) -> Build:
        if (build := await self._store.build(template.id, build_id)) is None:
            raise NotFoundError(f"Build {build_id[:100]!r} was not found")
        return build

    async def upload(self, template_id: str, digest: str, permit: str, chunks: AsyncIterable[bytes]) -> None:
        await self.uploads.store(await self._store.by_id(template_id), digest, permit, chunks)

    async def start(self, template: Template, build_id: str, recipe: Recipe) -> None:
        """Run the build, or let it follow an identical one. It cancels other builds that want one of its tags."""

        async def start() -> None:
            build = await self.get(template, build_id)
            build = replace(build, recipe_digest=await self._identical.digest(template, build, recipe))
            async with AsyncExitStack() as pin:
                await pin.enter_async_context(self._peers.pin(build.id))
                async with self._peers.lock(f"builds {template.id}"):
                    build, replaced_ids = await self._store.start_build(template.team_id, build)
                    self._cancel(replaced_ids, f"Build {build.id}, with the same tag, has replaced this one")
                    running = self._run(template, build, recipe, pin.pop_all())
                    self._running[build.id] = _Running(self._tasks.start(running))
                    await asyncio.sleep(0)  # A task that is cancelled before its first step would keep its pin.

        limits.check_recipe(recipe)
        await self._tasks.finish(start())

    async def delete_template(self, template: Template) -> None:
        """With its builds, snapshots and layers. Sandboxes that were made from it run on."""

        async def delete() -> None:
            running_ids = [build.id for build in await self._shop.templates.running_builds(template)]
            if cancelled := self._cancel(running_ids, "The template was deleted"):
                await asyncio.wait(cancelled)
            try:
                await self._store.remove(template.id)
            except UnavailableError:
                if self._shop.settings.database_url:
                    raise
                # On a full disk, freeing its space is the way out.
                await self._shop.saved.destroy(await self._store.saved_ids_only_of(template.id))
                await self._store.remove(template.id)
            try:
                await self._shop.saved.collect()
            except UnavailableError:
                self._shop.saved.collect_soon()

        await self._tasks.finish(delete())

    def stop(self) -> None:
        for running in self._running.values():
            running.task.cancel()

    async def purge(self) -> None:
        """Also ends what a server that has gone left."""
        now = datetime.now(UTC)
        unfinished, builders = await self._store.unfinished(), await self._sandboxes.builders()
        pinned = await self._peers.pins()  # Afterwards, since a pin comes before its record and goes after it.
        for build in unfinished:
            if build.status == BuildStatus.BUILDING and build.id not in pinned:
                lines = await self.log(build.id, LogQuery(1, newest_first=True))
                await self._fail(build, BuildFailure(_STOPPED, lines[-1].step if lines else "base"))
            elif build.status == BuildStatus.WAITING and build.created_at < now - _WAIT_FOR_RECIPE:
                await self._fail(build, BuildFailure("The build was never started"))
        for sandbox in builders:
            if sandbox.build_id not in pinned:
                await self._shop.sites.remove(sandbox)
        await self._store.release_builds(unused_since=now - BUILD_RETENTION)
        await self._shop.store.drop_layers(unused_since=now - _KEEP_LAYERS)
        abandoned_before = now - _STALLED_UPLOAD if self._peers.name else self._born
        await asyncio.to_thread(self.uploads.purge, abandoned_before.timestamp())
        self._shop.saved.collect_soon()

    async def _check_room(self, team_id: str, reference: TemplateReference, tags: Collection[str], size: Size) -> None:
        """Refuse early, so that a client which keeps retrying leaves no waiting builds. `start` has the last word."""
        if template := await self._store.get(team_id, reference):
            for running in await self._shop.templates.running_builds(template):
                if set(tags) & set(running.wanted_tags):
                    return  # The new build will follow or replace this one, and so may need no more room.
        await self._teams.check_room(team_id, sandbox_usage(size, is_new=False))

    def _cancel(self, build_ids: Collection[str], why: str) -> list[asyncio.Task[None]]:
        """Cancel builds in every replica. Returns the tasks of those that run in this one."""
        for build_id in build_ids:
            self._peers.announce(Topic.CANCEL, f"{build_id} {why}")
        return [self._running[build_id].task for build_id in build_ids if build_id in self._running]

    def _on_cancel(self, news: str) -> None:
        build_id, _, why = news.partition(" ")
        if (running := self._running.get(build_id)) and not running.task.cancelling():
            running.why_cancelled = why
            running.task.cancel()

    async def _run(self, template: Template, build: Build, recipe: Recipe, pin: AsyncExitStack) -> None:
        journal = BuildLog(self._shop.store, build.id)
        try:
            if build.follows_id:
                await self._identical.follow(build, journal)
                self._shop.saved.collect_soon()
            else:
                await self._make(template, build, recipe, journal)
        except (Exception, asyncio.CancelledError) as error:
            message = str(error)
            if isinstance(error, asyncio.CancelledError):
                message = self._running[build.id].why_cancelled
            elif not isinstance(error, HullboxError | RefusedError):
                log.exception("Build %s failed", build.id)
                message = "Internal error. The server's log has the cause."
            await self._tasks.finish(self._report(build, journal, message))
        finally:
            del self._running[build.id]
            await pin.aclose()

    async def _make(self, template: Template, build: Build, recipe: Recipe, journal: BuildLog) -> None:
        if self._slots.locked():
            journal.say("Waiting for other builds to finish")
        async with self._turns[template.team_id], self._slots:
            for pause_seconds in _PAUSES_FOR_ROOM_SECONDS:
                try:
                    return await self._attempt(template, build, recipe, journal)
                except NoRoomForVmError as error:
                    journal.say(f"{error} The build goes on in {pause_seconds} s.", "warn")
                await asyncio.sleep(pause_seconds)
            return await self._attempt(template, build, recipe, journal)

    async def _attempt(self, template: Template, build: Build, recipe: Recipe, journal: BuildLog) -> None:
        async with BuildRunner(self._shop, template, build, recipe, journal).built() as finished:
            journal.end_output()
            journal.say(f"Built in {(datetime.now(UTC) - build.created_at).total_seconds():.0f} s")
            await journal.flush()
            ready = replace(finished, status=BuildStatus.READY, finished_at=datetime.now(UTC))
            await self._store.advance(ready, BuildStatus.BUILDING)

    async def _report(self, build: Build, journal: BuildLog, message: str) -> None:
        journal.end_output()
        journal.say(message := message.encode(errors="replace").decode(), "error")
        await journal.flush()
        await self._fail(build, BuildFailure(message, journal.step))

    async def _fail(self, build: Build, failure: BuildFailure) -> None:
        failed = replace(build, status=BuildStatus.FAILED, failure=failure, finished_at=datetime.now(UTC))
        await self._store.advance(failed, build.status)
