"""Serves E2B's REST routes for a sandbox's lifecycle."""

from dataclasses import replace

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from hullbox.domain.access import withholding
from hullbox.domain.errors import ConflictError, VmError, WrongStateError
from hullbox.domain.network.egress import NetworkPolicy
from hullbox.domain.sandboxes.sandbox import Sandbox, SandboxQuery
from hullbox.domain.sandboxes.sizes import SizeRequest
from hullbox.e2b.rest import listing, schemas
from hullbox.e2b.rest.network.policy import NetworkUpdate
from hullbox.engine.engine import Engine
from hullbox.web.bodies import read_json, read_query
from hullbox.web.rights.checks import key_of
from hullbox.web.streaming import while_connected


class SandboxRoutes:
    """Creates, lists, connects to, pauses and kills sandboxes.

    What E2B calls a pause is a suspend here. The `v2` routes for create and connect differ only in their defaults.
    """

    def __init__(self, engine: Engine, domain: str) -> None:
        self._sandboxes = engine.sandboxes
        self._teams = engine.teams
        self._domain = domain

    async def create(self, request: Request, team_id: str) -> Response:
        return await self._create(request, team_id, schemas.NewSandbox)

    async def create_v2(self, request: Request, team_id: str) -> Response:
        return await self._create(request, team_id, schemas.NewSandboxV2)

    async def list_running(self, request: Request, team_id: str) -> Response:
        metadata = listing.parse_metadata(request.query_params.get("metadata", ""))
        query = SandboxQuery(listing.MAX_UNPAGED, metadata, owner_paused=False, scope=key_of(request).scope)
        sandboxes = await self._sandboxes.find(team_id, query)
        return JSONResponse([schemas.sandbox_summary(sandbox) for sandbox in sandboxes])

    async def list_page(self, request: Request, team_id: str) -> Response:
        query = read_query(request.query_params, listing.SandboxListQuery)
        selection = replace(query.to_sandbox_query(), scope=key_of(request).scope)
        sandboxes = await self._sandboxes.find(team_id, selection)
        page = sandboxes[: query.page_size]
        headers = listing.next_page_headers(page[-1].started_at, page[-1].id) if len(sandboxes) > len(page) else {}
        if "running" in query.state:
            running = await self._sandboxes.count(team_id, replace(selection, owner_paused=False))
            headers["X-Total-Running"] = str(running)
        return JSONResponse([schemas.sandbox_summary(sandbox) for sandbox in page], headers=headers)

    async def get(self, request: Request, team_id: str) -> Response:
        sandbox = await self._sandboxes.get(team_id, request.path_params["id"])
        if key_of(request).is_viewer:
            sandbox = withholding.sandbox_for_viewer(sandbox)
        return JSONResponse(schemas.sandbox_details(sandbox, self._domain))

    async def kill(self, request: Request, team_id: str) -> Response:
        await self._sandboxes.kill(team_id, request.path_params["id"])
        return Response(status_code=204)

    async def set_timeout(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, schemas.NewTimeout)
        await self._sandboxes.set_lifetime(team_id, request.path_params["id"], body.timeout, extend_only=False)
        return Response(status_code=204)

    async def refresh(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, schemas.Refresh)
        await self._sandboxes.set_lifetime(team_id, request.path_params["id"], body.duration, extend_only=True)
        return Response(status_code=204)

    async def connect(self, request: Request, team_id: str) -> Response:
        return await self._connect(request, team_id, schemas.Connect)

    async def connect_v2(self, request: Request, team_id: str) -> Response:
        return await self._connect(request, team_id, schemas.ConnectV2)

    async def resume(self, request: Request, team_id: str) -> Response:
        """Connect to a sandbox only if it is paused."""
        return await self._connect(request, team_id, schemas.Resume)

    async def pause(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, schemas.Pause)
        sandbox_id = request.path_params["id"]
        try:
            await self._sandboxes.suspend(
                team_id, sandbox_id, memory=body.memory is not False, require_agent=bool(body.require_healthy_guest)
            )
        except WrongStateError:
            raise ConflictError(f"Sandbox {sandbox_id!r} is already paused") from None
        except ConflictError as error:
            # The SDKs take every 409 to mean that, and raise nothing.
            raise VmError(f"Sandbox {sandbox_id!r} could not be paused: {error}") from None
        return Response(status_code=204)

    async def set_network(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, NetworkUpdate)

        def make_policy(sandbox: Sandbox) -> NetworkPolicy:
            return body.to_policy(body.allow_internet_access, sandbox.network)

        await self._sandboxes.set_network(team_id, request.path_params["id"], make_policy)
        return Response(status_code=204)

    async def set_retention(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, schemas.Retention)
        await self._sandboxes.set_policy(team_id, request.path_params["id"], retention_seconds=body.seconds)
        return Response(status_code=204)

    async def _create(self, request: Request, team_id: str, body_model: type[schemas.NewSandbox]) -> Response:
        body = await read_json(request, body_model)
        key = key_of(request)
        private_by_default = await self._teams.has_private_ports(team_id)
        sandbox_request = body.to_request(request.headers.get("idempotency-key"), private_by_default=private_by_default)
        sandbox_request = replace(sandbox_request, key_id=key.id, scope=key.scope)
        if request.headers.get("hullbox-pool") == "skip":
            sandbox_request = replace(sandbox_request, from_pool=False)
        async with while_connected(request.receive):
            sandbox = await self._sandboxes.create(team_id, sandbox_request)
        return JSONResponse(schemas.sandbox_connection(sandbox, self._domain), 201)

    async def _connect(self, request: Request, team_id: str, body_model: type[schemas.Connect]) -> Response:
        body = await read_json(request, body_model)
        sandbox, was_resumed = await self._sandboxes.connect(
            team_id,
            request.path_params["id"],
            body.timeout,
            size=SizeRequest(body.vcpus, body.memory_mib),
            memory=body.memory is not False,
            only_paused=isinstance(body, schemas.Resume),
            suspend_at_timeout=body.auto_pause if isinstance(body, schemas.Resume) else None,
        )
        return JSONResponse(schemas.sandbox_connection(sandbox, self._domain), 201 if was_resumed else 200)
