"""Stores teams, their quotas and their API keys."""

import uuid
from collections.abc import Mapping
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, true
from sqlmodel import col, delete, or_, select

from hullbox.domain.access.rights import Role
from hullbox.domain.errors import ConflictError, InvalidError, NotFoundError
from hullbox.domain.team import ApiKey, Quota, Team, Usage
from hullbox.domain.timeline.entries import TimelineLevel
from hullbox.store.database import Database
from hullbox.store.mapping.teams import key_from_row, key_to_row, stored_hashes, team_from_row
from hullbox.store.queries import count_rows
from hullbox.store.rules import quotas
from hullbox.store.tables import ApiKeyRow, AuditRow, CredentialRow, SandboxRow, TeamRow, TimelineEntryRow, TimelineRow
from hullbox.store.timeline import appending

MAX_TEAMS = 10_000
MAX_KEYS_PER_TEAM = 1000


class TeamStore:
    """Reads and writes teams and API keys, and reports what a team uses of its quota."""

    def __init__(self, database: Database) -> None:
        self._database = database

    # Teams

    async def add(self, team: Team) -> None:
        async with self._database.writing() as session:
            same_name = await session.exec(select(TeamRow.id).where(TeamRow.name == team.name))
            if same_name.first():
                raise ConflictError(f"A team named {team.name} exists already")
            if await count_rows(session, select(TeamRow.id)) >= MAX_TEAMS:
                raise InvalidError(f"There may be {MAX_TEAMS} teams")
            session.add(TeamRow(**asdict(team)))

    async def teams(self, reference: str | None = None) -> list[Team]:
        """List all teams in the order of their names, or only the one whose id or name is `reference`."""
        condition = true() if reference is None else or_(TeamRow.id == reference, TeamRow.name == reference)
        async with self._database.reading() as session:
            rows = await session.exec(select(TeamRow).where(condition).order_by(col(TeamRow.name)))
            return [team_from_row(row) for row in rows]

    async def name_of(self, team_id: str) -> str:
        async with self._database.reading() as session:
            team = await session.get_one(TeamRow, team_id)
            return team.name

    async def remove(self, team_id: str) -> None:
        """Delete a team with its keys, credentials and logs. It must have no sandboxes, templates or volumes left."""
        async with self._database.writing() as session:
            # The lock keeps a create from adding a sandbox after the count.
            await session.get(TeamRow, team_id, with_for_update=True)
            used = await quotas.usage(session, team_id)
            counts = {"sandboxes": used.sandboxes, "templates": used.templates, "volumes": used.volumes}
            remaining = [f"{count} {name}" for name, count in counts.items() if count]
            if remaining:
                raise ConflictError(f"The team still has {', '.join(remaining)}. Delete them first.")
            if used.running_sandboxes:
                raise ConflictError("A build of the team's is still ending. Try again shortly.")
            for table in (SandboxRow, ApiKeyRow, CredentialRow, AuditRow, TimelineRow, TimelineEntryRow):
                await session.exec(delete(table).where(col(table.team_id) == team_id))
            await session.exec(delete(TeamRow).where(col(TeamRow.id) == team_id))

    async def amend_timeline(self, team_id: str, changes: Mapping[str, Any]) -> Team:
        """Change the named fields of the team's `TeamTimeline`. Turning it off marks a gap in each timeline."""
        async with self._database.writing() as session:
            row = await session.get(TeamRow, team_id, with_for_update=True)
            if row is None:
                raise NotFoundError("The team has just been deleted")
            if changes.get("level") == TimelineLevel.OFF != team_from_row(row).timeline.level:
                connection = await session.connection()
                await connection.run_sync(appending.mark_team_turned_off, team_id, datetime.now(UTC))
            row.timeline = {**(row.timeline or {}), **changes}
            return team_from_row(row)

    async def set_private_ports(self, team_id: str, is_private: bool) -> None:
        async with self._database.writing() as session:
            row = await session.get(TeamRow, team_id, with_for_update=True)
            if row is None:
                raise NotFoundError("The team has just been deleted")
            row.private_ports = is_private

    # Quotas

    async def amend_quota(self, team_id: str, changes: dict[str, int | None]) -> Quota:
        """Set the named limits, remove those that are None, and return the whole quota."""
        async with self._database.writing() as session:
            row = await session.get(TeamRow, team_id, with_for_update=True)
            if row is None:
                raise NotFoundError("The team has just been deleted")
            limits = (row.quota or {}) | changes
            row.quota = {name: limit for name, limit in limits.items() if limit is not None}
            return row.quota

    async def usage(self, team_id: str) -> Usage:
        async with self._database.reading() as session:
            return await quotas.usage(session, team_id)

    async def check_room(self, team_id: str, wanted: Usage) -> None:
        """Raise QuotaError if the team has no room now. This reserves nothing, so the later write checks again."""
        async with self._database.reading() as session:
            await quotas.require_room(session, team_id, wanted)

    # API keys

    async def set_first_key(self, team_name: str, key_id: str, key_hash: str, hint: str) -> None:
        """Store the installation's first admin key, and add its team if that is missing.

        A different key with the same id is replaced. If this key is stored already, it stays as it is, even if revoked.
        """
        now = datetime.now(UTC)
        async with self._database.writing() as session:
            stored_key = await session.get(ApiKeyRow, key_id)
            if stored_key and stored_key.key_hash == key_hash:
                stored_key.hint = hint
                return
            team = (await session.exec(select(TeamRow).where(TeamRow.name == team_name))).first()
            if team is None:
                team = TeamRow(id=str(uuid.uuid4()), name=team_name, created_at=now)
                session.add(team)
                await session.flush()
            await session.exec(delete(ApiKeyRow).where(col(ApiKeyRow.key_hash).in_(stored_hashes(key_hash))))
            key = ApiKey(
                id=key_id, team_id=team.id, team_name=team_name, name=key_id, hint=hint, role=Role.ADMIN, created_at=now
            )
            await session.merge(key_to_row(key, key_hash))

    async def add_key(self, key: ApiKey, key_hash: str) -> None:
        """Add a key. If the team has as many as it may, its revoked and expired keys are deleted to make room."""
        of_team = col(ApiKeyRow.team_id) == key.team_id
        is_unusable = or_(col(ApiKeyRow.revoked_at).is_not(None), col(ApiKeyRow.expires_at) < key.created_at)
        # Only the first key's id lacks this prefix. Its row must stay, or the next start would make it valid again.
        is_not_first_key = col(ApiKeyRow.id).startswith("key_")
        async with self._database.writing() as session:
            # Asking for nothing locks the team, and checks that it still exists.
            await quotas.require_room(session, key.team_id, Usage())
            if await count_rows(session, select(ApiKeyRow.id).where(of_team)) >= MAX_KEYS_PER_TEAM:
                result = await session.exec(delete(ApiKeyRow).where(of_team, is_unusable, is_not_first_key))
                if not result.rowcount:
                    raise InvalidError(f"A team may have {MAX_KEYS_PER_TEAM} keys. Revoke one first.")
            session.add(key_to_row(key, key_hash))

    async def key_with_hash(self, key_hash: str) -> ApiKey | None:
        """Return the key with this hash, even if it has expired or been revoked."""
        keys = await self._fetch_keys(col(ApiKeyRow.key_hash).in_(stored_hashes(key_hash)))
        return keys[0] if keys else None

    async def key(self, key_id: str) -> ApiKey | None:
        keys = await self._fetch_keys(col(ApiKeyRow.id) == key_id)
        return keys[0] if keys else None

    async def keys(self, team_id: str | None) -> list[ApiKey]:
        """List the keys of one team, or of all teams, oldest first."""
        return await self._fetch_keys(col(ApiKeyRow.team_id) == team_id if team_id else true())

    async def change_key(self, key_id: str, **values: Any) -> None:
        """Set the named fields of a key, if the key exists."""
        async with self._database.writing() as session:
            if row := await session.get(ApiKeyRow, key_id, with_for_update=True):
                changed = replace(key_from_row(row, team_name=""), **values)
                await session.merge(key_to_row(changed, row.key_hash))

    async def _fetch_keys(self, condition: ColumnElement[bool]) -> list[ApiKey]:
        statement = select(ApiKeyRow, TeamRow.name).join(TeamRow).where(condition).order_by(col(ApiKeyRow.created_at))
        async with self._database.reading() as session:
            return [key_from_row(row, team_name) for row, team_name in await session.exec(statement)]
