"""Checks what a team asks of its sandboxes, and passes each request to the module that carries it out."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar, cast

from hullbox.agent_client.client import Agent
from hullbox.domain.access import withholding
from hullbox.domain.access.rights import WHOLE_TEAM, SandboxScope
from hullbox.domain.errors import (
    HullboxError,
    InvalidError,
    NotFoundError,
    SandboxNotFoundError,
    SandboxPausedError,
    UnusableSnapshotError,
    VmError,
    WrongStateError,
)
from hullbox.domain.network.egress import NetworkPolicy
from hullbox.domain.sandboxes.checkpoint import CheckpointPolicy
from hullbox.domain.sandboxes.lifecycle import Cause, OnTimeout, State
from hullbox.domain.sandboxes.sandbox import SANDBOX_ID, Event, Sandbox, SandboxQuery
from hullbox.domain.sandboxes.sizes import SAME_SIZE, SizeRequest
from hullbox.domain.timeline.entries import TimelineLevel
from hullbox.engine import limits
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.guests.connections import GuestConnections
from hullbox.engine.guests.history import GuestHistory
from hullbox.engine.sandboxes import transitions
from hullbox.engine.sandboxes.create_requests import CreateRequestHandler
from hullbox.engine.sandboxes.names import SandboxNames
from hullbox.engine.sandboxes.operations.delete import SandboxDeleter
from hullbox.engine.sandboxes.operations.fork import SandboxForker
from hullbox.engine.sandboxes.operations.grow_disk import DiskGrower
from hullbox.engine.sandboxes.operations.suspend import SandboxSuspender
from hullbox.engine.sandboxes.operations.update import SandboxUpdater
from hullbox.engine.sandboxes.operations.wake import SandboxWaker
from hullbox.engine.sandboxes.records import SandboxRecords
from hullbox.engine.sandboxes.sizing import SizeChooser
from hullbox.engine.sandboxes.state import StateChanger
from hullbox.engine.templates.service import TemplateService
from hullbox.store.sandbox_listing import SandboxListing

T = TypeVar("T")


class SandboxService:
    """Offers the front ends every operation on a team's sandboxes.

    A change runs to its end even if the caller hangs up, and the call returns when the change is complete.
    """

    def __init__(
        self,
        dependencies: EngineDependencies,
        *,
        records: SandboxRecords,
        state: StateChanger,
        names: SandboxNames,
        create_requests: CreateRequestHandler,
        suspender: SandboxSuspender,
        waker: SandboxWaker,
        forker: SandboxForker,
        updater: SandboxUpdater,
        disks: DiskGrower,
        sizes: SizeChooser,
        deleter: SandboxDeleter,
        guests: GuestConnections,
        history: GuestHistory,
        templates: TemplateService,
    ) -> None:
        self._tasks = dependencies.tasks
        self._cache = dependencies.sandbox_cache
        self._max_lifetime_seconds = dependencies.settings.max_lifetime_seconds
        self._max_checkpoints = dependencies.settings.max_checkpoints
        self._store = records.store
        self._listing = SandboxListing(dependencies.database)
        self._state = state
        self._suspender = suspender
        self._waker = waker
        self._forker = forker
        self._updater = updater
        self._disks = disks
        self._sizes = sizes
        self._deleter = deleter
        self._guests = guests
        self._history = history
        self._templates = templates
        self._names = names
        self.resolve = names.resolve
        self.create = create_requests.create
        self.fill_search_texts = self._listing.fill_search_texts
        self.get = records.get
        self.env_of = records.env_of
        self.wake_for_use = waker.wake_for_use

    async def find(self, team_id: str, query: SandboxQuery) -> list[Sandbox]:
        return await self._listing.find(team_id, await self._with_template_id(team_id, query))

    async def count(self, team_id: str, query: SandboxQuery) -> int:
        """Count the sandboxes that match the query's filters, on all of its pages."""
        return await self._listing.count(team_id, await self._with_template_id(team_id, query))

    def seconds_until_timeout(self, sandbox: Sandbox) -> int | None:
        """Return the time that the sandbox has left, or would have if it were woken now. None means no timeout."""
        return transitions.seconds_until_timeout(sandbox, datetime.now(UTC), self._max_lifetime_seconds)

    async def require_within(self, scope: SandboxScope, sandbox_id: str, asked_for: str | None = None) -> None:
        """Answer for a sandbox outside a limited scope as for one that does not exist. It may have been deleted.

        `asked_for` is the name that the client gave, so that the error does not tell it the id.
        """
        if scope.is_limited:
            sandbox = await self._store.get(sandbox_id) if SANDBOX_ID.fullmatch(sandbox_id) else None
            if sandbox is None or not sandbox.is_within(scope):
                raise SandboxNotFoundError(asked_for or sandbox_id)

    async def get_for_traffic(self, sandbox_id: str) -> Sandbox:
        """Return the record for a caller that will show the sandbox's own token.

        While PostgreSQL is unreachable, the record may be out of date.
        """
        sandbox = await self._cache.get(sandbox_id)
        if not sandbox.is_visible:
            raise SandboxNotFoundError(sandbox_id)
        return sandbox

    async def access_tokens(self, limit: int) -> dict[str, str]:
        """Return that many sandboxes' tokens by their ids, for checking a signed URL that names no sandbox."""
        return await self._store.access_tokens(limit)

    async def agent(self, team_id: str, sandbox_id: str) -> Agent:
        """Return a client for the sandbox's agent. This wakes the sandbox, unless its owner has paused it."""
        return await self.agent_of(await self.get(team_id, sandbox_id))

    async def agent_of(self, sandbox: Sandbox) -> Agent:
        """Do as `agent` does, for a caller that has just read the sandbox's record."""
        if not sandbox.wakes_on_use and not sandbox.intent:
            raise SandboxPausedError(f"Sandbox {sandbox.id!r} is {sandbox.state}. Wake it first.")
        if not sandbox.is_running:
            await self.wake_for_use(sandbox.id)
        return self._guests.agent(sandbox.id, wake=True)

    async def log(self, team_id: str, sandbox_id: str, *, for_viewer: bool = False) -> list[Event]:
        """Return the server's events and the guest's, oldest first. The log outlasts the sandbox."""
        sandbox = await self._store.get(sandbox_id) if SANDBOX_ID.fullmatch(sandbox_id) else None
        if sandbox is None or not sandbox.is_usable_by(team_id):
            raise SandboxNotFoundError(sandbox_id)
        events = await self._store.events(sandbox_id)
        if for_viewer:
            events = [withholding.event_for_viewer(event) for event in events]
        for reported in await self._history.events(sandbox, counts_as_use=not for_viewer):
            # A guest's clock runs a little behind ours.
            event = Event(max(reported.at, sandbox.created_at), "info", reported.message, reported.fields)
            events.append(withholding.guest_event_for_viewer(event) if for_viewer else event)
        return sorted(events, key=lambda event: event.at)

    async def fork(
        self,
        team_id: str,
        sandbox_id: str,
        count: int,
        lifetime_seconds: int | None,
        checkpoint: str | None = None,
        *,
        key_id: str | None = None,
    ) -> list[Sandbox | HullboxError]:
        """Make copies of a sandbox, and return each copy or its error. If the caller is cancelled, they are deleted."""
        if not 1 <= count <= limits.MAX_FORKS:
            raise InvalidError(f"The count must be from 1 to {limits.MAX_FORKS}")
        limits.check_lifetime(lifetime_seconds, self._max_lifetime_seconds)
        return await self._tasks.finish(
            self._forker.fork(team_id, sandbox_id, count, lifetime_seconds, checkpoint, key_id),
            undo=self._deleter.discard,
        )

    async def set_name(
        self, team_id: str, sandbox_id: str, name: str | None, scope: SandboxScope = WHOLE_TEAM
    ) -> Sandbox:
        """Give the sandbox a name that no other of the team's sandboxes has, or with None take its name away."""

        async def rename() -> Sandbox:
            await self.get(team_id, sandbox_id)
            async with (
                self._names.reserve(team_id, name, scope, sandbox_id),
                self._state.locked(team_id, sandbox_id) as found,
            ):
                return await self._updater.set_name(found, name)

        return await self._tasks.finish(rename())

    async def set_lifetime(self, team_id: str, sandbox_id: str, seconds: int, *, extend_only: bool) -> Sandbox:
        """Let the sandbox live that long from now. One that its owner has paused has no timeout to set."""
        _check_timeout(seconds)

        async def change(sandbox: Sandbox) -> Sandbox:
            if sandbox.owner_pause:
                raise NotFoundError(f"Sandbox {sandbox_id!r} is paused, and has no timeout. Connect to it first.")
            return await self._updater.set_lifetime(sandbox, seconds, extend_only=extend_only)

        return await self._with_lock(team_id, sandbox_id, change)

    async def set_policy(
        self, team_id: str, sandbox_id: str, **changes: int | OnTimeout | CheckpointPolicy | TimelineLevel | None
    ) -> Sandbox:
        """Change the named fields of the sandbox's `LifecyclePolicy`."""
        limits.check_lifetime(cast(int | None, changes.get("lifetime_seconds")), self._max_lifetime_seconds)
        cast(CheckpointPolicy, changes.get("checkpoints", CheckpointPolicy())).check(self._max_checkpoints)
        return await self._with_lock(team_id, sandbox_id, lambda sandbox: self._updater.set_policy(sandbox, changes))

    async def set_network(self, team_id: str, sandbox_id: str, amend: Callable[[Sandbox], NetworkPolicy]) -> Sandbox:
        """Set the network policy that `amend` makes from the sandbox's current record."""
        return await self._with_lock(
            team_id, sandbox_id, lambda sandbox: self._updater.set_network(sandbox, amend(sandbox))
        )

    async def grow_disk(self, team_id: str, sandbox_id: str, disk_mib: int) -> Sandbox:
        """Make the sandbox's disk larger: now if the sandbox runs, and otherwise when it wakes."""
        return await self._with_lock(team_id, sandbox_id, lambda sandbox: self._disks.grow(sandbox, disk_mib))

    async def pause(self, team_id: str, sandbox_id: str) -> Sandbox:
        return await self._with_lock(team_id, sandbox_id, self._suspender.pause)

    async def suspend(self, team_id: str, sandbox_id: str, *, memory: bool, require_agent: bool = False) -> Sandbox:
        # Without its memory, whatever the guest has not written to its disk would be lost.
        require_agent = require_agent or not memory
        suspend = partial(self._suspender.suspend, cause=Cause.REQUEST, memory=memory, require_agent=require_agent)
        return await self._with_lock(team_id, sandbox_id, suspend)

    async def wake(self, team_id: str, sandbox_id: str, *, memory: bool, size: SizeRequest = SAME_SIZE) -> Sandbox:
        """Wake the sandbox. Its timeout goes on from where it stopped. Its size can change only if it boots."""

        async def change(sandbox: Sandbox) -> Sandbox:
            new_size = await self._sizes.for_wake(sandbox, size, memory=memory, may_shrink=True)
            return await self._waker.wake(sandbox, transitions.remaining_seconds(sandbox), memory=memory, size=new_size)

        return await self._with_lock(team_id, sandbox_id, change)

    async def connect(
        self,
        team_id: str,
        sandbox_id: str,
        seconds: int,
        *,
        memory: bool = True,
        only_paused: bool = False,
        size: SizeRequest = SAME_SIZE,
        suspend_at_timeout: bool | None = None,
    ) -> tuple[Sandbox, bool]:
        """Have the sandbox run for at least that long from now. Also return whether its owner had paused it.

        If so, `suspend_at_timeout` replaces that part of its policy, in the same commit as the wake, and `size`
        applies, which cannot lower its memory.
        """
        _check_timeout(seconds)

        async def change(sandbox: Sandbox) -> tuple[Sandbox, bool]:
            if only_paused and not sandbox.owner_pause:
                raise WrongStateError(f"Sandbox {sandbox_id!r} is already running")
            if sandbox.state != State.RUNNING and not sandbox.owner_pause:
                try:
                    sandbox = await self._waker.wake(sandbox, seconds)
                except (UnusableSnapshotError, VmError):
                    # To its owner it was running, so its memory is given up only now that it has proved unusable.
                    if memory:
                        raise
                    sandbox = await self.get(team_id, sandbox_id)
                    if not sandbox.owner_pause:
                        raise
            if sandbox.owner_pause:
                # With no time at all, waking the sandbox would only delete it.
                lifetime = seconds or transitions.remaining_seconds(sandbox)
                policy = sandbox.policy
                if suspend_at_timeout is not None:
                    policy = policy.with_suspend_at_timeout(suspend_at_timeout)
                    limits.check_policy(policy)
                new_size = await self._sizes.for_wake(sandbox, size, memory=memory, may_shrink=False)
                return await self._waker.wake(sandbox, lifetime, memory=memory, policy=policy, size=new_size), True
            return await self._updater.set_lifetime(sandbox, seconds, extend_only=True), False

        return await self._with_lock(team_id, sandbox_id, change)

    async def kill(self, team_id: str, sandbox_id: str) -> None:
        await self._tasks.finish(self._deleter.kill(team_id, sandbox_id))

    async def _with_template_id(self, team_id: str, query: SandboxQuery) -> SandboxQuery:
        if query.template:
            with suppress(NotFoundError):  # Sandboxes outlive their template, and are still found by its id.
                source = await self._templates.resolve(team_id, query.template)
                return replace(query, template=source.template_id)
        return query

    async def _with_lock(self, team_id: str, sandbox_id: str, change: Callable[[Sandbox], Awaitable[T]]) -> T:
        return await self._tasks.finish(self._state.with_lock(team_id, sandbox_id, change))


def _check_timeout(seconds: int) -> None:
    if seconds < 0:
        raise InvalidError("The timeout cannot be negative")
