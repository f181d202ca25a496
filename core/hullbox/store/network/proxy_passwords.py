"""Stores the passwords of sandboxes' egress proxies. They arrive encrypted.

A network policy holds only its password's id. A fork shares that id with its source, and a new encryption key changes
no sandbox's record.
"""

from collections.abc import Callable
from datetime import UTC, datetime

from sqlalchemy import delete
from sqlmodel import col, select

from hullbox.store.database import Database
from hullbox.store.mapping.network import extended_network_from_json
from hullbox.store.tables import ProxyPasswordRow, SandboxRow

_DELETE_AT_ONCE = 1000


class ProxyPasswordStore:
    """Reads and writes encrypted passwords by their ids."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, password_id: str, team_id: str, encrypted: bytes) -> None:
        row = ProxyPasswordRow(id=password_id, team_id=team_id, encrypted=encrypted, created_at=datetime.now(UTC))
        async with self._database.writing() as session:
            session.add(row)

    async def get(self, password_id: str) -> bytes | None:
        async with self._database.reading() as session:
            row = await session.get(ProxyPasswordRow, password_id)
        return row.encrypted if row else None

    async def reencrypt(self, encrypt_again: Callable[[str, bytes], bytes]) -> None:
        """Replace every encrypted password with what the function returns for its id and its present value."""
        async with self._database.writing() as session:
            for row in (await session.exec(select(ProxyPasswordRow))).all():
                row.encrypted = encrypt_again(row.id, row.encrypted)

    async def remove_unused(self, created_before: datetime) -> None:
        """Delete the passwords from before that time that no sandbox's policy refers to."""
        old_ids = select(ProxyPasswordRow.id).where(ProxyPasswordRow.created_at < created_before)
        policies = select(SandboxRow.extended_network).where(
            col(SandboxRow.ended_at).is_(None), col(SandboxRow.extended_network).is_not(None)
        )
        async with self._database.reading() as session:
            candidates = set(await session.exec(old_ids))
            if not candidates:
                return
            proxies = [extended_network_from_json(stored).proxy for stored in await session.exec(policies) if stored]
        unused = list(candidates - {proxy.password_id for proxy in proxies if proxy})
        for start in range(0, len(unused), _DELETE_AT_ONCE):
            batch = unused[start : start + _DELETE_AT_ONCE]
            async with self._database.writing() as session:
                await session.exec(delete(ProxyPasswordRow).where(col(ProxyPasswordRow.id).in_(batch)))
