"""Keeps the names of a team's sandboxes unique, and finds the sandbox that a name stands for."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from hullbox.domain.access.rights import SandboxScope
from hullbox.domain.errors import ConflictError
from hullbox.domain.sandboxes.lifecycle import Intent
from hullbox.domain.sandboxes.name import NameTakenError, check_name, is_name
from hullbox.engine.coordinator import Coordinator
from hullbox.engine.sandboxes.reconcile import Reconciler
from hullbox.store.sandboxes import SandboxStore


class SandboxNames:
    """Resolves and reserves names. A sandbox holds its name until it is renamed, or until its delete begins."""

    def __init__(self, coordinator: Coordinator, store: SandboxStore, reconciler: Reconciler) -> None:
        self._coordinator = coordinator
        self._store = store
        self._reconciler = reconciler

    async def resolve(self, team_id: str, id_or_name: str) -> str:
        """Return the id of the sandbox that has this name, or else of the last one that was deleted with it.

        An id is returned without a query. So is a name that nothing has had, for the caller to report as not found.
        """
        sandbox = await self._store.with_name(team_id, id_or_name) if is_name(id_or_name) else None
        return sandbox.id if sandbox else id_or_name

    @asynccontextmanager
    async def reserve(
        self, team_id: str, name: str | None, scope: SandboxScope, for_id: str | None = None
    ) -> AsyncIterator[None]:
        """Keep every replica from giving the name to a sandbox while the block does so. None reserves nothing.

        Raise NameTakenError if a sandbox other than `for_id` has it. Call this before taking any sandbox's lock.
        """
        if name is None:
            yield
            return
        check_name(name)
        async with self._coordinator.lock(f"name {team_id} {name}"):
            holder = await self._store.with_name(team_id, name)
            if holder and holder.intent == Intent.CREATE:  # That create was interrupted, or it would have this lock.
                await self._reconciler.reconcile_one(holder.id)
            elif holder and holder.is_visible and holder.id != for_id:
                if not holder.is_within(scope):  # The caller may neither reuse that sandbox nor learn its id.
                    raise ConflictError(f"A sandbox outside this key's limits already has the name {name!r}")
                raise NameTakenError(holder)
            yield
