"""Issues identity tokens, and keeps and rotates the keys that sign them."""

import logging
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

from hullbox.domain.network.identity import KeyState, SigningKey
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.engine.credentials.keyring import Keyring
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.egress.audit import change_record
from hullbox.engine.identity import tokens
from hullbox.store.network.signing_keys import SigningKeyStore

log = logging.getLogger(__name__)

MAX_RETIRED_KEYS = 20
# This outlasts a token by enough for verifiers whose clocks are slow.
_PUBLISH_RETIRED_KEY = timedelta(hours=1)


class TokenIssuer:
    """Signs sandboxes' identity tokens. It reads the keys from the database each time, so all replicas agree.

    The first keys are made when they are first needed.
    """

    def __init__(self, dependencies: EngineDependencies, store: SigningKeyStore, keyring: Keyring) -> None:
        self.url = dependencies.settings.identity_issuer_url or dependencies.endpoint.url
        """Tokens name this as their issuer, and verifiers look for the public keys under it."""
        self._lock = partial(dependencies.coordinator.lock, "credentials")
        self._store = store
        self._keyring = keyring

    async def public_keys(self) -> list[dict[str, str]]:
        """Return every key that a valid token may have been signed with, or soon will be, as JSON Web Keys."""
        return [key.public_jwk for key in await self._keys() if _is_published(key)]

    async def issue(self, sandbox: Sandbox) -> dict[str, str]:
        """Return a new token for each of the sandbox's names. Return none if the signing key does not decrypt."""
        if not sandbox.network.identity_tokens:
            return {}
        key = _key_in(KeyState.CURRENT, await self._keys())
        private_key = self._decrypt(key)
        if private_key is None:
            log.error(
                "The key that signs identity tokens does not open with the server's keys. "
                "Restore them, or run `hullbox identity rotate-key --revoke`."
            )
            return {}
        now = datetime.now(UTC)
        return {
            name: tokens.sign(tokens.claims_for(self.url, sandbox, audience, now), key.id, private_key)
            for name, audience in sandbox.network.identity_tokens.items()
        }

    async def rotate(self, *, revoke: bool) -> str:
        """Sign with the next key from now on, and return its id. With `revoke`, replace all the keys instead."""
        async with self._lock():
            stored = await self._store.all()
            keys = self._rotated(stored) if stored and not revoke else self._first_keys()
            key_id = _key_in(KeyState.CURRENT, keys).id
            action = "revoke" if revoke else "rotate"
            await self._store.replace_all(keys, change_record(None, None, "identity", action, key_id=key_id))
        return key_id

    async def reencrypt(self) -> None:
        """Encrypt the private keys with the keyring's newest key. The caller holds the credentials' lock."""
        keys = []
        for key in await self._store.all():
            if private_key := self._decrypt(key):
                key = replace(key, encrypted_private_key=self._keyring.encrypt(private_key, _purpose(key.id)))
            keys.append(key)
        await self._store.replace_all(keys, None)

    async def _keys(self) -> list[SigningKey]:
        if keys := await self._store.all():
            return keys
        async with self._lock():
            keys = await self._store.all()  # Another request may have made them meanwhile.
            if not keys:
                keys = self._first_keys()
                await self._store.replace_all(keys, None)
            return keys

    def _first_keys(self) -> list[SigningKey]:
        return [self._new_key(KeyState.CURRENT), self._new_key(KeyState.NEXT)]

    def _rotated(self, keys: list[SigningKey]) -> list[SigningKey]:
        now = datetime.now(UTC)
        retired = [key for key in keys if key.state == KeyState.RETIRED and _is_published(key)]
        outgoing = _key_in(KeyState.CURRENT, keys)
        retired.append(replace(outgoing, state=KeyState.RETIRED, since=now, encrypted_private_key=None))
        current = replace(_key_in(KeyState.NEXT, keys), state=KeyState.CURRENT, since=now)
        return [*retired[-MAX_RETIRED_KEYS:], current, self._new_key(KeyState.NEXT)]

    def _new_key(self, state: KeyState) -> SigningKey:
        key_id = tokens.new_key_id()
        private_key = tokens.new_private_key()
        encrypted = self._keyring.encrypt(private_key, _purpose(key_id))
        return SigningKey(key_id, state, datetime.now(UTC), tokens.public_jwk(key_id, private_key), encrypted)

    def _decrypt(self, key: SigningKey) -> str | None:
        if key.encrypted_private_key is None:
            return None
        return self._keyring.decrypt(key.encrypted_private_key, _purpose(key.id))


def _key_in(state: KeyState, keys: list[SigningKey]) -> SigningKey:
    return next(key for key in keys if key.state == state)


def _is_published(key: SigningKey) -> bool:
    return key.state != KeyState.RETIRED or datetime.now(UTC) < key.since + _PUBLISH_RETIRED_KEY


def _purpose(key_id: str) -> str:
    return f"signing key {key_id}"
