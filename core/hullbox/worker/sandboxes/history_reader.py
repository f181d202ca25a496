"""Reads a guest's metrics and process log without making the sandbox look used."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from hullbox.agent_client.connection import AgentError
from hullbox.agent_client.history import Recording
from hullbox.domain.errors import UnavailableError
from hullbox.guest.protocol import RefusedError
from hullbox.tasks.background import BackgroundTasks
from hullbox.worker.sandboxes.activity import Activity

# A guest takes a sample this often. What it does by itself during a read goes unnoticed, so reads must be rare.
_KEEP_SECONDS = 5
_TIMEOUT_SECONDS = 5
# The last packets of a connection come after it has been closed here.
_CLOSING_SECONDS = 0.25
# This is less than one gRPC message may hold.
_MAX_BYTES = 8 * 1024 * 1024


class HistoryReader:
    """Asks one guest at most once in a few seconds, however many readers there are."""

    def __init__(self, activity: Activity, ask_guest: Callable[[], Awaitable[Recording]]) -> None:
        self._activity = activity
        self._ask_guest = ask_guest
        self._reading: asyncio.Task[bytes | None] | None = None

    async def read(self, tasks: BackgroundTasks) -> bytes:
        """Return the JSON of a `Recording`. A reader that hangs up does not cut the read short."""
        if self._reading is None:
            self._reading = tasks.start(self._read())
        history = await asyncio.shield(self._reading)
        if history is None or len(history) > _MAX_BYTES:
            raise UnavailableError("The guest did not give its metrics and its log")
        return history

    async def _read(self) -> bytes | None:
        history = None
        try:
            with self._activity.not_counting():
                with suppress(AgentError, RefusedError, TimeoutError):
                    async with asyncio.timeout(_TIMEOUT_SECONDS):
                        history = (await self._ask_guest()).model_dump_json().encode()
                await asyncio.sleep(_CLOSING_SECONDS)
        finally:
            asyncio.get_running_loop().call_later(_KEEP_SECONDS, self._forget)
        return history

    def _forget(self) -> None:
        self._reading = None
