"""E2B's REST routes for snapshots and forks."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from hullbox.domain.errors import NotFoundError, SandboxPausedError
from hullbox.domain.ids import UUID
from hullbox.domain.sandbox import Sandbox
from hullbox.domain.template import TemplateReference
from hullbox.e2b.errors import error_body
from hullbox.e2b.rest import listing, schemas
from hullbox.engine.engine import Engine
from hullbox.web.bodies import read_json, read_query


class Copying:
    def __init__(self, engine: Engine, domain: str) -> None:
        self._engine = engine
        self._domain = domain

    async def fork(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, schemas.Fork)
        forks = await self._engine.sandboxes.fork(team_id, request.path_params["id"], body.count, body.timeout)
        results = [
            {"sandbox": schemas.connection(fork, self._domain)}
            if isinstance(fork, Sandbox)
            else {"error": error_body(fork)}
            for fork in forks
        ]
        return JSONResponse(results, 201)

    async def create_snapshot(self, request: Request, team_id: str) -> Response:
        body, sandbox_id = await read_json(request, schemas.NewSnapshot), request.path_params["id"]
        try:
            snapshot = await self._engine.snapshots.create(
                team_id, sandbox_id, body.name, memory=body.memory is not False
            )
        except SandboxPausedError as error:
            raise NotFoundError(str(error)) from None  # Though for a fork it is 409.
        return JSONResponse(schemas.snapshot_info(snapshot), 201)

    async def list_snapshots(self, request: Request, team_id: str) -> Response:
        query = read_query(request.query_params, listing.SnapshotListQuery)
        named = TemplateReference.parse(query.name) if query.name else None
        found = await self._engine.snapshots.find(team_id, query.page(UUID), query.sandbox_id, named)
        page, headers = query.cut([snapshot.build for snapshot in found])
        return JSONResponse([schemas.snapshot_info(snapshot) for snapshot in found[: len(page)]], headers=headers)
