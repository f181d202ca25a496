"""Speaks SSH to one client over a tunnel, and owns the tasks of the channels that the client opens."""

import asyncio
import logging
from collections.abc import Awaitable
from typing import Any

from hullbox.api.ssh.channel import WINDOW_BYTES, ChannelStream
from hullbox.api.ssh.forwarding import Destination, forward
from hullbox.api.ssh.library import asyncssh
from hullbox.api.ssh.sessions import Session
from hullbox.api.ssh.transport import TunnelTransport
from hullbox.domain.sandboxes.sandbox import DEFAULT_SSH_LOGIN, Sandbox
from hullbox.engine.engine import Engine
from hullbox.http_proxy.duplex import Work, until_first_ends
from hullbox.http_proxy.tunnel import Tunnel
from hullbox.tasks.background import BackgroundTasks

MAX_CHANNELS = 256
_LOGIN_TIMEOUT_SECONDS = 60
# Channels wait for room long before this. Only a client that keeps asking and never reads the answers gets here.
_MAX_UNSENT_BYTES = 32 * 1024 * 1024

# At the level INFO, AsyncSSH logs every command.
logging.getLogger("asyncssh").setLevel(logging.WARNING)


async def serve_ssh(engine: Engine, sandbox: Sandbox, tunnel: Tunnel) -> None:
    """Serve one SSH connection to the sandbox, until either side ends it. Its processes then get SIGHUP."""
    transport = TunnelTransport(tunnel)
    server = _Server(engine, sandbox, transport)
    connection = asyncssh.SSHServerConnection(asyncio.get_running_loop(), _options(server))

    async def receive() -> None:
        while data := await tunnel.read():
            connection.data_received(data)
            if transport.get_write_buffer_size() > _MAX_UNSENT_BYTES:
                raise ConnectionAbortedError("The SSH client does not read")

    connection.connection_made(transport)
    try:
        await until_first_ends(receive(), transport.send_until_closed())
    finally:
        connection.connection_lost(None)
        await server.channel_tasks.cancel_all()


def _options(server: asyncssh.SSHServer) -> asyncssh.SSHServerConnectionOptions:
    return asyncssh.SSHServerConnectionOptions(
        server_factory=lambda: server,
        # The tunnel has already established who the server is, so clients have no reason to remember this key.
        server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
        # OpenSSH's client says that its output has been closed only to a server whose version begins like this.
        server_version="OpenSSH-compatible_Hullbox",
        config=None,
        gss_host=None,
        x509_trusted_certs=None,
        login_timeout=_LOGIN_TIMEOUT_SECONDS,
        # These ciphers are fast, which matters because they run on the front end's event loop.
        encryption_algs=["aes128-gcm@openssh.com", "aes256-gcm@openssh.com", "aes128-ctr", "aes256-ctr"],
        compression_algs=["none"],
        # AsyncSSH would open the sockets for these two on the host.
        agent_forwarding=False,
        x11_forwarding=False,
        max_sessions=MAX_CHANNELS,
        window=WINDOW_BYTES,
        encoding=None,
        line_editor=False,
    )


class _Server(asyncssh.SSHServer):
    """Answers a client's requests for channels. Its base class refuses every request to listen."""

    _connection: asyncssh.SSHServerConnection

    def __init__(self, engine: Engine, sandbox: Sandbox, transport: TunnelTransport) -> None:
        self._engine = engine
        self._sandbox = sandbox
        self._transport = transport
        self._user: str | None = None
        self._channel_count = 0
        self.channel_tasks = BackgroundTasks()

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn

    def begin_auth(self, username: str) -> bool:
        self._user = None if username == DEFAULT_SSH_LOGIN else username
        return False

    def session_requested(self) -> Session:
        self._require_room()
        session = Session(self._transport, self._engine, self._sandbox, self._user)
        self._start(session.run(), session)
        return session

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> Any:
        if not 0 < dest_port < 65536:
            raise asyncssh.ChannelOpenError(asyncssh.OPEN_CONNECT_FAILED, f"{dest_port} is not a port")
        opened = self._forward((dest_host, dest_port))
        return self._connection.create_tcp_channel(window=WINDOW_BYTES), opened

    def unix_connection_requested(self, dest_path: str) -> Any:
        opened = self._forward(dest_path)
        return self._connection.create_unix_channel(window=WINDOW_BYTES), opened

    def _forward(self, destination: Destination) -> Awaitable[ChannelStream]:
        self._require_room()
        opened: asyncio.Future[ChannelStream] = asyncio.get_running_loop().create_future()
        stream = ChannelStream(self._transport)
        self._start(forward(self._engine, self._sandbox, self._user, destination, stream, opened), stream)
        return opened

    def _require_room(self) -> None:
        if self._channel_count >= MAX_CHANNELS:
            reason = f"This SSH connection already has {MAX_CHANNELS} channels"
            raise asyncssh.ChannelOpenError(asyncssh.OPEN_RESOURCE_SHORTAGE, reason)

    def _start(self, work: Work, stream: ChannelStream) -> None:
        """Run a channel's work. The channel counts until the client has closed it too, since it may hold data."""

        async def count_until_closed(task: asyncio.Task[object]) -> None:
            await asyncio.wait([task])
            if stream.is_open:
                await stream.wait_closed()
            self._channel_count -= 1

        self._channel_count += 1
        self.channel_tasks.start(count_until_closed(self.channel_tasks.start(work)))
