"""Reads and follows timelines, changes what they record, and runs the parts that write them."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from hullbox.domain.errors import ForbiddenError, HullboxError, SandboxNotFoundError, UnavailableError
from hullbox.domain.sandboxes.lifecycle import LifecyclePolicy
from hullbox.domain.sandboxes.sandbox import SANDBOX_ID
from hullbox.domain.team import Team
from hullbox.domain.timeline.entries import NumberedEntry, TimelineLevel, lowest_level
from hullbox.engine.coordinator import Topic
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.guests.connections import GuestConnections
from hullbox.engine.timeline.buffer import CredentialValues, EntryBuffer
from hullbox.engine.timeline.pages import PageQuery, TimelinePage, is_selected, read_page
from hullbox.engine.timeline.recorder import TimelineRecorder
from hullbox.engine.timeline.replicas import ReplicaFlusher
from hullbox.engine.timeline.trimming import TimelineTrimmer
from hullbox.engine.timeline.unattended import OpenCommands
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.teams import TeamStore
from hullbox.store.timeline.reading import TimelineStore
from hullbox.store.timeline.writers import TimelineWriterStore
from hullbox.tasks.controllers import Controllers
from hullbox.tasks.timer import WakeupTimer

log = logging.getLogger(__name__)

_BATCH = 200
_FOLLOW_PAUSE_SECONDS = 0.25
# The requests that a delete has ended make their last entries within this time.
_AFTER_DELETE_SECONDS = 1
_CLOSE_TIMEOUT_SECONDS = 5
_BYTES_OF_EVENT = 500


class TimelineService:
    """Serves timelines. A page has everything that any replica had recorded when it was asked for."""

    def __init__(
        self,
        dependencies: EngineDependencies,
        sandboxes: SandboxStore,
        guests: GuestConnections,
        *,
        credential_values: CredentialValues,
        collect_audit: Callable[[str | None], Awaitable[None]],
        idle_period_of: Callable[[LifecyclePolicy], int],
    ) -> None:
        coordinator = self._coordinator = dependencies.coordinator
        self._sandboxes = sandboxes
        self._collect_audit = collect_audit
        self._store = TimelineStore(dependencies.database)
        self._teams = TeamStore(dependencies.database)
        self._writers = TimelineWriterStore(dependencies.database, coordinator.name)
        self._trimmer = TimelineTrimmer(dependencies)
        self._buffer = EntryBuffer(self._writers, dependencies.tasks, credential_values, self.note_stored)
        self._commands = OpenCommands(sandboxes, guests, idle_period_of)
        self._replicas = ReplicaFlusher(coordinator, dependencies.tasks, self._buffer, self._commands)
        self._crash_timer = WakeupTimer()
        self._has_news: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._is_registered = False
        self._is_stopping = False
        self.recorder = TimelineRecorder(self._buffer, self._commands, coordinator)
        self.purge = self._trimmer.purge
        guests.before_stop = coordinator.siblings.call_all("check for ended commands", self._commands.check_now)
        coordinator.listen(Topic.TIMELINE_ENTRY, self._wake_followers)
        coordinator.listen(Topic.SANDBOX_EVENT, self._on_sandbox_event)
        coordinator.listen(Topic.MISSED, lambda _: self._crash_timer.set_in())

    # Reading

    async def page(self, team_id: str, sandbox_id: str, query: PageQuery, *, ask_guest: bool = True) -> TimelinePage:
        """List one page of a timeline.

        Without `ask_guest`, the read is no use of the sandbox, and may lack the ends of commands that nobody reads.
        """
        await self._require_timeline(team_id, sandbox_id)
        return await read_page(self._store, team_id, sandbox_id, query, partial(self._catch_up, sandbox_id, ask_guest))

    async def follow(
        self,
        team_id: str,
        sandbox_id: str,
        after: int,
        idle_seconds: float,
        kinds: Collection[str] = (),
        *,
        ask_guest: bool = True,
    ) -> AsyncGenerator[NumberedEntry | None]:
        """Yield the entries after that number as they come, and None as a sign of life. End after the last one."""
        await self._require_timeline(team_id, sandbox_id)
        loop = asyncio.get_running_loop()
        yield None
        yielded_at = loop.time()
        is_deleted = await self._is_deleted(sandbox_id)
        complete_until = await self._catch_up(sandbox_id, ask_guest)
        while not self._is_stopping:
            has_news = self._has_news.setdefault(team_id, asyncio.Event())
            has_numbered = await self._store.number_new_entries(team_id, sandbox_id, complete_until)
            batch = await self._store.numbered_entries(sandbox_id, after, _BATCH)
            for numbered in batch:
                after = numbered.number
                if is_selected(numbered, kinds):
                    yield numbered
            if loop.time() - yielded_at >= idle_seconds:
                yield None
                yielded_at = loop.time()
            if batch or has_numbered:
                continue
            if is_deleted:
                return
            if is_deleted := await self._is_deleted(sandbox_id):
                await asyncio.sleep(_AFTER_DELETE_SECONDS)
                complete_until = await self._catch_up(sandbox_id)
                continue
            if not await self._store.has_new_entries(sandbox_id):
                with suppress(TimeoutError):
                    await asyncio.wait_for(has_news.wait(), idle_seconds)
            await asyncio.sleep(_FOLLOW_PAUSE_SECONDS)
            if await self._store.has_new_entries(sandbox_id):
                # The guest is not asked here, or a follower would keep its sandbox from being idle.
                complete_until = datetime.now(UTC)
                await self._replicas.flush_all()
        raise UnavailableError("The server is stopping")

    # Settings

    async def check_level(self, team_id: str, level: TimelineLevel | None) -> None:
        """Refuse a level for a sandbox that would record more than its team allows."""
        if level not in (None, TimelineLevel.OFF):
            for team in await self._teams.teams(team_id):
                if lowest_level(level, team.timeline.level) != level:
                    raise ForbiddenError(
                        f"The team's timeline is {team.timeline.level}, so no sandbox's can be {level}"
                    )

    async def store_recorded(self) -> None:
        """Store what has been recorded so far, before a credential that applies to it changes."""
        with suppress(HullboxError):  # Then that change will most likely fail too.
            await self._replicas.flush_all()

    async def before_level_change(self, sandbox_id: str | None) -> None:
        """Apply the present levels to what has happened so far. With None, the level that changes is a team's."""
        with suppress(HullboxError):  # Then that change will most likely fail too.
            await self._collect_audit(sandbox_id)
            await self._replicas.flush_all(before_level_change=True)

    async def amend_team(self, team: Team, changes: Mapping[str, Any]) -> Team:
        """Change the named fields of the team's `TeamTimeline`. A lower limit applies at once."""
        await self.before_level_change(None)
        team = await self._teams.amend_timeline(team.id, changes)
        await self._trimmer.trim(team.id)
        self._coordinator.notify(Topic.TIMELINE_ENTRY, team.id)
        return team

    # Running

    async def start(self, controllers: Controllers) -> None:
        await controllers.run_and_watch(self._crash_timer, "mark the gaps that crashes have left", self._mark_crashes)
        controllers.watch(self._buffer.timer, "store the timelines' entries", self._buffer.flush)
        controllers.watch(self._trimmer.timer, "trim the timelines", self._trimmer.trim_due)

    def end_streams(self) -> None:
        self._is_stopping = True
        for team_id in list(self._has_news):
            self._wake_followers(team_id)

    async def close(self) -> None:
        """Store the last entries. If that fails, this process counts as crashed."""
        await self._commands.close()
        try:
            async with asyncio.timeout(_CLOSE_TIMEOUT_SECONDS):
                await self._buffer.flush()
                if self._is_registered:
                    await self._writers.unregister()
        except (HullboxError, TimeoutError) as error:
            log.warning("The last entries of the timelines were not stored, which leaves a gap: %r", error)

    def note_stored(self, added_bytes: Mapping[str, int]) -> None:
        """Tell the followers and the trimmer that this many bytes of entries have been stored for each team."""
        self._trimmer.note_added(added_bytes)
        for team_id in added_bytes:
            self._coordinator.notify(Topic.TIMELINE_ENTRY, team_id)

    async def _mark_crashes(self) -> None:
        # The writers are read first. A replica becomes one only after the others can see that it is alive.
        names = await self._writers.names()
        alive = await self._coordinator.other_replicas()
        own_name = self._coordinator.name
        if self._is_registered:
            alive.add(own_name)
        if dead := names - alive:
            await self._writers.mark_crash(*dead)
        if own_name not in names & alive:
            await self._writers.add([], datetime.now(UTC))
            self._is_registered = True

    async def _require_timeline(self, team_id: str, sandbox_id: str) -> None:
        if SANDBOX_ID.fullmatch(sandbox_id):
            sandbox = await self._sandboxes.get(sandbox_id)
            if sandbox.is_usable_by(team_id) if sandbox else await self._store.team_of(sandbox_id) == team_id:
                return
        raise SandboxNotFoundError(sandbox_id)

    async def _is_deleted(self, sandbox_id: str) -> bool:
        sandbox = await self._sandboxes.get(sandbox_id)
        return sandbox is None or not sandbox.is_visible

    async def _catch_up(self, sandbox_id: str, ask_guest: bool = True) -> datetime:
        """Gather what the replicas and the gateway hold, and return the time up to which the timeline is complete."""
        now = datetime.now(UTC)
        await asyncio.gather(self._replicas.flush_all(sandbox_id if ask_guest else ""), self._collect_audit(sandbox_id))
        return now

    def _on_sandbox_event(self, team_id: str) -> None:
        self._trimmer.note_added({team_id: _BYTES_OF_EVENT})
        self._wake_followers(team_id)

    def _wake_followers(self, team_id: str) -> None:
        if has_news := self._has_news.pop(team_id, None):
            has_news.set()
