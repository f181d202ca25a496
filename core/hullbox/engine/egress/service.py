"""Keeps the gateway's grants true to the records. A sandbox that it has no grant for reaches nothing."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime

from hullbox.domain.credential import Credential
from hullbox.domain.egress import Grant, NetworkPolicy, Scope
from hullbox.domain.errors import HullboxError, TooLargeError, UnavailableError
from hullbox.domain.lifecycle import Intent, State
from hullbox.domain.sandbox import Event, Sandbox
from hullbox.engine.coordinator import Topic
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.egress import grants
from hullbox.engine.egress.keyring import Keyring
from hullbox.engine.workers.directory import WorkerHandle, WorkerTask
from hullbox.store.credentials import CredentialStore
from hullbox.store.sandboxes import SandboxStore
from hullbox.tasks.background import for_each_concurrently

log = logging.getLogger(__name__)
_AT_ONCE, _WORKERS_AT_ONCE = 4, 8


class EgressService:
    def __init__(
        self, ground: EngineDependencies, sandboxes: SandboxStore, credentials: CredentialStore, keyring: Keyring
    ) -> None:
        self._nodes = ground.nodes
        self._peers = ground.peers
        self._sandboxes = sandboxes
        self._credentials = credentials
        self._keyring = keyring

    def unseal(self, credential: Credential) -> str | None:
        value = self._keyring.open(credential.sealed, credential.purpose) if credential.sealed else None
        if credential.sealed and value is None:
            log.error(
                "Credential %s does not open with the server's keys. Restore them, or set it again.", credential.id
            )
        return value

    async def check(self, team_id: str, policy: NetworkPolicy, sandbox: Sandbox | None = None) -> None:
        """Raise unless the policy's header rules may use the credentials that they refer to."""
        if policy.headers:
            grants.check_references(policy, await self._applying(team_id, sandbox), self.unseal)

    async def own_credentials(self, sandbox: Sandbox) -> tuple[str, ...]:
        return tuple(
            found.id for found in await self._applying(sandbox.team_id, sandbox) if found.scope == Scope.SANDBOX
        )

    async def follow_vm(self, node: WorkerHandle, sandbox_id: str, parent_id: str = "") -> None:
        """After a VM has started or ended. Without its network for a moment it is still of use, so this never fails."""
        try:
            await self._send(node, sandbox_id, parent_id)
        except HullboxError as error:
            log.warning("The gateway was not told about sandbox %s, and will be: %s", sandbox_id, error)
            self._nodes.ring(node.number, WorkerTask.GRANTS)

    async def enforce(self, team_id: str | None, sandbox: Sandbox | None = None) -> None:
        """After a change that is stored. It is in force when this returns: for one sandbox, one team, or all."""

        async def send(worker: int | None) -> None:
            try:
                if node := await self._nodes.of(worker):
                    await self._send_all(node, by_worker[worker])
            except HullboxError as error:
                self._nodes.ring(worker, WorkerTask.GRANTS)
                failures.append(error)

        by_worker: defaultdict[int | None, list[str]] = defaultdict(list)
        failures: list[HullboxError] = []
        try:
            places = {sandbox.id: sandbox.placement.worker} if sandbox else await self._sandboxes.with_vms(team_id)
            for sandbox_id, worker in places.items():
                by_worker[worker].append(sandbox_id)
            await for_each_concurrently(by_worker, send, _WORKERS_AT_ONCE)
        except HullboxError as error:
            self._peers.announce(Topic.MISSED)
            failures.append(error)
        if failures:
            raise UnavailableError(f"The change is saved, and comes into force as soon as it can. {failures[0]}")

    async def resend(self, node: WorkerHandle) -> None:
        recorded = await self._sandboxes.unended(node.number)
        awake = (sandbox_id for sandbox_id, state in recorded.items() if state != State.SUSPENDED)
        await self._send_all(node, {*await node.gateway.sandbox_ids(), *awake})

    async def _send_all(self, node: WorkerHandle, sandbox_ids: Iterable[str]) -> None:
        await for_each_concurrently(sandbox_ids, lambda sandbox_id: self._send(node, sandbox_id, ""), _AT_ONCE)

    async def _send(self, node: WorkerHandle, sandbox_id: str, parent_id: str) -> None:
        # Read under the lock, so that an older grant never overtakes a newer one.
        async with self._peers.lock(f"grant {node.number} {sandbox_id}"):
            sandbox = await self._sandboxes.get(sandbox_id)
            if (
                sandbox is None
                or sandbox.state == State.DELETED
                or sandbox.intent == Intent.DELETE
                or sandbox.placement.worker != node.number
            ):
                await node.gateway.detach(sandbox_id)
                return
            credentials = await self._applying(sandbox.team_id, sandbox)
            grant = grants.grant_for(sandbox.team_id, sandbox.network, credentials, self.unseal)
            try:
                await node.gateway.attach(sandbox_id, parent_id, grant)
            except TooLargeError as error:
                # Its last grant must not stay in force, and other sandboxes must still get theirs.
                closed = NetworkPolicy(internet=False, version=sandbox.network.version)
                await node.gateway.attach(sandbox_id, parent_id, Grant(sandbox.team_id, closed))
                event = Event(datetime.now(UTC), "error", f"The sandbox's network is closed. {error}")
                await self._sandboxes.note(sandbox_id, event)

    async def _applying(self, team_id: str, sandbox: Sandbox | None) -> list[Credential]:
        if sandbox is None:
            return await self._credentials.applying_to(team_id, None, ())
        return await self._credentials.applying_to(team_id, sandbox.id, sandbox.inherited_credentials)
