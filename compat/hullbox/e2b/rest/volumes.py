"""E2B's REST routes for volumes, and those for their content, which take the volume's own token."""

import stat
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from hullbox.domain.volume import Volume
from hullbox.e2b.rest.schemas import Json
from hullbox.engine.engine import Engine
from hullbox.engine.volumes.session import VolumeSession
from hullbox.volumes.content import Entry, Ownership
from hullbox.web.bodies import Body, decoded_stream, read_json, read_query, timestamp
from hullbox.web.streaming import while_connected

_TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}
_EPOCH = datetime.fromtimestamp(0, UTC)
Id = Annotated[int | None, Field(ge=0, lt=2**32 - 1)]


class _New(Body):
    name: str


class _Owned(BaseModel):
    uid: Id = None
    gid: Id = None
    mode: Annotated[int | None, Field(ge=0, le=0o177777)] = None

    @property
    def ownership(self) -> Ownership:
        return Ownership(self.uid, self.gid, self.mode)


class _Query(_Owned):
    path: str
    force: bool = False
    depth: Annotated[int, Field(ge=1, le=10)] = 1


class Volumes:
    def __init__(self, engine: Engine) -> None:
        self._volumes = engine.volumes

    async def create(self, request: Request, team_id: str) -> Response:
        volume = await self._volumes.create(team_id, (await read_json(request, _New)).name)
        return JSONResponse(_volume(volume) | {"token": volume.token}, 201)

    async def list(self, request: Request, team_id: str) -> Response:
        return JSONResponse([_volume(volume) for volume in await self._volumes.find(team_id)])

    async def get(self, request: Request, team_id: str) -> Response:
        volume = await self._volumes.get(team_id, request.path_params["id"])
        return JSONResponse(_volume(volume) | {"token": volume.token})

    async def delete(self, request: Request, team_id: str) -> Response:
        await self._volumes.delete(await self._volumes.get(team_id, request.path_params["id"]))
        return Response(status_code=204)


class VolumeContent:
    def __init__(self, engine: Engine) -> None:
        self._volumes = engine.volumes
        handlers = {
            ("GET", "path"): self._describe,
            ("PATCH", "path"): self._change,
            ("DELETE", "path"): self._remove,
            ("GET", "dir"): self._list,
            ("POST", "dir"): self._make_folder,
            ("PUT", "file"): self._write,
        }
        self.routes = [
            *(Route(f"/volumecontent/{{id}}/{end}", one, methods=[method]) for (method, end), one in handlers.items()),
            Route("/volumecontent/{id}/file", self, methods=["GET"]),
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Reads a file."""
        async with self._open(Request(scope)) as (volume, query), while_connected(receive):
            size, chunks = await volume.do(query.path, lambda content: content.read(query.path))
            headers = [(b"content-type", b"application/octet-stream"), (b"content-length", b"%d" % size)]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            while chunk := await volume.do(query.path, lambda _: next(chunks, b"")):
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})

    async def _describe(self, request: Request) -> Response:
        async with self._open(request) as (volume, query):
            return JSONResponse(_entry(await volume.do(query.path, lambda content: content.describe(query.path))))

    async def _change(self, request: Request) -> Response:
        async with self._open(request) as (volume, query):
            wanted = (await read_json(request, _Owned)).ownership
            return JSONResponse(_entry(await volume.do(query.path, lambda content: content.change(query.path, wanted))))

    async def _remove(self, request: Request) -> Response:
        async with self._open(request) as (volume, query):
            await volume.do(query.path, lambda content: content.remove(query.path))
            return Response(status_code=204)

    async def _list(self, request: Request) -> Response:
        async with self._open(request) as (volume, query):
            return await volume.do(
                query.path, lambda content: JSONResponse([_entry(e) for e in content.listing(query.path, query.depth)])
            )

    async def _make_folder(self, request: Request) -> Response:
        async with self._open(request) as (volume, query):
            made = await volume.do(
                query.path, lambda content: content.make_folder(query.path, query.ownership, force=query.force)
            )
            return JSONResponse(_entry(made), 201)

    async def _write(self, request: Request) -> Response:
        async with self._open(request) as (volume, query):
            written = await volume.write(query.path, decoded_stream(request), query.ownership, force=query.force)
            return JSONResponse(_entry(written), 201)

    @asynccontextmanager
    async def _open(self, request: Request) -> AsyncIterator[tuple[VolumeSession, _Query]]:
        volume_id = request.path_params["id"]
        await self._volumes.authorise(volume_id, request.headers.get("authorization", "").partition(" ")[2])
        query = read_query(request.query_params, _Query)
        async with self._volumes.open(volume_id) as volume:
            yield volume, query


def _volume(volume: Volume) -> Json:
    return {"volumeID": volume.id, "name": volume.name}


def _entry(entry: Entry) -> Json:
    node = entry.node
    times = {"atime": node.atime_ns, "mtime": node.mtime_ns, "ctime": node.ctime_ns}
    return {
        "name": entry.path.rpartition("/")[2] or "/",
        "path": entry.path,
        "type": _TYPES.get(stat.S_IFMT(node.mode), "unknown"),
        "size": node.size,
        "mode": stat.S_IMODE(node.mode),
        "uid": node.uid,
        "gid": node.gid,
        **{name: timestamp(_EPOCH + timedelta(microseconds=moment // 1000)) for name, moment in times.items()},
    } | ({"target": node.target.decode(errors="replace")} if node.target else {})
