"""Opens TCP connections to the servers that listen in a guest."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress

from hullbox.agent_client.connection import MAX_CONNECTIONS, Connection, Dialer, NotListeningError, Reply
from hullbox.domain.errors import HullboxError
from hullbox.guest import protocol
from hullbox.guest.protocol import Code, RefusedError

# Ports get half of all connections, so that their clients cannot lock the owner out of commands and files.
MAX_PORT_CONNECTIONS = MAX_CONNECTIONS // 2
# A server that was just started may be a moment from listening.
_RETRY_DELAYS_SECONDS = (0, 0.1, 0.2, 0.4)


class PortClosedError(HullboxError):
    """Nothing in the guest accepts a connection on that port."""


@asynccontextmanager
async def connect(dialer: Dialer, port: int, *, loopback: bool) -> AsyncIterator[Connection]:
    """Connect to a port for the length of the block, or raise PortClosedError.

    With `loopback`, a server on the guest's 127.0.0.1 or ::1 is reached too, through the agent.
    """
    with _counted(dialer):
        async with AsyncExitStack() as cleanup:
            for delay in _RETRY_DELAYS_SECONDS:
                if delay:
                    await asyncio.sleep(delay)
                connection = await _try_to_connect(dialer, port, loopback, cleanup)
                if connection:
                    yield connection
                    # An error skips this. A client that has left must cause a reset, so that the guest lets go too.
                    _close_gently_unless_kept(connection)
                    return
    raise PortClosedError(f"Nothing listens on port {port}")


@contextmanager
def reuse(dialer: Dialer, connection: Connection) -> Iterator[None]:
    """Treat a connection that was kept as `connect` treats a new one."""
    with dialer.using(connection), _counted(dialer):
        yield
        _close_gently_unless_kept(connection)


def _close_gently_unless_kept(connection: Connection) -> None:
    if not connection.is_kept:
        connection.close_gently()


@contextmanager
def _counted(dialer: Dialer) -> Iterator[None]:
    if dialer.port_connections >= MAX_PORT_CONNECTIONS:
        raise RefusedError(Code.EXHAUSTED, f"this sandbox's ports already have {MAX_PORT_CONNECTIONS} connections")
    dialer.port_connections += 1
    try:
        yield
    finally:
        dialer.port_connections -= 1


async def _try_to_connect(dialer: Dialer, port: int, loopback: bool, cleanup: AsyncExitStack) -> Connection | None:
    """Try the guest's own address, and then the agent. A connection that is made stays open until `cleanup` ends."""
    # The agent obeys whatever comes from the host's address, so a client's bytes must never reach it.
    # Only the agent knows whether port 22 is an sshd that takes empty passwords.
    if port not in (protocol.PORT, protocol.SSH_PORT):
        with suppress(NotListeningError):
            return await cleanup.enter_async_context(dialer.connect(port))
    if loopback:
        with suppress(RefusedError):
            async with AsyncExitStack() as attempt:
                connection = await attempt.enter_async_context(dialer.open("dial", {"port": port}))
                await connection.reply(Reply)
                cleanup.push_async_exit(attempt.pop_all())
                return connection
    return None
