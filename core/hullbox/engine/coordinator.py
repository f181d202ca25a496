"""Gives the engine the locks, pins and notifications that it shares with its other replicas."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from enum import StrEnum

from hullbox.tasks.locks import KeyedLocks


class Topic(StrEnum):
    """Names the subject of a notification.

    Replicas of different releases exchange these values, so they never change.
    """

    MISSED = "missed"
    """Notifications may have been lost, or a replica has died and left work undone."""
    CANCEL_BUILD = "cancel"
    WORKER_TASK = "chore"
    DELIVERY_DUE = "delivery"
    """An event is owed to a webhook."""
    DISCONNECT = "disconnect"
    """A sandbox has stopped running, so the requests that use it have to end."""
    SANDBOX_EVENT = "event"
    POOLS_CHANGED = "pools"
    LOCK_RELEASED = "released"
    POOL_TAKE = "take"
    """A create has looked for a warm VM."""
    TEAMS_CHANGED = "teams"
    WORKERS_CHANGED = "worker"
    TIMELINE_ENTRY = "timeline"
    """Entries have been stored in a team's timelines."""
    FLUSH_TIMELINES = "flush"
    """A replica is waiting for the others to store the entries that they have buffered."""
    TIMELINES_FLUSHED = "flushed"
    COMMAND_USED = "command"
    """A client is reading or writing to a command that another replica may be recording."""
    TERMINAL_REPLACED = "terminal"
    """A terminal's client has reconnected, so its previous connection must write no more input."""


class Coordinator:
    """Coordinates work inside one process. `ClusterCoordinator` extends it to every replica of a cluster."""

    name = ""
    """This is the name of this replica. It is empty on a single machine."""
    has_other_replicas = False

    def __init__(self) -> None:
        self._locks = KeyedLocks()
        self._pins: Counter[str] = Counter()
        self._listeners: defaultdict[str, list[Callable[[str], object]]] = defaultdict(list)

    def lock(self, key: str, *, fail_if_busy: bool = False) -> AbstractAsyncContextManager[None]:
        """Hold the lock of that name. With `fail_if_busy`, raise BusyError instead of waiting for another replica."""
        return self._locks[key]

    @asynccontextmanager
    async def pin(self, name: str) -> AsyncIterator[None]:
        """Mark a thing as in use, so that a clean-up does not take it for something that a crash left behind."""
        pin = Counter([name])
        self._pins += pin
        try:
            yield
        finally:
            self._pins -= pin

    async def pins(self) -> set[str]:
        """Return the names that any replica has pinned."""
        return set(self._pins)

    async def other_replicas(self) -> set[str]:
        """Return the names of the other replicas that are alive."""
        return set()

    def listen(self, topic: Topic, listener: Callable[[str], object]) -> None:
        self._listeners[topic].append(listener)

    def notify(self, topic: Topic, text: str = "") -> None:
        """Call this replica's listeners at once, and those of the other replicas in a moment."""
        self._call_listeners(topic, text)
        self.notify_others(topic, text)

    def notify_others(self, topic: Topic, text: str = "") -> None:
        """Notify only the other replicas. If the notification is lost, they get `Topic.MISSED` instead."""

    async def flush(self) -> None:
        """Return when the notifications so far have been sent."""

    def _call_listeners(self, topic: str, text: str) -> None:
        for listener in self._listeners.get(topic, ()):
            listener(text)
