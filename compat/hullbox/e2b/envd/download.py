"""Serves envd's GET /files, which downloads a file, with ranges, conditions and gzip."""

import asyncio
import mimetypes
import posixpath
import re
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from email.utils import formatdate
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from hullbox.agent_client.files import transfer
from hullbox.agent_client.files.transfer import OpenedFile
from hullbox.e2b.envd.call import current_call
from hullbox.web import ranges
from hullbox.web.streaming import while_connected

_MEDIA_TYPES = mimetypes.MimeTypes()
_SAMPLE_BYTES = 16 * 1024


class Download:
    """Streams a file from a guest. It is an ASGI application, so that the file stays open while the reply is sent."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        path = request.query_params.get("path", "")
        user = request.query_params.get("username")
        async with while_connected(receive), _open_recorded(path, user) as source:
            file = source.file
            headers = _file_headers(file)
            selection = _select_part(request, file)
            length = file.size if file.size_is_exact else None
            if selection.status == 206:
                length = selection.length
                headers["content-range"] = f"bytes {selection.offset}-{selection.offset + length - 1}/{file.size}"

            has_body = selection.status != 304 and request.method != "HEAD"
            chunks: AsyncIterator[bytes] = source.chunks(selection.offset, length if has_body else 0)
            held_chunk = await anext(chunks, b"")
            if held_chunk and ranges.may_gzip(request.headers) and _is_worth_compressing(held_chunk):
                headers["content-encoding"] = "gzip"
                chunks = _gzip(held_chunk, chunks)
                held_chunk = b""
            elif has_body and not held_chunk:
                headers["content-length"] = "0"
            elif length is not None and selection.status != 304:
                headers["content-length"] = str(length)

            raw_headers = [(name.encode(), value.encode()) for name, value in headers.items()]
            await send({"type": "http.response.start", "status": selection.status, "headers": raw_headers})
            # One chunk is always held back, so the client has the whole file only once the transfer has ended well.
            async for next_chunk in chunks:
                await send({"type": "http.response.body", "body": held_chunk, "more_body": True})
                held_chunk = next_chunk
        await send({"type": "http.response.body", "body": held_chunk})


@asynccontextmanager
async def _open_recorded(path: str, user: str | None) -> AsyncIterator[transfer.Download]:
    call = current_call.get()
    with call.record_file("read", path, user) as recorded:
        async with call.agent.transfers.download(path, user) as source:
            recorded["size_bytes"] = source.file.size if source.file.size_is_exact else None
            yield source


def _select_part(request: Request, file: OpenedFile) -> ranges.Selection:
    selection = ranges.select(request.headers, file.size, file.modified_ns // 10**9)
    if selection.status == 412:
        raise HTTPException(412, "The file does not meet the request's condition")
    if selection.status == 416:
        raise HTTPException(416, "The range is outside the file", {"Content-Range": f"bytes */{file.size}"})
    return selection


def _file_headers(file: OpenedFile) -> dict[str, str]:
    name = posixpath.basename(file.path)
    is_plain_name = re.fullmatch(r"[A-Za-z0-9_.+-]+", name)
    filename = f"filename={name}" if is_plain_name else f"filename*=utf-8''{quote(name)}"
    return {
        "content-type": _content_type(name),
        "content-disposition": f"inline; {filename}",
        "last-modified": formatdate(file.modified_ns // 10**9, usegmt=True),
        "accept-ranges": "bytes",
        "vary": "Accept-Encoding",
        "cache-control": "private, no-cache",
        # This origin is the API's. A guest's file is shown with no origin, runs no script, and is never loaded as one.
        "content-security-policy": "sandbox",
        "x-content-type-options": "nosniff",
    }


def _content_type(name: str) -> str:
    _, extension = posixpath.splitext(name)
    media_type, compression = _MEDIA_TYPES.guess_type(f"file{extension}")
    if compression or not media_type:
        return "application/octet-stream"
    if "script" in media_type:
        media_type = "text/plain"
    return f"{media_type}; charset=utf-8" if media_type.startswith("text/") else media_type


def _is_worth_compressing(first_chunk: bytes) -> bool:
    """Try gzip on a sample. Clients always accept it, and on a large archive or image it would only cost time."""
    sample = first_chunk[-_SAMPLE_BYTES:]
    return len(sample) < _SAMPLE_BYTES or len(zlib.compress(sample, 1)) < 0.9 * len(sample)


async def _gzip(first_chunk: bytes, later_chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    compressor = zlib.compressobj(1, wbits=16 + zlib.MAX_WBITS)
    yield compressor.compress(first_chunk)
    async for chunk in later_chunks:
        yield await asyncio.to_thread(compressor.compress, chunk)
    yield compressor.flush()
