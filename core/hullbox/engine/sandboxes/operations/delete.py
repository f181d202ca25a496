"""Deletes a sandbox, and undoes a create that has failed."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from hullbox.domain.errors import HullboxError, SandboxNotFoundError, UnavailableError
from hullbox.domain.sandboxes.lifecycle import Intent
from hullbox.domain.sandboxes.sandbox import EndReason, Event, Sandbox
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.egress.service import EgressService
from hullbox.engine.guests.connections import GuestConnections
from hullbox.engine.sandboxes.records import SandboxRecords

log = logging.getLogger(__name__)

_WHY_ENDED = {
    EndReason.KILLED: "Sandbox killed",
    EndReason.EXPIRED: "Sandbox killed: its timeout passed",
    EndReason.UNCLAIMED: "Sandbox deleted: its retention passed",
}


class SandboxDeleter:
    """Removes all that a sandbox holds. Except for `kill` and `discard`, the caller holds the sandbox's lock."""

    def __init__(
        self,
        dependencies: EngineDependencies,
        records: SandboxRecords,
        guests: GuestConnections,
        egress: EgressService,
        on_deleted: Callable[[Sandbox], None],
    ) -> None:
        self._workers = dependencies.workers
        self._storage = dependencies.snapshot_storage
        self._is_database_on_this_disk = dependencies.settings.database_url is None
        self._records = records
        self._guests = guests
        self._egress = egress
        self._on_deleted = on_deleted

    async def kill(self, team_id: str | None, sandbox_id: str) -> None:
        """Delete a sandbox on request. Its worker is not asked about it first, so this works on a hung VM too."""
        async with self._records.locked(team_id, sandbox_id) as sandbox:
            await self.delete(sandbox, EndReason.KILLED)

    async def discard(self, results: Sequence[Sandbox | HullboxError]) -> None:
        """Delete the sandboxes that were made for a caller that has gone."""
        for result in results:
            if isinstance(result, Sandbox):
                with suppress(SandboxNotFoundError):
                    await self.kill(result.team_id, result.id)

    async def delete(self, sandbox: Sandbox, reason: EndReason) -> None:
        is_lost = reason == EndReason.LOST
        if not is_lost:
            await self._guests.before_stop(sandbox.id)
        message = self._storage.why_lost if is_lost else _WHY_ENDED[reason]
        event = Event(datetime.now(UTC), "error" if is_lost else "info", message, kind="deleted")
        try:
            await self._records.store.mark_deleting(sandbox.id, reason, event)
        except UnavailableError:
            self._records.reconcile_later(sandbox)
            if not self._is_database_on_this_disk:
                raise
            # The disk may be full, and then only freeing the sandbox's space lets the database write again.
            # If the server dies before that write, the sandbox is recorded as lost.
            worker = await self._records.worker_of(sandbox)
            await worker.client.stop(sandbox.id)
            await self._guests.disconnect(sandbox.id)
            await self._records.store.mark_deleting(sandbox.id, reason, event)
        log.log(logging.ERROR if is_lost else logging.INFO, "%s: %s", sandbox.id, message)
        await self.clean_up(sandbox, Intent.DELETE)

    async def clean_up(self, sandbox: Sandbox, intent: Intent) -> None:
        """Finish a delete or undo a create, as the intent says. If that fails now, the reconciler tries again."""
        try:
            await self._guests.disconnect(sandbox.id)
            worker = await self._workers.get(sandbox.placement.worker)
            if worker:
                await worker.client.stop(sandbox.id)
                await self._guests.disconnect(sandbox.id)  # A request may have connected in between.
                await self._egress.update_gateway(worker, sandbox.id)
            if intent == Intent.CREATE:
                await self._records.store.remove(sandbox.id)
            elif await self._records.store.mark_deleted(sandbox.id, datetime.now(UTC)):
                self._storage.collect_timer.set_in()  # Its checkpoints have gone with it.
        except Exception:
            self._records.reconcile_later(sandbox)
            raise
        if sandbox.placement.snapshot_id:
            self._storage.on_snapshot_released()
        if worker:
            await self._workers.recount_capacity(worker)
        self._on_deleted(sandbox)
