"""Authenticates API keys, and manages teams, their quotas and their keys."""

import re
import secrets
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from hullbox.domain.access.rights import NO_LIMITS, KeyLimits, Role
from hullbox.domain.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError, UnauthenticatedError
from hullbox.domain.keys import API_KEY, hash_api_key, hint_of, new_api_key
from hullbox.domain.team import ApiKey, Quota, Team, Usage
from hullbox.engine.actions.notes import note_acting_team, note_key
from hullbox.engine.coordinator import Coordinator, Topic
from hullbox.store.teams import TeamStore

FIRST_TEAM = "default"
_FIRST_KEY_ID = "first"
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,31}")
_WHERE_FROM = "`hullbox env` on the server prints one, and `hullbox keys create` makes more."


@dataclass(frozen=True)
class Caller:
    """Says which team a request acts as, and whether its key is an admin's."""

    team_id: str
    is_admin: bool


class TeamService:
    """Authenticates keys, and manages teams and their keys.

    Each process caches keys and teams, and every change clears all those caches through the `Coordinator`.
    """

    def __init__(self, store: TeamStore, coordinator: Coordinator) -> None:
        self._store = store
        self._coordinator = coordinator
        for topic in (Topic.TEAMS_CHANGED, Topic.MISSED):
            coordinator.listen(topic, self._clear_caches)
        self._keys: dict[str, ApiKey] = {}
        self._teams: dict[str, Team] = {}
        self.all = store.teams
        self.keys = store.keys
        self.usage = store.usage

    async def _clear_all_caches(self) -> None:
        self._coordinator.notify(Topic.TEAMS_CHANGED)
        await self._coordinator.flush()

    def _clear_caches(self, _: str) -> None:
        """Replace the caches instead of emptying them, so that a lookup under way fills only the old ones."""
        self._keys = {}
        self._teams = {}

    async def accept_first_key(self, key_hash: str, hint: str) -> None:
        """Record the admin key that is kept in the data directory."""
        await self._store.set_first_key(FIRST_TEAM, _FIRST_KEY_ID, key_hash, hint)
        await self._clear_all_caches()

    async def identify(self, secret: str | None) -> ApiKey:
        """Return the key with this secret, or raise UnauthenticatedError with the reason."""
        if not secret:
            raise UnauthenticatedError(f"No API key was sent. {_WHERE_FROM}")
        key = await self._find_key(hash_api_key(secret)) if API_KEY.fullmatch(secret) else None
        if key is None:
            raise UnauthenticatedError(f"The API key is not valid here. {_WHERE_FROM}")
        note_key(key)
        if key.revoked_at:
            raise UnauthenticatedError("The API key has been revoked. Ask an admin for a new one.")
        if key.expires_at and key.expires_at <= datetime.now(UTC):
            raise UnauthenticatedError("The API key has expired. Ask an admin for a new one.")
        return key

    async def _find_key(self, key_hash: str) -> ApiKey | None:
        cache = self._keys
        key = cache.get(key_hash) or await self._store.key_with_hash(key_hash)
        if key:
            cache[key_hash] = key
        return key

    async def caller(self, key: ApiKey, as_team: str | None) -> Caller:
        """Return the key's own team, or the team that an admin asks to act as."""
        if not as_team or as_team in (key.team_id, key.team_name):
            return Caller(key.team_id, key.is_admin)
        if not key.is_admin:
            raise ForbiddenError("Only an admin key may act as another team")
        return Caller(note_acting_team(await self.get(as_team)).id, is_admin=True)

    async def check_room(self, team_id: str, wanted: Usage) -> None:
        """Refuse early what is over the quota, before a warm VM is spent on it. The store checks again as it writes."""
        if (await self._cached_team(team_id)).quota:
            await self._store.check_room(team_id, wanted)

    async def has_private_ports(self, team_id: str) -> bool:
        """Say whether the ports of the team's new sandboxes are private by default."""
        return (await self._cached_team(team_id)).private_ports

    async def _cached_team(self, team_id: str) -> Team:
        cache = self._teams
        if team_id not in cache:
            cache[team_id] = await self.get(team_id)
        return cache[team_id]

    async def get(self, reference: str) -> Team:
        """Find a team by its name or its id."""
        teams = await self._store.teams(reference.strip().lower()) if reference.isprintable() else []
        if not teams:
            raise NotFoundError(f"Team {reference[:100]!r} was not found")
        return teams[0]

    async def create(self, name: str, quota: Quota) -> Team:
        if not _NAME.fullmatch(name):
            raise InvalidError("A team's name has 1 to 32 small letters, digits, dashes and underscores")
        team = Team(str(uuid.uuid4()), name, quota, datetime.now(UTC))
        await self._store.add(team)
        return team

    async def amend_quota(self, team: Team, changes: dict[str, int | None]) -> Team:
        """Change the named limits, where None lifts one. A lower limit takes away nothing that the team has."""
        try:
            return replace(team, quota=await self._store.amend_quota(team.id, changes))
        finally:
            await self._clear_all_caches()

    async def set_private_ports(self, team: Team, is_private: bool) -> Team:
        """Set the default for the team's new sandboxes. Those that exist stay as they are."""
        try:
            await self._store.set_private_ports(team.id, is_private)
        finally:
            await self._clear_all_caches()
        return replace(team, private_ports=is_private)

    async def delete(self, team: Team) -> None:
        if team.name == FIRST_TEAM:
            raise ConflictError(f"The team {FIRST_TEAM} holds the installation's first key, and cannot be deleted")
        try:
            await self._store.remove(team.id)
        finally:
            await self._clear_all_caches()

    async def create_key(
        self,
        team: Team,
        name: str,
        expires_at: datetime | None,
        *,
        role: Role = Role.MEMBER,
        limits: KeyLimits = NO_LIMITS,
    ) -> tuple[ApiKey, str]:
        """Return the new key and its secret. Only the secret's hash is stored."""
        now = datetime.now(UTC)
        secret = new_api_key()
        if expires_at and expires_at <= now:
            raise InvalidError("The expiry is in the past")
        key_id = f"key_{secrets.token_hex(8)}"
        key = ApiKey(key_id, team.id, team.name, name, hint_of(secret), role, now, expires_at, limits=limits)
        _check_rights(key)
        await self._store.add_key(key, hash_api_key(secret))
        return key, secret

    async def get_key(self, key_id: str) -> ApiKey:
        key = await self._store.key(key_id) if key_id.isprintable() else None
        if key is None:
            problem = (
                "That is a key itself, and not its id"
                if API_KEY.fullmatch(key_id)
                else f"Key {key_id[:50]!r} was not found"
            )
            raise NotFoundError(f"{problem}. `hullbox keys list` shows the ids.")
        return key

    async def change_key(self, key_id: str, limit_changes: Mapping[str, Any] | None = None, **changes: Any) -> ApiKey:
        """Change a key's `name`, `role`, `expires_at` or `revoked_at`, and the named fields of its `KeyLimits`.

        The change is in force on every replica when this returns.
        """
        # Without the lock, two admins who revoke each other would each see the other one remain.
        async with self._coordinator.lock("admin keys"):
            key = await self.get_key(key_id)
            changes["limits"] = replace(key.limits, **(limit_changes or {}))
            changed = replace(key, **changes)
            if changed.expires_at or changed.revoked_at or not changed.is_admin:
                await self._require_another_admin(key_id)
            _check_rights(changed)
            try:
                await self._store.change_key(key_id, **changes)
            finally:
                await self._clear_all_caches()
        return await self.get_key(key_id)

    async def _require_another_admin(self, key_id: str) -> None:
        permanent_admin_ids = [
            key.id for key in await self.keys(None) if key.is_admin and not (key.revoked_at or key.expires_at)
        ]
        if permanent_admin_ids == [key_id]:
            raise ConflictError("That is the last admin key that does not expire. Create another first.")

    async def revoke_key(self, key_id: str) -> ApiKey:
        key = await self.get_key(key_id)
        return key if key.revoked_at else await self.change_key(key_id, revoked_at=datetime.now(UTC))


def _check_rights(key: ApiKey) -> None:
    if key.is_admin and key.limits != NO_LIMITS:
        raise InvalidError("An admin key cannot be limited to templates or to its own sandboxes")
    # The server's own commands use this key, and a replica of an earlier release would make it an admin's again.
    if key.id == _FIRST_KEY_ID and not key.is_admin:
        raise ConflictError("The installation's first key stays an admin key. Revoke it instead.")
