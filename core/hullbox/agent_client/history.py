"""What a guest says of its own recent past. It is shown to the sandbox's owner, and decides nothing."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field

from hullbox.agent_client.connection import Dialer, Reply
from hullbox.guest.protocol import MAX_EVENTS

Bytes = Annotated[int, Field(ge=0, lt=2**63)]


class _Timed(Reply):
    unix_seconds: Annotated[float, Field(ge=0, lt=2**37)]

    @property
    def at(self) -> datetime:
        return datetime.fromtimestamp(self.unix_seconds, UTC)


class Sample(_Timed):
    cpu_percent: Annotated[float, Field(ge=0, le=100)]
    memory_total: Bytes
    memory_used: Bytes
    memory_cache: Bytes
    disk_total: Bytes
    disk_used: Bytes


class GuestEvent(_Timed):
    message: Annotated[str, Field(max_length=1000)]
    fields: Annotated[dict[str, str], Field(max_length=16)]


class _Samples(Reply):
    samples: Annotated[list[Sample], Field(min_length=1, max_length=10_000)]


class _Events(Reply):
    events: Annotated[list[GuestEvent], Field(max_length=MAX_EVENTS)]


class History:
    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer

    async def samples(self) -> list[Sample]:
        """One every 5 s for the last hour, and one a minute for the day before that."""
        return (await self._dialer.ask("metrics", {"history": True}, _Samples)).samples

    async def sample_now(self) -> Sample:
        return (await self._dialer.ask("metrics", {"history": False}, _Samples)).samples[-1]

    async def events(self) -> list[GuestEvent]:
        return (await self._dialer.ask("events", {}, _Events)).events
