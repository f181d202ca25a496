"""Gathers everything that the host can ask of one guest in a single object."""

import asyncio
import os
import time
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

from pydantic import Field

from hullbox.agent_client.connection import Dialer, Reply
from hullbox.agent_client.files.filesystem import Filesystem
from hullbox.agent_client.files.transfer import Transfers
from hullbox.agent_client.history import History
from hullbox.agent_client.processes import Processes
from hullbox.domain.sandboxes.machine import GuestIdentity
from hullbox.guest import protocol

_ENTROPY_BYTES = 64
_CLOCK_TOLERANCE_SECONDS = 0.3
_CLOCK_ATTEMPTS = 5


class HelloReply(Reply):
    """Tells the agent's protocol version and the release of the guest's kernel."""

    version: Annotated[int, Field(ge=1, lt=2**31)]
    kernel: Annotated[str, Field(max_length=65)] = ""


class _BootReply(Reply):
    has_booted: bool


class Agent:
    """Sends requests to one guest's agent. It holds no connection between requests."""

    def __init__(self, dialer: Dialer) -> None:
        self.dialer = dialer
        self.processes = Processes(dialer)
        self.transfers = Transfers(dialer)
        self.filesystem = Filesystem(dialer)
        self.history = History(dialer)

    async def hello(self) -> int:
        """Check that the agent answers, and return its protocol version."""
        hello = await self.dialer.ask("hello", {}, HelloReply)
        return hello.version

    async def identify(self, identity: GuestIdentity, trusted_certificate: str) -> HelloReply:
        """Set the clock, the entropy and the names. No user code may run in a restored VM before this."""
        started_at = time.monotonic()
        request = asdict(identity) | {
            "unix_nanoseconds": time.time_ns(),
            "entropy": os.urandom(_ENTROPY_BYTES).hex(),
            "trusted_certificate": trusted_certificate,
        }
        hello = await self.dialer.ask("identify", request, HelloReply)
        if time.monotonic() - started_at > _CLOCK_TOLERANCE_SECONDS:
            await self.set_clock()
        return hello

    async def set_clock(self) -> None:
        """Set the guest's clock. It ends up behind by the request's delay, so a slow request is sent again."""
        for _ in range(_CLOCK_ATTEMPTS):
            started_at = time.monotonic()
            await self.dialer.ask("set_clock", {"unix_nanoseconds": time.time_ns()}, Reply)
            if time.monotonic() - started_at <= _CLOCK_TOLERANCE_SECONDS:
                return

    async def await_boot(self, timeout_seconds: float) -> bool:
        """Wait until the guest's enabled systemd units have started. Return False if that takes too long."""
        if await self.hello() < protocol.FIRST_WITH_SYSTEMD:
            return True
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds + protocol.PING_INTERVAL_SECONDS):
                reply = await self.dialer.ask("await_boot", {"timeout_seconds": timeout_seconds}, _BootReply)
                return reply.has_booted
        return False

    async def flush(self) -> None:
        """Have the guest write what it has cached to its disk."""
        await self.dialer.ask("flush", {}, Reply)
