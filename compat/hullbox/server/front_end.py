"""Wires the front end: the engine, and all that is served before it."""

import logging
import socket
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from starlette.types import ASGIApp

from hullbox.api.app import ApiApp
from hullbox.api.monitoring import Monitoring
from hullbox.config.settings import Settings
from hullbox.console.app import console
from hullbox.e2b.app import E2bApp
from hullbox.engine.engine import Engine
from hullbox.web.request_tracking import Requests
from hullbox.web.server import serving


@asynccontextmanager
async def fronting(
    engine: Engine,
    settings: Settings,
    domain: str,
    tls: ssl.SSLContext,
    listeners: Sequence[socket.socket],
    metrics_listeners: Sequence[socket.socket],
) -> AsyncIterator[None]:
    monitoring = Monitoring(engine)
    others: dict[str, ASGIApp] = {
        "v1": ApiApp(engine, domain),
        **dict.fromkeys(("", "console"), console()),
        **dict.fromkeys(("livez", "readyz"), monitoring.probes),
    }
    level = logging.INFO if settings.log_format == "json" else logging.DEBUG
    requests = Requests(E2bApp(engine, domain, settings.public_url, others), monitoring.observe, level)
    async with serving(monitoring.app, metrics_listeners, tls), serving(requests, listeners, tls):
        try:
            yield
        finally:
            engine.begin_stopping()
            await requests.settle(settings.shutdown_grace_seconds)
            engine.end_streams()
