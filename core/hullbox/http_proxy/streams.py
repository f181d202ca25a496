"""Writes to asyncio streams, and copies from one to another."""

import asyncio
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


async def send(writer: asyncio.StreamWriter, data: bytes) -> None:
    """Queue the data, and wait until the stream has room for more."""
    write(writer, data)
    await writer.drain()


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
