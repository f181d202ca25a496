"""Serves E2B's REST routes for the files in a volume. They take the volume's own token, and no API key."""

import json
import stat
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from hullbox.e2b.rest.models import Json
from hullbox.engine.engine import Engine
from hullbox.engine.volumes.session import VolumeSession
from hullbox.volumes.content import Content, Entry, Ownership
from hullbox.web.bodies import decoded_stream, read_json, read_query
from hullbox.web.streaming import while_connected
from hullbox.web.timestamps import timestamp

_ENTRY_TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}
_EPOCH = datetime.fromtimestamp(0, UTC)
_UnixId = Annotated[int | None, Field(ge=0, lt=2**32 - 1)]


class _OwnershipFields(BaseModel):
    """Gives an entry's owner and mode. They come in the query for a new entry, and in the body for a change."""

    uid: _UnixId = None
    gid: _UnixId = None
    mode: Annotated[int | None, Field(ge=0, le=0o177777)] = None

    @property
    def ownership(self) -> Ownership:
        return Ownership(self.uid, self.gid, self.mode)


class _ContentQuery(_OwnershipFields):
    """Holds the query parameters of all these routes."""

    path: str
    force: bool = False
    depth: Annotated[int, Field(ge=1, le=10)] = 1


_OpenVolume = Callable[[Request], AbstractAsyncContextManager[tuple[VolumeSession, _ContentQuery]]]


class VolumeContentRoutes:
    """Reads and changes the files in a volume, without a sandbox.

    Work on a volume blocks, so each route hands it to `VolumeSession.do`, which runs it in the session's thread.
    """

    def __init__(self, engine: Engine) -> None:
        self._volumes = engine.volumes
        self.read_file = _FileDownload(self._open)

    async def describe(self, request: Request) -> Response:
        async with self._open(request) as (volume, query):
            entry = await volume.run(query.path, lambda content: content.describe(query.path))
            return JSONResponse(_entry_json(entry))

    async def change(self, request: Request) -> Response:
        async with self._open(request) as (volume, query):
            body = await read_json(request, _OwnershipFields)
            entry = await volume.run(query.path, lambda content: content.change(query.path, body.ownership))
            return JSONResponse(_entry_json(entry))

    async def remove(self, request: Request) -> Response:
        async with self._open(request) as (volume, query):
            await volume.run(query.path, lambda content: content.remove(query.path))
            return Response(status_code=204)

    async def list_directory(self, request: Request) -> Response:
        async with self._open(request) as (volume, query):
            # A listing can be long, so its JSON is written in the thread too. A single call would hold the GIL.
            def list_entries(content: Content) -> Response:
                entries = (json.dumps(_entry_json(entry)) for entry in content.listing(query.path, query.depth))
                return Response(f"[{','.join(entries)}]", media_type="application/json")

            return await volume.run(query.path, list_entries)

    async def make_directory(self, request: Request) -> Response:
        async with self._open(request) as (volume, query):
            entry = await volume.run(
                query.path, lambda content: content.make_directory(query.path, query.ownership, force=query.force)
            )
            return JSONResponse(_entry_json(entry), 201)

    async def write_file(self, request: Request) -> Response:
        async with self._open(request) as (volume, query):
            entry = await volume.write(query.path, decoded_stream(request), query.ownership, force=query.force)
            return JSONResponse(_entry_json(entry), 201)

    @asynccontextmanager
    async def _open(self, request: Request) -> AsyncIterator[tuple[VolumeSession, _ContentQuery]]:
        """Check the request's token and query, and open its volume for the block."""
        volume_id = request.path_params["id"]
        _, _, token = request.headers.get("authorization", "").partition(" ")
        await self._volumes.authorise(volume_id, token)
        query = read_query(request.query_params, _ContentQuery)
        async with self._volumes.open(volume_id) as volume:
            yield volume, query


class _FileDownload:
    """Streams a file from a volume. It is an ASGI application, so that the volume stays open during the reply."""

    def __init__(self, open_volume: _OpenVolume) -> None:
        self._open_volume = open_volume

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._open_volume(Request(scope)) as (volume, query), while_connected(receive):
            size, chunks = await volume.run(query.path, lambda content: content.read(query.path))
            headers = [(b"content-type", b"application/octet-stream"), (b"content-length", b"%d" % size)]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            while chunk := await volume.run(query.path, lambda _: next(chunks, b"")):
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})


def _entry_json(entry: Entry) -> Json:
    inode = entry.node
    description = {
        "name": entry.path.rpartition("/")[2] or "/",
        "path": entry.path,
        "type": _ENTRY_TYPES.get(stat.S_IFMT(inode.mode), "unknown"),
        "size": inode.size,
        "mode": stat.S_IMODE(inode.mode),
        "uid": inode.uid,
        "gid": inode.gid,
        "atime": _timestamp_of_ns(inode.atime_ns),
        "mtime": _timestamp_of_ns(inode.mtime_ns),
        "ctime": _timestamp_of_ns(inode.ctime_ns),
    }
    if inode.target:
        description["target"] = inode.target.decode(errors="replace")
    return description


def _timestamp_of_ns(unix_ns: int) -> str:
    return timestamp(_EPOCH + timedelta(microseconds=unix_ns // 1000))
