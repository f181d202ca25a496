"""Limits how many builds run at once on a machine, or in one of a cluster's replicas."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from hullbox.engine.dependencies import EngineDependencies


class BuildSlots:
    """Lets `max_builds` blocks run at once, across all the siblings. `purpose` tells one such limit from another."""

    def __init__(self, dependencies: EngineDependencies, purpose: str) -> None:
        count = dependencies.settings.max_builds
        self._slots = asyncio.Semaphore(count)
        # A team queues for the slots with no more builds than fit in them, so it cannot keep the others out.
        self._team_slots: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(count))
        self.hold = dependencies.siblings.hold_in_first(f"take a slot for {purpose}", self._hold)
        self.are_all_taken = dependencies.siblings.call_first(f"count the slots for {purpose}", self._are_all_taken)

    @asynccontextmanager
    async def _hold(self, team_id: str) -> AsyncIterator[None]:
        async with self._team_slots[team_id], self._slots:
            yield

    async def _are_all_taken(self) -> bool:
        return self._slots.locked()
