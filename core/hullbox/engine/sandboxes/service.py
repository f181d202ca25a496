"""What a team can ask of its sandboxes."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, TypeVar, cast

from hullbox.agent_client.client import Agent
from hullbox.domain.egress import NetworkPolicy
from hullbox.domain.errors import (
    ConflictError,
    HullboxError,
    InvalidError,
    KeyReusedError,
    NotFoundError,
    SandboxNotFoundError,
    SandboxPausedError,
    UnusableSnapshotError,
    VmError,
)
from hullbox.domain.lifecycle import Cause, Intent, LifecyclePolicy, OnTimeout, State
from hullbox.domain.sandbox import (
    SANDBOX_ID,
    EndReason,
    Event,
    Idempotency,
    Sandbox,
    SandboxQuery,
    SandboxRequest,
    expiry,
)
from hullbox.domain.template import CommandDefaults, SandboxSource
from hullbox.engine import limits
from hullbox.engine.builds.snapshot_refresher import SnapshotRefresher
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.egress.audit import AuditLog, change_record
from hullbox.engine.egress.service import EgressService
from hullbox.engine.sandboxes import transitions
from hullbox.engine.sandboxes.create import SandboxCreator
from hullbox.engine.sandboxes.lifecycle import Lifecycle
from hullbox.engine.snapshots.service import SnapshotService
from hullbox.engine.templates.service import TemplateService
from hullbox.engine.volumes.service import VolumeService
from hullbox.store.sandboxes import SandboxStore

T = TypeVar("T")


class SandboxService:
    """A change runs to its end even if the caller hangs up, and returns when it is complete."""

    def __init__(
        self,
        ground: EngineDependencies,
        store: SandboxStore,
        lifecycle: Lifecycle,
        templates: TemplateService,
        saved: SnapshotService,
        creator: SandboxCreator,
        rewarming: SnapshotRefresher,
        volumes: VolumeService,
        egress: EgressService,
        audit: AuditLog,
    ) -> None:
        self._store = store
        self._lifecycle = lifecycle
        self._templates = templates
        self._saved = saved
        self._creator = creator
        self._rewarming = rewarming
        self._volumes = volumes
        self._egress = egress
        self._audit = audit
        self._tasks, self._peers, self._recent = ground.tasks, ground.peers, ground.recent
        self.get = lifecycle.get
        self.env_of = lifecycle.env_of
        self.wake_for_use = lifecycle.wake_for_use

    async def create(self, team_id: str, request: SandboxRequest) -> Sandbox:
        """Returns when the sandbox can run commands."""
        self._check_lifetime(request.policy.lifetime_seconds)
        limits.check_policy(request.policy)
        limits.check_metadata(request.metadata)
        if request.idempotency:
            return await self._tasks.finish(self._create_once(team_id, request, request.idempotency))
        return await self._tasks.finish(self._create(team_id, request))

    async def fork(
        self, team_id: str, sandbox_id: str, count: int, lifetime_seconds: int | None
    ) -> list[Sandbox | HullboxError]:
        """All copies start from one moment of the source, and each succeeds or fails alone."""
        if not 1 <= count <= limits.MAX_FORKS:
            raise InvalidError(f"The count must be from 1 to {limits.MAX_FORKS}")
        self._check_lifetime(lifetime_seconds)

        async def copy(source: Sandbox, snapshot_id: str, inherited: tuple[str, ...]) -> Sandbox | HullboxError:
            context = CommandDefaults(source.user, source.workdir)
            origin = SandboxSource(
                *(source.template_id, source.template_name, source.machine, context, source.startup),
                snapshot_id=snapshot_id,
                disk_mib=source.disk_mib,
                source_id=source.id,
            )
            ingress = replace(source.ingress, token=source.ingress.token and secrets.token_hex(32))
            policy = replace(source.policy, lifetime_seconds=lifetime_seconds)
            try:
                request = SandboxRequest(
                    source.template_id,
                    policy,
                    source.metadata,
                    source.env,
                    ingress,
                    source.network,
                    inherited,
                    from_pool=False,
                )
                return await self._creator.create(team_id, request, origin, mounts=source.mounts, forked_from=source.id)
            except HullboxError as error:
                return error

        async def fork() -> list[Sandbox | HullboxError]:
            async with self._saved.passing(team_id, sandbox_id, memory=True, flush=False) as (source, snapshot_id):
                inherited = await self._egress.own_credentials(source)
                return await asyncio.gather(*(copy(source, snapshot_id, inherited) for _ in range(count)))

        return await self._tasks.finish(fork())

    async def find(self, team_id: str, query: SandboxQuery) -> list[Sandbox]:
        if query.template:
            with suppress(NotFoundError):  # Sandboxes outlive their snapshot, and are still found by its id.
                query = replace(query, template=(await self._templates.resolve(team_id, query.template)).template_id)
        return await self._store.find(team_id, query)

    async def agent(self, team_id: str, sandbox_id: str) -> Agent:
        """For using it, which wakes one that its owner has not put to rest."""
        sandbox = await self.get(team_id, sandbox_id)
        if not sandbox.wakes_on_use and not sandbox.intent:
            raise SandboxPausedError(f"Sandbox {sandbox_id!r} is {sandbox.state}. Wake it first.")
        if not sandbox.is_running:
            await self.wake_for_use(sandbox_id)
        return self._lifecycle.guests.agent(sandbox_id, wake=True)

    async def for_use(self, sandbox_id: str) -> Sandbox:
        """For a caller who will show a token of the sandbox's own. While PostgreSQL is away, it may be out of date."""
        if not (sandbox := await self._recent.get(sandbox_id)).is_visible:
            raise SandboxNotFoundError(sandbox_id)
        return sandbox

    async def access_tokens(self) -> dict[str, str]:
        """By sandbox id, for a caller whose proof names no sandbox."""
        return await self._store.access_tokens()

    async def log(self, team_id: str, sandbox_id: str) -> list[Event]:
        """Return the server's events and the guest's, oldest first. The log outlasts the sandbox."""
        sandbox = await self._store.get(sandbox_id) if SANDBOX_ID.fullmatch(sandbox_id) else None
        if sandbox is None or not sandbox.is_of(team_id):
            raise SandboxNotFoundError(sandbox_id)
        events = await self._store.events(sandbox_id)
        for reported in await self._lifecycle.history.events(sandbox):
            # A guest's clock runs a little behind ours.
            events.append(Event(max(reported.at, sandbox.created_at), "info", reported.message, reported.fields))
        return sorted(events, key=lambda event: event.at)

    async def set_lifetime(self, team_id: str, sandbox_id: str, seconds: int, *, extend_only: bool) -> Sandbox:
        """Let the sandbox live that long from now, within the longest lifetime. A parked one has no timeout."""
        _check_timeout(seconds)

        async def change(sandbox: Sandbox) -> Sandbox:
            if sandbox.owner_pause:
                raise NotFoundError(f"Sandbox {sandbox_id!r} is paused, and has no timeout. Connect to it first.")
            return await self._set_lifetime(sandbox, seconds, extend_only)

        return await self._holding(team_id, sandbox_id, change)

    async def set_policy(self, team_id: str, sandbox_id: str, **changes: int | OnTimeout | None) -> Sandbox:
        """Change the named fields of the sandbox's `LifecyclePolicy`. A new lifetime or retention counts from now."""
        self._check_lifetime(cast(int | None, changes.get("lifetime_seconds")))

        async def change(sandbox: Sandbox) -> Sandbox:
            policy: LifecyclePolicy = replace(sandbox.policy, **cast(Any, changes))
            limits.check_policy(policy)
            now, rest = datetime.now(UTC), sandbox.downtime
            if rest and "retention_seconds" in changes:
                rest = replace(rest, delete_at=transitions.retention_end(policy, now))
            if "lifetime_seconds" in changes:
                start = sandbox.owner_pause.since if sandbox.owner_pause else now
                sandbox = replace(sandbox, started_at=start, expires_at=expiry(start, policy.lifetime_seconds))
            event = Event(
                now, "info", "Policy changed", {name: str(value) for name, value in changes.items()}, "changed"
            )
            return await self._lifecycle.save(replace(sandbox, policy=policy, downtime=rest), event)

        return await self._holding(team_id, sandbox_id, change)

    async def set_network(self, team_id: str, sandbox_id: str, amend: Callable[[Sandbox], NetworkPolicy]) -> Sandbox:
        """When it returns, the connections that the new policy forbids are closed."""

        async def change(sandbox: Sandbox) -> Sandbox:
            network = replace(amend(sandbox), version=sandbox.network.version + 1)
            if network.headers != sandbox.network.headers:
                await self._egress.check(team_id, network, sandbox)
            facts = {name: " ".join(getattr(network, name)) for name in ("allow", "deny", "passthrough", "headers")}
            default = "allow" if network.internet else "deny"
            await self._audit.add(
                [
                    change_record(
                        team_id,
                        sandbox_id,
                        "policy",
                        "update",
                        policy_version=network.version,
                        default=default,
                        **facts,
                    )
                ]
            )
            event = Event(
                datetime.now(UTC), "info", "Network policy changed", {"version": str(network.version)}, "changed"
            )
            changed = await self._lifecycle.save(replace(sandbox, network=network), event)
            await self._egress.enforce(team_id, changed)
            return changed

        return await self._holding(team_id, sandbox_id, change)

    async def pause(self, team_id: str, sandbox_id: str) -> Sandbox:
        return await self._holding(team_id, sandbox_id, self._lifecycle.pause)

    async def suspend(self, team_id: str, sandbox_id: str, *, memory: bool, require_agent: bool = False) -> Sandbox:
        async def change(sandbox: Sandbox) -> Sandbox:
            required = require_agent or not memory
            return await self._lifecycle.suspend(sandbox, Cause.REQUEST, memory=memory, require_agent=required)

        return await self._holding(team_id, sandbox_id, change)

    async def wake(self, team_id: str, sandbox_id: str, *, memory: bool) -> Sandbox:
        """Its timeout goes on from where it stopped."""

        async def change(sandbox: Sandbox) -> Sandbox:
            return await self._lifecycle.wake(sandbox, transitions.remaining_seconds(sandbox), memory=memory)

        return await self._holding(team_id, sandbox_id, change)

    async def connect(
        self, team_id: str, sandbox_id: str, seconds: int, *, memory: bool = True, only_paused: bool = False
    ) -> tuple[Sandbox, bool]:
        """Have it run for at least that long from now. Also returns whether it was parked."""
        _check_timeout(seconds)

        async def change(sandbox: Sandbox) -> tuple[Sandbox, bool]:
            if sandbox.owner_pause:
                # With no time at all, waking would only destroy it.
                lifetime = seconds or transitions.remaining_seconds(sandbox)
                return await self._lifecycle.wake(sandbox, lifetime, memory=memory), True
            if only_paused:
                raise ConflictError(f"Sandbox {sandbox_id!r} is already running")
            if sandbox.state != State.RUNNING:
                try:
                    sandbox = await self._lifecycle.wake(sandbox, seconds)
                except (UnusableSnapshotError, VmError):
                    # To its owner it was running, so its memory is given up only if that is of no use.
                    if memory or not (refused := await self.get(team_id, sandbox_id)).owner_pause:
                        raise
                    return await change(refused)
            return await self._set_lifetime(sandbox, seconds, extend_only=True), False

        return await self._holding(team_id, sandbox_id, change)

    async def kill(self, team_id: str, sandbox_id: str) -> None:
        async def kill() -> None:
            async with self._lifecycle.holding(team_id, sandbox_id, settle=False) as sandbox:
                await self._lifecycle.delete(sandbox, EndReason.KILLED)

        await self._tasks.finish(kill())

    async def _holding(self, team_id: str, sandbox_id: str, change: Callable[[Sandbox], Awaitable[T]]) -> T:
        async def hold() -> T:
            async with self._lifecycle.holding(team_id, sandbox_id) as sandbox:
                return await change(sandbox)

        return await self._tasks.finish(hold())

    def _check_lifetime(self, seconds: int | None) -> None:
        if seconds is not None and not 0 < seconds <= self._lifecycle.max_lifetime_seconds:
            raise InvalidError(
                f"The timeout must be from 1 to {self._lifecycle.max_lifetime_seconds} seconds. "
                "HULLBOX_MAX_LIFETIME_SECONDS on the server sets the limit."
            )

    async def _create_once(self, team_id: str, request: SandboxRequest, idempotency: Idempotency) -> Sandbox:
        async with self._peers.lock(f"create {team_id} {idempotency.key}"):
            earlier = await self._store.with_idempotency_key(team_id, idempotency.key)
            if earlier and earlier.intent == Intent.CREATE:
                await self._lifecycle.reconcile_one(earlier.id)
                earlier = None
            if earlier is None:
                return await self._create(team_id, request)
        if earlier.idempotency != idempotency:
            raise KeyReusedError("This Idempotency-Key was used for a different request. Use a new key.")
        if not earlier.is_visible:
            raise ConflictError(f"Sandbox {earlier.id}, made with this Idempotency-Key, has ended. Use a new key.")
        return earlier

    async def _create(self, team_id: str, request: SandboxRequest) -> Sandbox:
        origin, mounts = await self._resolve(team_id, request), await self._volumes.mounts(team_id, request.mounts)
        await self._egress.check(team_id, request.network)
        try:
            return await self._creator.create(team_id, request, origin, mounts=mounts)
        except (NotFoundError, UnusableSnapshotError):
            # A rebuild may have replaced it just now.
            if (fresh := await self._resolve(team_id, request)).snapshot_id == origin.snapshot_id:
                if fresh.tagged is None or fresh.tagged.build.is_snapshot:
                    raise
                fresh = await self._rewarming.now(fresh.tagged)
            return await self._creator.create(team_id, request, fresh, mounts=mounts)

    async def _resolve(self, team_id: str, request: SandboxRequest) -> SandboxSource:
        origin = await self._templates.resolve(team_id, request.template)
        limits.check_env({**origin.context.env, **request.env})
        limits.check_size(origin.machine.size, request.vcpus, request.memory_mib)
        if not request.memory and not (origin.tagged and origin.tagged.build.is_snapshot):
            raise InvalidError("memory: false is only for a sandbox that is made from a snapshot")
        await self._rewarming.if_outdated(origin)
        return origin

    async def _set_lifetime(self, sandbox: Sandbox, seconds: int, extend_only: bool) -> Sandbox:
        longest, now, policy = self._lifecycle.max_lifetime_seconds, datetime.now(UTC), sandbox.policy
        # One that had no timeout may be older than the longest lifetime.
        is_first = policy.lifetime_seconds is None
        started_at = now if is_first else sandbox.started_at
        expires_at = min(expiry(now, min(seconds, longest)), expiry(started_at, longest))
        if extend_only and expires_at <= sandbox.expires_at:
            return sandbox
        if is_first:
            sandbox = replace(
                sandbox, policy=replace(policy, lifetime_seconds=min(max(seconds, 1), longest)), started_at=now
            )
        event = Event(now, "info", "Timeout changed", {"ends_at": expires_at.isoformat()}, "changed")
        return await self._lifecycle.save(replace(sandbox, expires_at=expires_at), event)


def _check_timeout(seconds: int) -> None:
    if seconds < 0:
        raise InvalidError("The timeout cannot be negative")
