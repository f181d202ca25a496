"""Puts the HTTP applications in front of an engine. A standalone server and a cluster's replica both use it."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.types import ASGIApp

from hullbox.api.app import ApiApp
from hullbox.api.discovery import discovery
from hullbox.api.monitoring.app import Monitoring
from hullbox.config.settings import Settings
from hullbox.console.app import console
from hullbox.e2b.app import E2bApp
from hullbox.engine.engine import Engine
from hullbox.host.certificates import expiry_of
from hullbox.rpc.mutual_tls import TlsCredentials
from hullbox.server.listeners import Listeners
from hullbox.server.tls_reload import ServedCertificate
from hullbox.web.serving.request_tracking import RequestTracker
from hullbox.web.serving.server import serving


@asynccontextmanager
async def serve_front_end(
    engine: Engine,
    settings: Settings,
    domain: str,
    certificate: ServedCertificate,
    listeners: Listeners,
    cluster_credentials: TlsCredentials | None = None,
) -> AsyncIterator[None]:
    """Serve the APIs, the console and the metrics. At the end, give the requests under way time to finish."""
    cluster_expiries = {}
    if cluster_credentials:
        cluster_expiries["cluster"] = expiry_of(cluster_credentials.certificate)
        cluster_expiries["cluster_ca"] = expiry_of(cluster_credentials.ca_bundle)
    monitoring = Monitoring(engine, lambda: {"server": expiry_of(certificate.pem), **cluster_expiries})
    tls_context = certificate.context
    native_api = ApiApp(engine, domain, settings.public_url)
    console_app = console()
    # The E2B application sees every request first, and passes these on by the first segment of their path.
    apps_by_segment: dict[str, ASGIApp] = {
        "v1": native_api,
        "": console_app,
        "console": console_app,
        ".well-known": discovery(engine),
        "livez": monitoring.probes,
        "readyz": monitoring.probes,
    }
    e2b_app = E2bApp(engine, domain, settings.public_url, apps_by_segment)
    request_log_level = logging.INFO if settings.log_format == "json" else logging.DEBUG
    tracker = RequestTracker(e2b_app, monitoring.observe, request_log_level)
    native_api.state.front_end = tracker
    async with serving(monitoring.app, listeners.metrics, tls_context), serving(tracker, listeners.api, tls_context):
        try:
            yield
        finally:
            engine.begin_stopping()
            await tracker.wait_for_requests(settings.shutdown_grace_seconds)
            engine.end_streams()
