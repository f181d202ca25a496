"""A minimal HTTP server for the endpoints that E2B offers to programs inside a sandbox.

It is not http.server, whose imports would take megabytes of every guest's memory for good.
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
    method: str
    path: str
    headers: dict[str, str]
    """By their names in lower case."""
    body: bytes


Reply = tuple[int, object]
"""A status, and a body that becomes JSON."""


def refusal(status: int, message: str) -> Reply:
    return status, {"code": status, "message": message}


def serve_forever(listener: socket.socket, answer: Callable[[Request], Reply]) -> None:
    """Answer one request on each connection, one connection at a time."""
    while True:
        with contextlib.suppress(OSError, MemoryError), listener.accept()[0] as client:
            client.settimeout(_TIMEOUT_SECONDS)
            try:
                with client.makefile("rb") as stream:
                    status, body = answer(_read_request(stream))
            except (ValueError, RecursionError) as error:
                status, body = refusal(400, str(error))
            content = json.dumps(body).encode()
            headers = f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\nConnection: close"
            client.sendall(f"HTTP/1.1 {status} \r\n{headers}\r\n\r\n".encode() + content)


def _read_request(stream: IO[bytes]) -> Request:
    lines = []
    room = _MAX_HEAD_BYTES
    while (line := stream.readline(room)).strip():
        lines.append(line.decode("latin-1"))
        room -= len(line)
    if not line or not lines or len(lines[0].split()) != 3:
        raise ValueError(f"The request is not HTTP, or its head is over {_MAX_HEAD_BYTES} bytes")
    method, target, _ = lines[0].split()
    headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines[1:])}
    if headers.get("transfer-encoding", "").lower() == "chunked":
        body = b""
        while size := int(stream.readline(_MAX_HEAD_BYTES), 16):
            body += _read_body(stream, size, len(body))
            stream.read(2)
        stream.readline(_MAX_HEAD_BYTES)
    else:
        body = _read_body(stream, int(headers.get("content-length", 0)), 0)
    return Request(method, target.partition("?")[0], headers, body)


def _read_body(stream: IO[bytes], size: int, read_so_far: int) -> bytes:
    if not 0 <= size <= _MAX_BODY_BYTES - read_so_far:
        raise ValueError(f"The request's body is over {_MAX_BODY_BYTES} bytes")
    return stream.read(size)
