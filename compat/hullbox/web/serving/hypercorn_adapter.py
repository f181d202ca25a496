"""Speaks HTTP/1.1 on a connection, with Hypercorn. No other module of the server imports Hypercorn.

Hypercorn has no public way to serve one accepted connection, or to change its handling of upgrades, so this module
uses its internals. pyproject.toml therefore bounds its version, and `tests/unit/web/test_hypercorn_adapter.py` fails
when the internals that are used here change.
"""

import asyncio
import logging
from contextlib import suppress
from typing import Any, cast

import h11
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.asyncio.tcp_server import TCPServer
from hypercorn.asyncio.worker_context import WorkerContext
from hypercorn.config import Config
from hypercorn.events import Closed, Event
from hypercorn.typing import ASGIFramework
from starlette.types import ASGIApp, Scope

from hullbox.web.serving import upgrades

log = logging.getLogger(__name__)
_END_KEY = "hullbox.connection_end"


def connection_end(scope: Scope) -> asyncio.Future[None] | None:
    """Return the future that the requests of one connection share, which is done when that ends. Never await it."""
    return cast(asyncio.Future[None] | None, scope.get("state", {}).get(_END_KEY))


class Http1Server:
    """Runs an ASGI application for the requests on connections that its caller has accepted."""

    def __init__(self, app: ASGIApp, max_header_bytes: int) -> None:
        self._app = ASGIWrapper(cast(ASGIFramework, app))
        self._context = WorkerContext(max_requests=None)
        self._config = Config()
        # Clients keep idle connections for 300 s, and must not find them closed.
        self._config.keep_alive_timeout = 620
        self._config.keep_alive_max_requests = 2**31 - 1
        self._config.h11_max_incomplete_size = max_header_bytes
        self._config.include_server_header = False
        self._config.errorlog = log

    async def serve_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answer requests until the connection ends."""
        loop = asyncio.get_running_loop()
        ended: asyncio.Future[None] = loop.create_future()
        try:
            await _Connection(self._app, loop, self._config, self._context, {_END_KEY: ended}, reader, writer)
        finally:
            ended.set_result(None)

    async def begin_shutdown(self) -> None:
        """Close idle connections now, and each of the others when its reply ends."""
        await self._context.terminated.set()


class _UpgradeRequested(Exception):  # noqa: N818
    """Carries a request that asks to change protocol out of Hypercorn's read loop."""

    def __init__(self, request: h11.Request) -> None:
        self.request = request


class _Connection(TCPServer):
    """Serves one connection as Hypercorn does, with two changes for which it has no setting.

    No request can switch to HTTP/2, where Hypercorn has no back-pressure, and other upgrades go to the application.
    Any socket error counts as the loss of the client. Hypercorn would raise a timeout or a TLS error instead.
    """

    async def protocol_send(self, event: Event) -> None:
        try:
            await super().protocol_send(event)
        except OSError:
            await self.protocol.handle(Closed())

    async def _close(self) -> None:
        with suppress(OSError):
            await super()._close()

    async def _read_data(self) -> None:
        h11_protocol = cast(Any, self.protocol.protocol)
        h11_protocol._check_protocol = _divert_upgrade
        try:
            await super()._read_data()
        except _UpgradeRequested as upgrade:
            app = cast(ASGIApp, cast(ASGIWrapper, self.app).app)
            await upgrades.serve(app, upgrade.request, h11_protocol.connection, self.reader, self.writer)
        else:
            # Otherwise a connection that its client has closed is held until the idle timeout.
            await self.idle_task.stop()


async def _divert_upgrade(request: h11.Request) -> None:
    if upgrades.asks_to_upgrade(request):
        raise _UpgradeRequested(request)
