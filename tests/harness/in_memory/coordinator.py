"""Lets several engines in one process act as the replicas of one installation."""

import asyncio

from hullbox.engine.coordinator import Coordinator


class LinkedCoordinator(Coordinator):
    """Shares its locks and pins with the others in the list, and notifies them a moment later."""

    is_cluster = True

    def __init__(self, linked, siblings=None):
        super().__init__(siblings)
        linked.append(self)
        self.name = f"engine-{len(linked)}"
        self._linked = linked
        self._locks = linked[0]._locks
        self._pins = linked[0]._pins

    async def other_replicas(self):
        return {other.name for other in self._linked if other is not self}

    def notify_others(self, topic, text=""):
        for other in self._linked:
            if other is not self:
                asyncio.get_running_loop().call_soon(other._call_listeners, topic, text)

    async def flush(self):
        await asyncio.sleep(0)
