"""Gives the engine the locks, pins and notifications that it shares with its other replicas."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from enum import StrEnum

from hullbox.siblings.calls import Hold, Siblings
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
    """Coordinates the front ends of one machine. `ClusterCoordinator` extends it to every replica of a cluster.

    To the methods here, each of a machine's siblings is a replica. The first of them holds all the locks and pins.
    """

    is_cluster = False
    """In a cluster, notifications can be lost and a replica can die by itself."""

    def __init__(self, siblings: Siblings | None = None) -> None:
        self.siblings = siblings = siblings or Siblings()
        self.name = siblings.name
        """This is the name of this replica. It is empty for a machine's first front end."""
        self._hold_lock = siblings.hold_in_first("take a lock", self._own_lock)
        self._hold_pin = siblings.hold_in_first("take a pin", self._own_pin)
        self._list_pins = siblings.call_first("list the pins", self._own_pins)
        self._notify_siblings = siblings.tell_others("pass on a notification", self._call_listeners)
        self._locks = KeyedLocks()
        self._pins: Counter[str] = Counter()
        self._listeners: defaultdict[str, list[Callable[[str], object]]] = defaultdict(list)

    def lock(self, key: str, *, fail_if_busy: bool = False) -> Hold:
        """Hold the lock of that name. With `fail_if_busy`, a cluster raises BusyError if another replica has it."""
        return self._hold_lock(key)

    def pin(self, name: str) -> Hold:
        """Mark a thing as in use, so that a clean-up does not take it for something that a crash left behind."""
        return self._hold_pin(name)

    async def pins(self) -> set[str]:
        """Return the names that any replica has pinned."""
        return await self._list_pins()

    async def other_replicas(self) -> set[str]:
        """Return the names of the other replicas that are alive."""
        return set(self.siblings.other_names)

    def listen(self, topic: Topic, listener: Callable[[str], object]) -> None:
        self._listeners[topic].append(listener)

    def notify(self, topic: Topic, text: str = "") -> None:
        """Call this replica's listeners at once, and those of the other replicas in a moment."""
        self._call_listeners(topic, text)
        self.notify_others(topic, text)

    def notify_others(self, topic: Topic, text: str = "") -> None:
        """Notify only the other replicas. If the notification is lost, they get `Topic.MISSED` instead."""
        self._notify_siblings(topic, text)

    async def flush(self) -> None:
        """Return when the notifications so far have been sent."""
        await self.siblings.flush()

    def _own_lock(self, key: str) -> Hold:
        return self._locks[key]

    @asynccontextmanager
    async def _own_pin(self, name: str) -> AsyncIterator[None]:
        pin = Counter([name])
        self._pins += pin
        try:
            yield
        finally:
            self._pins -= pin

    async def _own_pins(self) -> set[str]:
        return set(self._pins)

    def _call_listeners(self, topic: str, text: str) -> None:
        for listener in self._listeners.get(topic, ()):
            listener(text)
