"""Lets a team follow what happens to its sandboxes."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial
from weakref import WeakValueDictionary

from hullbox.domain.errors import UnavailableError
from hullbox.domain.sandbox import TeamEvent
from hullbox.engine.coordinator import Coordinator, Topic
from hullbox.store.sandboxes import SandboxStore

_BATCH = 200


class EventFeed:
    """The database is the buffer, so a follower that is slow or was away holds nothing here."""

    def __init__(self, store: SandboxStore, peers: Coordinator) -> None:
        self._store = store
        self._news: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._is_closed = False
        self.last_number = store.last_event_number
        store.on_event = partial(peers.announce, Topic.EVENT)
        peers.listen(Topic.EVENT, self.announce)
        peers.listen(Topic.MISSED, lambda _: self._announce_all())

    def announce(self, team_id: str) -> None:
        if news := self._news.pop(team_id, None):
            news.set()

    def close(self) -> None:
        self._is_closed = True
        self._announce_all()

    def _announce_all(self) -> None:
        for team_id in list(self._news):
            self.announce(team_id)

    async def follow(self, team_id: str, after: int, idle_seconds: float) -> AsyncGenerator[TeamEvent | None]:
        """Yields None whenever nothing has happened for that long."""
        while not self._is_closed:
            news = self._news.setdefault(team_id, asyncio.Event())
            for event in (found := await self._store.team_events(team_id, after, _BATCH)):
                after = event.number
                yield event
            while len(found) < _BATCH and not news.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(news.wait(), idle_seconds)
                    break
                yield None
        raise UnavailableError("The server is stopping")
