"""Holds the table of E2B's REST routes, and checks the API key and its rights before a route runs."""

from collections.abc import Awaitable, Callable

from starlette.convertors import StringConvertor, register_url_convertor
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router

from hullbox.domain.errors import UnavailableError
from hullbox.e2b.errors import no_route
from hullbox.e2b.rest.events.deliveries import DeliveryRoutes
from hullbox.e2b.rest.events.history import EventHistoryRoutes
from hullbox.e2b.rest.events.webhooks import WebhookRoutes
from hullbox.e2b.rest.idempotency import idempotent
from hullbox.e2b.rest.metrics_and_logs import MetricsAndLogRoutes
from hullbox.e2b.rest.models import TeamHandler
from hullbox.e2b.rest.sandboxes import SandboxRoutes
from hullbox.e2b.rest.secrets import SecretRoutes
from hullbox.e2b.rest.snapshots import SnapshotRoutes
from hullbox.e2b.rest.templates.builds import BuildRoutes
from hullbox.e2b.rest.templates.management import TemplateRoutes
from hullbox.e2b.rest.templates.tags import TagRoutes
from hullbox.e2b.rest.volume_content import VolumeContentRoutes
from hullbox.e2b.rest.volumes import VolumeRoutes
from hullbox.engine.engine import Engine
from hullbox.web.rights.checks import authorise, keyless
from hullbox.web.serving import request_tracking


class _ReferenceConvertor(StringConvertor):
    """Matches a reference to a template in a path. It may hold one slash, as in `team/name`."""

    regex = "[^/]+(?:/[^/]+)?"


register_url_convertor("reference", _ReferenceConvertor())


