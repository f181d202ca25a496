"""Everything that the host can ask of one guest."""

import os
import time
from dataclasses import asdict

from hullbox.agent.connection import Dialer, Reply
from hullbox.agent.processes import Processes
from hullbox.agent.transfer import Transfers
from hullbox.domain.machine import Identity

_ENTROPY_BYTES = 64


class _Greeting(Reply):
    version: int


class Agent:
    def __init__(self, dialer: Dialer) -> None:
        self.dialer = dialer
        self.processes = Processes(dialer)
        self.transfers = Transfers(dialer)

    async def hello(self) -> int:
        """The agent's protocol version."""
        async with self.dialer.open("hello", {}) as connection:
            return (await connection.reply(_Greeting)).version

    async def identify(self, identity: Identity) -> None:
        """Set the clock, the entropy and the names. No user code may run in a restored VM before this."""
        fresh = {"unix_nanoseconds": time.time_ns(), "entropy": os.urandom(_ENTROPY_BYTES).hex()}
        async with self.dialer.open("identify", asdict(identity) | fresh) as connection:
            await connection.reply(_Greeting)
