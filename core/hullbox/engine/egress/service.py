"""Keeps the grants that gateways enforce true to the records."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import assert_never

from hullbox.config.own_listeners import cluster_ports
from hullbox.domain.errors import HullboxError, TooLargeError, UnavailableError
from hullbox.domain.network.credential import Credential, Scope
from hullbox.domain.network.destinations import parse_destination
from hullbox.domain.network.egress import Grant, NetworkPolicy
from hullbox.domain.network.host_service import ServiceTarget, names_a_service
from hullbox.domain.sandboxes.lifecycle import Intent, State
from hullbox.domain.sandboxes.sandbox import Event, Sandbox
from hullbox.engine.coordinator import Topic
from hullbox.engine.credentials.keyring import Keyring
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.egress import grants
from hullbox.engine.egress.proxies import ProxyService
from hullbox.engine.identity.service import TokenIssuer
from hullbox.engine.identity.tokens import RENEWAL_SECONDS
from hullbox.engine.workers.directory import WorkerHandle, WorkerTask
from hullbox.rpc.gateway import Attachment
from hullbox.store.network.credentials import CredentialStore
from hullbox.store.network.services import HostServiceStore
from hullbox.store.sandboxes import SandboxStore
from hullbox.tasks.background import for_each_concurrently

log = logging.getLogger(__name__)

_SANDBOXES_AT_ONCE = 4
_WORKERS_AT_ONCE = 8


class _LostPasswordError(Exception):
    """The password of a sandbox's egress proxy cannot be decrypted."""


