"""Shares locks, pins and notifications between replicas through PostgreSQL."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from weakref import WeakValueDictionary

from hullbox.domain.errors import BusyError, HullboxError
from hullbox.engine.coordinator import Coordinator, Topic
from hullbox.store.cluster.replicas import LEASE_SECONDS, ReplicaStore

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 2
_RECONNECT_SECONDS = 0.5
# The notification of a release can be lost, and a dead replica sends none, so a waiter also asks again.
_POLL_LOCK_SECONDS = 1
_MAX_UNSENT = 10_000
_FLUSH_TIMEOUT_SECONDS = 5


class ClusterCoordinator(Coordinator):
    """Coordinates one replica with the others. Its locks and pins are rows that last only as long as its lease."""

    is_cluster = True

    def __init__(self, store: ReplicaStore) -> None:
        super().__init__()
        self.name = store.name
        self._store = store
        self._last_token = 0
        self._tokens_in_use: set[int] = set()
        """Each lock or pin has a token. A heartbeat releases this replica's rows whose tokens are not here."""
        self._released: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._last_notification_number = 0
        self._unsent: list[str] = []
        self._has_unsent = asyncio.Event()
        self._sent = asyncio.Event()
        self._connected_at: float | None = None
        self.listen(Topic.LOCK_RELEASED, self._on_lock_released)

    @property
    def is_connected(self) -> bool:
        return self._connected_at is not None

    @property
    def connected_seconds(self) -> float:
        """For how long the database has been reachable without a break."""
        return 0 if self._connected_at is None else time.monotonic() - self._connected_at

    @asynccontextmanager
    async def lock(self, key: str, *, fail_if_busy: bool = False) -> AsyncIterator[None]:
        async with super().lock(key), self._hold_row(key, None, fail_if_busy):
            yield

    @asynccontextmanager
    async def pin(self, name: str) -> AsyncIterator[None]:
        async with self._hold_row(f"pin {self.name} {self._last_token}", name, fail_if_busy=True):
            yield

    async def pins(self) -> set[str]:
        return await self._store.pins()

    async def other_replicas(self) -> set[str]:
        return await self._store.replica_ids() - {self.name}

    def notify_others(self, topic: Topic, text: str = "") -> None:
        if len(self._unsent) >= _MAX_UNSENT:
            self._unsent = []
            topic = Topic.MISSED
            text = ""
        self._last_notification_number += 1  # PostgreSQL would merge two notifications that are the same.
        self._unsent.append(f"{self.name} {self._last_notification_number} {topic} {text}")
        self._has_unsent.set()

    async def flush(self) -> None:
        if self._unsent and self.is_connected:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._sent.wait(), _FLUSH_TIMEOUT_SECONDS)

    async def send_notifications(self) -> None:
        """Send notifications in batches, until cancelled."""
        while True:
            await self._has_unsent.wait()
            self._has_unsent.clear()
            batch = self._unsent
            batch_sent = self._sent
            self._unsent = []
            self._sent = asyncio.Event()
            try:
                await self._store.notify(batch)
            except HullboxError:
                self._unsent = []
                self.notify_others(Topic.MISSED)
                batch_sent.set()
                await asyncio.sleep(_RECONNECT_SECONDS)
            batch_sent.set()

    async def keep_lease(self) -> None:
        """Renew this replica's lease, receive notifications, and remove dead replicas, until cancelled."""
        while True:
            with suppress(HullboxError):
                async with self._store.listening(self._on_notification) as send_heartbeat:
                    self._connected_at = time.monotonic()
                    self._call_listeners(Topic.MISSED, "")
                    while True:
                        await send_heartbeat(self._last_token + 1, self._tokens_in_use)
                        # No replica can renew while the database is down, so each gets a whole lease afterwards.
                        if self.connected_seconds > LEASE_SECONDS and await self._store.remove_dead():
                            log.warning("A replica has stopped renewing its lease. The others take up its work.")
                            self.notify(Topic.MISSED)
                        await asyncio.sleep(_HEARTBEAT_SECONDS)
            self._connected_at = None
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def unregister(self) -> None:
        """End this replica's lease, so that the others take up its work at once."""
        with suppress(HullboxError):  # Then the lease runs out by itself.
            await self._store.unregister()
            await self._store.notify([f"{self.name} 0 {Topic.MISSED} "])

    def _on_notification(self, notification: str) -> None:
        with suppress(ValueError):
            sender, _, topic, text = notification.split(" ", 3)
            if sender != self.name:
                self._call_listeners(topic, text)

    def _on_lock_released(self, key: str) -> None:
        if released := self._released.get(key):
            released.set()

    @asynccontextmanager
    async def _hold_row(self, key: str, pin: str | None, fail_if_busy: bool) -> AsyncIterator[None]:
        """Hold the row of a lock or a pin. If a write's outcome is unknown, the next heartbeat releases the row."""
        self._last_token += 1
        token = self._last_token
        self._tokens_in_use.add(token)
        try:
            released = asyncio.Event()
            self._released[key] = released
            while not await self._store.try_lock(key, token, pin, will_wait=not fail_if_busy):
                if fail_if_busy:
                    raise BusyError("Another replica is working on that. Try again shortly.")
                with suppress(TimeoutError):
                    await asyncio.wait_for(released.wait(), _POLL_LOCK_SECONDS)
                released.clear()
            try:
                yield
            finally:
                with suppress(HullboxError):
                    has_waiters = await self._store.release(key, token)
                    if has_waiters:
                        self.notify_others(Topic.LOCK_RELEASED, key)
        finally:
            self._tokens_in_use.discard(token)
