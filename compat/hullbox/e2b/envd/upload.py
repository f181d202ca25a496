"""Serves envd's POST /files, which uploads one file as raw bytes or many as a multipart form."""

import posixpath
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from hullbox.agent_client.files.transfer import Upload
from hullbox.domain.errors import InvalidError
from hullbox.e2b.envd.call import current_call
from hullbox.web import multipart
from hullbox.web.bodies import decoded_stream

MAX_FILES = 100_000
MAX_NAMES_CHARACTERS = 16 * 1024 * 1024
_METADATA_HEADER_PREFIX = "x-metadata-"
# Metadata must fit in a file's extended attributes, where each key gets a prefix.
_ATTRIBUTE_PREFIX_BYTES = 9
_MAX_KEY_BYTES = 246
_MAX_METADATA_BYTES = 4096

OpenFile = Callable[[str], AbstractAsyncContextManager[Upload]]


async def upload(request: Request) -> Response:
    """Write the request's files in the guest, and answer with a list of them."""
    path = request.query_params.get("path")
    user = request.query_params.get("username")
    metadata = _read_metadata(request)
    open_file = partial(_open_recorded, user=user, metadata=metadata)
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type == "multipart/form-data":
        written_paths = await _write_parts(request, open_file, path)
    elif media_type == "application/octet-stream":
        written_paths = [await _write_body(request, open_file, path)]
    else:
        raise InvalidError(
            f"The content type {media_type!r} is not supported. Use multipart/form-data or application/octet-stream."
        )
    return JSONResponse([_describe_file(written_path, metadata) for written_path in written_paths])


@asynccontextmanager
async def _open_recorded(path: str, user: str | None, metadata: dict[str, str]) -> AsyncIterator[Upload]:
    call = current_call.get()
    with call.record_file("write", path, user) as recorded:
        async with call.agent.transfers.upload(path, user, metadata) as file:
            yield file
        recorded["size_bytes"] = file.size_bytes


def _describe_file(path: str, metadata: dict[str, str]) -> dict[str, object]:
    description: dict[str, object] = {"name": posixpath.basename(path), "type": "file", "path": path}
    # Older SDKs raise on any key beyond those three, and never send metadata.
    if metadata:
        description["metadata"] = metadata
    return description


def _read_metadata(request: Request) -> dict[str, str]:
    metadata: dict[str, str] = {}
    for name, value in request.headers.items():
        if name.startswith(_METADATA_HEADER_PREFIX):
            key = name.removeprefix(_METADATA_HEADER_PREFIX)
            if not 0 < len(key) <= _MAX_KEY_BYTES or not (value.isascii() and value.isprintable()):
                raise InvalidError(
                    f"The metadata {key[:50]!r} needs a key of 1 to {_MAX_KEY_BYTES} bytes and a printable ASCII value"
                )
            metadata.setdefault(key, value)
    if sum(_ATTRIBUTE_PREFIX_BYTES + len(key) + len(value) for key, value in metadata.items()) > _MAX_METADATA_BYTES:
        raise InvalidError(f"A file's metadata is over {_MAX_METADATA_BYTES} bytes")
    return metadata


async def _write_body(request: Request, open_file: OpenFile, path: str | None) -> str:
    """Write the whole body to one file, and return that file's path in the guest."""
    if not path:
        raise InvalidError("An application/octet-stream upload needs the query parameter path")
    chunks = decoded_stream(request)  # This refuses an unknown encoding before the file is opened.
    async with open_file(path) as file:
        async for chunk in chunks:
            await file.write(chunk)
    return file.path


async def _write_parts(request: Request, open_file: OpenFile, path: str | None) -> list[str]:
    """Write each part named `file` to `path`, or else to its own file name, and return the paths in the guest."""
    guest_paths: dict[str, str] = {}  # The keys are the paths that the client gave, normalised.
    file: Upload | None = None
    names_characters = 0
    async with AsyncExitStack() as current_file:
        async for event in multipart.parse(request.headers["content-type"], decoded_stream(request)):
            if isinstance(event, multipart.PartStart) and event.name == "file":
                target = path or event.filename
                if not target:
                    raise InvalidError("A file part needs a filename, or the query parameter path")
                if posixpath.normpath(target) in guest_paths:
                    raise InvalidError(f"The path {target!r} is uploaded twice in one request")
                if len(guest_paths) == MAX_FILES or names_characters > MAX_NAMES_CHARACTERS:
                    raise InvalidError(f"One request may upload {MAX_FILES} files with 16 MiB of names at most")
                file = await current_file.enter_async_context(open_file(target))
                guest_paths[posixpath.normpath(target)] = file.path
                names_characters += len(target) + len(file.path)
            elif isinstance(event, bytes) and file:
                await file.write(event)
            elif isinstance(event, multipart.PartEnd):
                file = None
                await current_file.aclose()
    return list(guest_paths.values())
