"""Makes sure that deleting works on a full disk, and that the host gets the freed space."""

import asyncio
import logging
from contextlib import suppress

from hullbox.host.files import MIB
from hullbox.tasks.threads import to_long_thread
from hullbox.worker.storage.filesystem import Storage

log = logging.getLogger(__name__)
_DELAY_SECONDS = 10


class SpaceReclaimer:
    """Returns the space of deleted sandboxes and snapshots from the storage's image to the disk under it.

    Whoever deletes one calls `before_deleting` and `after_deleting` around that.
    """

    def __init__(self, storage: Storage, min_free_mib: int) -> None:
        self._storage = storage
        self._urgent_below_bytes = 2 * min_free_mib * MIB
        self._space_was_freed = asyncio.Event()

    async def before_deleting(self) -> None:
        """Give up the reserve file if the disk is full, since deleting has to write too."""
        with suppress(OSError):
            await asyncio.to_thread(self._storage.adjust_reserve)

    async def after_deleting(self) -> None:
        """Return the space soon. If space is short, do it now, since whoever deleted something is about to need it."""
        if self._storage.free_bytes() < self._urgent_below_bytes:
            await self._return_space()
        else:
            self._space_was_freed.set()

    async def run(self) -> None:
        """Return the space a little after each deletion, so that a burst of them costs one pass. This never ends."""
        while True:
            await self._space_was_freed.wait()
            await asyncio.sleep(_DELAY_SECONDS)
            self._space_was_freed.clear()
            await self._return_space()

    async def _return_space(self) -> None:
        try:
            await to_long_thread(self._storage.trim)
        except OSError as error:
            log.warning("Cannot return free space to the host: %s", error)