class EgressService:
    """Sends a sandbox's grant to its gateway whenever its VM, its policy or one of its credentials changes."""

    def __init__(
        self,
        dependencies: EngineDependencies,
        sandboxes: SandboxStore,
        credentials: CredentialStore,
        keyring: Keyring,
        proxies: ProxyService,
        issuer: TokenIssuer,
    ) -> None:
        self._workers = dependencies.workers
        self._coordinator = dependencies.coordinator
        self._tasks = dependencies.tasks
        self._sandboxes = sandboxes
        self._credentials = credentials
        self._keyring = keyring
        self._proxies = proxies
        self._issuer = issuer
        self._services = HostServiceStore(dependencies.database)
        self._settings = dependencies.settings

    def is_replica_port(self, port: int) -> bool:
        """Say whether a cluster's replicas listen on the port. Their settings may differ from those of a gateway."""
        return self._settings.role == "api" and port in cluster_ports(self._settings)

    def decrypt(self, credential: Credential) -> str | None:
        """Decrypt a credential's value. Return None if it has none, or if the server lacks its key."""
        if not credential.encrypted_value:
            return None
        value = self._keyring.decrypt(credential.encrypted_value, credential.purpose)
        if value is None:
            log.error(
                "Credential %s does not open with the server's keys. Restore them, or set it again.", credential.id
            )
        return value

    async def accept(self, team_id: str, policy: NetworkPolicy, sandbox: Sandbox | None = None) -> NetworkPolicy:
        """Check what is new in a policy for that sandbox, or for a new one, and return it as it is to be stored."""
        current = sandbox.network if sandbox else NetworkPolicy()
        if policy.headers and policy.headers != current.headers:
            grants.check_references(policy, await self._credentials_for(team_id, sandbox), self.decrypt)
        if policy.proxy is None or policy.proxy == current.proxy:
            return policy
        if current.proxy and policy.proxy == await self._proxies.with_password(current.proxy):
            return replace(policy, proxy=current.proxy)
        return replace(policy, proxy=await self._proxies.accept(team_id, policy.proxy))

    async def sandbox_credential_ids(self, sandbox: Sandbox) -> tuple[str, ...]:
        """Return the ids of the credentials of the sandbox's own scope, which its forks inherit."""
        credentials = await self._credentials_for(sandbox.team_id, sandbox)
        return tuple(credential.id for credential in credentials if _is_inherited_by_forks(credential.scope))

    async def credential_values(self, sandboxes: Collection[Sandbox]) -> dict[str, list[tuple[str, str]]]:
        """Return the name and the value of each credential that applies to each sandbox, so that they can be masked."""
        by_sandbox = await self._credentials.applying_to_each(sandboxes)
        by_id = {credential.id: credential for credentials in by_sandbox.values() for credential in credentials}
        values = {
            credential.id: self._keyring.decrypt(credential.encrypted_value, credential.purpose)
            for credential in by_id.values()
            if credential.encrypted_value
        }
        return {
            sandbox_id: [(credential.name, value) for credential in credentials if (value := values.get(credential.id))]
            for sandbox_id, credentials in by_sandbox.items()
        }

    async def update_gateway(self, worker: WorkerHandle, sandbox_id: str, parent_id: str = "") -> None:
        """Tell the gateway that a sandbox's VM has started or ended.

        A sandbox is still of use without its network for a moment, so this schedules a retry instead of failing.
        """
        try:
            await self._send_grant(worker, sandbox_id, parent_id)
        except HullboxError as error:
            log.warning("The gateway was not told about sandbox %s, and will be: %s", sandbox_id, error)
            self._workers.schedule(worker.number, WorkerTask.SEND_GRANTS)

    async def enforce(self, team_id: str | None, sandbox: Sandbox | None = None) -> None:
        """Put a stored change into force before returning: for one sandbox, for one team, or with neither for all."""
        failures: list[HullboxError] = []
        by_worker: defaultdict[int | None, list[str]] = defaultdict(list)

        async def send_to(number: int | None) -> None:
            try:
                if worker := await self._workers.get(number):
                    await self._send_grants(worker, by_worker[number])
            except HullboxError as error:
                self._workers.schedule(number, WorkerTask.SEND_GRANTS)
                failures.append(error)

        try:
            if sandbox:
                by_worker[sandbox.placement.worker].append(sandbox.id)
            else:
                for sandbox_id, number in (await self._sandboxes.workers_by_sandbox(team_id)).items():
                    by_worker[number].append(sandbox_id)
            await for_each_concurrently(by_worker, send_to, _WORKERS_AT_ONCE)
        except HullboxError as error:
            self._coordinator.notify(Topic.MISSED)  # This has every gateway's grants sent again.
            failures.append(error)
        if failures:
            raise UnavailableError(f"The change is saved, and comes into force as soon as it can. {failures[0]}")

    async def resend_grants(self, worker: WorkerHandle) -> None:
        """Bring all of one gateway's grants up to date, after it has restarted or has missed a change."""
        states = await self._sandboxes.states_on_worker(worker.number)
        workers_by_sandbox = {sandbox_id for sandbox_id, state in states.items() if state != State.SUSPENDED}
        await self._send_grants(worker, workers_by_sandbox | await worker.gateway.sandbox_ids())

    async def renew_tokens(self, worker: WorkerHandle) -> None:
        """Send new identity tokens to one gateway. Sending a token sets the timer for the next time."""
        if self._coordinator.is_cluster:
            # Another replica may send the first token, and only the timers of this one count for this worker.
            worker.timers[WorkerTask.RENEW_TOKENS].set_in(RENEWAL_SECONDS)
        await self._send_grants(worker, await self._sandboxes.with_identity_tokens(worker.number))

    async def rotate_signing_key(self, *, revoke: bool) -> str:
        """Have another key sign identity tokens, and return its id when every gateway has tokens from it."""

        async def rotate() -> str:
            key_id = await self._issuer.rotate(revoke=revoke)
            await self.enforce(None)
            return key_id

        return await self._tasks.finish(rotate())

    async def _send_grants(self, worker: WorkerHandle, sandbox_ids: Iterable[str]) -> None:
        await for_each_concurrently(sandbox_ids, partial(self._send_grant, worker), _SANDBOXES_AT_ONCE)

    async def _send_grant(self, worker: WorkerHandle, sandbox_id: str, parent_id: str = "") -> None:
        # The record is read under the lock, so that an older grant never overtakes a newer one.
        async with self._coordinator.lock(f"grant {worker.number} {sandbox_id}"):
            sandbox = await self._sandboxes.get(sandbox_id)
            if (
                sandbox is None
                or sandbox.state == State.DELETED
                or sandbox.intent == Intent.DELETE
                or sandbox.placement.worker != worker.number
            ):
                await worker.gateway.detach(sandbox_id)
                return
            if sandbox.network.identity_tokens and not self._coordinator.is_cluster:
                self._workers.schedule(worker.number, WorkerTask.RENEW_TOKENS, RENEWAL_SECONDS)
            try:
                attachment = await worker.gateway.attach(sandbox_id, parent_id, await self._grant_for(sandbox))
                if attachment == Attachment.WITHOUT_SERVICES:
                    message = "The sandbox cannot reach its services until its worker has been upgraded."
                    await self._sandboxes.add_event(sandbox_id, Event(datetime.now(UTC), "error", message))
                if attachment != Attachment.CLOSED:
                    return
                reason = "Its worker has to be upgraded before it can use an egress proxy or identity tokens."
            except (TooLargeError, _LostPasswordError) as error:
                # Its previous grant must not stay in force, and other sandboxes must still get theirs.
                await worker.gateway.attach(sandbox_id, parent_id, Grant(sandbox.team_id, sandbox.network.closed()))
                reason = str(error)
            event = Event(datetime.now(UTC), "error", f"The sandbox's network is closed. {reason}")
            await self._sandboxes.add_event(sandbox_id, event)

    async def _grant_for(self, sandbox: Sandbox) -> Grant:
        policy = sandbox.network
        if policy.proxy:
            proxy = await self._proxies.with_password(policy.proxy)
            if proxy is None:
                raise _LostPasswordError("Its proxy's password does not open with the server's keys. Set it again.")
            policy = replace(policy, proxy=proxy)
        credentials = await self._credentials_for(sandbox.team_id, sandbox)
        grant = grants.grant_for(sandbox.team_id, policy, credentials, self.decrypt, await self._issuer.issue(sandbox))
        return replace(grant, services=await self._services_for(sandbox))

    async def _services_for(self, sandbox: Sandbox) -> tuple[ServiceTarget, ...]:
        """Return the team's services that the allowlist names. Most sandboxes name none, and cost no query."""
        entries = [parse_destination(entry) for entry in sandbox.network.allow if names_a_service(entry)]
        granted = await self._services.granted_to(sandbox.team_id) if entries else []
        named = [service for service in granted if any(entry.has_name(service.host) for entry in entries)]
        return tuple(service for service in named if not self.is_replica_port(service.port))

    async def _credentials_for(self, team_id: str, sandbox: Sandbox | None) -> list[Credential]:
        if sandbox is None:
            return await self._credentials.applying_to(team_id, None, ())
        return await self._credentials.applying_to(team_id, sandbox.id, sandbox.inherited_credentials)


def _is_inherited_by_forks(scope: Scope) -> bool:
    match scope:
        case Scope.INSTALLATION | Scope.TEAM:
            return False  # These apply to a fork anyway, since it is in the same team.
        case Scope.SANDBOX:
            return True
        case _:
            assert_never(scope)
