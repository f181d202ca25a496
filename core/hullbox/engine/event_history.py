"""Answers a team's questions about its past: its lifecycle events, and how many sandboxes it ran."""

import time
from datetime import UTC, datetime, timedelta

from hullbox.config.settings import Settings
from hullbox.domain.errors import SandboxNotFoundError
from hullbox.domain.events.activity import ActivityStep, activity_steps
from hullbox.domain.events.lifecycle import EventQuery, LifecycleEvent
from hullbox.domain.sandboxes.sandbox import SANDBOX_ID
from hullbox.store.events.history import LifecycleEventStore
from hullbox.store.sandboxes import SandboxStore


class EventHistory:
    """Reads lifecycle events, and deletes them when their retention has passed."""

    def __init__(self, store: LifecycleEventStore, sandboxes: SandboxStore, settings: Settings) -> None:
        self._store = store
        self._sandboxes = sandboxes
        self._max_records = settings.event_max_records
        self.retention = timedelta(days=settings.event_retention_days)

    async def find(self, team_id: str, query: EventQuery) -> list[LifecycleEvent]:
        """List one page of the team's events. The query may name a sandbox that has been deleted."""
        if query.sandbox_id is not None:
            sandbox = await self._sandboxes.get(query.sandbox_id) if SANDBOX_ID.fullmatch(query.sandbox_id) else None
            if sandbox is None or not sandbox.is_usable_by(team_id):
                raise SandboxNotFoundError(query.sandbox_id)
        return await self._store.find(team_id, query)

    async def activity(
        self, team_id: str, start: int, end: int, step_seconds: int, *, skip_unchanged: bool = False
    ) -> list[ActivityStep]:
        """Describe each step from `start` to `end` in Unix seconds, as far as they lie within the retention.

        Steps begin at multiples of their length. With `skip_unchanged`, only the first step and those in which a
        sandbox started or stopped are described, which is enough to find a peak.
        """
        now = int(time.time())
        start = max(start, now - int(self.retention.total_seconds()))
        end = min(end, now)
        if start > end:
            return []
        start -= start % step_seconds
        running = await self._store.running_at(team_id, start)
        changes = await self._store.changes_by_step(team_id, start, end + 1, step_seconds)
        beginnings = sorted({start, *changes}) if skip_unchanged else range(start, end + 1, step_seconds)
        return activity_steps(running, changes, beginnings, step_seconds)

    async def purge(self) -> None:
        await self._store.purge(datetime.now(UTC) - self.retention, self._max_records)
