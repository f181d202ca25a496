"""Provides one lock for each key, which is kept only while someone holds or awaits it."""

import asyncio
from weakref import WeakValueDictionary


class KeyedLocks:
    """Gives out one `asyncio.Lock` for each key, as in `async with locks[sandbox_id]`."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def __getitem__(self, key: str) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())
