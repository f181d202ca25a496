"""Tells the sandbox's variables to a server that was started in its template, before they were known.

E2B's code interpreter asks `GET localhost:49983/envs`, and passes on its caller's token. Nothing else is
served, and the guest holds only the token's hash.
"""

import socket

from hullbox.guest import protocol
from hullbox.guest.agent import local_http
from hullbox.guest.agent.local_http import Reply, Request, error_reply


class EnvEndpoint:
    """Answers `GET /envs` on the guest's loopback interface."""

    def __init__(self) -> None:
        self._token_sha256 = ""
        self._env: dict[str, str] = {}
        self._listener = socket.create_server(("127.0.0.1", protocol.PORT))

    def update(self, env: dict[str, str], token_sha256: str) -> None:
        """Serve these variables from now on, to a caller whose token has that hash."""
        self._env = env
        self._token_sha256 = token_sha256

    def serve_forever(self) -> None:
        local_http.serve_forever(self._listener, self._answer)

    def _answer(self, request: Request) -> Reply:
        import hashlib  # Most guests never ask, and OpenSSL would take megabytes of their memory.

        if (request.method, request.path) != ("GET", "/envs"):
            return error_reply(404, "Only GET /envs is served inside the sandbox")
        token = request.headers.get("x-access-token", "")
        if not token or hashlib.sha256(token.encode("latin-1")).hexdigest() != self._token_sha256:
            return error_reply(401, "X-Access-Token is missing or wrong")
        return 200, self._env
