"""Implements a minimal HTTP server for the endpoints that E2B offers to programs inside a sandbox.

It does not use http.server, whose imports would take megabytes of every guest's memory for good.
"""

import contextlib
import json
import socket
from collections.abc import Callable
from typing import IO, NamedTuple

_TIMEOUT_SECONDS = 5
_MAX_HEAD_BYTES = 16 * 1024
_MAX_BODY_BYTES = 1024 * 1024


class Request(NamedTuple):
    """Holds one HTTP request. The path has no query, and the names of the headers are in lower case."""

    method: str
    path: str
    headers: dict[str, str]
    body: bytes


Reply = tuple[int, object]
"""A reply is a status and a body, which is sent as JSON."""


def error_reply(status: int, message: str) -> Reply:
    return status, {"code": status, "message": message}


def serve_forever(listener: socket.socket, answer: Callable[[Request], Reply]) -> None:
    """Answer one request on each connection, one connection at a time."""
    while True:
        with contextlib.suppress(OSError, MemoryError):
            client, _ = listener.accept()
            with client:
                _serve(client, answer)


def _serve(client: socket.socket, answer: Callable[[Request], Reply]) -> None:
    client.settimeout(_TIMEOUT_SECONDS)
    try:
        with client.makefile("rb") as stream:
            status, body = answer(_read_request(stream))
    except (ValueError, RecursionError) as error:
        status, body = error_reply(400, str(error))
    content = json.dumps(body).encode()
    headers = f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\nConnection: close"
    client.sendall(f"HTTP/1.1 {status} \r\n{headers}\r\n\r\n".encode() + content)


def _read_request(stream: IO[bytes]) -> Request:
    request_line, *header_lines = _read_head(stream)
    method, target, _ = request_line.split()
    headers = {}
    for line in header_lines:
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    if headers.get("transfer-encoding", "").lower() == "chunked":
        body = _read_chunked_body(stream)
    else:
        body = _read_body(stream, int(headers.get("content-length", 0)), bytes_so_far=0)
    return Request(method=method, path=target.partition("?")[0], headers=headers, body=body)


def _read_head(stream: IO[bytes]) -> list[str]:
    """Return the lines before the first empty one."""
    lines = []
    bytes_left = _MAX_HEAD_BYTES
    line = stream.readline(bytes_left)
    while line.strip():
        lines.append(line.decode("latin-1"))
        bytes_left -= len(line)
        line = stream.readline(bytes_left)
    is_complete = line != b""
    if not is_complete or not lines or len(lines[0].split()) != 3:
        raise ValueError(f"The request is not HTTP, or its head is over {_MAX_HEAD_BYTES} bytes")
    return lines


def _read_chunked_body(stream: IO[bytes]) -> bytes:
    body = b""
    while size := int(stream.readline(_MAX_HEAD_BYTES), 16):
        body += _read_body(stream, size, bytes_so_far=len(body))
        stream.read(len(b"\r\n"))
    stream.readline(_MAX_HEAD_BYTES)
    return body


def _read_body(stream: IO[bytes], size: int, bytes_so_far: int) -> bytes:
    if not 0 <= size <= _MAX_BODY_BYTES - bytes_so_far:
        raise ValueError(f"The request's body is over {_MAX_BODY_BYTES} bytes")
    return stream.read(size)
