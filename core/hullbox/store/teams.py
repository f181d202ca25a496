"""Teams and their keys."""

import uuid
from dataclasses import asdict
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, func, true
from sqlmodel import col, delete, or_, select

from hullbox.domain.errors import ConflictError, InvalidError, NotFoundError
from hullbox.domain.team import ApiKey, Quota, Team, Usage
from hullbox.store.database import Database
from hullbox.store.rules import quotas
from hullbox.store.tables import ApiKeyRow, AuditRow, CredentialRow, SandboxRow, TeamRow

MAX_TEAMS, MAX_KEYS_OF_TEAM = 10_000, 1000


class TeamStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def set_first_key(self, team_name: str, key_id: str, key_hash: str, hint: str) -> None:
        """Add the admin key, and its team if that is missing. It replaces any other key with the same id."""
        now = datetime.now(UTC)
        async with self._database.writing() as session:
            if (known := await session.get(ApiKeyRow, key_id)) and known.key_hash == key_hash:
                known.hint = hint
                return
            team = (await session.exec(select(TeamRow).where(TeamRow.name == team_name))).first()
            if team is None:
                session.add(team := TeamRow(id=str(uuid.uuid4()), name=team_name, created_at=now))
                await session.flush()
            await session.exec(delete(ApiKeyRow).where(col(ApiKeyRow.key_hash) == key_hash))
            await session.merge(_key_row(ApiKey(key_id, team.id, team_name, key_id, hint, True, now), key_hash))

    async def add(self, team: Team) -> None:
        async with self._database.writing() as session:
            if (await session.exec(select(TeamRow.id).where(TeamRow.name == team.name))).first():
                raise ConflictError(f"A team named {team.name} exists already")
            if (await session.exec(select(func.count()).select_from(TeamRow))).one() >= MAX_TEAMS:
                raise InvalidError(f"There may be {MAX_TEAMS} teams")
            session.add(TeamRow(**asdict(team)))

    async def teams(self, reference: str | None = None) -> list[Team]:
        """All, or the one with that id or name."""
        named = true() if reference is None else or_(TeamRow.id == reference, TeamRow.name == reference)
        async with self._database.reading() as session:
            rows = await session.exec(select(TeamRow).where(named).order_by(col(TeamRow.name)))
            return [Team(row.id, row.name, row.quota or {}, row.created_at) for row in rows]

    async def name_of(self, team_id: str) -> str:
        async with self._database.reading() as session:
            return (await session.get_one(TeamRow, team_id)).name

    async def amend_quota(self, team_id: str, changes: dict[str, int | None]) -> Quota:
        async with self._database.writing() as session:
            if (row := await session.get(TeamRow, team_id, with_for_update=True)) is None:
                raise NotFoundError("The team has just been deleted")
            row.quota = {name: limit for name, limit in ((row.quota or {}) | changes).items() if limit is not None}
            return row.quota

    async def usage(self, team_id: str) -> Usage:
        async with self._database.reading() as session:
            return await (await session.connection()).run_sync(quotas.usage, team_id)

    async def check_room(self, team_id: str, wanted: Usage) -> None:
        async with self._database.reading() as session:
            await quotas.admit_in(session, team_id, wanted)

    async def remove(self, team_id: str) -> None:
        """With its keys, credentials and logs."""
        async with self._database.writing() as session:
            await session.get(TeamRow, team_id, with_for_update=True)
            used = await (await session.connection()).run_sync(quotas.usage, team_id)
            if left := [
                f"{count} {name}" for name in ("sandboxes", "templates", "volumes") if (count := getattr(used, name))
            ]:
                raise ConflictError(f"The team still has {', '.join(left)}. Delete them first.")
            if used.running_sandboxes:
                raise ConflictError("A build of the team's is still ending. Try again shortly.")
            for table in (SandboxRow, ApiKeyRow, CredentialRow, AuditRow):
                await session.exec(delete(table).where(col(table.team_id) == team_id))
            await session.exec(delete(TeamRow).where(col(TeamRow.id) == team_id))

    async def add_key(self, key: ApiKey, key_hash: str) -> None:
        """When the team's list is full, keys that no longer work make room."""
        own = col(ApiKeyRow.team_id) == key.team_id
        dead = or_(col(ApiKeyRow.revoked_at).is_not(None), col(ApiKeyRow.expires_at) < key.created_at)
        async with self._database.writing() as session:
            await quotas.admit_in(session, key.team_id, Usage())
            if (await session.exec(select(func.count()).where(own))).one() >= MAX_KEYS_OF_TEAM:
                # The first key's record is what keeps it revoked.
                spent = delete(ApiKeyRow).where(own, dead, col(ApiKeyRow.id).startswith("key_"))
                if not (await session.exec(spent)).rowcount:
                    raise InvalidError(f"A team may have {MAX_KEYS_OF_TEAM} keys. Revoke one first.")
            session.add(_key_row(key, key_hash))

    async def key_with_hash(self, key_hash: str) -> ApiKey | None:
        return next(iter(await self._keys(col(ApiKeyRow.key_hash) == key_hash)), None)

    async def key(self, key_id: str) -> ApiKey | None:
        return next(iter(await self._keys(col(ApiKeyRow.id) == key_id)), None)

    async def keys(self, team_id: str | None) -> list[ApiKey]:
        return await self._keys(col(ApiKeyRow.team_id) == team_id if team_id else true())

    async def change_key(self, key_id: str, **values: datetime | str | None) -> None:
        async with self._database.writing() as session:
            if row := await session.get(ApiKeyRow, key_id):
                row.sqlmodel_update(values)

    async def _keys(self, condition: ColumnElement[bool]) -> list[ApiKey]:
        statement = select(ApiKeyRow, TeamRow.name).join(TeamRow).where(condition).order_by(col(ApiKeyRow.created_at))
        async with self._database.reading() as session:
            return [
                ApiKey(team_name=team, **row.model_dump(exclude={"key_hash"}))
                for row, team in await session.exec(statement)
            ]


def _key_row(key: ApiKey, key_hash: str) -> ApiKeyRow:
    return ApiKeyRow(key_hash=key_hash, **{name: value for name, value in asdict(key).items() if name != "team_name"})
