"""Volumes' records."""

from dataclasses import asdict

from sqlalchemy import delete, func
from sqlmodel import col, select

from hullbox.domain.errors import InvalidError
from hullbox.domain.team import Usage
from hullbox.domain.volume import Volume
from hullbox.store.database import Database
from hullbox.store.rules import quotas
from hullbox.store.tables import VolumeRow

MAX_PER_TEAM = 100_000


class VolumeStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, volume: Volume) -> None:
        own = col(VolumeRow.team_id) == volume.team_id
        async with self._database.writing() as session:
            if (await session.exec(select(VolumeRow.id).where(own, VolumeRow.name == volume.name))).first():
                raise InvalidError(f"A volume named {volume.name!r} exists already")
            if (await session.exec(select(func.count()).where(own))).one() >= MAX_PER_TEAM:
                raise InvalidError(f"A team may have {MAX_PER_TEAM} volumes. Delete one first.")
            await quotas.admit_in(session, volume.team_id, Usage(volumes=1))
            session.add(VolumeRow(**asdict(volume)))

    async def get(self, volume_id: str) -> Volume | None:
        async with self._database.reading() as session:
            row = await session.get(VolumeRow, volume_id)
        return Volume(**row.model_dump()) if row else None

    async def find(self, team_id: str, names: list[str] | None = None) -> list[Volume]:
        """Oldest first."""
        statement = select(VolumeRow).where(VolumeRow.team_id == team_id).order_by(col(VolumeRow.created_at))
        async with self._database.reading() as session:
            rows = await session.exec(statement.where(col(VolumeRow.name).in_(names)) if names else statement)
            return [Volume(**row.model_dump()) for row in rows]

    async def remove(self, volume_id: str) -> None:
        async with self._database.writing() as session:
            await session.exec(delete(VolumeRow).where(col(VolumeRow.id) == volume_id))
