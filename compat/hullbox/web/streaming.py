"""Stops the work on a streamed reply when its client has gone."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from hullbox.tasks.background import BackgroundTasks


@asynccontextmanager
async def while_connected(receive: Receive) -> AsyncIterator[None]:
    """Interrupt the block with `ClientDisconnect` when the client hangs up. The block must not read the body."""

    async def watch_for_disconnect() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        interruption.reschedule(0)

    tasks = BackgroundTasks()
    try:
        # A timeout with no deadline is asyncio's way to cancel one block from outside.
        async with asyncio.timeout(None) as interruption:
            watcher = tasks.start(watch_for_disconnect())
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        if interruption.expired():
            raise ClientDisconnect from None
        raise
