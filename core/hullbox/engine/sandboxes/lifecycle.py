"""Moves sandboxes between their states, and keeps the records true to what the worker holds."""

import asyncio
import hashlib
import logging
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from hullbox.agent_client import scripts
from hullbox.domain.cluster import Placement, PlacementRequest
from hullbox.domain.errors import (
    HullboxError,
    NotFoundError,
    SandboxNotFoundError,
    UnavailableError,
    UnusableSnapshotError,
    VmError,
)
from hullbox.domain.lifecycle import UNREQUESTED_CAUSES, Cause, Intent, Memory, State, VmStatus, state_after
from hullbox.domain.machine import GuestIdentity
from hullbox.domain.sandbox import SANDBOX_ID, EndReason, Event, Sandbox, expiry
from hullbox.domain.template import SandboxSource
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.egress.service import EgressService
from hullbox.engine.guests.connections import GuestConnections
from hullbox.engine.guests.history import GuestHistory
from hullbox.engine.sandboxes import transitions
from hullbox.engine.workers.directory import WorkerHandle, WorkerTask
from hullbox.guest.protocol import RefusedError
from hullbox.rpc.worker import WorkerClient
from hullbox.store.guest_history import GuestHistoryStore
from hullbox.store.sandboxes import SandboxStore

log = logging.getLogger(__name__)

ExtraEnv = Callable[[Sandbox], dict[str, str]]
"""Variables that a front end promises in every sandbox."""

RETRY_SECONDS = 1
_PUT_AWAY_RETRY_SECONDS = 10
_REST_AFTER_FAILED_WAKE_SECONDS = 60
# What a claim leaves to do would otherwise run before its reply is sent.
_REPLY_FIRST_SECONDS = 0.001
_WHY_ENDED = {
    EndReason.KILLED: "Sandbox killed",
    EndReason.EXPIRED: "Sandbox killed: its timeout passed",
    EndReason.UNCLAIMED: "Sandbox deleted: its retention passed",
    EndReason.LOST: "Sandbox lost: nothing of it is left on its host",
}
_WHY_LOST_IN_CLUSTER = "Sandbox lost: its worker was lost, and it had no durable snapshot"


