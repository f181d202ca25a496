"""Joins a TCP connection to a tunnel that carries it, such as a WebSocket or an SSH channel."""

import asyncio
from typing import Protocol

from hullbox.http_proxy.duplex import until_first_ends
from hullbox.http_proxy.streams import HALF_CLOSED_SECONDS, disable_write_buffer, send

CHUNK_BYTES = 64 * 1024


class Tunnel(Protocol):
    """Carries bytes both ways. Each direction ends by itself, and any method raises OSError if the tunnel breaks."""

    async def read(self) -> bytes:
        """Return some bytes, or none once the peer has ended its data."""

    async def write(self, data: bytes) -> None:
        """Send the data, and wait until there is room for more."""

    async def write_eof(self) -> None:
        """Tell the peer that no more data follows."""

    async def wait_closed(self) -> None:
        """Wait until the peer has closed the tunnel. Call this only after the end of its data."""


async def join(tunnel: Tunnel, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Copy both ways, until both have ended or the tunnel's peer has closed it. The caller closes both sides.

    This raises if either side breaks, and raises TimeoutError if a half-closed connection stays silent for too long.
    """
    has_sent_all = asyncio.Event()
    has_received_all = asyncio.Event()

    def note_progress() -> None:
        if (has_sent_all.is_set() or has_received_all.is_set()) and not silence.expired():
            silence.reschedule(asyncio.get_running_loop().time() + HALF_CLOSED_SECONDS)

    async def copy_from_tunnel() -> None:
        while not has_received_all.is_set():
            data = await tunnel.read()
            try:
                if data:
                    await send(writer, data)
                elif not writer.is_closing():
                    writer.write_eof()
            except OSError:
                await has_sent_all.wait()  # A server may have answered before it stopped reading.
                raise
            if not data:
                has_received_all.set()
            note_progress()
        await tunnel.wait_closed()

    async def copy_to_tunnel() -> None:
        while data := await reader.read(CHUNK_BYTES):
            await tunnel.write(data)
            note_progress()
        # A guest's reader delivers what came before a reset, and then ends as if nothing were wrong.
        if getattr(reader, "was_reset", False):
            raise ConnectionResetError("The server in the sandbox reset the connection")
        await tunnel.write_eof()
        has_sent_all.set()
        note_progress()
        await has_received_all.wait()

    disable_write_buffer(writer)
    async with asyncio.timeout(None) as silence:
        await until_first_ends(copy_to_tunnel(), copy_from_tunnel())
