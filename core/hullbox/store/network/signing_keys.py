"""Stores the keys that sign identity tokens. Their private keys arrive encrypted."""

from collections.abc import Sequence

from sqlalchemy import delete
from sqlmodel import col, select

from hullbox.domain.network.egress import AuditRecord
from hullbox.domain.network.identity import KeyState, SigningKey
from hullbox.store.database import Database
from hullbox.store.mapping.audit import audit_record_to_row
from hullbox.store.tables import SigningKeyRow


class SigningKeyStore:
    """Reads and writes all the signing keys at once, so that no reader sees half of a rotation."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def all(self) -> list[SigningKey]:
        """List the keys, in the order in which they entered their states."""
        statement = select(SigningKeyRow).order_by(col(SigningKeyRow.since), col(SigningKeyRow.id))
        async with self._database.reading() as session:
            return [
                SigningKey(row.id, KeyState(row.state), row.since, row.public_jwk, row.encrypted_private_key)
                for row in await session.exec(statement)
            ]

    async def replace_all(self, keys: Sequence[SigningKey], record: AuditRecord | None) -> None:
        async with self._database.writing() as session:
            await session.exec(delete(SigningKeyRow))
            session.add_all(SigningKeyRow(**vars(key)) for key in keys)
            if record:
                session.add(audit_record_to_row(record))
