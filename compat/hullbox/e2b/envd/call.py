"""Tells a handler about the envd request that it serves."""

import base64
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from protobuf import Oneof

from hullbox.agent_client.client import Agent
from hullbox.domain.errors import InvalidError, UnauthenticatedError
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.e2b.errors import rpc_error
from hullbox.engine.timeline.recorder import TimelineRecorder
from hullbox.guest.protocol import PING_INTERVAL_SECONDS

_SHORTEST_KEEPALIVE_SECONDS = 0.05


@dataclass(frozen=True)
class Call:
    """Holds an authorised request's sandbox, the client for that sandbox's agent, and the request's headers."""

    sandbox: Sandbox
    agent: Agent
    headers: Mapping[str, str]
    recorder: TimelineRecorder

    def record_file(
        self, action: str, path: str, user: str | None, **fields: object
    ) -> AbstractContextManager[dict[str, Any]]:
        """Record the block in the sandbox's timeline, as an operation on a file."""
        return self.recorder.file(self.sandbox, action, path, user, **fields)

    @property
    def user(self) -> str | None:
        """Return the user that the request acts as. An RPC names it as Basic credentials with no password."""
        scheme, _, credentials = self.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "basic":
            return None
        try:
            decoded = base64.b64decode(credentials, validate=True).decode()
        except ValueError:
            raise UnauthenticatedError("The Authorization header is not valid Basic credentials") from None
        return decoded.partition(":")[0] or None

    @property
    def timeout_ms(self) -> int | None:
        return self._integer_header("connect-timeout-ms") or None

    @property
    def keepalive_seconds(self) -> float:
        """Return how often a quiet stream sends a keep-alive.

        The SDK's read timeout equals the deadline, so silence must never last that long.
        """
        requested = self._integer_header("keepalive-ping-interval") or PING_INTERVAL_SECONDS
        third_of_deadline = self.timeout_ms / 3000 if self.timeout_ms else PING_INTERVAL_SECONDS
        return max(min(requested, third_of_deadline, PING_INTERVAL_SECONDS), _SHORTEST_KEEPALIVE_SECONDS)

    def _integer_header(self, header: str) -> int:
        text = self.headers.get(header, "0")
        if not (text.isascii() and text.isdecimal() and len(text) <= 15):
            raise InvalidError(f"The header {header} is not a whole number")
        return int(text)


current_call: ContextVar[Call] = ContextVar("call")
"""Handlers find their call here, since connectrpc gives them no way to reach the ASGI scope."""


@contextmanager
def handling_rpc() -> Iterator[Call]:
    """Give the body of an RPC handler its call, and turn any error in it into a Connect error."""
    try:
        yield current_call.get()
    except Exception as error:
        raise rpc_error(error) from error


def oneof(field: str, value: object) -> Any:
    """Make a protobuf `Oneof`. It is typed as Any, since mypy cannot infer the literal type that constructors want."""
    return Oneof(field, value)
