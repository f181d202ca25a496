"""GET /files."""

import asyncio
import mimetypes
import posixpath
import re
import zlib
from collections.abc import AsyncIterator
from email.utils import formatdate
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from hullbox.agent_client.transfer import OpenedFile
from hullbox.e2b.envd import call
from hullbox.web import ranges
from hullbox.web.streaming import while_connected

_TYPES = mimetypes.MimeTypes()
_SAMPLE_BYTES = 16 * 1024


class Download:
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        path, user = request.query_params.get("path", ""), request.query_params.get("username")
        async with while_connected(receive), call.current.get().agent.transfers.download(path, user) as source:
            file, headers = source.file, _headers(source.file)
            wanted = ranges.select(request.headers, file.size, file.modified_ns // 10**9)
            if wanted.status == 412:
                raise HTTPException(412, "The file does not meet the request's condition")
            if wanted.status == 416:
                raise HTTPException(416, "The range is outside the file", {"Content-Range": f"bytes */{file.size}"})
            length = file.size if file.size_is_exact else None
            if wanted.status == 206:
                length = wanted.length
                headers["content-range"] = f"bytes {wanted.offset}-{wanted.offset + length - 1}/{file.size}"

            has_body = wanted.status != 304 and request.method != "HEAD"
            body = source.chunks(wanted.offset, length if has_body else 0)
            chunk = await anext(body, b"")
            if chunk and ranges.may_gzip(request.headers) and _is_worth_compressing(chunk):
                headers["content-encoding"] = "gzip"
                body, chunk = _gzipped(chunk, body), b""
            elif has_body and not chunk:
                headers["content-length"] = "0"
            elif length is not None and wanted.status != 304:
                headers["content-length"] = str(length)

            raw_headers = [(name.encode(), value.encode()) for name, value in headers.items()]
            await send({"type": "http.response.start", "status": wanted.status, "headers": raw_headers})
            async for following in body:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
                chunk = following
        await send({"type": "http.response.body", "body": chunk})


def _headers(file: OpenedFile) -> dict[str, str]:
    name = posixpath.basename(file.path)
    kind, packing = _TYPES.guess_type("file" + posixpath.splitext(name)[1])
    kind = "application/octet-stream" if packing or not kind else "text/plain" if "script" in kind else kind
    plain_name = re.fullmatch(r"[A-Za-z0-9_.+-]+", name)
    return {
        "content-type": f"{kind}; charset=utf-8" if kind.startswith("text/") else kind,
        "content-disposition": f"inline; filename={name}" if plain_name else f"inline; filename*=utf-8''{quote(name)}",
        "last-modified": formatdate(file.modified_ns // 10**9, usegmt=True),
        "accept-ranges": "bytes",
        "vary": "Accept-Encoding",
        "cache-control": "private, no-cache",
        # This origin is the API's. A guest's file is shown with no origin and no script, and is never one.
        "content-security-policy": "sandbox",
        "x-content-type-options": "nosniff",
    }


def _is_worth_compressing(first_chunk: bytes) -> bool:
    """Clients always accept gzip, and on a large archive or image it would only cost time."""
    sample = first_chunk[-_SAMPLE_BYTES:]
    return len(sample) < _SAMPLE_BYTES or len(zlib.compress(sample, 1)) < 0.9 * len(sample)


async def _gzipped(first: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    packer = zlib.compressobj(1, wbits=16 + zlib.MAX_WBITS)
    yield packer.compress(first)
    async for chunk in rest:
        yield await asyncio.to_thread(packer.compress, chunk)
    yield packer.flush()
