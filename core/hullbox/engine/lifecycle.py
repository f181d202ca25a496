"""Moves sandboxes between their states, and keeps the records true to what the worker holds."""

import asyncio
import hashlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

from hullbox.agent import scripts
from hullbox.config.settings import Settings
from hullbox.domain.errors import (
    HullboxError,
    NotFoundError,
    SandboxNotFoundError,
    UnavailableError,
    UnusableSnapshotError,
    VmError,
)
from hullbox.domain.lifecycle import UNASKED, Cause, Condition, Intent, Memory, State, state_after
from hullbox.domain.locks import KeyedLocks
from hullbox.domain.machine import Identity
from hullbox.domain.sandbox import SANDBOX_ID, EndReason, Event, Sandbox, expiry
from hullbox.domain.tasks import Tasks
from hullbox.domain.template import Origin
from hullbox.engine import records
from hullbox.engine.alarm import Alarm
from hullbox.engine.egress import Egress
from hullbox.engine.guests import Guests
from hullbox.guest.protocol import RefusedError
from hullbox.rpc.client import WorkerClient
from hullbox.store.sandboxes import SandboxStore

log = logging.getLogger(__name__)

ExtraEnv = Callable[[Sandbox], dict[str, str]]
"""Variables that a front end promises in every sandbox."""

_RETRY = timedelta(seconds=1)
_REST_AFTER_FAILED_WAKE_SECONDS = 60
_RECONCILE_WAIT_SECONDS = 2
# What a claim leaves to do would otherwise run before its reply is sent.
_REPLY_FIRST_SECONDS = 0.001
_WHY_ENDED = {
    EndReason.KILLED: "Sandbox killed",
    EndReason.EXPIRED: "Sandbox killed: its timeout passed",
    EndReason.UNCLAIMED: "Sandbox deleted: its retention passed",
    EndReason.LOST: "Sandbox lost: nothing of it is left on its host",
}


