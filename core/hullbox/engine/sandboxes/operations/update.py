"""Changes a sandbox's name, its timeout, its lifecycle policy or its network policy."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from hullbox.domain.network.egress import NetworkPolicy
from hullbox.domain.sandboxes.sandbox import Event, Sandbox, expiry
from hullbox.engine import limits
from hullbox.engine.actions.notes import note_policy
from hullbox.engine.egress.audit import AuditLog, change_record
from hullbox.engine.egress.service import EgressService
from hullbox.engine.sandboxes import transitions
from hullbox.engine.sandboxes.records import SandboxRecords


class SandboxUpdater:
    """Changes a sandbox's settings without changing its state. The caller holds the sandbox's lock."""

    def __init__(
        self, records: SandboxRecords, egress: EgressService, audit: AuditLog, max_lifetime_seconds: int
    ) -> None:
        self._records = records
        self._egress = egress
        self._audit = audit
        self._max_lifetime_seconds = max_lifetime_seconds

    async def set_name(self, sandbox: Sandbox, name: str | None) -> Sandbox:
        """Give the sandbox a name that the caller has reserved, or with None take its name away."""
        if name == sandbox.name:
            return sandbox
        event = Event(datetime.now(UTC), "info", "Name changed", {"name": name or ""}, "changed")
        return await self._records.save(replace(sandbox, name=name), event)

    async def set_lifetime(self, sandbox: Sandbox, seconds: int, *, extend_only: bool) -> Sandbox:
        """Let the sandbox live that long from now, but not past the longest lifetime that the server allows."""
        longest = self._max_lifetime_seconds
        now = datetime.now(UTC)
        # A sandbox that had no timeout may be older than the longest lifetime, so its lifetime begins now.
        had_no_timeout = sandbox.policy.lifetime_seconds is None
        started_at = now if had_no_timeout else sandbox.started_at
        expires_at = min(expiry(now, min(seconds, longest)), expiry(started_at, longest))
        if extend_only and expires_at <= sandbox.expires_at:
            return sandbox
        if had_no_timeout:
            policy = replace(sandbox.policy, lifetime_seconds=min(max(seconds, 1), longest))
            sandbox = replace(sandbox, policy=policy, started_at=now)
        event = Event(now, "info", "Timeout changed", {"ends_at": expires_at.isoformat()}, "changed")
        return await self._records.save(replace(sandbox, expires_at=expires_at), event)

    async def set_policy(self, sandbox: Sandbox, changes: Mapping[str, Any]) -> Sandbox:
        """Change the named fields of the lifecycle policy. A new lifetime or retention counts from now."""
        policy = replace(sandbox.policy, **changes)
        limits.check_policy(policy)
        now = datetime.now(UTC)
        updated = replace(sandbox, policy=policy)
        if "retention_seconds" in changes and sandbox.downtime:
            downtime = replace(sandbox.downtime, delete_at=transitions.retention_end(policy, now))
            updated = replace(updated, downtime=downtime)
        if "lifetime_seconds" in changes:
            # During an owner pause the timeout stands still at the moment when the pause began.
            start = sandbox.owner_pause.since if sandbox.owner_pause else now
            updated = replace(updated, started_at=start, expires_at=expiry(start, policy.lifetime_seconds))
        fields = {name: str(value) for name, value in changes.items()}
        return await self._records.save(updated, Event(now, "info", "Policy changed", fields, "changed"))

    async def set_network(self, sandbox: Sandbox, network: NetworkPolicy) -> Sandbox:
        """Replace the network policy. When this returns, the connections that the new policy forbids are closed."""
        network = replace(network, version=sandbox.network.version + 1)
        network = await self._egress.accept(sandbox.team_id, network, sandbox)
        audit_record = change_record(
            sandbox.team_id,
            sandbox.id,
            kind="policy",
            action="update",
            policy_version=network.version,
            default="allow" if network.internet else "deny",
            allow=" ".join(network.allow),
            deny=" ".join(network.deny),
            passthrough=" ".join(network.passthrough),
            headers=" ".join(network.headers),
            proxy=network.proxy.address if network.proxy else "",
        )
        await self._audit.add([audit_record])
        event = Event(datetime.now(UTC), "info", "Network policy changed", {"version": str(network.version)}, "changed")
        updated = await self._records.save(replace(sandbox, network=network), event)
        note_policy(network)
        await self._egress.enforce(sandbox.team_id, updated)
        return updated
