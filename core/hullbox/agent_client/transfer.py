"""Streams files into and out of the guest."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Annotated

from pydantic import Field

from hullbox.agent_client.connection import AgentError, Connection, Dialer, Reply
from hullbox.guest.protocol import MAX_DATA_BYTES

GuestPath = Annotated[str, Field(max_length=16384)]


class OpenedFile(Reply):
    path: GuestPath
    size: Annotated[int, Field(ge=0, lt=2**63)]
    size_is_exact: bool
    modified_ns: Annotated[int, Field(gt=-(2**65), lt=2**65)]


class _Created(Reply):
    path: GuestPath


class Download:
    def __init__(self, connection: Connection, file: OpenedFile) -> None:
        self._connection = connection
        self.file = file

    async def chunks(self, offset: int = 0, length: int | None = None) -> AsyncIterator[bytes]:
        """Exactly `length` bytes, or all up to the end."""
        await self._connection.send({"offset": offset, "length": length})
        count = 0
        while data := await self._connection.data():
            count += len(data)
            if length is not None and count > length:
                break
            yield data
        if length is not None and count != length:
            raise AgentError("The file changed its size while it was read")


class Upload:
    def __init__(self, connection: Connection, path: str) -> None:
        self._connection = connection
        self._pending = bytearray()
        self.path = path

    async def write(self, data: bytes) -> None:
        """Gathers whole frames, which are cheaper for the guest, and makes a small file one write."""
        self._pending += data
        if whole := len(self._pending) - len(self._pending) % MAX_DATA_BYTES:
            await self._connection.send_data(bytes(self._pending[:whole]))
            del self._pending[:whole]

    async def finish(self) -> None:
        await self._connection.send_data(bytes(self._pending))
        await self._connection.end_data()
        await self._connection.reply(Reply)


class Transfers:
    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer

    @asynccontextmanager
    async def download(self, path: str, user: str | None) -> AsyncIterator[Download]:
        async with self._dialer.open("read_file", {"path": path, "user": user}) as connection:
            yield Download(connection, await connection.reply(OpenedFile))

    @asynccontextmanager
    async def upload(self, path: str, user: str | None, metadata: Mapping[str, str]) -> AsyncIterator[Upload]:
        """The file is complete once the context has ended without an error."""
        async with self._dialer.open("write_file", {"path": path, "user": user, "metadata": metadata}) as connection:
            upload = Upload(connection, (await connection.reply(_Created)).path)
            yield upload
            await upload.finish()
