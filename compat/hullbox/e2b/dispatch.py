"""Decides which of the things behind the one port a request is for. Free of I/O."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from hullbox.domain.errors import InvalidError

ENVD_PORT = 49983
_SANDBOX_HOST = re.compile(r"(?P<port>[0-9]{1,5})-(?P<id>[a-z0-9]+)\.")
_ENVD_PATHS = ("/files", "/envs", "/metrics")
RPC_PREFIXES = ("/process.Process/", "/filesystem.Filesystem/")


@dataclass(frozen=True)
class ToRest:
    pass


@dataclass(frozen=True)
class ToEnvd:
    sandbox_id: str | None
    """None if only a token or a signature can tell."""


@dataclass(frozen=True)
class ToPort:
    sandbox_id: str
    port: int


def dispatch(path: str, headers: Mapping[str, str]) -> ToRest | ToEnvd | ToPort:
    if match := _SANDBOX_HOST.match(headers.get("host", "").lower()):
        port = _port(match["port"])
        return ToEnvd(match["id"]) if port == ENVD_PORT else ToPort(match["id"], port)

    sandbox_id, port_text = headers.get("e2b-sandbox-id") or None, headers.get("e2b-sandbox-port")
    if port_text and (port := _port(port_text)) != ENVD_PORT:
        if sandbox_id is None:
            raise InvalidError("The header E2b-Sandbox-Port needs E2b-Sandbox-Id too")
        return ToPort(sandbox_id, port)

    # Routing headers alone do not mean envd: the SDK sends them with its REST connect call too.
    names_a_sandbox = sandbox_id or port_text or "x-access-token" in headers
    if path in _ENVD_PATHS or path.startswith(RPC_PREFIXES) or (path == "/health" and names_a_sandbox):
        return ToEnvd(sandbox_id)
    return ToRest()


def _port(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text) or not 0 < int(text) < 65536:
        raise InvalidError(f"{text[:20]!r} is not a port")
    return int(text)
