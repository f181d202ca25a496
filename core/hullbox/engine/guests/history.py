"""Reads and stores a sandbox's metrics and process log.

The guest records both, so that an idle sandbox costs the server no polling. When its owner pauses the sandbox, a copy
is stored. Readers get that copy, followed by whatever a running guest has now.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from hullbox.agent_client.history import GuestEvent, Recording, Sample
from hullbox.domain.errors import HullboxError
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.engine.guests.connections import GuestConnections
from hullbox.engine.workers.directory import WorkerDirectory
from hullbox.guest.protocol import MAX_EVENTS, RefusedError
from hullbox.store.guest_history import GuestHistoryStore

log = logging.getLogger(__name__)
Entry = TypeVar("Entry", Sample, GuestEvent)

# A guest keeps this many too.
_MAX_SAMPLES = 2160
_READ_TIMEOUT_SECONDS = 10
# A guest that hangs delays its pause by this long.
_SAVE_TIMEOUT_SECONDS = 3


class GuestHistory:
    """Reads a sandbox's metric samples and process events in any state, and never wakes the sandbox.

    Asking a guest keeps it from becoming idle. Without `counts_as_use`, its worker asks instead and leaves that out of
    its count, and the answer may be a few seconds old.
    """

    def __init__(self, store: GuestHistoryStore, guests: GuestConnections, workers: WorkerDirectory) -> None:
        self._store = store
        self._guests = guests
        self._workers = workers

    async def samples(self, sandbox: Sandbox, *, counts_as_use: bool = True) -> list[Sample]:
        stored, _ = await self._stored(sandbox.id)
        if counts_as_use:
            current = await _read_from_guest(sandbox, self._guests.agent(sandbox.id).history.samples)
        else:
            current = (await self._read_from_worker(sandbox)).samples
        return _merge_entries(stored, current, _MAX_SAMPLES)

    async def events(self, sandbox: Sandbox, *, counts_as_use: bool = True) -> list[GuestEvent]:
        _, stored = await self._stored(sandbox.id)
        if counts_as_use:
            current = await _read_from_guest(sandbox, self._guests.agent(sandbox.id).history.events)
        else:
            current = (await self._read_from_worker(sandbox)).events
        return _merge_entries(stored, current, MAX_EVENTS)

    async def sample_now(self, sandbox: Sandbox, *, counts_as_use: bool = True) -> Sample | None:
        """Take one sample. There is none if the sandbox is not running or does not answer."""
        if not counts_as_use:
            return next(reversed((await self._read_from_worker(sandbox)).samples), None)

        async def take() -> list[Sample]:
            return [await self._guests.agent(sandbox.id).history.sample_now()]

        return next(iter(await _read_from_guest(sandbox, take)), None)

    async def save(self, sandbox: Sandbox) -> None:
        """Store what a running guest has recorded. A failure is only logged, because the pause matters more."""
        if not sandbox.is_running:
            return
        await self._guests.before_stop(sandbox.id)
        try:
            async with asyncio.timeout(_SAVE_TIMEOUT_SECONDS):
                samples, events = await asyncio.gather(self.samples(sandbox), self.events(sandbox))
            await self._store.put(
                sandbox.id, [sample.model_dump() for sample in samples], [event.model_dump() for event in events]
            )
        except (HullboxError, TimeoutError) as error:
            log.warning("The metrics of sandbox %s were not stored before its pause: %r", sandbox.id, error)

    async def _read_from_worker(self, sandbox: Sandbox) -> Recording:
        """Return an empty recording if there is no answer, as from a worker of an earlier release."""
        with suppress(HullboxError):
            if sandbox.is_running and (worker := await self._workers.get(sandbox.placement.worker)):
                return Recording.model_validate_json(await worker.client.read_history(sandbox.id))
        return Recording(samples=[], events=[])

    async def _stored(self, sandbox_id: str) -> tuple[list[Sample], list[GuestEvent]]:
        samples, events = await self._store.get(sandbox_id)
        return list(map(Sample.model_validate, samples)), list(map(GuestEvent.model_validate, events))


async def _read_from_guest(sandbox: Sandbox, read: Callable[[], Awaitable[list[Entry]]]) -> list[Entry]:
    """Return nothing if the guest does not answer. The rest of a log matters most when the guest is in trouble."""
    if sandbox.is_running:
        with suppress(HullboxError, RefusedError, TimeoutError):
            async with asyncio.timeout(_READ_TIMEOUT_SECONDS):
                return await read()
    return []


def _merge_entries(stored: list[Entry], current: list[Entry], limit: int) -> list[Entry]:
    """Join the stored entries to the guest's, without repeating any.

    A guest that woke with its memory still has the stored entries, and one that booted again does not.
    """
    earlier = [entry for entry in stored if not current or entry.unix_seconds < current[0].unix_seconds]
    return (earlier + current)[-limit:]