class Lifecycle:
    """Call a change inside `holding`, in a task of `Tasks`, so that it runs to its end even if the caller hangs up."""

    def __init__(
        self,
        store: SandboxStore,
        worker: WorkerClient,
        egress: Egress,
        tasks: Tasks,
        settings: Settings,
        extra_env: ExtraEnv,
        on_saved: Callable[[Sandbox], None],
        on_deleted: Callable[[Sandbox], None],
    ) -> None:
        self._store = store
        self._worker = worker
        self._egress = egress
        self._tasks = tasks
        self._extra_env = extra_env
        self._on_saved = on_saved
        self._on_deleted = on_deleted
        self._start_up_seconds = settings.boot_timeout_seconds
        self._locks = KeyedLocks()
        self._waking: dict[str, asyncio.Task[Sandbox]] = {}
        self._reconciling: set[str] = set()
        self.max_lifetime_seconds = settings.max_lifetime_seconds
        self.guests = Guests(worker, partial(self.wake_for_use, verify=True))
        self.reconcile_due = Alarm()
        self.spares: set[str] = set()
        """The VMs in pools, which have no record."""
        self.claiming: set[str] = set()
        """Taken from a pool, and not yet recorded."""
        self.drains = 0
        """While there are any, no VM starts."""

    def env_of(self, sandbox: Sandbox) -> dict[str, str]:
        return self._extra_env(sandbox) | sandbox.env

    async def get(self, team_id: str | None, sandbox_id: str) -> Sandbox:
        """No team is for callers that have proved their right in another way."""
        sandbox = await self._store.get(sandbox_id) if SANDBOX_ID.fullmatch(sandbox_id) else None
        if sandbox is None or not sandbox.is_visible or not (team_id is None or sandbox.is_of(team_id)):
            raise SandboxNotFoundError(sandbox_id)
        return sandbox

    @asynccontextmanager
    async def holding(self, team_id: str | None, sandbox_id: str, *, settle: bool = True) -> AsyncIterator[Sandbox]:
        """Yields the record, with no change under way, and keeps other changes out."""
        async with self._locks[sandbox_id]:
            sandbox = await self.get(team_id, sandbox_id)
            yield await self.observe(sandbox) if settle and sandbox.intent else sandbox

    async def save(self, sandbox: Sandbox, event: Event | None) -> Sandbox:
        await self._store.save(sandbox, event)
        self._on_saved(sandbox)
        return sandbox

    async def create(self, sandbox: Sandbox, origin: Origin, memory: bool, event: Event) -> Sandbox:
        """Takes the lock itself. A failure leaves nothing behind."""
        async with self._locks[sandbox.id]:
            await self._store.add(sandbox)
            try:
                self._require_undrained()
                started_as = await self._worker.start(
                    sandbox.id, sandbox.machine, self._identity(sandbox), origin.saved_id, memory
                )
                await self._egress.follow_vm(sandbox.id, origin.source_id)
                if not memory:
                    await self._start_up(sandbox)
                now = datetime.now(UTC)
                expires_at = expiry(now, sandbox.policy.lifetime_seconds)
                started = replace(sandbox, intent=None, created_at=now, started_at=now, expires_at=expires_at)
                fields = event.fields | ({"vmm_ms": f"{started_as.vmm_seconds * 1000:.1f}"} if memory else {})
                return await self.save(started, replace(event, at=now, fields=fields))
            except HullboxError as error:
                log.warning("Sandbox %s was not created: %s", sandbox.id, error)
                with suppress(HullboxError):
                    await self._dispose(sandbox.id, Intent.CREATE)
                raise

    async def claim(self, sandbox: Sandbox, origin: Origin, event: Event) -> Sandbox | None:
        """Makes a spare VM the sandbox, with one commit and no wait for the guest. None if that VM is gone."""
        lock, sandbox = self._locks[sandbox.id], replace(sandbox, intent=None)
        await lock.acquire()
        try:
            self.spares.discard(sandbox.id)
            self._require_undrained()
            self.claiming.add(sandbox.id)
            if (await self._worker.claim(sandbox.id, self._identity(sandbox))).state != State.RUNNING:
                raise NotFoundError("That spare VM has failed")
            await self._store.add(sandbox, event)
        except BaseException as error:
            lock.release()
            await asyncio.wait([self._tasks.start(self._reconcile_or_retry(sandbox.id))])
            if isinstance(error, NotFoundError):
                return None
            raise
        finally:
            self.claiming.discard(sandbox.id)
        self._on_saved(sandbox)
        readying = self._tasks.start(self._await_claim(sandbox.id, origin.source_id))
        readying.add_done_callback(lambda _: lock.release())
        self.guests.hold_until(sandbox.id, readying)
        return sandbox

    async def _await_claim(self, sandbox_id: str, source_id: str) -> None:
        await asyncio.sleep(_REPLY_FIRST_SECONDS)
        await asyncio.gather(self._egress.follow_vm(sandbox_id, source_id), self._worker.inspect(sandbox_id))

    async def pause(self, sandbox: Sandbox) -> Sandbox:
        rest = records.new_rest(sandbox.policy, Cause.REQUEST, datetime.now(UTC))
        intended = replace(sandbox, intent=Intent.PAUSE, rest=rest)
        return await self._change(sandbox, intended, partial(self._worker.pause, sandbox.id))

    async def suspend(
        self,
        sandbox: Sandbox,
        cause: Cause,
        *,
        memory: bool = True,
        require_agent: bool = False,
        if_idle_seconds: int = 0,
    ) -> Sandbox:
        now = datetime.now(UTC)
        rest = sandbox.parked or records.new_rest(sandbox.policy, cause, now)
        if sandbox.state == State.SUSPENDED and sandbox.rest and not sandbox.parked and cause not in UNASKED:
            # To its owner it was running. Its guest wrote out its cache when we suspended it.
            dropped = not memory and sandbox.rest.memory == Memory.KEPT
            rest = replace(rest, memory=Memory.DROPPED if dropped else sandbox.rest.memory)
            return await self.save(replace(sandbox, rest=rest), records.rest_event(sandbox.state, rest, now))
        call = partial(self._worker.suspend, sandbox.id, memory, require_agent, if_idle_seconds)
        return await self._change(sandbox, replace(sandbox, intent=Intent.SUSPEND, rest=rest), call)

    async def wake(self, sandbox: Sandbox, lifetime_seconds: float, *, memory: bool = True) -> Sandbox:
        """The lifetime is for a parked sandbox that has a timeout. Another's timeout has never stopped."""
        state_after(sandbox.state, Intent.WAKE)
        self._require_undrained()
        if sandbox.state == State.PAUSED and not memory:
            sandbox = await self.suspend(sandbox, Cause.REQUEST, memory=False, require_agent=True)
        memory = memory and sandbox.rest is not None and sandbox.rest.memory == Memory.KEPT
        lifetime = sandbox.policy.lifetime_seconds and min(lifetime_seconds, self.max_lifetime_seconds)

        def timed(record: Sandbox) -> Sandbox:
            now = datetime.now(UTC)
            return replace(record, started_at=now, expires_at=expiry(now, lifetime)) if sandbox.parked else record

        def woken(record: Sandbox) -> tuple[Sandbox, Event]:
            how = "Sandbox woke" if memory else "Sandbox booted from its disk, without its memory"
            return timed(record), Event(datetime.now(UTC), "info", how, kind="woke")

        call = partial(self._worker.wake, sandbox.id, sandbox.machine, self._identity(sandbox), memory)
        hint = " It is kept. To boot it from its disk, wake or connect with `memory: false`." if memory else ""
        try:
            after = await self._change(sandbox, timed(replace(sandbox, intent=Intent.WAKE)), call, woken)
        except (UnusableSnapshotError, VmError) as error:
            is_unusable = isinstance(error, UnusableSnapshotError)
            message = (
                f"What was saved of the sandbox cannot be used: {error}.{hint}" if is_unusable else f"{error}{hint}"
            )
            await self._note_refusal(sandbox.id, message)
            raise type(error)(message) from None
        self._waking.pop(sandbox.id, None)
        if not memory and after.is_running:
            await self._start_up(after)
        # The worker does not boot in place of a memory that it has lost, so that the loss is logged first.
        return await self.wake(after, lifetime_seconds, memory=False) if memory and not after.is_running else after

    async def wake_for_use(self, sandbox_id: str, *, verify: bool = False) -> Sandbox:
        """Returns when it runs, or raises as if it were gone. With `verify`, a record of running is doubted.

        Anyone may cause this by visiting a port. So callers share one attempt, and for a while its failure.
        """

        async def wake() -> Sandbox:
            async with self.holding(None, sandbox_id) as sandbox:
                if verify and sandbox.is_running:
                    sandbox = await self.observe(sandbox)
                if sandbox.is_running:
                    return sandbox
                if not sandbox.wakes_on_use:
                    raise SandboxNotFoundError(sandbox_id)
                refused = sandbox.rest is not None and sandbox.rest.cause == Cause.REFUSED
                lifetime = records.remaining_seconds if refused else records.fresh_lifetime_seconds
                return await self.wake(sandbox, lifetime(sandbox))

        def forget(attempt: asyncio.Task[Sandbox]) -> None:
            if self._waking.get(sandbox_id) is attempt:
                del self._waking[sandbox_id]

        def ended(attempt: asyncio.Task[Sandbox]) -> None:
            if not attempt.cancelled() and isinstance(attempt.exception(), VmError):
                asyncio.get_running_loop().call_later(_REST_AFTER_FAILED_WAKE_SECONDS, forget, attempt)
            else:
                forget(attempt)

        if (attempt := self._waking.get(sandbox_id)) is None:
            attempt = self._waking[sandbox_id] = self._tasks.start(wake())
            attempt.add_done_callback(ended)
        await asyncio.wait([attempt])
        return attempt.result()

    async def delete(self, sandbox: Sandbox, reason: EndReason) -> None:
        sandbox_id = sandbox.id
        event = Event(
            datetime.now(UTC), "error" if reason == EndReason.LOST else "info", _WHY_ENDED[reason], kind="deleted"
        )
        try:
            await self._store.mark_deleting(sandbox_id, reason, event)
        except UnavailableError:
            # On a full disk, freeing the sandbox's space is the way out. If we die now, it is recorded as lost.
            self.reconcile_due.set(datetime.now(UTC) + _RETRY)
            await self._worker.stop(sandbox_id)
            self.guests.disconnect(sandbox_id)
            await self._store.mark_deleting(sandbox_id, reason, event)
        log.info("Deleting sandbox %s: %s", sandbox_id, reason)
        await self._dispose(sandbox_id, Intent.DELETE)
        self._on_deleted(sandbox)

    async def observe(self, sandbox: Sandbox) -> Sandbox:
        return await self._record(sandbox, await self._worker.inspect(sandbox.id))

    async def reconcile(self) -> None:
        """Make the worker's sandboxes and the records agree."""
        recorded, held = await self._store.unended(), await self._worker.states()
        suspects = (
            name
            for name in (recorded.keys() | held.keys()) - self.spares
            if name not in held or recorded.get(name) != held[name]
        )
        tasks = []
        for sandbox_id in suspects:
            if sandbox_id in self._reconciling:
                self.reconcile_due.set(datetime.now(UTC) + _RETRY)  # It may have looked already.
            else:
                self._reconciling.add(sandbox_id)
                tasks.append(self._tasks.start(self._reconcile_or_retry(sandbox_id)))
        if tasks:
            # Not for long: a slow change to one sandbox must not keep the next death of a VM from being seen.
            await asyncio.wait(tasks, timeout=_RECONCILE_WAIT_SECONDS)

    async def _reconcile_or_retry(self, sandbox_id: str) -> None:
        try:
            await self.reconcile_one(sandbox_id)
        except HullboxError as error:
            log.warning("Will look at sandbox %s again: %s", sandbox_id, error)
            self.reconcile_due.set(datetime.now(UTC) + _RETRY)
        finally:
            self._reconciling.discard(sandbox_id)

    async def reconcile_one(self, sandbox_id: str) -> None:
        async with self._locks[sandbox_id]:
            # Look again: a change may have been under way, and have finished since.
            sandbox = await self._store.get(sandbox_id)
            if sandbox is None or sandbox.state == State.DELETED:
                log.info("Removing whatever is left of sandbox %s, which has no live record", sandbox_id)
                await self._worker.stop(sandbox_id)
            elif sandbox.intent in (Intent.CREATE, Intent.DELETE):
                await self._dispose(sandbox_id, sandbox.intent)
            else:
                with suppress(SandboxNotFoundError):
                    await self.observe(sandbox)

    async def _change(
        self,
        before: Sandbox,
        intended: Sandbox,
        call: Callable[[], Awaitable[Condition]],
        on_success: Callable[[Sandbox], tuple[Sandbox, Event]] | None = None,
    ) -> Sandbox:
        assert intended.intent
        goal = state_after(before.state, intended.intent)
        await (
            self._store.save_getting_vm(intended)
            if before.state == State.SUSPENDED
            else self._store.save(intended, None)
        )
        try:
            try:
                condition = await call()
            except HullboxError as error:
                log.warning("Cannot %s sandbox %s: %s", intended.intent, before.id, error)
                # The worker may have died after doing it, so only a look can tell.
                condition = await self._worker.inspect(before.id)
                await self._record(intended if condition.state == goal else before, condition, force=True)
                raise
            return await self._record(intended, condition, on_success if condition.state == goal else None)
        except HullboxError:
            self.reconcile_due.set(datetime.now(UTC) + _RETRY)
            raise

    async def _record(
        self,
        sandbox: Sandbox,
        condition: Condition,
        amend: Callable[[Sandbox], tuple[Sandbox, Event]] | None = None,
        *,
        force: bool = False,
    ) -> Sandbox:
        if condition.state == State.DELETED:
            await self.delete(sandbox, EndReason.LOST)
            raise SandboxNotFoundError(sandbox.id)
        settled, event = records.observed(sandbox, condition, datetime.now(UTC))
        if amend:
            settled, event = amend(settled)
        if settled.state != State.RUNNING:
            # "Not found" would be untrue of one that its next use wakes.
            unasked = partial(UnavailableError, event.message) if event and not settled.parked else None
            self.guests.disconnect(sandbox.id, unasked)
        if sandbox.state != settled.state:
            await self._egress.follow_vm(sandbox.id)
        if event:
            log.info("%s: %s", sandbox.id, event.message)
        return await self.save(settled, event) if force or settled != sandbox else settled

    async def _start_up(self, sandbox: Sandbox) -> None:
        """After a boot. The sandbox is of use without its template's start command, so this does not fail."""
        try:
            await scripts.start_up(self.guests.agent(sandbox.id), sandbox.startup, self._start_up_seconds)
        except (HullboxError, RefusedError) as error:
            await self._store.note(sandbox.id, Event(datetime.now(UTC), "warn", f"After the boot: {error}"))

    async def _note_refusal(self, sandbox_id: str, message: str) -> None:
        """One that we suspended is parked from now on, or it would look as if it ran, and its timeout would end it."""
        now, sandbox = datetime.now(UTC), await self.get(None, sandbox_id)
        if sandbox.rest and sandbox.rest.cause != Cause.REFUSED and sandbox.intent is None:
            rest = sandbox.parked or replace(sandbox.rest, cause=Cause.REFUSED, since=now, delete_at=None)
            await self.save(replace(sandbox, rest=rest), Event(now, "error", message))

    async def _dispose(self, sandbox_id: str, intent: Intent) -> None:
        """Finish a delete, or undo a create. If that fails now, it is tried again."""
        self._waking.pop(sandbox_id, None)
        try:
            self.guests.disconnect(sandbox_id)
            await self._worker.stop(sandbox_id)
            self.guests.disconnect(sandbox_id)  # A request may have dialled in between.
            await self._egress.follow_vm(sandbox_id)
            if intent == Intent.CREATE:
                await self._store.remove(sandbox_id)
            else:
                await self._store.mark_deleted(sandbox_id, datetime.now(UTC))
        except HullboxError:
            self.reconcile_due.set(datetime.now(UTC) + _RETRY)
            raise

    def _identity(self, sandbox: Sandbox) -> Identity:
        token_sha256 = hashlib.sha256(sandbox.access_token.encode()).hexdigest()
        volumes = {mount.path: mount.volume_id for mount in sandbox.mounts}
        return Identity(sandbox.id, sandbox.user, sandbox.workdir, self.env_of(sandbox), token_sha256, volumes)

    def _require_undrained(self) -> None:
        if self.drains:
            raise UnavailableError("The server is being drained for maintenance. Try again shortly.")
