"""Finds where the records and a worker disagree."""

import asyncio
import logging
from collections.abc import Iterable

from hullbox.domain.errors import HullboxError
from hullbox.domain.lifecycle import State
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.sandboxes.lifecycle import RETRY_SECONDS, Lifecycle
from hullbox.engine.workers.directory import WorkerHandle, WorkerTask
from hullbox.store.sandboxes import SandboxStore

log = logging.getLogger(__name__)
_WAIT_SECONDS = 2


class Reconciler:
    def __init__(self, ground: EngineDependencies, store: SandboxStore, lifecycle: Lifecycle) -> None:
        self._ground = ground
        self._store = store
        self._lifecycle = lifecycle
        self._looking: set[tuple[WorkerHandle | None, str]] = set()

    async def reconcile(self, node: WorkerHandle) -> None:
        recorded, held = await self._store.unended(node.number), await node.worker.states()
        # Afterwards, since a spare VM is listed before it starts.
        spares = {spare.id for spare in await self._ground.stock.on(node.number)}
        # In a cluster, no suspended sandbox stays on a worker.
        at_rest = {State.RUNNING, State.PAUSED} | (set() if self._ground.archive else {State.SUSPENDED})
        names = (recorded.keys() | held.keys()) - spares
        await self._look_at(node, (n for n in names if held.get(n) not in at_rest or recorded.get(n) != held[n]))

    async def reconcile_strays(self) -> None:
        """Finish the changes to sandboxes that are on no worker."""
        await self._look_at(None, await self._store.changing_nowhere())

    async def _look_at(self, node: WorkerHandle | None, sandbox_ids: Iterable[str]) -> None:
        async def look(sandbox_id: str) -> None:
            try:
                await self._lifecycle.reconcile_one(sandbox_id, node)
            except HullboxError as error:
                log.warning("Will look at sandbox %s again: %s", sandbox_id, error)
                look_again()
            finally:
                self._looking.discard((node, sandbox_id))

        def look_again() -> None:
            self._ground.nodes.ring(node.number if node else None, WorkerTask.RECONCILE, RETRY_SECONDS)

        tasks = []
        for sandbox_id in sandbox_ids:
            if (node, sandbox_id) in self._looking:
                look_again()  # It may have looked already.
            else:
                self._looking.add((node, sandbox_id))
                tasks.append(self._ground.tasks.start(look(sandbox_id)))
        if tasks:
            # Not for long: a slow change to one sandbox must not keep the next death of a VM from being seen.
            await asyncio.wait(tasks, timeout=_WAIT_SECONDS)
