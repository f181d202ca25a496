"""Keeps each team's timelines within its retention and its size limit."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from hullbox.domain.timeline.entries import TeamTimeline
from hullbox.engine.dependencies import EngineDependencies
from hullbox.store.teams import TeamStore
from hullbox.store.timeline.trimming import TimelineTrimStore
from hullbox.tasks.timer import WakeupTimer

_MIB = 1024 * 1024
# Measuring reads all of a team's entries, so it is done only after this share of its limit has been added.
_MEASURE_AFTER_SHARE = 0.05
_TRIM_TO_SHARE = 0.9


class TimelineTrimmer:
    """Deletes a team's oldest entries, whichever of its sandboxes they belong to."""

    def __init__(self, dependencies: EngineDependencies) -> None:
        self._settings = dependencies.settings
        self._coordinator = dependencies.coordinator
        self._store = TimelineTrimStore(dependencies.database)
        self._teams = TeamStore(dependencies.database)
        self._bytes_until_measuring: dict[str, float] = {}
        self._due_team_ids: set[str] = set()
        self.timer = WakeupTimer()
        """This fires when `trim_due` has work to do."""

    def note_added(self, added_bytes: Mapping[str, int]) -> None:
        """Count the bytes that have been stored for each team."""
        for team_id, size_bytes in added_bytes.items():
            # Until a team's limit has been read, it is taken to be the smallest that there is.
            remaining = self._bytes_until_measuring.get(team_id, _MIB * _MEASURE_AFTER_SHARE) - size_bytes
            self._bytes_until_measuring[team_id] = remaining
            if remaining < 0:
                self._due_team_ids.add(team_id)
                self.timer.set_in()

    async def trim_due(self) -> None:
        for team_id in list(self._due_team_ids):
            self._due_team_ids.discard(team_id)
            await self.trim(team_id)

    async def purge(self) -> None:
        """Trim every team, and forget the timelines of which nothing is left."""
        await self.trim(None)
        await self._store.forget_empty_timelines()

    async def trim(self, team_id: str | None) -> None:
        """Trim one team, or with None all of them."""
        usage_by_team = await self._store.usage(team_id)
        limits_by_team = {team.id: team.timeline for team in await self._teams.teams(team_id)} if usage_by_team else {}
        for owner, usage in usage_by_team.items():
            limits = limits_by_team.get(owner, TeamTimeline())
            max_bytes = (limits.max_mib or self._settings.timeline_max_mib) * _MIB
            retention = timedelta(days=limits.retention_days or self._settings.timeline_retention_days)
            self._bytes_until_measuring[owner] = max_bytes * _MEASURE_AFTER_SHARE
            if usage.size_bytes > max_bytes or usage.oldest_at < datetime.now(UTC) - retention:
                await self._trim_team(owner, max_bytes, retention)

    async def _trim_team(self, team_id: str, max_bytes: int, retention: timedelta) -> None:
        # It is measured again under the lock, or two replicas would each delete the excess.
        async with self._coordinator.lock(f"trim timelines {team_id}"):
            if usage := (await self._store.usage(team_id)).get(team_id):
                excess_bytes = usage.size_bytes - int(max_bytes * _TRIM_TO_SHARE) if usage.size_bytes > max_bytes else 0
                await self._store.trim(team_id, datetime.now(UTC) - retention, excess_bytes)
