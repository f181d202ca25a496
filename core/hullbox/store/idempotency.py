"""Stores the requests that came with an idempotency key, and their replies."""

from dataclasses import asdict
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, delete, update
from sqlmodel import and_, col, select

from hullbox.domain.idempotency import MAX_KEYS_PER_TEAM, KeyedRequest, RequestKey, SavedReply
from hullbox.domain.team import Usage
from hullbox.store.database import Database
from hullbox.store.rules import quotas
from hullbox.store.tables import KeyedRequestRow


class KeyedRequestStore:
    """Records that a request has begun, and later its reply."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def begin(self, key: RequestKey, digest: str) -> KeyedRequest | None:
        """Record a request, unless an earlier one has its key. Return that earlier one."""
        created_at = col(KeyedRequestRow.created_at)
        of_team = col(KeyedRequestRow.team_id) == key.team_id
        async with self._database.writing() as session:
            if row := (await session.exec(select(KeyedRequestRow).where(_has_key(key)))).first():
                reply = None if row.status is None else SavedReply(row.status, row.body or b"")
                return KeyedRequest(row.digest, reply)
            # Asking for nothing locks the team, and checks that it still exists.
            await quotas.require_room(session, key.team_id, Usage())
            first_excess = select(created_at).where(of_team).order_by(created_at.desc()).offset(MAX_KEYS_PER_TEAM - 1)
            is_excess = created_at <= first_excess.limit(1).scalar_subquery()
            await session.exec(delete(KeyedRequestRow).where(of_team, is_excess))
            session.add(KeyedRequestRow(**asdict(key), digest=digest, created_at=datetime.now(UTC)))
        return None

    async def save_reply(self, key: RequestKey, reply: SavedReply) -> None:
        async with self._database.writing(locks_its_rows=True) as session:
            await session.exec(update(KeyedRequestRow).where(_has_key(key)).values(**asdict(reply)))

    async def remove(self, key: RequestKey) -> None:
        async with self._database.writing(locks_its_rows=True) as session:
            await session.exec(delete(KeyedRequestRow).where(_has_key(key)))

    async def remove_before(self, moment: datetime) -> None:
        async with self._database.writing() as session:
            await session.exec(delete(KeyedRequestRow).where(col(KeyedRequestRow.created_at) < moment))


def _has_key(key: RequestKey) -> ColumnElement[bool]:
    return and_(
        KeyedRequestRow.team_id == key.team_id,
        KeyedRequestRow.operation == key.operation,
        KeyedRequestRow.key == key.key,
    )
