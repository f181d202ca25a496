"""The life of sandboxes."""

import asyncio
import hashlib
import logging
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from hullbox.domain.errors import (
    ConflictError,
    HullboxError,
    InvalidError,
    KeyReusedError,
    NotFoundError,
    SandboxNotFoundError,
    UnavailableError,
)
from hullbox.domain.locks import KeyedLocks
from hullbox.domain.machine import Identity
from hullbox.domain.sandbox import (
    SANDBOX_ID,
    EndReason,
    Event,
    Idempotency,
    Intent,
    Sandbox,
    SandboxQuery,
    SandboxRequest,
    State,
    new_sandbox_id,
)
from hullbox.domain.tasks import Tasks
from hullbox.engine import limits
from hullbox.engine.alarm import Alarm
from hullbox.engine.guests import Guests
from hullbox.engine.templates import Template, Templates
from hullbox.guest.protocol import RefusedError
from hullbox.rpc.client import WorkerClient
from hullbox.store.sandboxes import SandboxStore

log = logging.getLogger(__name__)

ExtraEnv = Callable[[Sandbox], dict[str, str]]
"""Variables that a front end promises in every sandbox."""

_RETRY = timedelta(seconds=1)
_EXPIRY_BATCH = 32
_GUEST_LOG_TIMEOUT_SECONDS = 10
_WHY_ENDED = {
    EndReason.KILLED: "Sandbox killed",
    EndReason.EXPIRED: "Sandbox killed: its timeout passed",
    EndReason.LOST: "Sandbox lost: its VM ended on its own, or with its host",
}


