"""Reads, locks and saves the records of sandboxes, for all the operations on them."""

import hashlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from hullbox.domain.errors import SandboxNotFoundError, UnavailableError
from hullbox.domain.sandboxes.machine import GuestIdentity
from hullbox.domain.sandboxes.sandbox import SANDBOX_ID, Event, Sandbox
from hullbox.engine.actions.notes import note_sandbox_name
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.workers.directory import WorkerHandle, WorkerTask
from hullbox.store.sandboxes import RelatedWrite, SandboxStore
from hullbox.tasks.controllers import RETRY_SECONDS

ExtraEnv = Callable[[Sandbox], dict[str, str]]
"""Such a function returns the environment variables which a front end promises in every sandbox."""


class SandboxRecords:
    """Gives access to a sandbox's record and to its worker. It changes no sandbox's state by itself."""

    def __init__(
        self,
        dependencies: EngineDependencies,
        store: SandboxStore,
        extra_env: ExtraEnv,
        on_saved: Callable[[Sandbox], None],
    ) -> None:
        self.store = store
        self._coordinator = dependencies.coordinator
        self._workers = dependencies.workers
        self._extra_env = extra_env
        self._on_saved = on_saved

    async def get(self, team_id: str | None, sandbox_id: str) -> Sandbox:
        """Return a sandbox of the team. A caller that has checked its right in another way gives no team."""
        sandbox = await self.store.get(sandbox_id) if SANDBOX_ID.fullmatch(sandbox_id) else None
        if sandbox is None or not sandbox.is_visible:
            raise SandboxNotFoundError(sandbox_id)
        if team_id is not None and not sandbox.is_usable_by(team_id):
            raise SandboxNotFoundError(sandbox_id)
        note_sandbox_name(sandbox)
        return sandbox

    @asynccontextmanager
    async def locked(
        self, team_id: str | None, sandbox_id: str, *, fail_if_busy: bool = False
    ) -> AsyncIterator[Sandbox]:
        """Take the sandbox's lock and yield its record, which may still have the intent of an interrupted change."""
        if not SANDBOX_ID.fullmatch(sandbox_id):
            raise SandboxNotFoundError(sandbox_id)
        async with self._coordinator.lock(sandbox_id, fail_if_busy=fail_if_busy):
            yield await self.get(team_id, sandbox_id)

    async def save(self, sandbox: Sandbox, event: Event | None, related: RelatedWrite | None = None) -> Sandbox:
        """Store the record and the event in one transaction, and set the sandbox's timers."""
        await self.store.save(sandbox, event, related)
        self.set_timers(sandbox)
        return sandbox

    def set_timers(self, sandbox: Sandbox) -> None:
        """Tell the controllers for expiry, idleness and checkpoints that the record has changed."""
        self._on_saved(sandbox)

    async def worker_of(self, sandbox: Sandbox) -> WorkerHandle:
        worker = await self._workers.get(sandbox.placement.worker)
        if worker is None:
            raise UnavailableError("The sandbox's worker has just been lost. Try again shortly.")
        return worker

    def reconcile_later(self, sandbox: Sandbox, within_seconds: float = RETRY_SECONDS) -> None:
        """Have the reconciler finish or undo a change that has failed half way."""
        self._workers.schedule(sandbox.placement.worker, WorkerTask.RECONCILE, within_seconds)

    def env_of(self, sandbox: Sandbox) -> dict[str, str]:
        """Return the environment variables that the sandbox's commands get."""
        return self._extra_env(sandbox) | sandbox.env

    def guest_identity(self, sandbox: Sandbox) -> GuestIdentity:
        """Return what a VM is told when it becomes this sandbox."""
        return GuestIdentity(
            host_name=sandbox.id,
            user=sandbox.user,
            workdir=sandbox.workdir,
            env=self.env_of(sandbox),
            token_sha256=hashlib.sha256(sandbox.access_token.encode()).hexdigest(),
            volumes={mount.path: mount.volume_id for mount in sandbox.mounts},
        )
