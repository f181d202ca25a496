"""Stores the records of backups, and the pins with which a running one keeps snapshots from being deleted."""

from collections.abc import Collection
from dataclasses import asdict
from datetime import UTC, datetime, timedelta

from sqlalchemy import delete, func, update
from sqlmodel import col, select
from sqlmodel.ext.asyncio.session import AsyncSession

from hullbox.domain.backup import Backup, BackupStatus
from hullbox.domain.errors import ConflictError
from hullbox.store.database import Database
from hullbox.store.queries import paginate
from hullbox.store.tables import BackupPinRow, BackupRow

LEASE = timedelta(seconds=120)
EVERY_SNAPSHOT = "*"
_KEPT_RECORDS = 1000
_ABANDONED = "The command ended without a result."
_IS_RUNNING = col(BackupRow.status) == BackupStatus.RUNNING


class BackupStore:
    """Reads and writes the records of backups.

    At most one backup is running. Its command holds a lease, and its pins go when it finishes or the lease ends.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    async def begin(self, backup: Backup, *, is_alone: bool = False) -> None:
        """Record a running backup, and pin every snapshot. `is_alone` says that no earlier command is still alive."""
        now = datetime.now(UTC)
        async with self._database.writing() as session:
            for other in list(await session.exec(select(BackupRow).where(_IS_RUNNING))):
                if not is_alone and other.expires_at > now:
                    raise ConflictError(
                        f"The backup {other.id} is running. Wait for it, or if its command was killed, "
                        f"for {LEASE.seconds} seconds."
                    )
                await _abandon(session, other.id)
            newest = select(BackupRow.id).order_by(col(BackupRow.started_at).desc()).limit(_KEPT_RECORDS - 1)
            await session.exec(delete(BackupRow).where(col(BackupRow.id).not_in(newest)))
            session.add(BackupRow(**asdict(backup), expires_at=now + LEASE))
            session.add(BackupPinRow(snapshot_id=EVERY_SNAPSHOT))

    async def renew(self, backup_id: str) -> None:
        """Extend the lease, or raise ConflictError if the backup has been given up."""
        async with self._database.writing() as session:
            await _change_running(session, backup_id, expires_at=datetime.now(UTC) + LEASE)

    async def pin_only(self, backup_id: str, snapshot_ids: Collection[str]) -> None:
        """Release every snapshot but these."""
        async with self._database.writing() as session:
            await _change_running(session, backup_id, expires_at=datetime.now(UTC) + LEASE)
            await session.exec(delete(BackupPinRow))
            session.add_all(BackupPinRow(snapshot_id=snapshot_id) for snapshot_id in set(snapshot_ids))

    async def finish(self, backup: Backup) -> None:
        """Store a running backup's result, and release its snapshots."""
        async with self._database.writing() as session:
            await _change_running(session, backup.id, **asdict(backup))
            await session.exec(delete(BackupPinRow))

    async def running_id(self) -> str | None:
        """Return the id of the running backup. One whose lease has ended is recorded as failed instead."""
        async with self._database.reading() as session:
            row = (await session.exec(select(BackupRow).where(_IS_RUNNING))).first()
        if row is None or row.expires_at > datetime.now(UTC):
            return row.id if row else None
        async with self._database.writing() as session:
            unrenewed = select(BackupRow.id).where(_IS_RUNNING, BackupRow.expires_at == row.expires_at)
            if (await session.exec(unrenewed)).first():
                await _abandon(session, row.id)
        return await self.running_id()

    async def without_pinned(self, snapshot_ids: set[str]) -> set[str]:
        """Return those of the snapshots that no backup needs."""
        async with self._database.reading() as session:
            pinned = set(await session.exec(select(BackupPinRow.snapshot_id)))
        return set() if EVERY_SNAPSHOT in pinned else snapshot_ids - pinned

    async def find(self, limit: int, after: tuple[datetime, str] | None = None) -> list[Backup]:
        """List one page of backups, newest first."""
        page = paginate(select(BackupRow), col(BackupRow.started_at), col(BackupRow.id), after=after, limit=limit)
        async with self._database.reading() as session:
            rows = list(await session.exec(page))
        return [
            Backup(**row.model_dump(exclude={"expires_at", "status"}), status=BackupStatus(row.status)) for row in rows
        ]

    async def last_success_at(self) -> datetime | None:
        statement = select(func.max(BackupRow.finished_at)).where(BackupRow.status == BackupStatus.SUCCEEDED)
        async with self._database.reading() as session:
            return (await session.exec(statement)).one()


async def _change_running(session: AsyncSession, backup_id: str, **columns: object) -> None:
    result = await session.exec(update(BackupRow).where(col(BackupRow.id) == backup_id, _IS_RUNNING).values(columns))
    if not result.rowcount:
        raise ConflictError(
            f"The backup was given up, since it did not reach the database for {LEASE.seconds} seconds."
        )


async def _abandon(session: AsyncSession, backup_id: str) -> None:
    await _change_running(
        session, backup_id, status=BackupStatus.FAILED, finished_at=datetime.now(UTC), problems=[_ABANDONED]
    )
    await session.exec(delete(BackupPinRow))
