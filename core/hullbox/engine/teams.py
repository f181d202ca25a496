"""Who is calling."""

from dataclasses import dataclass

from hullbox.domain.errors import ForbiddenError, UnauthenticatedError
from hullbox.domain.keys import API_KEY, hash_api_key
from hullbox.store.teams import TeamStore

FIRST_TEAM = "default"
_FIRST_KEY_ID = "first"


@dataclass(frozen=True)
class Caller:
    team_id: str
    is_admin: bool


class Teams:
    def __init__(self, store: TeamStore) -> None:
        self._store = store

    async def accept_first_key(self, key_hash: str) -> None:
        await self._store.set_key(FIRST_TEAM, _FIRST_KEY_ID, key_hash)

    async def authenticate(self, key: str | None) -> str:
        """Returns the id of the key's team."""
        if not key:
            raise UnauthenticatedError("No API key was sent. `hullbox env` on the server prints one.")
        team_id = await self._store.team_of_key(hash_api_key(key)) if API_KEY.fullmatch(key) else None
        if team_id is None:
            raise UnauthenticatedError("The API key is not valid here. `hullbox env` on the server prints one.")
        return team_id

    async def caller(self, key: str | None) -> Caller:
        return Caller(
            await self.authenticate(key), await self._store.id_of_key(hash_api_key(key or "")) == _FIRST_KEY_ID
        )

    async def require_admin(self, key: str | None) -> None:
        if not (await self.caller(key)).is_admin:
            raise ForbiddenError(
                "Only the installation's first key may do this. `hullbox env` on the server prints it."
            )
