"""Stops work for a client that has gone."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import ClientDisconnect
from starlette.types import Receive


@asynccontextmanager
async def while_connected(receive: Receive) -> AsyncIterator[None]:
    """Interrupt the block when the client hangs up. The block must not read the request's body."""

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        interruption.reschedule(0)

    try:
        async with asyncio.timeout(None) as interruption:
            watcher = asyncio.create_task(watch())
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        if interruption.expired():
            raise ClientDisconnect from None
        raise
