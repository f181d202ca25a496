"""E2B's REST routes for snapshots and forks."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from hullbox.domain.errors import NotFoundError, ParkedError
from hullbox.domain.sandbox import Sandbox
from hullbox.e2b import listing, shapes
from hullbox.e2b.errors import error_body
from hullbox.engine.engine import Engine
from hullbox.web.bodies import read_json, read_query


class Copying:
    def __init__(self, engine: Engine, domain: str) -> None:
        self._engine = engine
        self._domain = domain

    async def fork(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, shapes.Fork)
        forks = await self._engine.sandboxes.fork(team_id, request.path_params["id"], body.count, body.timeout)
        results = [
            {"sandbox": shapes.connection(fork, self._domain)}
            if isinstance(fork, Sandbox)
            else {"error": error_body(fork)}
            for fork in forks
        ]
        return JSONResponse(results, 201)

    async def create_snapshot(self, request: Request, team_id: str) -> Response:
        body, sandbox_id = await read_json(request, shapes.NewSnapshot), request.path_params["id"]
        try:
            snapshot = await self._engine.snapshots.create(
                team_id, sandbox_id, body.name, memory=body.memory is not False
            )
        except ParkedError as error:
            raise NotFoundError(str(error)) from None  # Though for a fork it is 409.
        return JSONResponse(shapes.snapshot_info(snapshot), 201)

    async def list_snapshots(self, request: Request, team_id: str) -> Response:
        query = read_query(request.query_params, listing.SnapshotListQuery)
        found = await self._engine.snapshots.find(team_id, query.for_engine())
        page = found[: query.page_size]
        headers = listing.next_page(page[-1].created_at, page[-1].id) if len(found) > len(page) else {}
        return JSONResponse([shapes.snapshot_info(snapshot) for snapshot in page], headers=headers)

    async def delete_snapshot(self, request: Request, team_id: str) -> Response:
        await self._engine.snapshots.delete(team_id, request.path_params["reference"])
        return Response(status_code=204)
