"""Lets a team follow what happens to its sandboxes."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial
from weakref import WeakValueDictionary

from hullbox.domain.access.rights import WHOLE_TEAM, SandboxScope
from hullbox.domain.errors import UnavailableError
from hullbox.domain.sandboxes.sandbox import TeamEvent
from hullbox.engine.coordinator import Coordinator, Topic
from hullbox.store.sandboxes import SandboxStore

_BATCH = 200


class EventFeed:
    """Streams a team's lifecycle events. The database is the buffer, so a slow follower costs no memory here."""

    def __init__(self, store: SandboxStore, coordinator: Coordinator) -> None:
        self._store = store
        self._has_new_events: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._is_closed = False
        self.last_number = store.last_event_number
        store.on_event = partial(coordinator.notify, Topic.SANDBOX_EVENT)
        coordinator.listen(Topic.SANDBOX_EVENT, self._wake_followers)
        coordinator.listen(Topic.MISSED, lambda _: self._wake_all_followers())

    async def follow(
        self, team_id: str, after: int, idle_seconds: float, scope: SandboxScope = WHOLE_TEAM
    ) -> AsyncGenerator[TeamEvent | None]:
        """Yield the events after that number as they happen, and None whenever there has been none for that long."""
        while not self._is_closed:
            has_new_events = self._has_new_events.setdefault(team_id, asyncio.Event())
            events = await self._store.team_events(team_id, after, _BATCH, scope)
            for event in events:
                after = event.number
                yield event
            while len(events) < _BATCH and not has_new_events.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(has_new_events.wait(), idle_seconds)
                    break
                yield None
        raise UnavailableError("The server is stopping")

    def close(self) -> None:
        """End every stream."""
        self._is_closed = True
        self._wake_all_followers()

    def _wake_followers(self, team_id: str) -> None:
        if has_new_events := self._has_new_events.pop(team_id, None):
            has_new_events.set()

    def _wake_all_followers(self) -> None:
        for team_id in list(self._has_new_events):
            self._wake_followers(team_id)
