"""TCP connections to whatever listens in the guest."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from hullbox.agent_client.connection import MAX_CONNECTIONS, Connection, Dialer, NotListeningError, Reply
from hullbox.domain.errors import HullboxError
from hullbox.guest import protocol
from hullbox.guest.protocol import RefusedError

# Half of all, so that visitors cannot lock the owner out of commands and files.
MAX_VISITORS = MAX_CONNECTIONS // 2
# A server that was just started may be a moment from listening.
_RETRY_DELAYS_SECONDS = (0, 0.1, 0.2, 0.4)


class PortClosedError(HullboxError):
    pass


@asynccontextmanager
async def connect(dialer: Dialer, port: int, *, loopback: bool) -> AsyncIterator[Connection]:
    """With `loopback`, a listener on the guest's 127.0.0.1 or ::1 is reached too, through the agent."""
    if dialer.visitors >= MAX_VISITORS:
        raise RefusedError(protocol.Code.EXHAUSTED, f"this sandbox's ports already have {MAX_VISITORS} connections")
    dialer.visitors += 1
    try:
        async with AsyncExitStack() as held:
            for delay in _RETRY_DELAYS_SECONDS:
                await asyncio.sleep(delay)
                if connection := await _attempt(dialer, port, loopback, held):
                    yield connection
                    # Not after an error: a visitor who left resets the connection, so the guest lets go too.
                    connection.close_gently()
                    return
    finally:
        dialer.visitors -= 1
    raise PortClosedError(f"Nothing listens on port {port}")


async def _attempt(dialer: Dialer, port: int, loopback: bool, held: AsyncExitStack) -> Connection | None:
    # The agent obeys whatever comes from the host's address, so a visitor's bytes must never reach it.
    # Only the agent knows whether port 22 is an sshd that takes empty passwords.
    if port not in (protocol.PORT, protocol.SSH_PORT):
        with suppress(NotListeningError):
            return await held.enter_async_context(dialer.connect(port))
    if loopback:
        with suppress(RefusedError):
            async with AsyncExitStack() as attempt:
                connection = await attempt.enter_async_context(dialer.open("dial", {"port": port}))
                await connection.reply(Reply)
                held.push_async_exit(attempt.pop_all())
                return connection
    return None
