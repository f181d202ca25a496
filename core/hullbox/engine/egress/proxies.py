"""Checks sandboxes' egress proxies, and keeps their passwords encrypted."""

import secrets
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

from hullbox.domain.errors import InvalidError
from hullbox.domain.network.egress import EgressProxy
from hullbox.engine.credentials.keyring import Keyring
from hullbox.engine.dependencies import EngineDependencies
from hullbox.store.network.proxy_passwords import ProxyPasswordStore

# A password is stored before its sandbox is, and a create can take minutes.
_KEEP_UNUSED_PASSWORD = timedelta(hours=1)


class ProxyService:
    """Turns a proxy as a user gives it into one that can be stored, and that into one that the gateway can use."""

    def __init__(self, dependencies: EngineDependencies, store: ProxyPasswordStore, keyring: Keyring) -> None:
        self._workers = dependencies.workers
        self._lock = partial(dependencies.coordinator.lock, "credentials")
        self._store = store
        self._keyring = keyring

    async def accept(self, team_id: str, proxy: EgressProxy) -> EgressProxy:
        """Check that the proxy may be used, store its password, and return it with the password's id instead."""
        # A gateway decides, since it has the resolver and the rules that will apply to each connection.
        worker = await self._workers.any()
        if refusal := await worker.gateway.check_proxy(proxy.host, proxy.port):
            raise InvalidError(f"network.egressProxy.address: {proxy.address} cannot be used, because {refusal}")
        if not proxy.password:
            return proxy
        password_id = secrets.token_hex(12)
        async with self._lock():
            await self._store.add(password_id, team_id, self._keyring.encrypt(proxy.password, _purpose(password_id)))
        return replace(proxy, password="", password_id=password_id)

    async def with_password(self, proxy: EgressProxy) -> EgressProxy | None:
        """Return a stored proxy with its password in place of the id, or None if that does not decrypt."""
        if not proxy.password_id:
            return proxy
        encrypted = await self._store.get(proxy.password_id)
        password = self._keyring.decrypt(encrypted, _purpose(proxy.password_id)) if encrypted else None
        return None if password is None else replace(proxy, password=password, password_id="")

    async def reencrypt(self) -> None:
        """Encrypt the passwords with the keyring's newest key. The caller holds the credentials' lock."""

        def encrypt_again(password_id: str, encrypted: bytes) -> bytes:
            password = self._keyring.decrypt(encrypted, _purpose(password_id))
            return encrypted if password is None else self._keyring.encrypt(password, _purpose(password_id))

        await self._store.reencrypt(encrypt_again)

    async def purge(self) -> None:
        """Delete the passwords that no sandbox uses any longer."""
        await self._store.remove_unused(datetime.now(UTC) - _KEEP_UNUSED_PASSWORD)


def _purpose(password_id: str) -> str:
    return f"proxy password {password_id}"
