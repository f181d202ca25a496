"""Creates, changes and revokes credentials. A value goes in, and comes out only to the gateway."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import assert_never

from hullbox.domain.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError, TooManyCredentialsError
from hullbox.domain.network.credential import Credential, CredentialTerms, Scope
from hullbox.domain.network.egress import AuditRecord
from hullbox.engine import limits
from hullbox.engine.actions.notes import note
from hullbox.engine.credentials.keyring import Keyring
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.egress import grants, validation
from hullbox.engine.egress.audit import change_record
from hullbox.engine.egress.service import EgressService
from hullbox.engine.sandboxes.records import SandboxRecords
from hullbox.engine.teams import Caller
from hullbox.store.network.credentials import CredentialStore

MAX_PER_OWNER = 200


@dataclass(frozen=True)
class CredentialRequest:
    """Holds what a caller gives to create a credential."""

    name: str
    value: str | None = field(repr=False)
    """Without a value, the credential only narrows the one of the same name in a wider scope."""
    scope: Scope = Scope.TEAM
    sandbox_id: str | None = None
    terms: CredentialTerms = field(default_factory=CredentialTerms)
    metadata: dict[str, str] = field(default_factory=dict)
    with_alias: bool = False
    """This gives the credential a random alias, which header rules must use in place of its name."""


class CredentialService:
    """Creates, changes and revokes credentials. When a change returns, it is in force, on open connections too."""

    def __init__(
        self,
        dependencies: EngineDependencies,
        store: CredentialStore,
        keyring: Keyring,
        egress: EgressService,
        sandboxes: SandboxRecords,
        reencrypt_others: Sequence[Callable[[], Awaitable[None]]],
    ) -> None:
        """Each of `reencrypt_others` encrypts another service's secrets with the keyring's newest key."""
        self._tasks = dependencies.tasks
        self._lock = partial(dependencies.coordinator.lock, "credentials")
        self._store = store
        self._keyring = keyring
        self._egress = egress
        self._sandboxes = sandboxes
        self._reencrypt_others = reencrypt_others
        self.visible_to = store.visible_to
        self.before_losing_value: Callable[[], Awaitable[None]] = partial(asyncio.sleep, 0)
        """This is awaited before a value is replaced or deleted, while it can still be masked."""

    async def get(self, team_id: str, reference: str) -> Credential:
        """Find a credential by its id. One of the team's own scope is also found by its name."""
        name = reference.strip().lower()
        for credential in await self._store.visible_to(team_id):
            if credential.id == reference or (credential.scope == Scope.TEAM and credential.name == name):
                note("credential", id=credential.id, name=credential.name)
                return credential
        raise NotFoundError(f"Credential {reference[:200]!r} was not found")

    async def create(self, caller: Caller, request: CredentialRequest) -> Credential:
        if _needs_sandbox_id(request.scope) != (request.sandbox_id is not None):
            raise InvalidError("The scope sandbox needs a sandbox_id, and no other scope takes one")
        if request.sandbox_id is not None:
            await self._sandboxes.get(caller.team_id, request.sandbox_id)
        now = datetime.now(UTC)
        without_value = Credential(
            id=f"sec_{secrets.token_hex(12)}",
            scope=request.scope,
            team_id=None if _spans_teams(request.scope) else caller.team_id,
            sandbox_id=request.sandbox_id,
            name=validation.credential_name(request.name),
            version=0,
            encrypted_value=None,
            terms=request.terms,
            metadata=request.metadata,
            created_at=now,
            updated_at=now,
            alias=grants.new_alias() if request.with_alias else None,
        )

        async def create() -> Credential:
            async with self._lock():
                await self._require_room_for(caller, without_value)
                credential = await self._check_and_store(caller, without_value, request.value, "create")
            await self._egress.enforce(credential.team_id)
            return credential

        return await self._tasks.finish(create())

    async def update(
        self, caller: Caller, reference: str, value: str | None, amend: Callable[[Credential], Credential]
    ) -> Credential:
        """Change a credential as `amend` does. A new value makes a new version, and the old value is deleted."""

        async def update() -> Credential:
            await self.before_losing_value()
            async with self._lock():
                current = await self.get(caller.team_id, reference)
                amended = replace(amend(current), updated_at=datetime.now(UTC))
                action = "update" if value is None else "rotate"
                credential = await self._check_and_store(caller, amended, value, action)
            await self._egress.enforce(credential.team_id)
            return credential

        return await self._tasks.finish(update())

    async def revoke(self, caller: Caller, reference: str) -> None:
        async def revoke() -> None:
            await self.before_losing_value()
            async with self._lock():
                credential = await self.get(caller.team_id, reference)
                _require_owner(caller, credential)
                await self._store.remove(credential.id, _audit_record(credential, "revoke"))
            await self._egress.enforce(credential.team_id)

        await self._tasks.finish(revoke())

    async def rotate_key(self) -> int:
        """Encrypt every secret with a new key, delete the old keys, and return the number of credentials' values."""

        def reencrypt(credential: Credential) -> bytes | None:
            value = self._egress.decrypt(credential)
            return credential.encrypted_value if value is None else self._keyring.encrypt(value, credential.purpose)

        async def rotate() -> int:
            async with self._lock():
                # A crash between any two steps leaves a key for every value.
                await asyncio.to_thread(self._keyring.add_key)
                count = await self._store.reencrypt(reencrypt, change_record(None, None, "credential", "rotate-key"))
                for reencrypt_other in self._reencrypt_others:
                    await reencrypt_other()
                await asyncio.to_thread(self._keyring.drop_old_keys)
            # A grant that was being made just now may have missed its key.
            await self._egress.enforce(None)
            return count

        return await self._tasks.finish(rotate())

    async def purge(self) -> None:
        """Delete the credentials of sandboxes that have ended."""
        async with self._lock():
            if orphans := await self._store.orphans():
                await self.before_losing_value()
            for orphan in orphans:
                await self._store.remove(orphan.id, _audit_record(orphan, "expire"))

    async def _require_room_for(self, caller: Caller, credential: Credential) -> None:
        names_in_scope = [
            other.name
            for other in await self._store.visible_to(caller.team_id)
            if other.scope == credential.scope and other.owner == credential.owner
        ]
        if credential.name in names_in_scope:
            raise ConflictError(f"The {credential.scope} has a credential named {credential.name} already")
        if len(names_in_scope) >= MAX_PER_OWNER:
            raise TooManyCredentialsError(
                f"A {credential.scope} may have {MAX_PER_OWNER} credentials. Delete one first."
            )

    async def _check_and_store(
        self, caller: Caller, credential: Credential, value: str | None, action: str
    ) -> Credential:
        _require_owner(caller, credential)
        limits.check_metadata(credential.metadata)
        credential = replace(credential, terms=validation.checked_terms(credential.terms))
        if _spans_teams(credential.scope) and credential.terms.binding is None:
            raise InvalidError("The installation's credentials need hosts, or any team could send them anywhere")
        by_name = grants.group_by_name(await self._store.applying_to(caller.team_id, credential.sandbox_id, ()))
        wider = [
            other
            for other in by_name.get(credential.name, [])
            if grants.scope_precedence(other.scope) < grants.scope_precedence(credential.scope)
        ]
        grants.require_narrower(credential.terms, wider)
        if value is not None:
            validation.check_value(value, "The value")
            # The version is part of what the value is encrypted for, so it has to be raised first.
            credential = replace(credential, version=credential.version + 1)
            credential = replace(credential, encrypted_value=self._keyring.encrypt(value, credential.purpose))
        elif credential.encrypted_value is None and not wider:
            raise InvalidError(f"It needs a value, since no wider scope has a credential named {credential.name}")
        await self._store.put(credential, _audit_record(credential, action))
        return credential


def _needs_sandbox_id(scope: Scope) -> bool:
    match scope:
        case Scope.INSTALLATION | Scope.TEAM:
            return False
        case Scope.SANDBOX:
            return True
        case _:
            assert_never(scope)


def _spans_teams(scope: Scope) -> bool:
    """Return whether a scope's credentials belong to no team. Those need hosts, and only an admin may change them."""
    match scope:
        case Scope.INSTALLATION:
            return True
        case Scope.TEAM | Scope.SANDBOX:
            return False
        case _:
            assert_never(scope)


def _require_owner(caller: Caller, credential: Credential) -> None:
    if _spans_teams(credential.scope) and not caller.is_admin:
        raise ForbiddenError("Only an admin key may change the installation's credentials")


def _audit_record(credential: Credential, action: str) -> AuditRecord:
    binding = credential.terms.binding
    return change_record(
        credential.team_id,
        credential.sandbox_id,
        kind="credential",
        action=action,
        credential_id=credential.id,
        credential=credential.name,
        hosts=" ".join(binding.hosts) if binding else "",
        scope=credential.scope.value,
        version=credential.version,
    )
