"""Gives AsyncSSH a transport whose bytes go through a tunnel."""

import asyncio

from hullbox.http_proxy.tunnel import Tunnel

_HIGH_WATER_BYTES = 256 * 1024


class TunnelTransport(asyncio.Transport):
    """Buffers what AsyncSSH writes. AsyncSSH has no back-pressure here, so whoever feeds it waits for `has_room`."""

    def __init__(self, tunnel: Tunnel) -> None:
        super().__init__()
        self._tunnel = tunnel
        self._buffer = bytearray()
        self._has_work = asyncio.Event()
        self._is_closing = False
        self.has_room = asyncio.Event()
        self.has_room.set()
        self.next_write = asyncio.Event()
        """This is set at the next write, and then replaced."""

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self._buffer += data
        self._has_work.set()
        if len(self._buffer) > _HIGH_WATER_BYTES:
            self.has_room.clear()
        self.next_write.set()
        self.next_write = asyncio.Event()

    def get_write_buffer_size(self) -> int:
        return len(self._buffer)

    def is_closing(self) -> bool:
        return self._is_closing

    def close(self) -> None:
        self._is_closing = True
        self._has_work.set()

    def abort(self) -> None:
        self.close()  # AsyncSSH aborts right after it has written why it disconnects.

    async def send_until_closed(self) -> None:
        while self._buffer or not self._is_closing:
            await self._has_work.wait()
            self._has_work.clear()
            data = bytes(self._buffer)
            self._buffer.clear()
            self.has_room.set()
            if data:
                await self._tunnel.write(data)