class Sandboxes:
    """A change holds its sandbox's lock, and runs to its end even if the caller hangs up."""

    def __init__(
        self,
        store: SandboxStore,
        worker: WorkerClient,
        templates: Templates,
        guests: Guests,
        tasks: Tasks,
        max_lifetime_seconds: int,
        extra_env: ExtraEnv,
    ) -> None:
        self._store = store
        self._worker = worker
        self._templates = templates
        self._guests = guests
        self._tasks = tasks
        self._max_lifetime_seconds = max_lifetime_seconds
        self._extra_env = extra_env
        self._locks = KeyedLocks()
        self._expiring: set[str] = set()
        self.expiry_due = Alarm()
        self.reconcile_due = Alarm()

    async def create(self, team_id: str, request: SandboxRequest) -> Sandbox:
        """Returns when the sandbox can run commands."""
        if not 0 < request.lifetime_seconds <= self._max_lifetime_seconds:
            raise InvalidError(
                f"The timeout must be from 1 to {self._max_lifetime_seconds} seconds. "
                "HULLBOX_MAX_LIFETIME_SECONDS on the server sets the limit."
            )
        limits.check_metadata(request.metadata)
        limits.check_env(request.env)
        template = self._templates.resolve(request.template)
        limits.check_size(template.machine.size, request.vcpus, request.memory_mib)
        if request.idempotency:
            return await self._tasks.finish(self._create_once(team_id, request, template, request.idempotency))
        return await self._tasks.finish(self._create(team_id, request, template))

    async def get(self, team_id: str, sandbox_id: str) -> Sandbox:
        sandbox = await self.get_for_any_team(sandbox_id)
        if sandbox.team_id != team_id:
            raise SandboxNotFoundError(sandbox_id)
        return sandbox

    async def get_for_any_team(self, sandbox_id: str) -> Sandbox:
        """For callers that prove their right by the sandbox's own token."""
        sandbox = await self._store.get(sandbox_id) if SANDBOX_ID.fullmatch(sandbox_id) else None
        if sandbox is None or not sandbox.is_visible:
            raise SandboxNotFoundError(sandbox_id)
        return sandbox

    async def find(self, team_id: str, query: SandboxQuery) -> list[Sandbox]:
        if query.template:
            try:
                query = replace(query, template=self._templates.resolve(query.template).id)
            except NotFoundError:
                return []
        return await self._store.find(team_id, query)

    async def access_tokens(self) -> dict[str, str]:
        """By sandbox id, for a caller whose proof names no sandbox."""
        return await self._store.access_tokens()

    async def log(self, team_id: str, sandbox_id: str) -> list[Event]:
        """Oldest first. Our events outlast the sandbox, and those that its guest reports end with it."""
        sandbox = await self._store.get(sandbox_id) if SANDBOX_ID.fullmatch(sandbox_id) else None
        if sandbox is None or sandbox.team_id != team_id:
            raise SandboxNotFoundError(sandbox_id)
        events = await self._store.events(sandbox_id)
        if sandbox.is_visible:
            # The log matters most when the guest is in trouble.
            with suppress(HullboxError, RefusedError, TimeoutError):
                async with asyncio.timeout(_GUEST_LOG_TIMEOUT_SECONDS):
                    reported = await self._guests.agent(sandbox_id).history.events()
                # A guest's clock runs a little behind ours.
                events += [Event(max(e.at, sandbox.started_at), "info", e.message, e.fields) for e in reported]
        return sorted(events, key=lambda event: event.at)

    async def set_lifetime(self, team_id: str, sandbox_id: str, seconds: int, *, extend_only: bool) -> Sandbox:
        """Let the sandbox live that long from now, within the longest lifetime."""
        if seconds < 0:
            raise InvalidError("The timeout cannot be negative")
        return await self._tasks.finish(self._set_lifetime(team_id, sandbox_id, seconds, extend_only))

    async def kill(self, team_id: str, sandbox_id: str) -> None:
        await self._tasks.finish(self._kill(team_id, sandbox_id))

    def env_of(self, sandbox: Sandbox) -> dict[str, str]:
        return self._extra_env(sandbox) | sandbox.env

    async def expire(self) -> None:
        """End the sandboxes whose time is up, and set the alarm for the next."""
        # Without waiting for them, since one VM that is slow to stop must not keep others alive.
        soonest = await self._store.soonest_to_expire(len(self._expiring) + _EXPIRY_BATCH)
        for sandbox in soonest:
            if sandbox.expires_at > datetime.now(UTC):
                self.expiry_due.set(sandbox.expires_at)
                return
            if sandbox.id not in self._expiring:
                self._expiring.add(sandbox.id)
                self._tasks.start(self._expire(sandbox.id))

    async def reconcile(self) -> None:
        """Make the worker's VMs and the records agree."""
        recorded, running = await self._store.unended(), await self._worker.sandbox_ids()
        settled = {sandbox_id for sandbox_id, intent in recorded.items() if intent is None} & running
        suspects = (recorded.keys() | running) - settled
        await asyncio.gather(*(self._tasks.finish(self._reconcile(sandbox_id)) for sandbox_id in suspects))

    async def _create_once(
        self, team_id: str, request: SandboxRequest, template: Template, idempotency: Idempotency
    ) -> Sandbox:
        async with self._locks[f"{team_id}/{idempotency.key}"]:
            earlier = await self._store.with_idempotency_key(team_id, idempotency.key)
            if earlier and earlier.intent == Intent.CREATE:
                await self._reconcile(earlier.id)
                earlier = None
            if earlier is None:
                return await self._create(team_id, request, template)
        if earlier.idempotency != idempotency:
            raise KeyReusedError("This Idempotency-Key was used for a different request. Use a new key.")
        if not earlier.is_visible:
            raise ConflictError(f"Sandbox {earlier.id}, made with this Idempotency-Key, has ended. Use a new key.")
        return earlier

    async def _create(self, team_id: str, request: SandboxRequest, template: Template) -> Sandbox:
        sandbox_id, now = new_sandbox_id(), datetime.now(UTC)
        lifetime = timedelta(seconds=request.lifetime_seconds)
        sandbox = Sandbox(
            id=sandbox_id,
            team_id=team_id,
            template_id=template.id,
            template_name=template.name,
            machine=template.machine,
            disk_mib=await self._templates.prepare(template),
            state=State.RUNNING,
            intent=Intent.CREATE,
            started_at=now,
            expires_at=now + lifetime,
            metadata=request.metadata,
            env=request.env,
            access_token=f"{sandbox_id}.{secrets.token_hex(24)}",
            ingress=request.ingress,
            idempotency=request.idempotency,
        )
        token_sha256 = hashlib.sha256(sandbox.access_token.encode()).hexdigest()
        identity = Identity(sandbox_id, template.user, template.workdir, self.env_of(sandbox), token_sha256)
        async with self._locks[sandbox_id]:
            await self._store.add(sandbox)
            try:
                await self._worker.start(sandbox_id, sandbox.machine, identity)
                now = datetime.now(UTC)
                event = Event(now, "info", "Sandbox created", {"template": template.name})
                await self._store.mark_started(sandbox_id, now, now + lifetime, event)
            except HullboxError as error:
                log.warning("Sandbox %s was not created: %s", sandbox_id, error)
                with suppress(HullboxError):
                    await self._dispose(sandbox_id, Intent.CREATE)
                raise
        log.info("Created sandbox %s from %s", sandbox_id, template.name)
        self.expiry_due.set(now + lifetime)
        return replace(sandbox, intent=None, started_at=now, expires_at=now + lifetime)

    async def _set_lifetime(self, team_id: str, sandbox_id: str, seconds: int, extend_only: bool) -> Sandbox:
        async with self._locks[sandbox_id]:
            sandbox = await self.get(team_id, sandbox_id)
            latest = sandbox.started_at + timedelta(seconds=self._max_lifetime_seconds)
            expires_at = min(datetime.now(UTC) + timedelta(seconds=min(seconds, self._max_lifetime_seconds)), latest)
            if extend_only and expires_at <= sandbox.expires_at:
                return sandbox
            event = Event(datetime.now(UTC), "info", "Timeout changed", {"ends_at": expires_at.isoformat()})
            await self._store.set_expiry(sandbox_id, expires_at, event)
        self.expiry_due.set(expires_at)
        return replace(sandbox, expires_at=expires_at)

    async def _kill(self, team_id: str, sandbox_id: str) -> None:
        async with self._locks[sandbox_id]:
            await self.get(team_id, sandbox_id)
            await self._delete(sandbox_id, EndReason.KILLED)

    async def _expire(self, sandbox_id: str) -> None:
        delay = _RETRY
        try:
            async with self._locks[sandbox_id]:
                sandbox = await self._store.get(sandbox_id)
                if sandbox and sandbox.is_visible and sandbox.expires_at <= datetime.now(UTC):
                    await self._delete(sandbox_id, EndReason.EXPIRED)
            delay = timedelta()
        finally:
            self._expiring.remove(sandbox_id)
            self.expiry_due.set(datetime.now(UTC) + delay)

    async def _reconcile(self, sandbox_id: str) -> None:
        async with self._locks[sandbox_id]:
            # Look again: a change may have been under way, and have finished since.
            sandbox = await self._store.get(sandbox_id)
            if sandbox is None or sandbox.state == State.DELETED:
                await self._worker.stop(sandbox_id)
            elif sandbox.intent:
                await self._dispose(sandbox_id, sandbox.intent)
            elif sandbox_id not in await self._worker.sandbox_ids():
                await self._delete(sandbox_id, EndReason.LOST)

    async def _delete(self, sandbox_id: str, reason: EndReason) -> None:
        event = Event(datetime.now(UTC), "error" if reason == EndReason.LOST else "info", _WHY_ENDED[reason])
        try:
            await self._store.mark_deleting(sandbox_id, reason, event)
        except UnavailableError:
            # On a full disk, freeing the VM's space is the way out. Reconciling then records it as lost.
            self.reconcile_due.set(datetime.now(UTC) + _RETRY)
            await self._worker.stop(sandbox_id)
            self._guests.disconnect(sandbox_id)
            raise
        log.info("Deleting sandbox %s: %s", sandbox_id, reason)
        await self._dispose(sandbox_id, Intent.DELETE)

    async def _dispose(self, sandbox_id: str, intent: Intent) -> None:
        """Finish a delete, or undo a create. If that fails now, it is tried again."""
        try:
            self._guests.disconnect(sandbox_id)
            await self._worker.stop(sandbox_id)
            self._guests.disconnect(sandbox_id)  # A request may have dialled in between.
            if intent == Intent.CREATE:
                await self._store.remove(sandbox_id)
            else:
                await self._store.mark_deleted(sandbox_id, datetime.now(UTC))
        except HullboxError:
            self.reconcile_due.set(datetime.now(UTC) + _RETRY)
            raise
