"""The credential store. A value goes in, and comes out only to the gateway."""

import asyncio
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial

from hullbox.domain.credential import Credential, CredentialTerms
from hullbox.domain.egress import AuditRecord, Scope
from hullbox.domain.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError
from hullbox.engine import limits
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.egress import grants, validation
from hullbox.engine.egress.audit import change_record
from hullbox.engine.egress.keyring import Keyring
from hullbox.engine.egress.service import EgressService
from hullbox.engine.sandboxes.lifecycle import Lifecycle
from hullbox.engine.teams import Caller
from hullbox.store.credentials import CredentialStore

MAX_PER_OWNER = 200


@dataclass(frozen=True)
class CredentialRequest:
    name: str
    value: str | None = field(repr=False)
    scope: Scope = Scope.TEAM
    sandbox_id: str | None = None
    terms: CredentialTerms = field(default_factory=CredentialTerms)
    metadata: dict[str, str] = field(default_factory=dict)


class CredentialService:
    """A change is in force, on open connections too, when it returns."""

    def __init__(
        self,
        ground: EngineDependencies,
        store: CredentialStore,
        keyring: Keyring,
        egress: EgressService,
        lifecycle: Lifecycle,
    ) -> None:
        self._store = store
        self._keyring = keyring
        self._egress = egress
        self._lifecycle = lifecycle
        self._tasks = ground.tasks
        self._turn = partial(ground.peers.lock, "credentials")
        self.visible_to = store.visible_to

    async def get(self, team_id: str, reference: str) -> Credential:
        """By its id, or for one of the team's own scope by its name."""
        for credential in await self._store.visible_to(team_id):
            if reference == credential.id or (reference.strip().lower(), Scope.TEAM) == (
                credential.name,
                credential.scope,
            ):
                return credential
        raise NotFoundError(f"Credential {reference[:200]!r} was not found")

    async def create(self, caller: Caller, request: CredentialRequest) -> Credential:
        if (request.scope == Scope.SANDBOX) != (request.sandbox_id is not None):
            raise InvalidError("The scope sandbox needs a sandbox_id, and no other scope takes one")
        if request.sandbox_id is not None:
            await self._lifecycle.get(caller.team_id, request.sandbox_id)
        team_id, now = None if request.scope == Scope.INSTALLATION else caller.team_id, datetime.now(UTC)
        place = (request.scope, team_id, request.sandbox_id, validation.credential_name(request.name))
        blank = Credential(f"sec_{secrets.token_hex(12)}", *place, 0, None, request.terms, request.metadata, now, now)

        async def create() -> Credential:
            async with self._turn():
                visible = await self._store.visible_to(caller.team_id)
                taken = [
                    other.name
                    for other in visible
                    if (other.scope, other.sandbox_id) == (blank.scope, blank.sandbox_id)
                ]
                if blank.name in taken:
                    raise ConflictError(f"The {blank.scope} has a credential named {blank.name} already")
                if len(taken) >= MAX_PER_OWNER:
                    raise InvalidError(f"A {blank.scope} may have {MAX_PER_OWNER} credentials. Delete one first.")
                made = await self._put(caller, blank, request.value, "create")
            await self._egress.enforce(made.team_id)
            return made

        return await self._tasks.finish(create())

    async def update(
        self, caller: Caller, reference: str, value: str | None, amend: Callable[[Credential], Credential]
    ) -> Credential:
        """A value makes a new version, and the old one is gone."""

        async def update() -> Credential:
            async with self._turn():
                amended = replace(amend(await self.get(caller.team_id, reference)), updated_at=datetime.now(UTC))
                changed = await self._put(caller, amended, value, "update" if value is None else "rotate")
            await self._egress.enforce(changed.team_id)
            return changed

        return await self._tasks.finish(update())

    async def revoke(self, caller: Caller, reference: str) -> None:
        async def revoke() -> None:
            async with self._turn():
                _require_owner(caller, credential := await self.get(caller.team_id, reference))
                await self._store.remove(credential.id, _record(credential, "revoke"))
            await self._egress.enforce(credential.team_id)

        await self._tasks.finish(revoke())

    async def rotate_key(self) -> int:
        """Seal every value under a new key, and forget the old. Returns how many there are."""

        def sealed_anew(credential: Credential) -> bytes | None:
            value = self._egress.unseal(credential)
            return credential.sealed if value is None else self._keyring.seal(value, credential.purpose)

        async def rotate() -> int:
            async with self._turn():
                # A crash between any two steps leaves a key for every value.
                await asyncio.to_thread(self._keyring.add_key)
                count = await self._store.reseal(sealed_anew, change_record(None, None, "credential", "rotate-key"))
                await asyncio.to_thread(self._keyring.drop_old_keys)
            # A grant that was being made just now may have missed its key.
            await self._egress.enforce(None)
            return count

        return await self._tasks.finish(rotate())

    async def purge(self) -> None:
        async with self._turn():
            for orphan in await self._store.orphans():
                await self._store.remove(orphan.id, _record(orphan, "expire"))

    async def _put(self, caller: Caller, credential: Credential, value: str | None, action: str) -> Credential:
        _require_owner(caller, credential)
        limits.check_metadata(credential.metadata)
        credential = replace(credential, terms=validation.checked_terms(credential.terms))
        if credential.scope == Scope.INSTALLATION and credential.terms.binding is None:
            raise InvalidError("The installation's credentials need hosts, or any team could send them anywhere")
        outer = list(Scope)[: list(Scope).index(credential.scope)]
        applying = await self._store.applying_to(caller.team_id, None, ())
        wider = [other for other in grants.chains(applying).get(credential.name, []) if other.scope in outer]
        grants.require_narrower(credential.terms, wider)
        if value is not None:
            validation.check_value(value, "The value")
            credential = replace(credential, version=credential.version + 1)
            credential = replace(credential, sealed=self._keyring.seal(value, credential.purpose))
        elif credential.sealed is None and not wider:
            raise InvalidError(f"It needs a value, since no wider scope has a credential named {credential.name}")
        await self._store.put(credential, _record(credential, action))
        return credential


def _require_owner(caller: Caller, credential: Credential) -> None:
    if credential.scope == Scope.INSTALLATION and not caller.is_admin:
        raise ForbiddenError("Only the installation's first key may change the installation's credentials")


def _record(credential: Credential, action: str) -> AuditRecord:
    hosts = " ".join(credential.terms.binding.hosts) if credential.terms.binding else ""
    facts: dict[str, str | int] = {"credential_id": credential.id, "credential": credential.name, "hosts": hosts}
    facts |= {"scope": credential.scope.value, "version": credential.version}
    return change_record(credential.team_id, credential.sandbox_id, "credential", action, **facts)
