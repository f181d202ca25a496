"""What a handler knows about the envd request that it serves."""

import base64
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from protobuf import Oneof

from hullbox.agent_client.client import Agent
from hullbox.domain.errors import InvalidError, UnauthenticatedError
from hullbox.domain.sandbox import Sandbox
from hullbox.e2b.errors import rpc_error
from hullbox.guest.protocol import PING_INTERVAL_SECONDS

_SHORTEST_KEEPALIVE_SECONDS = 0.05


@dataclass(frozen=True)
class Call:
    sandbox: Sandbox
    agent: Agent
    headers: Mapping[str, str]

    @property
    def user(self) -> str | None:
        """An RPC names its user as Basic credentials with no password."""
        scheme, _, credentials = self.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "basic":
            return None
        try:
            return base64.b64decode(credentials, validate=True).decode().partition(":")[0] or None
        except ValueError:
            raise UnauthenticatedError("The Authorization header is not valid Basic credentials") from None

    @property
    def timeout_ms(self) -> int | None:
        return self._number("connect-timeout-ms") or None

    @property
    def keepalive_seconds(self) -> float:
        """The SDK's read timeout equals the deadline, so silence must never last that long."""
        asked = self._number("keepalive-ping-interval") or PING_INTERVAL_SECONDS
        within_deadline = self.timeout_ms / 3000 if self.timeout_ms else PING_INTERVAL_SECONDS
        return max(min(asked, within_deadline, PING_INTERVAL_SECONDS), _SHORTEST_KEEPALIVE_SECONDS)

    def _number(self, header: str) -> int:
        text = self.headers.get(header, "0")
        if not (text.isascii() and text.isdecimal() and len(text) <= 15):
            raise InvalidError(f"The header {header} is not a whole number")
        return int(text)


current: ContextVar[Call] = ContextVar("call")
"""connectrpc gives its handlers no way to the ASGI scope."""


@contextmanager
def rpc() -> Iterator[Call]:
    """The body of an RPC handler."""
    try:
        yield current.get()
    except Exception as error:
        raise rpc_error(error) from error


def oneof(field: str, value: object) -> Any:
    """mypy cannot infer the literal type that a generated constructor asks for."""
    return Oneof(field, value)
