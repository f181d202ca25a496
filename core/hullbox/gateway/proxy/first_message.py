"""Reads a guest's first message without taking it from the socket, which leaves it for whatever serves the guest."""

import socket
from collections.abc import Callable
from contextlib import suppress

from hullbox.gateway.policy.refusal import EgressRefusalError
from hullbox.gateway.proxy import client_hello
from hullbox.gateway.proxy.client_hello import Hello
from hullbox.gateway.token_bucket import TokenBucket
from hullbox.tasks.background import readable

# A hello is parsed again whenever more of it arrives. Parsing this much counts as one request.
_HELLO_BYTES_PER_REQUEST = 4096


def is_silent(guest: socket.socket) -> bool:
    try:
        guest.recv(1, socket.MSG_PEEK)
    except BlockingIOError:
        return True
    return False


async def peek(guest: socket.socket, parse: Callable[[bytes], Hello], request_rate: TokenBucket) -> Hello | None:
    """Return the message once all of it has come, or None if the guest has closed the connection before that."""
    seen = b""
    try:
        while len(seen) < client_hello.MAX_BYTES:
            # The socket then counts as readable only when it has more than we have seen, or has ended.
            guest.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, len(seen) + 1)
            await readable(guest)
            peeked = guest.recv(client_hello.MAX_BYTES, socket.MSG_PEEK)
            if peeked == seen:
                return None
            seen = peeked
            with suppress(client_hello.IncompleteError):
                return parse(seen)
            await request_rate.spend(len(seen) / _HELLO_BYTES_PER_REQUEST)
        raise EgressRefusalError(431, f"its first message is over {client_hello.MAX_BYTES} bytes")
    except client_hello.MalformedError as error:
        raise EgressRefusalError(400, str(error)) from None
    finally:
        guest.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
