"""Keeps the gateway's grants true to the records. A sandbox that it has no grant for reaches nothing."""

import asyncio
import logging
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from hullbox.domain.credential import Credential
from hullbox.domain.egress import Grant, NetworkPolicy, Scope
from hullbox.domain.errors import HullboxError, TooLargeError, UnavailableError
from hullbox.domain.lifecycle import Intent, State
from hullbox.domain.locks import KeyedLocks
from hullbox.domain.sandbox import Event, Sandbox
from hullbox.engine import granting
from hullbox.engine.alarm import Alarm
from hullbox.engine.keyring import Keyring
from hullbox.rpc.gateway import GatewayClient
from hullbox.store.credentials import CredentialStore
from hullbox.store.sandboxes import SandboxStore

log = logging.getLogger(__name__)
_AT_ONCE = 4


class Egress:
    def __init__(
        self, sandboxes: SandboxStore, credentials: CredentialStore, keyring: Keyring, gateway: GatewayClient
    ) -> None:
        self._sandboxes = sandboxes
        self._credentials = credentials
        self._keyring = keyring
        self._gateway = gateway
        self._locks = KeyedLocks()
        self.resend_due = Alarm()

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
            granting.check_references(policy, await self._applying(team_id, sandbox), self.unseal)

    async def own_credentials(self, sandbox: Sandbox) -> tuple[str, ...]:
        return tuple(
            found.id for found in await self._applying(sandbox.team_id, sandbox) if found.scope == Scope.SANDBOX
        )

    async def follow_vm(self, sandbox_id: str, parent_id: str = "") -> None:
        """After a VM has started or ended. Without its network for a moment it is still of use, so this never fails."""
        try:
            await self._send(sandbox_id, parent_id)
        except HullboxError as error:
            log.warning("The gateway was not told about sandbox %s, and will be: %s", sandbox_id, error)
            self.resend_due.set(datetime.now(UTC))

    async def enforce(self, team_id: str | None, sandbox_id: str | None = None) -> None:
        """After a change that is stored. It is in force when this returns: for one sandbox, one team, or all."""
        try:
            await self._send_all([sandbox_id] if sandbox_id else await self._sandboxes.with_vms(team_id))
        except HullboxError as error:
            self.resend_due.set(datetime.now(UTC))
            raise UnavailableError(f"The change is saved, and comes into force as soon as it can. {error}") from None

    async def resend(self) -> None:
        await self._send_all({*await self._gateway.sandbox_ids(), *await self._sandboxes.with_vms(None)})

    async def _send_all(self, sandbox_ids: Iterable[str]) -> None:
        async def work(queue: Iterator[str]) -> None:
            for sandbox_id in queue:
                await self._send(sandbox_id, "")

        queue = iter(sandbox_ids)
        await asyncio.gather(*(work(queue) for _ in range(_AT_ONCE)))

    async def _send(self, sandbox_id: str, parent_id: str) -> None:
        # Read under the lock, so that an older grant never overtakes a newer one.
        async with self._locks[sandbox_id]:
            sandbox = await self._sandboxes.get(sandbox_id)
            if sandbox is None or sandbox.state == State.DELETED or sandbox.intent == Intent.DELETE:
                await self._gateway.detach(sandbox_id)
                return
            credentials = await self._applying(sandbox.team_id, sandbox)
            grant = granting.grant_for(sandbox.team_id, sandbox.network, credentials, self.unseal)
            try:
                await self._gateway.attach(sandbox_id, parent_id, grant)
            except TooLargeError as error:
                # Its last grant must not stay in force, and other sandboxes must still get theirs.
                closed = NetworkPolicy(internet=False, version=sandbox.network.version)
                await self._gateway.attach(sandbox_id, parent_id, Grant(sandbox.team_id, closed))
                event = Event(datetime.now(UTC), "error", f"The sandbox's network is closed. {error}")
                await self._sandboxes.note(sandbox_id, event)

    async def _applying(self, team_id: str, sandbox: Sandbox | None) -> list[Credential]:
        if sandbox is None:
            return await self._credentials.applying_to(team_id, None, ())
        return await self._credentials.applying_to(team_id, sandbox.id, sandbox.inherited_credentials)
