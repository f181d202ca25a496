"""Locks, pins and news through PostgreSQL, under this replica's lease."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from weakref import WeakValueDictionary

from hullbox.domain.errors import BusyError, HullboxError
from hullbox.engine.coordinator import Coordinator, Topic
from hullbox.store.cluster.replicas import LEASE_SECONDS, ReplicaStore

log = logging.getLogger(__name__)
_BEAT_SECONDS, _RETRY_SECONDS = 2, 0.5
# News of a release can be lost, and a dead replica sends none.
_LOOK_AGAIN_SECONDS = 1
_MAX_UNSENT = 10_000
_FLUSH_SECONDS = 5


class ClusterCoordinator(Coordinator):
    def __init__(self, store: ReplicaStore) -> None:
        super().__init__()
        self.name = store.name
        self._store = store
        self._last_token = self._last_notice = 0
        self._tokens: set[int] = set()
        self._released: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._unsent: list[str] = []
        self._has_unsent, self._sent = asyncio.Event(), asyncio.Event()
        self._connected_at = math.inf
        self.listen(Topic.RELEASED, lambda key: self._released.get(key, asyncio.Event()).set())

    @property
    def steady_seconds(self) -> float:
        """For how long the database has been there. Nobody can renew a lease while it is not."""
        return time.monotonic() - self._connected_at

    @asynccontextmanager
    async def lock(self, key: str, *, or_yield: bool = False) -> AsyncIterator[None]:
        async with super().lock(key), self._holding(key, None, or_yield):
            yield

    @asynccontextmanager
    async def pin(self, name: str) -> AsyncIterator[None]:
        async with self._holding(f"pin {self.name} {self._last_token}", name, or_yield=True):
            yield

    async def pins(self) -> set[str]:
        return await self._store.pins()

    async def others(self) -> set[str]:
        return await self._store.names() - {self.name}

    def tell_others(self, topic: Topic, text: str = "") -> None:
        if len(self._unsent) >= _MAX_UNSENT:
            self._unsent, topic, text = [], Topic.MISSED, ""
        self._last_notice += 1  # PostgreSQL would merge two that are the same.
        self._unsent.append(f"{self.name} {self._last_notice} {topic} {text}")
        self._has_unsent.set()

    async def flush(self) -> None:
        if self._unsent and self.steady_seconds > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._sent.wait(), _FLUSH_SECONDS)

    async def send(self) -> None:
        """Never returns."""
        while await self._has_unsent.wait():
            notices, sent = self._unsent, self._sent
            self._unsent, self._sent = [], asyncio.Event()
            self._has_unsent.clear()
            try:
                await self._store.notify(notices)
            except HullboxError:
                self._unsent = []
                self.tell_others(Topic.MISSED)
                sent.set()
                await asyncio.sleep(_RETRY_SECONDS)
            sent.set()

    async def live(self) -> None:
        """Renew the lease, listen, and bury the replicas that do not. Never returns."""
        while True:
            with suppress(HullboxError):
                async with self._store.listening(self._on_notice) as beat:
                    self._connected_at = time.monotonic()
                    self._hear(Topic.MISSED, "")
                    while True:
                        await beat(self._last_token + 1, self._tokens)
                        if self.steady_seconds > LEASE_SECONDS and await self._store.bury_dead():
                            log.warning("A replica has stopped renewing its lease. The others take up its work.")
                            self.announce(Topic.MISSED)
                        await asyncio.sleep(_BEAT_SECONDS)
            self._connected_at = math.inf
            await asyncio.sleep(_RETRY_SECONDS)

    async def resign(self) -> None:
        with suppress(HullboxError):  # Then the lease runs out.
            await self._store.resign()
            await self._store.notify([f"{self.name} 0 {Topic.MISSED} "])

    def _on_notice(self, notice: str) -> None:
        with suppress(ValueError):
            sender, _, topic, text = notice.split(" ", 3)
            if sender != self.name:
                self._hear(topic, text)

    @asynccontextmanager
    async def _holding(self, key: str, pin: str | None, or_yield: bool) -> AsyncIterator[None]:
        """If it is unknown whether a hold was taken or released, the next beat releases it."""
        self._last_token = token = self._last_token + 1
        self._tokens.add(token)
        try:
            released = self._released[key] = asyncio.Event()
            while not await self._store.hold(key, token, pin, will_wait=not or_yield):
                if or_yield:
                    raise BusyError("Another replica is working on that. Try again shortly.")
                with suppress(TimeoutError):
                    await asyncio.wait_for(released.wait(), _LOOK_AGAIN_SECONDS)
                released.clear()
            try:
                yield
            finally:
                with suppress(HullboxError):
                    if await self._store.release(key, token):
                        self.tell_others(Topic.RELEASED, key)
        finally:
            self._tokens.discard(token)
