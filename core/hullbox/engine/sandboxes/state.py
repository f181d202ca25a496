"""Keeps a sandbox's record true to what its worker holds."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypeVar

from hullbox.domain.errors import HullboxError, NoAnswerError, NoCapacityError, SandboxNotFoundError, UnavailableError
from hullbox.domain.sandboxes.lifecycle import Intent, State, VmStatus, state_after
from hullbox.domain.sandboxes.sandbox import EndReason, Event, Sandbox
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.egress.service import EgressService
from hullbox.engine.guests.connections import GuestConnections
from hullbox.engine.sandboxes import transitions
from hullbox.engine.sandboxes.operations.delete import SandboxDeleter
from hullbox.engine.sandboxes.records import SandboxRecords
from hullbox.engine.workers.directory import WorkerHandle, WorkerTask
from hullbox.rpc.worker import WorkerClient

log = logging.getLogger(__name__)
T = TypeVar("T")

_UPLOAD_RETRY_SECONDS = 10
_ROLLED_BACK = "The sandbox has been rolled back to a checkpoint."
_ROLLBACK_PENDING = "The sandbox's rollback is recorded, and is finished as soon as it can be."
OnSuccess = Callable[[Sandbox], tuple[Sandbox, Event]]
"""Such a function completes the record of a change that has succeeded, and gives the event for its log."""


class StateChanger:
    """Asks a worker for a change of state, and records what the worker really holds afterwards.

    The worker has the last word. If it holds nothing, the sandbox returns to its last durable snapshot or is lost.
    """

    def __init__(
        self,
        dependencies: EngineDependencies,
        records: SandboxRecords,
        guests: GuestConnections,
        egress: EgressService,
        deleter: SandboxDeleter,
    ) -> None:
        self._workers = dependencies.workers
        self._storage = dependencies.snapshot_storage
        self._lost_count = dependencies.counters.sandboxes_lost
        self._records = records
        self._guests = guests
        self._egress = egress
        self._deleter = deleter

    @asynccontextmanager
    async def locked(
        self, team_id: str | None, sandbox_id: str, *, fail_if_busy: bool = False
    ) -> AsyncIterator[Sandbox]:
        """Take the sandbox's lock, resolve any change that was interrupted, and yield the record."""
        async with (
            self._records.locked(team_id, sandbox_id, fail_if_busy=fail_if_busy) as sandbox,
            self._guests.without_reuse(sandbox_id),
        ):
            if sandbox.intent:
                sandbox = await self.refresh(sandbox)
            yield sandbox

    async def with_lock(self, team_id: str, sandbox_id: str, change: Callable[[Sandbox], Awaitable[T]]) -> T:
        """Call `change` with the record that `locked` yields."""
        async with self.locked(team_id, sandbox_id) as sandbox:
            return await change(sandbox)

    async def refresh(self, sandbox: Sandbox) -> Sandbox:
        """Ask the worker what it holds of the sandbox, and record that. An interrupted rollback is carried out."""
        if sandbox.intent == Intent.ROLLBACK:
            return await self.roll_back(sandbox, is_repeated=True)
        worker = await self._workers.get(sandbox.placement.worker)
        if worker is None:
            return await self._recover(None, sandbox)
        return await self._record(worker, sandbox, await worker.client.inspect(sandbox.id))

    async def change(
        self,
        before: Sandbox,
        intended: Sandbox,
        call_worker: Callable[[WorkerClient], Awaitable[VmStatus]],
        on_success: OnSuccess | None = None,
        *,
        why: str = "",
    ) -> Sandbox:
        """Store the intended record, call the worker, and record the result, whether the call succeeds or fails.

        If the sandbox stops as intended, its log gives `why` as the reason.
        """
        assert intended.intent
        goal = state_after(before.state, intended.intent)
        worker = await self._records.worker_of(intended)
        try:
            await self._save_intent(intended, needs_quota=before.state == State.SUSPENDED)
            try:
                status = await call_worker(worker.client)
            except HullboxError as error:
                log.warning("Cannot %s sandbox %s: %s", intended.intent, before.id, error)
                # The worker may have died after making the change, so only asking it can tell.
                status = await worker.client.inspect(before.id)
                await self._record(worker, intended if status.state == goal else before, status, always_save=True)
                raise
            return await self._record(worker, intended, status, on_success if status.state == goal else None, why=why)
        except Exception:
            self._records.reconcile_later(intended)
            raise

    async def roll_back(self, intended: Sandbox, *, is_repeated: bool = False) -> Sandbox:
        """Store the intent to roll back, have the worker do it, and record the result.

        The worker discards the old state before the new one runs. So once a call has gone unanswered, the intent stays
        until a repeated call succeeds, or until the checkpoint proves unusable.
        """
        assert intended.rollback_to
        checkpoint = intended.rollback_to
        await self._guests.before_stop(intended.id)
        worker = await self._workers.get(intended.placement.worker)
        if worker is None:
            await self._guests.disconnect(intended.id, _ROLLED_BACK)
            return await self._records.save(*transitions.at_checkpoint_without_worker(intended, datetime.now(UTC)))
        if intended.placement.worker is not None:
            # An earlier call that is still on its way must not discard what the sandbox does after this one.
            intended = replace(intended, placement=replace(intended.placement, epoch=intended.placement.epoch + 1))
        try:
            await self._save_intent(intended, needs_quota=intended.state == State.SUSPENDED and not is_repeated)
            try:
                status = await worker.client.roll_back(intended, checkpoint, self._records.guest_identity(intended))
            except HullboxError as error:
                log.warning("Cannot roll back sandbox %s: %s", intended.id, error)
                if isinstance(error, (UnavailableError, NoCapacityError) if is_repeated else NoAnswerError):
                    raise UnavailableError(f"{_ROLLBACK_PENDING} {error}") from None
                abandoned = await self._abandon_rollback(worker, intended, error if is_repeated else None)
                if is_repeated:
                    return abandoned
                raise
            return await self._record_rollback(worker, intended, status)
        except Exception:
            self._records.reconcile_later(intended)
            raise

    async def _record_rollback(self, worker: WorkerHandle, intended: Sandbox, status: VmStatus) -> Sandbox:
        await self._guests.disconnect(intended.id, _ROLLED_BACK)
        if status.state == State.DELETED:
            raise UnavailableError(f"{_ROLLBACK_PENDING} Its VM did not start, and the server's log has the cause.")
        await self._egress.update_gateway(worker, intended.id)
        rolled_back, event = transitions.at_checkpoint(intended, datetime.now(UTC))
        recorded = await self._record(worker, rolled_back, status, lambda record: (record, event), always_save=True)
        self._storage.on_snapshot_released()
        return recorded

    async def _abandon_rollback(self, worker: WorkerHandle, intended: Sandbox, untold: HullboxError | None) -> Sandbox:
        """Record what the worker holds after it has refused a rollback. An error that no caller hears is logged."""
        event = Event(datetime.now(UTC), "error", f"The rollback was given up: {untold}") if untold else None
        sandbox = await self._records.save(replace(intended, intent=None, rollback_to=None), event)
        return await self._record(worker, sandbox, await worker.client.inspect(sandbox.id))

    async def _save_intent(self, intended: Sandbox, *, needs_quota: bool) -> None:
        if needs_quota:
            await self._records.store.save_within_quota(intended)
        else:
            await self._records.store.save(intended, None)

    async def _record(
        self,
        worker: WorkerHandle,
        sandbox: Sandbox,
        status: VmStatus,
        on_success: OnSuccess | None = None,
        *,
        always_save: bool = False,
        why: str = "",
    ) -> Sandbox:
        """Bring the record, the open connections and the gateway into line with the worker's status."""
        if status.state == State.DELETED or transitions.is_superseded(status, sandbox.placement):
            return await self._recover(worker, sandbox)

        updated, event = transitions.with_status(sandbox, status, datetime.now(UTC), why)
        if on_success:
            updated, event = on_success(updated)
        updated = replace(updated, placement=await self._storage.record_status(sandbox.placement, status, worker))

        if updated.owner_pause:
            await self._guests.disconnect_paused(sandbox.id)
        elif updated.state != State.RUNNING:
            # Without a reason, requests hear "not found". That would be untrue of a sandbox that its next use wakes.
            await self._guests.disconnect(sandbox.id, event.message if event else "")
        if updated.state != sandbox.state:
            await self._egress.update_gateway(worker, sandbox.id)
        if event:
            log.info("%s: %s", sandbox.id, event.message)
        if always_save or updated != sandbox:
            await self._records.save(updated, event)

        if updated.state == State.SUSPENDED and not self._storage.is_on_worker:
            return await self._move_off_worker(worker, updated)
        return updated

    async def _move_off_worker(self, worker: WorkerHandle, sandbox: Sandbox) -> Sandbox:
        """Leave a cluster's suspended sandbox only in object storage. If that fails, the reconciler tries again."""
        try:
            if sandbox.placement.worker is None:
                # It has been uploaded, so the worker's copy and the previous snapshot can go.
                self._storage.on_snapshot_released()
                await worker.client.stop(sandbox.id, sandbox.placement.epoch)
                await self._workers.recount_capacity(worker)
                return sandbox
            # Its VM died, or its worker died during a suspend, so only that worker's disk has it.
            placement = self._storage.placement_for_suspend(sandbox.placement)
            sandbox = await self._records.save(replace(sandbox, placement=placement), None)
            status = await worker.client.suspend(sandbox, memory=True)
            if status.stored:
                return await self._record(worker, sandbox, status)
        except HullboxError as error:
            log.warning("Sandbox %s is still on its worker: %s", sandbox.id, error)
        self._workers.schedule(worker.number, WorkerTask.RECONCILE, _UPLOAD_RETRY_SECONDS)
        return sandbox

    async def _recover(self, worker: WorkerHandle | None, sandbox: Sandbox) -> Sandbox:
        """Return a sandbox that no worker has to its last durable snapshot. Without one, delete it as lost."""
        sandbox = transitions.after_failed_wake(sandbox)
        placement = sandbox.placement
        memory = await self._storage.fallback_memory(placement)
        if memory is None:
            await self._deleter.delete(sandbox, EndReason.LOST)
            self._lost_count.labels("deleted").inc()
            raise SandboxNotFoundError(sandbox.id)
        if worker:
            # The higher epoch makes the worker refuse a call to wake it that may still be on its way.
            await worker.client.stop(sandbox.id, placement.epoch + 1)
        if placement.is_snapshot_current:
            unchanged = replace(sandbox, intent=None, placement=transitions.without_worker(placement))
            return await self._records.save(unchanged, None)
        returned, event = transitions.returned_to_snapshot(sandbox, memory, datetime.now(UTC))
        log.error("%s: %s", sandbox.id, event.message)
        self._lost_count.labels("restored").inc()
        await self._guests.disconnect(sandbox.id, event.message)
        return await self._records.save(returned, event)
