"""Decides whether a request is for the REST routes, for envd or for a sandbox's port. It does no I/O."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from hullbox.domain.errors import InvalidError
from hullbox.domain.sandboxes.sandbox import SANDBOX_ID

ENVD_PORT = 49983
RPC_PREFIXES = ("/process.Process/", "/filesystem.Filesystem/")
_SANDBOX_HOST = re.compile(r"(?P<port>[0-9]{1,5})-(?P<id>[a-z0-9]+)\.(?P<domain>[^:]*)")
_ENVD_PATHS = ("/files", "/files/compose", "/envs", "/metrics")


@dataclass(frozen=True)
class ToRest:
    """Marks a request for the server itself: E2B's REST routes, or an application that shares the port."""


@dataclass(frozen=True)
class ToEnvd:
    """Marks a request for a sandbox's commands or files."""

    sandbox_id: str | None
    """This is None if only the request's token or signature can tell which sandbox it is for."""


@dataclass(frozen=True)
class ToPort:
    """Marks a request for a server that listens inside a sandbox."""

    sandbox_id: str
    port: int


def dispatch(path: str, headers: Mapping[str, str], domain: str) -> ToRest | ToEnvd | ToPort:
    """Find a request's target from its host name, or else from its routing headers, or else from its path.

    `domain` is the one that sandboxes' host names are under, with or without a port.
    """
    match = _SANDBOX_HOST.match(headers.get("host", "").lower())
    # The server's own name may have the same form, as in 01-prod.example.com.
    if match and (SANDBOX_ID.fullmatch(match["id"]) or match["domain"] == domain.partition(":")[0]):
        port = _parse_port(match["port"])
        return ToEnvd(match["id"]) if port == ENVD_PORT else ToPort(match["id"], port)

    sandbox_id = headers.get("e2b-sandbox-id") or None
    port_header = headers.get("e2b-sandbox-port")
    if port_header:
        port = _parse_port(port_header)
        if port != ENVD_PORT:
            if sandbox_id is None:
                raise InvalidError("The header E2b-Sandbox-Port needs E2b-Sandbox-Id too")
            return ToPort(sandbox_id, port)

    # Routing headers alone do not mean envd: the SDK sends them with its REST connect call too.
    names_a_sandbox = sandbox_id or port_header or "x-access-token" in headers
    if path in _ENVD_PATHS or path.startswith(RPC_PREFIXES) or (path == "/health" and names_a_sandbox):
        return ToEnvd(sandbox_id)
    return ToRest()


def _parse_port(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text) or not 0 < int(text) < 65536:
        raise InvalidError(f"{text[:20]!r} is not a port")
    return int(text)
