"""Serves the changes to a sandbox's files, as a list, a unified diff or a tar file."""

import base64
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, ClassVar

from fastapi import APIRouter, Query
from pydantic import Field

from hullbox.api.base_models import QueryParameters, Reply
from hullbox.api.dependencies import CallerDep, EngineDep, SandboxId
from hullbox.api.openapi import Responses
from hullbox.api.request_checks import ApiRoute
from hullbox.api.streams import Stream
from hullbox.domain.sandboxes import changes as core
from hullbox.domain.sandboxes.changes import ChangesFormat

router = APIRouter(tags=["Files"], route_class=ApiRoute)

_DEFAULT_LIST_LIMIT = 10_000
_DIFF = "text/x-diff; charset=utf-8"
_TAR = "application/x-tar"


class ChangesQuery(QueryParameters):
    """Names the two states to compare, the paths to look at, and the form of the answer."""

    repeatable: ClassVar[tuple[str, ...]] = ("path", "exclude")

    since: str | None = None
    """This is the id or the name of the checkpoint to compare with. Without it, the template is compared with."""
    until: str | None = None
    """This names a checkpoint to look at, in place of the sandbox as it is now."""
    path: list[str] = Field(default_factory=list)
    """Only these files and directories are compared. A relative path starts in the home directory of `user`."""
    exclude: list[str] = Field(default_factory=list)
    """These shell patterns are left out. One without a slash matches a name at any depth, and any other a path."""
    user: str = ""
    format: ChangesFormat = ChangesFormat.JSON
    limit: Annotated[int, Field(ge=1, le=core.MAX_CHANGES)] | None = None
    """A list ends after this many changes, by default 10,000. A diff or a tar file of more is refused."""


class FileChange(Reply):
    """Describes one path that differs."""

    path: str
    """Bytes that are not UTF-8 appear here as U+FFFD."""
    path_base64: str | None
    """This has the path's exact bytes if they are not UTF-8. Otherwise it is null."""
    change: core.ChangeKind
    type: core.FileType
    """For a path that was removed, this is the type that it had."""
    size_bytes: int | None
    """This is a regular file's new size. It is null for anything else, and for a path that was removed."""

    @classmethod
    def from_domain(cls, change: core.FileChange) -> "FileChange":
        path = change.path.decode(errors="replace")
        exact = None if path.encode() == change.path else base64.b64encode(change.path).decode()
        return cls(path=path, path_base64=exact, change=change.change, type=change.type, size_bytes=change.size_bytes)


class FileChanges(Reply):
    """Lists changes in the order of their paths, each directory before its entries."""

    changes: list[FileChange]
    truncated: bool
    """This is true if there are changes that the list lacks."""


_RESPONSES: Responses = {
    200: {
        "model": FileChanges,
        "content": {_DIFF: {"schema": {"type": "string"}}, _TAR: {"schema": {"type": "string", "format": "binary"}}},
    }
}


@router.get("/v1/sandboxes/{id}/changes", responses=_RESPONSES)
async def get_changes(
    sandbox_id: SandboxId, query: Annotated[ChangesQuery, Query()], engine: EngineDep, caller: CallerDep
) -> Stream:
    """Show which files were added, changed and removed. A sandbox that is paused or suspended stays so."""
    limit = query.limit or (_DEFAULT_LIST_LIMIT if query.format == ChangesFormat.JSON else core.MAX_CHANGES)
    wanted = core.ChangesFilter(query.format, tuple(query.path), tuple(query.exclude), query.user, limit)
    parts = engine.changes.compare(caller.team_id, sandbox_id, query.since, query.until, wanted)
    if query.format == ChangesFormat.JSON:
        return Stream(_as_json(parts), "application/json")
    if query.format == ChangesFormat.DIFF:
        return Stream(_as_bytes(parts), _DIFF)
    return Stream(_as_bytes(parts), _TAR, {"content-disposition": "attachment"})


async def _as_json(parts: AsyncGenerator[core.ChangesPart]) -> AsyncGenerator[bytes]:
    """Encode each batch as it arrives, since a long list at once would hold up other requests."""
    opening = b'{"changes":['
    has_begun = False
    is_truncated = False
    async with aclosing(parts):
        async for part in parts:
            is_truncated = is_truncated or part.is_truncated
            if part.changes:
                batch = ",".join(FileChange.from_domain(change).model_dump_json() for change in part.changes)
                yield (b"," if has_begun else opening) + batch.encode()
                has_begun = True
    yield b'%b],"truncated":%b}' % (b"" if has_begun else opening, b"true" if is_truncated else b"false")


async def _as_bytes(parts: AsyncGenerator[core.ChangesPart]) -> AsyncGenerator[bytes]:
    async with aclosing(parts):
        async for part in parts:
            if part.data:
                yield part.data
