"""Everything that the host can ask of one guest."""

import asyncio
import os
import time
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

from pydantic import Field

from hullbox.agent_client.connection import Dialer, Reply
from hullbox.agent_client.filesystem import Filesystem
from hullbox.agent_client.history import History
from hullbox.agent_client.processes import Processes
from hullbox.agent_client.transfer import Transfers
from hullbox.domain.machine import GuestIdentity
from hullbox.guest import protocol

_ENTROPY_BYTES = 64
_CLOCK_TOLERANCE_SECONDS = 0.3
_CLOCK_ATTEMPTS = 5


class Greeting(Reply):
    version: Annotated[int, Field(ge=1, lt=2**31)]
    kernel: Annotated[str, Field(max_length=65)] = ""


class _Boot(Reply):
    has_booted: bool


class Agent:
    def __init__(self, dialer: Dialer) -> None:
        self.dialer = dialer
        self.processes = Processes(dialer)
        self.transfers = Transfers(dialer)
        self.filesystem = Filesystem(dialer)
        self.history = History(dialer)

    async def hello(self) -> int:
        """The agent's protocol version."""
        return (await self.dialer.ask("hello", {}, Greeting)).version

    async def identify(self, identity: GuestIdentity, trusted_certificate: str) -> Greeting:
        """Set the clock, the entropy and the names. No user code may run in a restored VM before this."""
        began = time.monotonic()
        fresh = {"unix_nanoseconds": time.time_ns(), "entropy": os.urandom(_ENTROPY_BYTES).hex()}
        told = asdict(identity) | fresh | {"trusted_certificate": trusted_certificate}
        greeting = await self.dialer.ask("identify", told, Greeting)
        if time.monotonic() - began > _CLOCK_TOLERANCE_SECONDS:
            await self.set_clock()
        return greeting

    async def set_clock(self) -> None:
        """The clock ends up behind by as long as the request took to arrive, so a slow one is sent again."""
        for _ in range(_CLOCK_ATTEMPTS):
            began = time.monotonic()
            await self.dialer.ask("set_clock", {"unix_nanoseconds": time.time_ns()}, Reply)
            if time.monotonic() - began <= _CLOCK_TOLERANCE_SECONDS:
                return

    async def await_boot(self, timeout_seconds: float) -> bool:
        """Wait until the guest's enabled systemd units have started. Returns False if that takes too long."""
        if await self.hello() < protocol.FIRST_WITH_SYSTEMD:
            return True
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds + protocol.PING_INTERVAL_SECONDS):
                return (await self.dialer.ask("await_boot", {"timeout_seconds": timeout_seconds}, _Boot)).has_booted
        return False

    async def flush(self) -> None:
        """Have the guest write what it has cached to its disk."""
        await self.dialer.ask("flush", {}, Reply)
