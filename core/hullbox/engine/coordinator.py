"""What the engine shares with its other replicas: locks, pins and news. On one machine there are no others."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from enum import StrEnum

from hullbox.tasks.locks import KeyedLocks


class Topic(StrEnum):
    MISSED = "missed"
    """News may have been lost, or a replica has gone and left work undone."""
    CANCEL = "cancel"
    CHORE = "chore"
    DISCONNECT = "disconnect"
    EVENT = "event"
    POOLS = "pools"
    RELEASED = "released"
    TAKE = "take"
    TEAMS = "teams"
    WORKER = "worker"


class Coordinator:
    name = ""

    def __init__(self) -> None:
        self._locks = KeyedLocks()
        self._pins: Counter[str] = Counter()
        self._listeners: defaultdict[str, list[Callable[[str], object]]] = defaultdict(list)

    def lock(self, key: str, *, or_yield: bool = False) -> AbstractAsyncContextManager[None]:
        """With `or_yield`, it raises BusyError if another replica has it."""
        return self._locks[key]

    @asynccontextmanager
    async def pin(self, name: str) -> AsyncIterator[None]:
        """Says that the thing is being worked on, and is not what a crash left."""
        self._pins += (held := Counter([name]))
        try:
            yield
        finally:
            self._pins -= held

    async def pins(self) -> set[str]:
        return set(self._pins)

    async def others(self) -> set[str]:
        """The names of those that are alive."""
        return set()

    def listen(self, topic: Topic, hear: Callable[[str], object]) -> None:
        self._listeners[topic].append(hear)

    def announce(self, topic: Topic, text: str = "") -> None:
        """We hear it at once, and the others in a moment."""
        self._hear(topic, text)
        self.tell_others(topic, text)

    def tell_others(self, topic: Topic, text: str = "") -> None:
        """It may be lost. Then they hear MISSED."""

    async def flush(self) -> None:
        """Returns when what has been told is on its way."""

    def _hear(self, topic: str, text: str) -> None:
        for hear in self._listeners.get(topic, ()):
            hear(text)
