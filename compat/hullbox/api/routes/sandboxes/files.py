"""Serves a sandbox's files, one at a time or as tar files."""

import stat
from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import AwareDatetime, Field, field_validator

from hullbox.agent_client import scripts
from hullbox.agent_client.files import filesystem
from hullbox.agent_client.files.replace import WriteOptions, replace_file, require_permission
from hullbox.api.base_models import QueryParameters, Reply, Time
from hullbox.api.dependencies import CallerDep, EngineDep, SandboxId
from hullbox.api.openapi import binary_request, binary_response
from hullbox.api.request_checks import ApiRoute
from hullbox.api.streams import Stream
from hullbox.domain.errors import InvalidError
from hullbox.web.bodies import decoded_stream

router = APIRouter(tags=["Files"], route_class=ApiRoute)

EntryType = Literal["file", "directory", "other"]
_ENTRY_TYPES: dict[int, EntryType] = {stat.S_IFREG: "file", stat.S_IFDIR: "directory"}
_BYTES = "application/octet-stream"
_TAR = "application/x-tar"
_AS_ATTACHMENT = {"content-disposition": "attachment"}
_EPOCH = datetime.fromtimestamp(0, UTC)
# A guest can give a file any time, and a `datetime` cannot hold them all.
_LATEST_SECONDS = 2**37


class PathQuery(QueryParameters):
    """Names a path and the user who acts on it. A relative path starts in that user's home directory."""

    path: str
    user: str | None = None


class ListingQuery(PathQuery):
    """Names a path to describe, and how many levels of a directory to list."""

    path: str = "."
    depth: Annotated[int, Field(ge=0, le=100)] = 1


class WriteQuery(PathQuery):
    """Names a file to write, and what it gets besides its content."""

    mode: Annotated[int, Field(ge=0, le=0o7777)] | None = None
    """This is a decimal number, as in an entry. Without it, an old file keeps its mode, and a new one has 0644."""
    modified_at: AwareDatetime | None = None
    check_permissions: bool = False
    """With this, the user has to be allowed to write the file or its directory, and that directory has to exist."""

    @field_validator("mode", mode="before")
    @classmethod
    def _refuse_octal(cls, value: object) -> object:
        if isinstance(value, str) and value.startswith("0") and value != "0":
            raise ValueError("must be a decimal number without a leading 0, such as 420 for 0644")
        return value


IfNoneMatch = Annotated[
    str | None, Header(alias="If-None-Match", description="With `*`, a path that exists gets a 409 and stays as it is.")
]


