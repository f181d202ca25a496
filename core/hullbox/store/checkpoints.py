"""Stores the records of checkpoints.

Whoever changes a sandbox's checkpoints holds that sandbox's lock. The functions that take a connection are for
`SandboxStore.save`, which changes the sandbox's own row in the same transaction.
"""

from dataclasses import asdict

from sqlalchemy import Connection, delete, func, insert, update
from sqlmodel import col, or_, select

from hullbox.domain.sandboxes.checkpoint import Checkpoint
from hullbox.store.database import Database
from hullbox.store.mapping.sandboxes import checkpoint_from_row
from hullbox.store.rules import quotas
from hullbox.store.tables import CheckpointRow


class CheckpointStore:
    """Reads a sandbox's checkpoints, and renames them."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def of_sandbox(self, sandbox_id: str) -> list[Checkpoint]:
        """List the sandbox's checkpoints, oldest first."""
        statement = select(CheckpointRow).where(CheckpointRow.sandbox_id == sandbox_id)
        async with self._database.reading() as session:
            return list(map(checkpoint_from_row, await session.exec(statement.order_by(col(CheckpointRow.number)))))

    async def get(self, sandbox_id: str, id_or_name: str) -> Checkpoint | None:
        is_meant = or_(CheckpointRow.id == id_or_name, CheckpointRow.name == id_or_name)
        async with self._database.reading() as session:
            rows = await session.exec(select(CheckpointRow).where(CheckpointRow.sandbox_id == sandbox_id, is_meant))
            row = rows.first()
        return checkpoint_from_row(row) if row else None

    async def rename(self, checkpoint_id: str, name: str | None) -> None:
        async with self._database.writing(locks_its_rows=True) as session:
            await session.exec(update(CheckpointRow).where(col(CheckpointRow.id) == checkpoint_id).values(name=name))


def add(connection: Connection, team_id: str, checkpoint: Checkpoint, replaced_ids: list[str]) -> None:
    """Insert a checkpoint and delete those that it replaces. One that replaces none must fit the team's quota."""
    if not replaced_ids:
        quotas.require_room_for_checkpoint(connection, team_id)
    numbers = select(func.max(CheckpointRow.number)).where(CheckpointRow.sandbox_id == checkpoint.sandbox_id)
    last_number = connection.scalar(numbers) or 0
    connection.execute(insert(CheckpointRow), {"number": last_number + 1, **asdict(checkpoint)})
    for checkpoint_id in replaced_ids:
        remove(connection, checkpoint_id)


def remove(connection: Connection, checkpoint_id: str) -> None:
    """Delete a checkpoint, whose children become its parent's. The caller then collects its snapshot."""
    deletion = delete(CheckpointRow).where(col(CheckpointRow.id) == checkpoint_id)
    row = connection.execute(deletion.returning(col(CheckpointRow.sandbox_id), col(CheckpointRow.parent_id))).one()
    is_child = (col(CheckpointRow.sandbox_id) == row.sandbox_id) & (col(CheckpointRow.parent_id) == checkpoint_id)
    connection.execute(update(CheckpointRow).where(is_child).values(parent_id=row.parent_id))
