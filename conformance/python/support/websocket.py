"""Just enough of a WebSocket client to see what a proxy does to one."""

import base64
import contextlib
import hashlib
import http.client
import itertools
import os
from collections.abc import Iterator

from support.target import URL
from support.wire import raw_request

TEXT, BINARY, CLOSE = 1, 2, 8
_FINAL = _MASKED = 0x80
_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


class WebSocket:
    def __init__(self, connection, reader) -> None:
        self._connection = connection
        self._reader = reader
        self.status = int(reader.readline().split()[1])
        self.headers = http.client.parse_headers(reader)

    def exchange(self, opcode: int, payload: bytes) -> tuple[int, bytes]:
        """Sends a message and returns the next, which a proxy is free to deliver in fragments."""
        size, mask = len(payload), os.urandom(4)
        marker, width = (size, 0) if size < 126 else (126, 2) if size < 2**16 else (127, 8)
        head = bytes([_FINAL | opcode, _MASKED | marker]) + (size.to_bytes(width) if width else b"")
        self._connection.sendall(head + mask + bytes(a ^ b for a, b in zip(payload, itertools.cycle(mask))))
        kind, message = 0, b""
        while True:
            first, marker = self._reader.read(2)
            width = {126: 2, 127: 8}.get(marker)
            message += self._reader.read(int.from_bytes(self._reader.read(width)) if width else marker)
            kind = kind or first & 0x0F
            if first & _FINAL:
                return kind, message


@contextlib.contextmanager
def websocket(headers: dict[str, str], origin: str = URL) -> Iterator[WebSocket]:
    key = base64.b64encode(os.urandom(16)).decode()
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": key}
    with raw_request("GET", "/socket", upgrade | headers, origin) as connection, connection.makefile("rb") as reader:
        peer = WebSocket(connection, reader)
        if peer.status == 101:
            accept = base64.b64encode(hashlib.sha1((key + _GUID).encode()).digest()).decode()
            assert peer.headers["Sec-WebSocket-Accept"] == accept
        yield peer
