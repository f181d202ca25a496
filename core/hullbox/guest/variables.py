"""Tells the sandbox's variables to a server that was started in its template, before they were known.

E2B's code interpreter asks `GET localhost:49983/envs`, and passes on its caller's token. Nothing else is
served, and the guest holds only the token's hash.
"""

import contextlib
import json
import re
import socket

from hullbox.guest import protocol

_TIMEOUT_SECONDS = 5
_MAX_REQUEST_BYTES = 16 * 1024


class VariablesEndpoint:
    def __init__(self) -> None:
        self._token_sha256 = ""
        self._env: dict[str, str] = {}
        self._listener = socket.create_server(("127.0.0.1", protocol.PORT))

    def offer(self, env: dict[str, str], token_sha256: str) -> None:
        self._env, self._token_sha256 = env, token_sha256

    def serve_forever(self) -> None:
        while True:
            with contextlib.suppress(OSError, MemoryError), self._listener.accept()[0] as client:
                client.settimeout(_TIMEOUT_SECONDS)
                head = b""
                while b"\r\n\r\n" not in head and (more := client.recv(_MAX_REQUEST_BYTES - len(head))):
                    head += more
                status, body = self._answer(head)
                content = json.dumps(body).encode()
                headers = f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\nConnection: close"
                client.sendall(f"HTTP/1.1 {status} \r\n{headers}\r\n\r\n".encode() + content)

    def _answer(self, head: bytes) -> tuple[int, object]:
        import hashlib  # Most guests never ask, and OpenSSL would take megabytes of their memory.

        if not re.match(rb"GET /envs[ ?]", head):
            return 404, {"code": 404, "message": "Only GET /envs is served inside the sandbox"}
        token = re.search(rb"\r\nx-access-token:[ \t]*(\S+)", head, re.IGNORECASE)
        if not token or hashlib.sha256(token[1]).hexdigest() != self._token_sha256:
            return 401, {"code": 401, "message": "X-Access-Token is missing or wrong"}
        return 200, self._env
