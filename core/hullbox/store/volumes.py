"""Stores the records of volumes. Their files are kept by `hullbox.volumes`."""

from dataclasses import asdict

from sqlalchemy import delete
from sqlmodel import col, select

from hullbox.domain.errors import InvalidError
from hullbox.domain.team import Usage
from hullbox.domain.volume import Volume
from hullbox.store.database import Database
from hullbox.store.mapping.teams import volume_from_row
from hullbox.store.metering import meters
from hullbox.store.queries import count_rows
from hullbox.store.rules import quotas
from hullbox.store.tables import VolumeRow

MAX_VOLUMES_PER_TEAM = 100_000


class VolumeStore:
    """Reads and writes the records of volumes."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, volume: Volume) -> None:
        """Add a volume, if its name is free in its team and the team's quota has room."""
        team_volumes = select(VolumeRow.id).where(VolumeRow.team_id == volume.team_id)
        async with self._database.writing() as session:
            same_name = await session.exec(team_volumes.where(VolumeRow.name == volume.name))
            if same_name.first():
                raise InvalidError(f"A volume named {volume.name!r} exists already")
            if await count_rows(session, team_volumes) >= MAX_VOLUMES_PER_TEAM:
                raise InvalidError(f"A team may have {MAX_VOLUMES_PER_TEAM} volumes. Delete one first.")
            await quotas.require_room(session, volume.team_id, Usage(volumes=1))
            session.add(VolumeRow(**asdict(volume)))

    async def get(self, volume_id: str) -> Volume | None:
        """Return a volume, whichever team owns it."""
        async with self._database.reading() as session:
            row = await session.get(VolumeRow, volume_id)
        return volume_from_row(row) if row else None

    async def find(self, team_id: str, names: list[str] | None = None) -> list[Volume]:
        """List the team's volumes, oldest first. `names` narrows the list, unless it is empty."""
        statement = select(VolumeRow).where(VolumeRow.team_id == team_id).order_by(col(VolumeRow.created_at))
        if names:
            statement = statement.where(col(VolumeRow.name).in_(names))
        async with self._database.reading() as session:
            return [volume_from_row(row) for row in await session.exec(statement)]

    async def remove(self, volume_id: str) -> None:
        async with self._database.writing() as session:
            await session.exec(delete(VolumeRow).where(col(VolumeRow.id) == volume_id))
            await (await session.connection()).run_sync(meters.stop, volume_id)
