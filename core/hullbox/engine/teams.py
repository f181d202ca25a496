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
        self._teams: dict[str, str] = {}
        """By the hash of each valid key that has been used. Whatever changes a key must clear it."""

    async def accept_first_key(self, key_hash: str) -> None:
        await self._store.set_key(FIRST_TEAM, _FIRST_KEY_ID, key_hash)
        self._teams.clear()

    async def authenticate(self, key: str | None) -> str:
        """Returns the id of the key's team."""
        if not key:
            raise UnauthenticatedError("No API key was sent. `hullbox env` on the server prints one.")
        if not API_KEY.fullmatch(key):
            team_id = None
        elif (team_id := self._teams.get(digest := hash_api_key(key))) is None and (
            team_id := await self._store.team_of_key(digest)
        ):
            self._teams[digest] = team_id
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
