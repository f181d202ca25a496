"""Fetches the metrics and events that a guest has recorded.

The guest could lie about them, so they are only shown to the sandbox's owner, and decide nothing.
"""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field

from hullbox.agent_client.connection import Dialer, Reply
from hullbox.guest.protocol import MAX_EVENTS

Bytes = Annotated[int, Field(ge=0, lt=2**63)]


class _Timestamped(Reply):
    unix_seconds: Annotated[float, Field(ge=0, lt=2**37)]

    @property
    def at(self) -> datetime:
        return datetime.fromtimestamp(self.unix_seconds, UTC)


class Sample(_Timestamped):
    """Gives the guest's use of CPU, memory and disk at one moment."""

    cpu_percent: Annotated[float, Field(ge=0, le=100)]
    memory_total: Bytes
    memory_used: Bytes
    memory_cache: Bytes
    disk_total: Bytes
    disk_used: Bytes


class GuestEvent(_Timestamped):
    """Reports the start or end of a process, or a line that a program added to the sandbox's log."""

    message: Annotated[str, Field(max_length=1000)]
    fields: Annotated[dict[str, str], Field(max_length=16)]


class _SamplesReply(Reply):
    samples: Annotated[list[Sample], Field(min_length=1, max_length=10_000)]


class _EventsReply(Reply):
    events: Annotated[list[GuestEvent], Field(max_length=MAX_EVENTS)]


class Recording(Reply):
    """Holds all that a guest has recorded."""

    samples: list[Sample]
    events: list[GuestEvent]


class History:
    """Asks the agent for its recent metrics and events."""

    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer

    async def samples(self) -> list[Sample]:
        """Return one sample every 5 s for the last hour, and one a minute for the day before that."""
        reply = await self._dialer.ask("metrics", {"history": True}, _SamplesReply)
        return reply.samples

    async def sample_now(self) -> Sample:
        reply = await self._dialer.ask("metrics", {"history": False}, _SamplesReply)
        return reply.samples[-1]

    async def events(self) -> list[GuestEvent]:
        reply = await self._dialer.ask("events", {}, _EventsReply)
        return reply.events

    async def recording(self) -> Recording:
        return Recording(samples=await self.samples(), events=await self.events())
