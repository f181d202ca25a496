"""Opens the native API's WebSockets as a browser does, and serves an application on a real port for that."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager

from wsproto import ConnectionType, WSConnection, events

from hullbox.host import certificates
from hullbox.http_proxy.websocket import SUBPROTOCOL
from hullbox.web.serving.server import serving

_NAMES = certificates.ServerNames("hullbox.localhost", "127.0.0.1")
_TLS = certificates.server_context(certificates.issue(certificates.new_authority(_NAMES), _NAMES))


class HandshakeRefusedError(Exception):
    """The server answered with this status instead of 101."""


class WebSocketClient:
    def __init__(self, reader, writer):
        self._reader = reader
        self._writer = writer
        self._frames = WSConnection(ConnectionType.CLIENT)

    async def open(self, path, subprotocols):
        self._writer.write(self._frames.send(events.Request("localhost", path, subprotocols=subprotocols)))
        answer = await self._next_frame()
        if isinstance(answer, events.RejectConnection):
            raise HandshakeRefusedError(answer.status_code)
        assert answer.subprotocol == SUBPROTOCOL

    def send(self, message):
        """Send bytes as a binary message, and anything else as JSON."""
        is_binary = isinstance(message, bytes)
        frame = events.BytesMessage(message) if is_binary else events.TextMessage(json.dumps(message))
        self._writer.write(self._frames.send(frame))

    async def receive(self, *, skip=("ping",)):
        """Return the next message's JSON, or the `CloseConnection`."""
        text = ""
        while not isinstance(frame := await self._next_frame(), events.CloseConnection):
            if isinstance(frame, events.TextMessage):
                text += frame.data
                if frame.message_finished:
                    message, text = json.loads(text), ""
                    if message["event"] not in skip:
                        return message
        return frame

    def close(self):
        self._writer.write(self._frames.send(events.CloseConnection(1000)))

    def reset(self):
        self._writer.transport.abort()

    async def _next_frame(self):
        while (frame := next(self._frames.events(), None)) is None:
            self._frames.receive_data(await self._reader.read(1 << 16) or None)
        return frame


@asynccontextmanager
async def websockets_of(app):
    """Yield a function that takes a path, a key and optionally a team, and returns an open `WebSocketClient`."""
    clients = []

    async def connect(path, key, team=None):
        client = WebSocketClient(*await asyncio.open_connection(*listener.getsockname()))
        clients.append(client)
        await client.open(path, [SUBPROTOCOL, f"hullbox.key.{key}", *([f"hullbox.team.{team}"] if team else [])])
        return client

    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with serving(app, [listener], _TLS):
            try:
                yield connect
            finally:
                for client in clients:
                    client.reset()