def rest_router(engine: Engine, domain: str, public_url: str | None) -> Router:
    """Return the ASGI application that serves all of E2B's REST routes."""
    sandboxes = SandboxRoutes(engine, domain)
    snapshots = SnapshotRoutes(engine, domain)
    metrics_and_logs = MetricsAndLogRoutes(engine)
    secrets = SecretRoutes(engine)
    history = EventHistoryRoutes(engine)
    webhooks = WebhookRoutes(engine)
    deliveries = DeliveryRoutes(engine)
    volumes = VolumeRoutes(engine)
    volume_content = VolumeContentRoutes(engine)
    builds = BuildRoutes(engine, public_url)
    templates = TemplateRoutes(engine)
    tags = TagRoutes(engine)

    # The first route that matches wins, so a fixed path comes before a pattern that would match it too.
    with_api_key: list[tuple[str, str, TeamHandler]] = [
        ("POST", "/sandboxes", sandboxes.create),
        ("POST", "/v2/sandboxes", sandboxes.create_v2),
        ("GET", "/sandboxes", sandboxes.list_running),
        ("GET", "/v2/sandboxes", sandboxes.list_page),
        ("GET", "/sandboxes/metrics", metrics_and_logs.latest_metrics),
        ("GET", "/sandboxes/{id}", sandboxes.get),
        ("DELETE", "/sandboxes/{id}", sandboxes.kill),
        ("POST", "/sandboxes/{id}/timeout", sandboxes.set_timeout),
        ("POST", "/sandboxes/{id}/refreshes", sandboxes.refresh),
        ("POST", "/sandboxes/{id}/connect", sandboxes.connect),
        ("POST", "/v2/sandboxes/{id}/connect", sandboxes.connect_v2),
        ("POST", "/sandboxes/{id}/resume", sandboxes.resume),
        ("POST", "/sandboxes/{id}/pause", sandboxes.pause),
        ("PUT", "/sandboxes/{id}/paused-retention", sandboxes.set_retention),
        ("POST", "/sandboxes/{id}/fork", idempotent(engine, "fork", snapshots.fork)),
        ("POST", "/sandboxes/{id}/snapshots", idempotent(engine, "snapshot", snapshots.create)),
        ("PUT", "/sandboxes/{id}/network", sandboxes.set_network),
        ("POST", "/secrets", idempotent(engine, "create secret", secrets.create, ignoring=["value"])),
        ("GET", "/secrets", secrets.list_page),
        ("GET", "/secrets/{id}", secrets.get),
        ("POST", "/secrets/{id}", secrets.update),
        ("DELETE", "/secrets/{id}", secrets.delete),
        ("GET", "/snapshots", snapshots.list_page),
        ("GET", "/sandboxes/{id}/metrics", metrics_and_logs.metrics),
        ("GET", "/sandboxes/{id}/logs", metrics_and_logs.logs),
        ("GET", "/v2/sandboxes/{id}/logs", metrics_and_logs.logs_v2),
        ("GET", "/events/sandboxes", history.list_page),
        ("GET", "/events/sandboxes/{id}", history.list_page),
        ("GET", "/teams/{team}/metrics", history.team_metrics),
        ("GET", "/teams/{team}/metrics/max", history.team_peak),
        ("POST", "/events/webhooks", webhooks.create),
        ("GET", "/events/webhooks", webhooks.list_all),
        ("GET", "/events/webhooks/{webhook}", webhooks.get),
        ("PATCH", "/events/webhooks/{webhook}", webhooks.update),
        ("DELETE", "/events/webhooks/{webhook}", webhooks.delete),
        ("GET", "/events/webhooks/{webhook}/deliveries", deliveries.list_page),
        ("GET", "/events/webhooks/{webhook}/stats", deliveries.statistics),
        ("POST", "/volumes", volumes.create),
        ("GET", "/volumes", volumes.list_all),
        ("GET", "/volumes/{id}", volumes.get),
        ("DELETE", "/volumes/{id}", volumes.delete),
        ("POST", "/v3/templates", idempotent(engine, "request build", builds.create)),
        ("POST", "/v2/templates", builds.create_v2),
        ("GET", "/templates/{id}/files/{hash}", builds.upload_link),
        (
            "POST",
            "/v2/templates/{id}/builds/{build}",
            idempotent(engine, "start build", builds.start, ignoring=["fromImageRegistry"]),
        ),
        ("GET", "/templates/{id}/builds/{build}/status", builds.status),
        ("GET", "/templates/{id}/builds/{build}/logs", builds.logs),
        ("GET", "/templates", templates.list_all),
        ("GET", "/v2/templates", templates.list_page),
        ("GET", "/default-templates", templates.list_built_in),
        # A reference may hold a slash, so the order of these matters.
        ("POST", "/templates/tags", idempotent(engine, "assign tags", templates.assign_tags)),
        ("DELETE", "/templates/tags", templates.remove_tags),
        ("GET", "/templates/aliases/{reference:reference}", templates.look_up_alias),
        ("GET", "/templates/{reference:reference}/tags", templates.list_tags),
        ("GET", "/templates/{reference:reference}/tags/count", tags.count),
        ("GET", "/templates/{reference:reference}/tags/exists", tags.exists),
        ("GET", "/templates/{reference:reference}/tags/groups", tags.groups),
        ("GET", "/templates/{reference:reference}/tags/{tag}/assignments", tags.assignments),
        ("GET", "/templates/{reference:reference}/builds", templates.list_builds),
        ("GET", "/templates/{reference:reference}", templates.get),
        ("PATCH", "/templates/{reference:reference}", templates.update),
        ("GET", "/v2/templates/{reference:reference}", templates.get),
        ("PATCH", "/v2/templates/{reference:reference}", templates.update),
        ("DELETE", "/templates/{reference:reference}", templates.delete),
        ("POST", "/templates", builds.refuse_first_generation),
        ("POST", "/templates/{id}", builds.refuse_first_generation),
    ]
    # These check a signed link or a volume's token themselves.
    with_own_check = [
        Route("/templates/{id}/files/{hash}", builds.upload, methods=["PUT"]),
        Route("/volumecontent/{id}/path", volume_content.describe, methods=["GET"]),
        Route("/volumecontent/{id}/path", volume_content.change, methods=["PATCH"]),
        Route("/volumecontent/{id}/path", volume_content.remove, methods=["DELETE"]),
        Route("/volumecontent/{id}/dir", volume_content.list_directory, methods=["GET"]),
        Route("/volumecontent/{id}/dir", volume_content.make_directory, methods=["POST"]),
        Route("/volumecontent/{id}/file", volume_content.write_file, methods=["PUT"]),
        Route("/volumecontent/{id}/file", volume_content.read_file, methods=["GET"]),
    ]

    async def health(request: Request) -> Response:
        if reason := await engine.why_unhealthy():
            raise UnavailableError(reason)
        return JSONResponse({"status": "ok"})

    routes = keyless([Route("/health", health)])
    for method, path, handler in with_api_key:
        routes.append(Route(path, _require_api_key(engine, handler), methods=[method]))
    return Router([*routes, *keyless(with_own_check)], redirect_slashes=False, default=no_route)


def _require_api_key(engine: Engine, handler: TeamHandler) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        key = await engine.teams.identify(request.headers.get("x-api-key"))
        request_tracking.log_caller(key, request.path_params.get("id", ""))
        await authorise(engine, request, request.scope["route"].path_format, key)
        caller = await engine.teams.caller(key, request.headers.get("hullbox-team"))
        return await handler(request, caller.team_id)

    return endpoint
