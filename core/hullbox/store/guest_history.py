"""Stores the metrics and the process log that a guest reported before its sandbox was paused."""

from typing import Any

from hullbox.store.database import Database
from hullbox.store.tables import GuestHistoryRow

Entries = list[dict[str, Any]]
"""Samples and events are stored as JSON, in the form that the engine gives them."""


class GuestHistoryStore:
    """Keeps one row of samples and events for each sandbox. The row is deleted with the sandbox's record."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, sandbox_id: str) -> tuple[Entries, Entries]:
        """Return the samples and the events. Both are empty for a sandbox that has never been paused."""
        async with self._database.reading() as session:
            row = await session.get(GuestHistoryRow, sandbox_id)
        return (row.samples, row.events) if row else ([], [])

    async def put(self, sandbox_id: str, samples: Entries, events: Entries) -> None:
        """Replace what is stored. The caller holds the sandbox's lock."""
        async with self._database.writing(locks_its_rows=True) as session:
            await session.merge(GuestHistoryRow(sandbox_id=sandbox_id, samples=samples, events=events))
