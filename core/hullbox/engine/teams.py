"""Who is calling, and the managing of teams and keys."""

import re
import secrets
import uuid
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from hullbox.domain.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError, UnauthenticatedError
from hullbox.domain.keys import API_KEY, hash_api_key, hint_of, new_api_key
from hullbox.domain.team import ApiKey, Quota, Team, Usage
from hullbox.engine.coordinator import Coordinator, Topic
from hullbox.store.teams import TeamStore

FIRST_TEAM = "default"
_FIRST_KEY_ID = "first"
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,31}")
_WHERE_FROM = "`hullbox env` on the server prints one, and `hullbox keys create` makes more."


@dataclass(frozen=True)
class Caller:
    team_id: str
    is_admin: bool


class TeamService:
    def __init__(self, store: TeamStore, peers: Coordinator) -> None:
        self._store = store
        self._peers = peers
        for topic in (Topic.TEAMS, Topic.MISSED):
            peers.listen(topic, self._forget)
        self._keys: dict[str, ApiKey] = {}
        self._quotas: dict[str, Quota] = {}
        self.all = store.teams
        self.keys = store.keys
        self.usage = store.usage

    async def _changed(self) -> None:
        self._peers.announce(Topic.TEAMS)
        await self._peers.flush()

    def _forget(self, _: str) -> None:
        """They are replaced and not cleared, so that a lookup under way fills the old ones."""
        self._keys, self._quotas = {}, {}

    async def accept_first_key(self, key_hash: str, hint: str) -> None:
        await self._store.set_first_key(FIRST_TEAM, _FIRST_KEY_ID, key_hash, hint)
        await self._changed()

    async def identify(self, secret: str | None) -> ApiKey:
        if not secret:
            raise UnauthenticatedError(f"No API key was sent. {_WHERE_FROM}")
        known, digest = self._keys, hash_api_key(secret) if API_KEY.fullmatch(secret) else ""
        if (key := known.get(digest) or (await self._store.key_with_hash(digest) if digest else None)) is None:
            raise UnauthenticatedError(f"The API key is not valid here. {_WHERE_FROM}")
        known[digest] = key
        if key.revoked_at:
            raise UnauthenticatedError("The API key has been revoked. Ask an admin for a new one.")
        if key.expires_at and key.expires_at <= datetime.now(UTC):
            raise UnauthenticatedError("The API key has expired. Ask an admin for a new one.")
        return key

    async def caller(self, key: ApiKey, as_team: str | None) -> Caller:
        """An admin may act as any team."""
        if not as_team or as_team in (key.team_id, key.team_name):
            return Caller(key.team_id, key.is_admin)
        if not key.is_admin:
            raise ForbiddenError("Only an admin key may act as another team")
        return Caller((await self.get(as_team)).id, is_admin=True)

    async def check_room(self, team_id: str, wanted: Usage) -> None:
        """Only to refuse early, before a spare VM is spent. The store has the last word."""
        if team_id not in (known := self._quotas):
            known[team_id] = (await self.get(team_id)).quota
        if known[team_id]:
            await self._store.check_room(team_id, wanted)

    async def get(self, reference: str) -> Team:
        """By its name or its id."""
        for team in await self._store.teams(reference.strip().lower()) if reference.isprintable() else ():
            return team
        raise NotFoundError(f"Team {reference[:100]!r} was not found")

    async def create(self, name: str, quota: Quota) -> Team:
        if not _NAME.fullmatch(name):
            raise InvalidError("A team's name has 1 to 32 small letters, digits, dashes and underscores")
        await self._store.add(team := Team(str(uuid.uuid4()), name, quota, datetime.now(UTC)))
        return team

    async def amend_quota(self, team: Team, changes: dict[str, int | None]) -> Team:
        """A lower quota takes nothing away. None lifts a limit."""
        try:
            return replace(team, quota=await self._store.amend_quota(team.id, changes))
        finally:
            await self._changed()

    async def delete(self, team: Team) -> None:
        if team.name == FIRST_TEAM:
            raise ConflictError(f"The team {FIRST_TEAM} holds the installation's first key, and cannot be deleted")
        try:
            await self._store.remove(team.id)
        finally:
            await self._changed()

    async def create_key(
        self, team: Team, name: str, expires_at: datetime | None, *, is_admin: bool
    ) -> tuple[ApiKey, str]:
        """Returns its secret too, which is not kept."""
        now, secret = datetime.now(UTC), new_api_key()
        if expires_at and expires_at <= now:
            raise InvalidError("The expiry is in the past")
        key = ApiKey(
            f"key_{secrets.token_hex(8)}", team.id, team.name, name, hint_of(secret), is_admin, now, expires_at
        )
        await self._store.add_key(key, hash_api_key(secret))
        return key, secret

    async def get_key(self, key_id: str) -> ApiKey:
        if not key_id.isprintable() or (key := await self._store.key(key_id)) is None:
            shown = (
                "That is a key itself, and not its id"
                if API_KEY.fullmatch(key_id)
                else f"Key {key_id[:50]!r} was not found"
            )
            raise NotFoundError(f"{shown}. `hullbox keys list` shows the ids.")
        return key

    async def change_key(self, key_id: str, **changes: datetime | str | None) -> ApiKey:
        """Takes `name`, `expires_at` and `revoked_at`. It is in force when this returns."""
        if changes.get("expires_at") or changes.get("revoked_at"):
            lasting = [
                key.id for key in await self.keys(None) if key.is_admin and not (key.revoked_at or key.expires_at)
            ]
            if lasting == [key_id]:
                raise ConflictError("That is the last admin key that does not expire. Create another first.")
        try:
            await self._store.change_key(key_id, **changes)
        finally:
            await self._changed()
        return await self.get_key(key_id)

    async def revoke_key(self, key_id: str) -> ApiKey:
        key = await self.get_key(key_id)
        return key if key.revoked_at else await self.change_key(key_id, revoked_at=datetime.now(UTC))
