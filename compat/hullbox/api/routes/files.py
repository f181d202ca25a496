"""A sandbox's files. A relative path starts in the user's home."""

import stat
from collections.abc import AsyncGenerator
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

from pydantic import Field

from hullbox.agent_client import filesystem, scripts
from hullbox.api.operations import Call, Operations, Query, Reply, Time
from hullbox.api.streams import Stream
from hullbox.domain.errors import InvalidError
from hullbox.web.bodies import decoded_stream

api = Operations("Files")
_BYTES, _TAR = "application/octet-stream", "application/x-tar"
_EPOCH = datetime.fromtimestamp(0, UTC)
Type = Literal["file", "directory", "other"]
_TYPES: dict[int, Type] = {stat.S_IFREG: "file", stat.S_IFDIR: "directory"}


class Place(Query):
    path: str
    user: str | None = None


class Entry(Reply):
    path: str
    type: Type
    """Of a link, that of its target."""
    link_target: str | None
    size_bytes: int
    mode: int
    owner: str
    modified_at: Time

    @classmethod
    def of(cls, entry: filesystem.Entry) -> "Entry":
        return cls(
            path=entry.path,
            type=_TYPES.get(stat.S_IFMT(entry.target_mode), "other"),
            link_target=entry.link_target,
            size_bytes=entry.size,
            mode=stat.S_IMODE(entry.mode),
            owner=entry.owner,
            modified_at=_EPOCH + timedelta(seconds=min(max(entry.modified_ns // 10**9, 0), 2**37)),
        )


class Listing(Entry):
    entries: list[Entry]


class Depth(Place):
    path: str = "."
    depth: Annotated[int, Field(ge=0, le=100)] = 1


@api("GET /v1/sandboxes/{id}/entries")
async def list_entries(call: Call, query: Depth) -> Listing:
    """Describe a path, and what a directory holds."""
    guest = (await call.engine.sandboxes.agent(*call.sandbox)).filesystem
    own = Entry.of(await guest.describe(query.path, query.user))
    inside = (
        await guest.list_directory(own.path, query.user, query.depth) if query.depth and own.type == "directory" else []
    )
    return Listing(**dict(own), entries=list(map(Entry.of, inside)))


@api("GET /v1/sandboxes/{id}/files", gives=_BYTES)
async def read_file(call: Call, query: Place) -> Stream:
    """Download a file."""
    agent = await call.engine.sandboxes.agent(*call.sandbox)

    async def pieces() -> AsyncGenerator[bytes]:
        async with agent.transfers.download(query.path, query.user) as source:
            if (length := source.file.size if source.file.size_is_exact else None) is not None:
                stream.headers["content-length"] = str(length)
            async for piece in source.chunks(0, length):
                yield piece

    stream = Stream(pieces(), _BYTES, {"content-disposition": "attachment"})
    return stream


@api("PUT /v1/sandboxes/{id}/files", takes=_BYTES)
async def write_file(call: Call, query: Place) -> Entry:
    """Upload a file. Missing directories are made."""
    agent = await call.engine.sandboxes.agent(*call.sandbox)
    async with agent.transfers.upload(query.path, query.user, {}) as file:
        async for piece in decoded_stream(call.request):
            await file.write(piece)
    return Entry.of(await agent.filesystem.describe(file.path, query.user))


@api("DELETE /v1/sandboxes/{id}/files", 204)
async def delete_file(call: Call, query: Place) -> None:
    """Delete a file, or a directory with all that it holds."""
    await (await call.engine.sandboxes.agent(*call.sandbox)).filesystem.remove(query.path, query.user)


@api("GET /v1/sandboxes/{id}/archive", gives=_TAR)
async def read_archive(call: Call, query: Place) -> Stream:
    """Download a file or a directory as a tar file. A link at the path itself is followed."""
    agent = await call.engine.sandboxes.agent(*call.sandbox)
    entry = await agent.filesystem.describe(query.path, query.user)
    if (path := entry.link_target or entry.path) == "/":
        raise InvalidError("The root holds /proc and /dev, so name a directory in it")
    return Stream(scripts.pack(agent, path), _TAR, {"content-disposition": "attachment"})


@api("PUT /v1/sandboxes/{id}/archive", 204, takes=_TAR)
async def write_archive(call: Call, query: Place) -> None:
    """Unpack a tar file in a directory that exists. The user owns the files, but root keeps the archive's owners."""
    agent = await call.engine.sandboxes.agent(*call.sandbox)
    folder = await agent.filesystem.describe(query.path, query.user)
    await scripts.unpack(agent, folder.path, query.user, decoded_stream(call.request))
