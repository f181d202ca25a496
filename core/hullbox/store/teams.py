"""Teams and their keys."""

import uuid
from datetime import UTC, datetime

from sqlmodel import col, delete, select

from hullbox.store.database import Database
from hullbox.store.tables import ApiKeyRow, TeamRow


class TeamStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def set_key(self, team_name: str, key_id: str, key_hash: str) -> None:
        """Add the key, and its team if that is missing. It replaces any other key with the same id."""
        now = datetime.now(UTC)
        async with self._database.writing() as session:
            if (known := await session.get(ApiKeyRow, key_id)) and known.key_hash == key_hash:
                return
            team = (await session.exec(select(TeamRow).where(TeamRow.name == team_name))).first()
            if team is None:
                session.add(team := TeamRow(id=str(uuid.uuid4()), name=team_name, created_at=now))
                await session.flush()
            await session.exec(delete(ApiKeyRow).where(col(ApiKeyRow.key_hash) == key_hash))
            await session.merge(ApiKeyRow(id=key_id, team_id=team.id, key_hash=key_hash, created_at=now))

    async def team_of_key(self, key_hash: str) -> str | None:
        async with self._database.reading() as session:
            return (await session.exec(select(ApiKeyRow.team_id).where(ApiKeyRow.key_hash == key_hash))).first()

    async def id_of_key(self, key_hash: str) -> str | None:
        async with self._database.reading() as session:
            return (await session.exec(select(ApiKeyRow.id).where(ApiKeyRow.key_hash == key_hash))).first()

    async def name_of(self, team_id: str) -> str:
        async with self._database.reading() as session:
            return (await session.get_one(TeamRow, team_id)).name
