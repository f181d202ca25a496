"""Turns the callbacks of one SSH channel into a stream that a task can read and write."""

import asyncio
from typing import Any

from hullbox.api.ssh.library import SSHChannel, asyncssh
from hullbox.api.ssh.transport import TunnelTransport

WINDOW_BYTES = 1024 * 1024
"""A client may send this much on a channel before it has to wait. As much again is held for the channel's reader."""


class ChannelStream(asyncssh.SSHTCPSession[bytes], asyncssh.SSHUNIXSession[bytes]):
    """Is a `Tunnel` over an SSH channel. AsyncSSH calls the methods that are not coroutines."""

    channel: SSHChannel[bytes]

    def __init__(self, transport: TunnelTransport) -> None:
        self._transport = transport
        self._received = bytearray()
        self._has_data_ended = False
        self._is_readable = asyncio.Event()
        self._is_writable = asyncio.Event()
        self._is_writable.set()
        self._is_closed = asyncio.Event()
        self.is_open = False
        self.has_started = asyncio.Event()
        """This is set once the channel is open, and a session has said what it wants to run."""

    def connection_made(self, chan: Any) -> None:
        self.channel = chan
        self.is_open = True

    def session_started(self) -> None:
        self.has_started.set()

    def data_received(self, data: bytes, datatype: int | None) -> None:
        self._received += data
        self._is_readable.set()
        if len(self._received) >= WINDOW_BYTES:
            self.channel.pause_reading()

    def eof_received(self) -> bool:
        self._has_data_ended = True
        self._is_readable.set()
        return True  # The other direction stays open.

    def pause_writing(self) -> None:
        self._is_writable.clear()

    def resume_writing(self) -> None:
        self._is_writable.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_open = False
        self.eof_received()
        self._is_writable.set()
        self._is_closed.set()

    async def read(self) -> bytes:
        while not self._received and not self._has_data_ended:
            self._is_readable.clear()
            await self._is_readable.wait()
        data = bytes(self._received)
        self._received.clear()
        if self.is_open:
            self.channel.resume_reading()
        return data

    async def write(self, data: bytes, *, is_stderr: bool = False) -> None:
        written = self._transport.next_write
        self.channel.write(data, asyncssh.EXTENDED_DATA_STDERR if is_stderr else None)
        if data and not self.channel.get_write_buffer_size():
            await written.wait()  # While keys are being exchanged, AsyncSSH queues packets without a limit.
        await self._is_writable.wait()
        await self._transport.has_room.wait()

    async def write_eof(self) -> None:
        self.channel.write_eof()

    async def wait_closed(self) -> None:
        await self._is_closed.wait()
