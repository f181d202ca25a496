"""Streams files into and out of the guest."""

from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Annotated

from pydantic import Field

from hullbox.agent_client.connection import AgentError, Connection, Dialer, Reply
from hullbox.guest.protocol import MAX_DATA_BYTES

GuestPath = Annotated[str, Field(max_length=16384)]


class OpenedFile(Reply):
    """Describes a file that the agent has opened for reading."""

    path: GuestPath
    size: Annotated[int, Field(ge=0, lt=2**63)]
    size_is_exact: bool
    """This is false for files such as those in /proc, whose stated size is not their length."""
    modified_ns: Annotated[int, Field(gt=-(2**65), lt=2**65)]


class CreatedFile(Reply):
    """Names a file that the agent has opened for writing."""

    path: GuestPath


class Download:
    """Reads one open file from the guest."""

    def __init__(self, connection: Connection, file: OpenedFile) -> None:
        self._connection = connection
        self.file = file

    async def chunks(self, offset: int = 0, length: int | None = None) -> AsyncGenerator[bytes]:
        """Yield exactly `length` bytes from the offset on, or with None all up to the end. Call this only once."""
        await self._connection.send({"offset": offset, "length": length})
        received_bytes = 0
        while data := await self._connection.receive_data():
            received_bytes += len(data)
            if length is not None and received_bytes > length:
                break
            yield data
        if length is not None and received_bytes != length:
            raise AgentError("The file changed its size while it was read")


class Upload:
    """Writes one open file in the guest."""

    def __init__(self, connection: Connection, path: str) -> None:
        self._connection = connection
        self._pending = bytearray()
        self.path = path
        self.size_bytes = 0

    async def write(self, data: bytes) -> None:
        """Add data to the file. Only full frames are sent, which is cheaper and makes a small file one write."""
        self._pending += data
        self.size_bytes += len(data)
        full_frames_bytes = len(self._pending) - len(self._pending) % MAX_DATA_BYTES
        if full_frames_bytes:
            await self._connection.send_data(bytes(self._pending[:full_frames_bytes]))
            del self._pending[:full_frames_bytes]

    async def finish(self, timeout_seconds: float | None = None) -> None:
        """Send the rest, and wait until the agent has written everything."""
        await self._connection.send_data(bytes(self._pending))
        await self._connection.end_data()
        await self._connection.reply(Reply, timeout_seconds=timeout_seconds)


class Transfers:
    """Asks the agent to open files for reading and writing."""

    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer

    @asynccontextmanager
    async def download(self, path: str, user: str | None) -> AsyncIterator[Download]:
        """Open a file for reading, for the length of the block."""
        async with self._dialer.open("read_file", {"path": path, "user": user}) as connection:
            yield Download(connection, await connection.reply(OpenedFile))

    @asynccontextmanager
    async def upload(self, path: str, user: str | None, metadata: Mapping[str, str]) -> AsyncIterator[Upload]:
        """Open a file for writing. It is complete once the block has ended without an error."""
        async with self._dialer.open("write_file", {"path": path, "user": user, "metadata": metadata}) as connection:
            created = await connection.reply(CreatedFile)
            upload = Upload(connection, created.path)
            yield upload
            await upload.finish()
