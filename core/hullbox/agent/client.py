"""Everything that the host can ask of one guest."""

import os
import time
from dataclasses import asdict

from hullbox.agent.connection import Dialer, Reply
from hullbox.agent.filesystem import Filesystem
from hullbox.agent.history import History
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
        self.filesystem = Filesystem(dialer)
        self.history = History(dialer)

    async def hello(self) -> int:
        """The agent's protocol version."""
        return (await self.dialer.ask("hello", {}, _Greeting)).version

    async def identify(self, identity: Identity) -> None:
        """Set the clock, the entropy and the names. No user code may run in a restored VM before this."""
        fresh = {"unix_nanoseconds": time.time_ns(), "entropy": os.urandom(_ENTROPY_BYTES).hex()}
        await self.dialer.ask("identify", asdict(identity) | fresh, _Greeting)
