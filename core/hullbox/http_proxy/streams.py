"""Writes to asyncio streams, and copies from one to another.

uvloop raises RuntimeError when a connection that is already lost is written to or configured. These functions do not.
"""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from typing import Protocol

HALF_CLOSED_SECONDS = 300
"""A proxy keeps one direction of a connection open for this long after the other has ended."""


class Readable(Protocol):
    """Describes the part of `asyncio.StreamReader` that a proxy needs."""

    async def read(self, max_bytes: int, /) -> bytes:
        """Return some bytes, or none at the end of the stream."""


def write(writer: asyncio.StreamWriter, data: bytes) -> None:
    """Queue the data. Raise `ConnectionResetError` if the stream is closing."""
    if writer.is_closing():
        raise ConnectionResetError
    writer.write(data)


def write_if_open(writer: asyncio.StreamWriter, data: bytes) -> None:
    """Queue the data, or drop it if the stream is closing. This suits a caller that learns of the end by reading."""
    if not writer.is_closing():
        writer.write(data)


def disable_write_buffer(writer: asyncio.StreamWriter) -> None:
    """Make `drain` wait until everything is sent, so that closing the stream afterwards cuts nothing off."""
    if not writer.is_closing():
        writer.transport.set_write_buffer_limits(0)


async def send(writer: asyncio.StreamWriter, data: bytes) -> None:
    """Queue the data, and wait until the stream has room for more."""
    write(writer, data)
    await writer.drain()


def acknowledge_promptly(writer: asyncio.StreamWriter) -> None:
    """Have the kernel acknowledge at once whatever arrives on a TCP connection until the next write.

    A peer that uses Nagle's algorithm holds back its second write until then, which would otherwise take 40 ms.
    """
    if not writer.is_closing():
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


async def copy(
    reader: Readable,
    writer: asyncio.StreamWriter,
    chunk_bytes: int,
    throttle: Callable[[int], Awaitable[None]] | None = None,
) -> None:
    """Copy until the reader ends, and leave the writer open. `throttle` is awaited with the size of each chunk."""
    while data := await reader.read(chunk_bytes):
        await send(writer, data)
        if throttle:
            await throttle(len(data))