class Lifecycle:
    """Call a change inside `holding`, in a task of `Tasks`, so that it runs to its end even if the caller hangs up."""

    def __init__(
        self,
        ground: EngineDependencies,
        store: SandboxStore,
        egress: EgressService,
        extra_env: ExtraEnv,
        on_saved: Callable[[Sandbox], None],
        on_deleted: Callable[[Sandbox], None],
    ) -> None:
        self._peers, self._nodes, self._archive, self._tasks = ground.peers, ground.nodes, ground.archive, ground.tasks
        self._store = store
        self._egress = egress
        self._extra_env = extra_env
        self._on_saved = on_saved
        self._on_deleted = on_deleted
        self._start_up_seconds = ground.settings.boot_timeout_seconds
        self._has_remote_database = ground.settings.database_url is not None
        self._waking: dict[str, asyncio.Task[Sandbox]] = {}
        self.max_lifetime_seconds = ground.settings.max_lifetime_seconds
        self.guests = GuestConnections(ground.nodes, ground.peers, partial(self.wake_for_use, verify=True))
        self.history = GuestHistory(GuestHistoryStore(ground.database), self.guests)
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
    async def holding(
        self, team_id: str | None, sandbox_id: str, *, settle: bool = True, or_yield: bool = False
    ) -> AsyncIterator[Sandbox]:
        """Yields the record, with no change under way, and keeps other changes out."""
        if not SANDBOX_ID.fullmatch(sandbox_id):
            raise SandboxNotFoundError(sandbox_id)
        async with self._peers.lock(sandbox_id, or_yield=or_yield):
            sandbox = await self.get(team_id, sandbox_id)
            yield await self.observe(sandbox) if settle and sandbox.intent else sandbox

    async def node_of(self, sandbox: Sandbox) -> WorkerHandle:
        if (node := await self._nodes.of(sandbox.placement.worker)) is None:
            raise UnavailableError("The sandbox's worker has just been lost. Try again shortly.")
        return node

    async def save(self, sandbox: Sandbox, event: Event | None) -> Sandbox:
        await self._store.save(sandbox, event)
        self._on_saved(sandbox)
        return sandbox

    async def create(
        self, sandbox: Sandbox, origin: SandboxSource, memory: bool, event: Event, node: WorkerHandle
    ) -> Sandbox:
        """Takes the lock itself. A failure leaves nothing behind."""
        sandbox = self._arrived(sandbox, origin, node)
        async with self._peers.lock(sandbox.id):
            try:
                await self._store.add(sandbox)
            except UnavailableError:
                self._look_again(sandbox)  # The commit may have gone through.
                raise
            try:
                self._require_undrained()
                identity, epoch = self._identity(sandbox), sandbox.placement.epoch
                started_as = await node.worker.start(
                    sandbox.id, sandbox.machine, identity, origin.snapshot_id, memory, epoch=epoch
                )
                await self._egress.follow_vm(node, sandbox.id, origin.source_id)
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
                    await self._dispose(sandbox, Intent.CREATE)
                raise

    async def claim(self, sandbox: Sandbox, origin: SandboxSource, event: Event, node: WorkerHandle) -> Sandbox | None:
        """Makes a spare VM the sandbox, with one commit and no wait for the guest. None if that VM is gone."""
        sandbox = self._arrived(replace(sandbox, intent=None), origin, node)
        self.claiming.add(sandbox.id)
        try:
            async with AsyncExitStack() as lock:
                await lock.enter_async_context(self._peers.lock(sandbox.id))
                self._require_undrained()
                if (await node.worker.claim(sandbox.id, self._identity(sandbox))).state != State.RUNNING:
                    raise NotFoundError("That spare VM has failed")
                await self._store.add(sandbox, event)
                readying = self._tasks.start(self._await_claim(lock.pop_all(), node, sandbox.id, origin.source_id))
        except HullboxError as error:
            try:
                await self.reconcile_one(sandbox.id, node)
            except HullboxError:
                self._look_again(sandbox)
            if isinstance(error, NotFoundError):
                return None
            raise
        finally:
            self.claiming.discard(sandbox.id)
        self._on_saved(sandbox)
        self.guests.hold_until(sandbox.id, readying)
        if self._archive:
            await asyncio.wait([readying])  # The other replicas cannot be told to hold their connections.
        return sandbox

    async def _await_claim(self, lock: AsyncExitStack, node: WorkerHandle, sandbox_id: str, source_id: str) -> None:
        async with lock:
            await asyncio.sleep(_REPLY_FIRST_SECONDS)
            await asyncio.gather(self._egress.follow_vm(node, sandbox_id, source_id), node.worker.inspect(sandbox_id))

    async def pause(self, sandbox: Sandbox) -> Sandbox:
        await self.history.save(sandbox)
        rest = transitions.new_rest(sandbox.policy, Cause.REQUEST, datetime.now(UTC))
        return await self._change(sandbox, replace(sandbox, intent=Intent.PAUSE, downtime=rest), WorkerClient.pause)

    async def suspend(
        self,
        sandbox: Sandbox,
        cause: Cause,
        *,
        memory: bool = True,
        require_agent: bool = False,
        if_idle_seconds: int = 0,
    ) -> Sandbox:
        if (
            cause not in UNREQUESTED_CAUSES
        ):  # Asking the guest counts as use, so an idle sandbox would never be suspended.
            await self.history.save(sandbox)
        now = datetime.now(UTC)
        rest = sandbox.owner_pause or transitions.new_rest(sandbox.policy, cause, now)
        if (
            sandbox.state == State.SUSPENDED
            and sandbox.downtime
            and not sandbox.owner_pause
            and cause not in UNREQUESTED_CAUSES
        ):
            if sandbox.placement.worker is not None:
                return await self.suspend(_durable(await self.observe(sandbox)), cause, memory=memory)
            # To its owner it was running. Its guest wrote out its cache when we suspended it.
            dropped = not memory and sandbox.downtime.memory == Memory.KEPT
            rest = replace(rest, memory=Memory.DROPPED if dropped else sandbox.downtime.memory)
            return await self.save(replace(sandbox, downtime=rest), transitions.rest_event(sandbox.state, rest, now))
        intended = replace(sandbox, intent=Intent.SUSPEND, downtime=rest, placement=self._saving(sandbox.placement))
        return _durable(
            await self._change(
                sandbox, intended, lambda worker, one: worker.suspend(one, memory, require_agent, if_idle_seconds)
            )
        )

    async def wake(self, sandbox: Sandbox, lifetime_seconds: float, *, memory: bool = True) -> Sandbox:
        """The lifetime is for a parked sandbox that has a timeout. Another's timeout has never stopped."""
        state_after(sandbox.state, Intent.WAKE)
        self._require_undrained()
        if sandbox.state == State.PAUSED and not memory:
            sandbox = await self.suspend(sandbox, Cause.REQUEST, memory=False, require_agent=True)
        memory = memory and sandbox.downtime is not None and sandbox.downtime.memory == Memory.KEPT
        lifetime = sandbox.policy.lifetime_seconds and min(lifetime_seconds, self.max_lifetime_seconds)

        def timed(record: Sandbox) -> Sandbox:
            now = datetime.now(UTC)
            return replace(record, started_at=now, expires_at=expiry(now, lifetime)) if sandbox.owner_pause else record

        def woken(record: Sandbox) -> tuple[Sandbox, Event]:
            how = "Sandbox woke" if memory else "Sandbox booted from its disk, without its memory"
            return timed(record), Event(datetime.now(UTC), "info", how, kind="woke")

        async def wake_from(before: Sandbox) -> Sandbox:
            intended, identity = timed(replace(before, intent=Intent.WAKE)), self._identity(sandbox)
            return await self._change(before, intended, lambda worker, one: worker.wake(one, identity, memory), woken)

        async def wake_on(node: WorkerHandle) -> Sandbox:
            current = await self.get(None, sandbox.id)  # A worker that had no room has raised its epoch.
            if current.placement.worker is not None:
                raise UnavailableError("The sandbox's worker is not answering. Try again shortly.")
            place = replace(current.placement, worker=node.number, epoch=current.placement.epoch + 1)
            return await wake_from(replace(current, placement=place))

        hint = " It is kept. To boot it from its disk, wake or connect with `memory: false`." if memory else ""
        try:
            if self._archive and sandbox.placement.worker is None:
                need = PlacementRequest(sandbox.machine.size.memory_mib, sandbox.placement.snapshot_id, memory)
                after = await self._nodes.placing(need, wake_on)
            else:
                after = await wake_from(sandbox)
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
                refused = sandbox.downtime is not None and sandbox.downtime.cause == Cause.REFUSED
                lifetime = transitions.remaining_seconds if refused else transitions.fresh_lifetime_seconds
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
        why = _WHY_LOST_IN_CLUSTER if self._archive and reason == EndReason.LOST else _WHY_ENDED[reason]
        event = Event(datetime.now(UTC), "error" if reason == EndReason.LOST else "info", why, kind="deleted")
        try:
            await self._store.mark_deleting(sandbox.id, reason, event)
        except UnavailableError:
            self._look_again(sandbox)
            if self._has_remote_database:
                raise
            # On a full disk, freeing the sandbox's space is the way out. If we die now, it is recorded as lost.
            await (await self.node_of(sandbox)).worker.stop(sandbox.id)
            await self.guests.disconnect(sandbox.id)
            await self._store.mark_deleting(sandbox.id, reason, event)
        log.log(logging.ERROR if reason == EndReason.LOST else logging.INFO, "%s: %s", sandbox.id, why)
        await self._dispose(sandbox, Intent.DELETE)
        self._on_deleted(sandbox)

    async def observe(self, sandbox: Sandbox) -> Sandbox:
        node = await self._nodes.of(sandbox.placement.worker)
        condition = await node.worker.inspect(sandbox.id) if node else VmStatus(State.DELETED)
        return await self._record(node, sandbox, condition)

    async def reconcile_one(self, sandbox_id: str, holder: WorkerHandle | None = None) -> None:
        """`holder` may have something of it, whatever its record says."""
        async with self._peers.lock(sandbox_id):
            # Look again: a change may have been under way, and have finished since.
            sandbox = await self._store.get(sandbox_id)
            if sandbox is None or sandbox.state == State.DELETED:
                if holder:
                    log.info("Removing whatever is left of sandbox %s, which has no live record", sandbox_id)
                    await holder.worker.stop(sandbox_id)
            elif holder and holder.number != sandbox.placement.worker:
                await holder.worker.stop(sandbox_id, sandbox.placement.epoch)
            elif sandbox.intent in (Intent.CREATE, Intent.DELETE):
                await self._dispose(sandbox, sandbox.intent)
            else:
                with suppress(SandboxNotFoundError):
                    await self.observe(sandbox)

    async def _change(
        self,
        before: Sandbox,
        intended: Sandbox,
        call: Callable[[WorkerClient, Sandbox], Awaitable[VmStatus]],
        on_success: Callable[[Sandbox], tuple[Sandbox, Event]] | None = None,
    ) -> Sandbox:
        assert intended.intent
        goal, node = state_after(before.state, intended.intent), await self.node_of(intended)
        try:
            if before.state == State.SUSPENDED:
                await self._store.save_getting_vm(intended)
            else:
                await self._store.save(intended, None)
            try:
                condition = await call(node.worker, intended)
            except HullboxError as error:
                log.warning("Cannot %s sandbox %s: %s", intended.intent, before.id, error)
                # The worker may have died after doing it, so only a look can tell.
                condition = await node.worker.inspect(before.id)
                await self._record(node, intended if condition.state == goal else before, condition, force=True)
                raise
            return await self._record(node, intended, condition, on_success if condition.state == goal else None)
        except HullboxError:
            self._look_again(intended)
            raise

    async def _record(
        self,
        node: WorkerHandle | None,
        sandbox: Sandbox,
        condition: VmStatus,
        amend: Callable[[Sandbox], tuple[Sandbox, Event]] | None = None,
        *,
        force: bool = False,
    ) -> Sandbox:
        if node is None or condition.state == State.DELETED or transitions.is_superseded(condition, sandbox.placement):
            return await self._fall_back(node, sandbox)
        settled, event = transitions.observed(sandbox, condition, now := datetime.now(UTC))
        if amend:
            settled, event = amend(settled)
        if self._archive:
            settled = replace(settled, placement=transitions.place_after(sandbox.placement, condition, now))
            if condition.stored and settled.placement.worker is None:
                await self._archive.add(condition.stored, node.number)
        if settled.state != State.RUNNING:
            # "Not found" would be untrue of one that its next use wakes.
            await self.guests.disconnect(sandbox.id, event.message if event and not settled.owner_pause else "")
        if sandbox.state != settled.state:
            await self._egress.follow_vm(node, sandbox.id)
        if event:
            log.info("%s: %s", sandbox.id, event.message)
        if force or settled != sandbox:
            await self.save(settled, event)
        return await self._put_away(node, settled) if self._archive and settled.state == State.SUSPENDED else settled

    async def _put_away(self, node: WorkerHandle, sandbox: Sandbox) -> Sandbox:
        """Get a suspended sandbox off its worker. If that fails now, it is tried again."""
        assert self._archive
        try:
            if sandbox.placement.worker is None:
                self._archive.note_unnamed()
                await node.worker.stop(sandbox.id, sandbox.placement.epoch)
                await self._nodes.note_freed(node)
                return sandbox
            # Its VM died, or its worker did in the middle of a suspend, so only that disk has it.
            sandbox = await self.save(replace(sandbox, placement=self._saving(sandbox.placement)), None)
            if (condition := await node.worker.suspend(sandbox, True)).stored:
                return await self._record(node, sandbox, condition)
        except HullboxError as error:
            log.warning("Sandbox %s is still on its worker: %s", sandbox.id, error)
        self._nodes.ring(node.number, WorkerTask.RECONCILE, _PUT_AWAY_RETRY_SECONDS)
        return sandbox

    async def _fall_back(self, node: WorkerHandle | None, sandbox: Sandbox) -> Sandbox:
        """No worker has anything of it that is current."""
        if not (self._archive and sandbox.placement.snapshot_at):
            await self.delete(sandbox, EndReason.LOST)
            raise SandboxNotFoundError(sandbox.id)
        if node:
            await node.worker.stop(sandbox.id, sandbox.placement.epoch + 1)  # An order to wake may still be on its way.
        if sandbox.placement.is_snapshot_current:
            return await self.save(
                replace(sandbox, intent=None, placement=transitions.vacated(sandbox.placement)), None
            )
        has_memory = await self._archive.has_memory(sandbox.placement.snapshot_id)
        settled, event = transitions.returned(sandbox, has_memory, datetime.now(UTC))
        log.error("%s: %s", sandbox.id, event.message)
        await self.guests.disconnect(sandbox.id, event.message)
        return await self.save(settled, event)

    async def _start_up(self, sandbox: Sandbox) -> None:
        """After a boot. The sandbox is of use without its template's start command, so this does not fail."""
        try:
            await scripts.start_up(self.guests.agent(sandbox.id), sandbox.startup, self._start_up_seconds)
        except (HullboxError, RefusedError) as error:
            await self._store.note(sandbox.id, Event(datetime.now(UTC), "warn", f"After the boot: {error}"))

    async def _note_refusal(self, sandbox_id: str, message: str) -> None:
        """One that we suspended is parked from now on, or it would look as if it ran, and its timeout would end it."""
        now, sandbox = datetime.now(UTC), await self.get(None, sandbox_id)
        if sandbox.downtime and sandbox.downtime.cause != Cause.REFUSED and sandbox.intent is None:
            rest = sandbox.owner_pause or replace(sandbox.downtime, cause=Cause.REFUSED, since=now, delete_at=None)
            await self.save(replace(sandbox, downtime=rest), Event(now, "error", message))

    async def _dispose(self, sandbox: Sandbox, intent: Intent) -> None:
        """Finish a delete, or undo a create. If that fails now, it is tried again."""
        self._waking.pop(sandbox.id, None)
        try:
            await self.guests.disconnect(sandbox.id)
            if node := await self._nodes.of(sandbox.placement.worker):
                await node.worker.stop(sandbox.id)
                await self.guests.disconnect(sandbox.id)  # A request may have dialled in between.
                await self._egress.follow_vm(node, sandbox.id)
            if intent == Intent.CREATE:
                await self._store.remove(sandbox.id)
            else:
                await self._store.mark_deleted(sandbox.id, datetime.now(UTC))
        except HullboxError:
            self._look_again(sandbox)
            raise
        if self._archive and sandbox.placement.snapshot_id:
            self._archive.note_unnamed()
        if node:
            await self._nodes.note_freed(node)

    def _look_again(self, sandbox: Sandbox) -> None:
        self._nodes.ring(sandbox.placement.worker, WorkerTask.RECONCILE, RETRY_SECONDS)

    def _arrived(self, sandbox: Sandbox, origin: SandboxSource, node: WorkerHandle) -> Sandbox:
        return replace(sandbox, placement=Placement(node.number, 1, origin.snapshot_id)) if self._archive else sandbox

    def _saving(self, place: Placement) -> Placement:
        return replace(place, pending_snapshot_id=str(uuid.uuid4())) if self._archive else place

    def _identity(self, sandbox: Sandbox) -> GuestIdentity:
        token_sha256 = hashlib.sha256(sandbox.access_token.encode()).hexdigest()
        volumes = {mount.path: mount.volume_id for mount in sandbox.mounts}
        return GuestIdentity(sandbox.id, sandbox.user, sandbox.workdir, self.env_of(sandbox), token_sha256, volumes)

    def _require_undrained(self) -> None:
        if self.drains:
            raise UnavailableError("The server is being drained for maintenance. Try again shortly.")


def _durable(sandbox: Sandbox) -> Sandbox:
    if sandbox.state == State.SUSPENDED and sandbox.placement.worker is not None:
        raise UnavailableError(
            "The sandbox has stopped, and its disk is not in the object storage yet. Try again shortly."
        )
    return sandbox