class Entry(Reply):
    """Describes a file, a directory or a link."""

    path: str
    type: EntryType
    """For a link, this is the type of its target."""
    link_target: str | None
    size_bytes: int
    mode: int
    owner: str
    modified_at: Time

    @classmethod
    def from_agent(cls, entry: filesystem.Entry) -> "Entry":
        modified_seconds = min(max(entry.modified_ns // 10**9, 0), _LATEST_SECONDS)
        return cls(
            path=entry.path,
            type=_ENTRY_TYPES.get(stat.S_IFMT(entry.target_mode), "other"),
            link_target=entry.link_target,
            size_bytes=entry.size,
            mode=stat.S_IMODE(entry.mode),
            owner=entry.owner,
            modified_at=_EPOCH + timedelta(seconds=modified_seconds),
        )


class Listing(Entry):
    """Describes a path and, if it is a directory, what it holds."""

    entries: list[Entry]


@router.get("/v1/sandboxes/{id}/entries", response_model=Listing)
async def list_entries(
    sandbox_id: SandboxId, query: Annotated[ListingQuery, Query()], engine: EngineDep, caller: CallerDep
) -> Response:
    """Describe a path, and what a directory holds."""
    sandbox = await engine.sandboxes.get(caller.team_id, sandbox_id)
    agent = await engine.sandboxes.agent_of(sandbox)
    # Encoding a long listing all at once would hold up other requests, so each batch is encoded as it arrives.
    encoded_batches: list[bytes] = []

    def encode(children: list[filesystem.Entry]) -> None:
        encoded_batches.append(",".join(Entry.from_agent(child).model_dump_json() for child in children).encode())

    with engine.recorder.file(sandbox, "list", query.path, query.user):
        entry = Entry.from_agent(await agent.filesystem.describe(query.path, query.user))
        if query.depth and entry.type == "directory":
            await agent.filesystem.list_directory(entry.path, query.user, query.depth, encode)
    own_fields = entry.model_dump_json().encode().removesuffix(b"}")
    return Response(b'%b,"entries":[%b]}' % (own_fields, b",".join(encoded_batches)), media_type="application/json")


@router.get("/v1/sandboxes/{id}/files", responses=binary_response(_BYTES))
async def read_file(
    sandbox_id: SandboxId, query: Annotated[PathQuery, Query()], engine: EngineDep, caller: CallerDep
) -> Stream:
    """Download a file."""
    sandbox = await engine.sandboxes.get(caller.team_id, sandbox_id)
    agent = await engine.sandboxes.agent_of(sandbox)

    async def download() -> AsyncGenerator[bytes]:
        with engine.recorder.file(sandbox, "read", query.path, query.user) as recorded:
            async with agent.transfers.download(query.path, query.user) as source:
                length = source.file.size if source.file.size_is_exact else None
                recorded["size_bytes"] = length
                if length is not None:
                    stream.headers["content-length"] = str(length)
                async for chunk in source.chunks(0, length):
                    yield chunk

    stream = Stream(download(), _BYTES, _AS_ATTACHMENT)
    return stream


@router.put("/v1/sandboxes/{id}/files", openapi_extra=binary_request(_BYTES))
async def write_file(
    sandbox_id: SandboxId,
    query: Annotated[WriteQuery, Query()],
    request: Request,
    engine: EngineDep,
    caller: CallerDep,
    if_none_match: IfNoneMatch = None,
) -> Entry:
    """Upload a file. It changes in one step, once the whole body has arrived. Missing directories are made."""
    sandbox = await engine.sandboxes.get(caller.team_id, sandbox_id)
    agent = await engine.sandboxes.agent_of(sandbox)
    modified_ns = (query.modified_at - _EPOCH) // timedelta(microseconds=1) * 1000 if query.modified_at else None
    # No file has an entity tag, so any other value of the header lets the write go ahead.
    options = WriteOptions(exclusive=if_none_match == "*", mode=query.mode, modified_ns=modified_ns)
    with engine.recorder.file(sandbox, "write", query.path, query.user) as recorded:
        body = decoded_stream(request)
        if query.check_permissions:
            await require_permission(agent, query.path, query.user)
        path, recorded["size_bytes"] = await replace_file(agent, query.path, query.user, body, options)
    return Entry.from_agent(await agent.filesystem.describe(path, query.user))


@router.delete("/v1/sandboxes/{id}/files", status_code=204)
async def delete_file(
    sandbox_id: SandboxId, query: Annotated[PathQuery, Query()], engine: EngineDep, caller: CallerDep
) -> None:
    """Delete a file, or a directory with all that it holds."""
    sandbox = await engine.sandboxes.get(caller.team_id, sandbox_id)
    agent = await engine.sandboxes.agent_of(sandbox)
    with engine.recorder.file(sandbox, "remove", query.path, query.user):
        await agent.filesystem.remove(query.path, query.user)


@router.get("/v1/sandboxes/{id}/archive", responses=binary_response(_TAR))
async def read_archive(
    sandbox_id: SandboxId, query: Annotated[PathQuery, Query()], engine: EngineDep, caller: CallerDep
) -> Stream:
    """Download a file or a directory as a tar file. A link at the path itself is followed."""
    sandbox = await engine.sandboxes.get(caller.team_id, sandbox_id)
    agent = await engine.sandboxes.agent_of(sandbox)

    async def download() -> AsyncGenerator[bytes]:
        with engine.recorder.file(sandbox, "read_archive", query.path, query.user):
            entry = await agent.filesystem.describe(query.path, query.user)
            path = entry.link_target or entry.path
            if path == "/":
                raise InvalidError("The root holds /proc and /dev, so name a directory in it")
            async with aclosing(scripts.pack(agent, path)) as chunks:
                async for chunk in chunks:
                    yield chunk

    return Stream(download(), _TAR, _AS_ATTACHMENT)


@router.put("/v1/sandboxes/{id}/archive", status_code=204, openapi_extra=binary_request(_TAR))
async def write_archive(
    sandbox_id: SandboxId, query: Annotated[PathQuery, Query()], request: Request, engine: EngineDep, caller: CallerDep
) -> None:
    """Unpack a tar file in a directory that exists. The user owns the files, but root keeps the archive's owners."""
    sandbox = await engine.sandboxes.get(caller.team_id, sandbox_id)
    agent = await engine.sandboxes.agent_of(sandbox)
    with engine.recorder.file(sandbox, "write_archive", query.path, query.user):
        directory = await agent.filesystem.describe(query.path, query.user)
        await scripts.unpack(agent, directory.path, query.user, decoded_stream(request))
