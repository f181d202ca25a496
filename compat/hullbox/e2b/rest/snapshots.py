"""Serves E2B's REST routes for snapshots and forks."""

from typing import Annotated

from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from hullbox.domain.errors import NotFoundError, SandboxPausedError
from hullbox.domain.ids import UUID
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.domain.templates.template import TaggedBuild, TemplateReference
from hullbox.e2b.errors import error_body
from hullbox.e2b.rest import schemas
from hullbox.e2b.rest.listing import PageQuery
from hullbox.e2b.rest.models import Json
from hullbox.engine.engine import Engine
from hullbox.web.bodies import read_json, read_query
from hullbox.web.rights.checks import key_of
from hullbox.web.streaming import while_connected


class _SnapshotListQuery(PageQuery):
    sandbox_id: Annotated[str | None, Field(alias="sandboxID")] = None
    name: str | None = None


class SnapshotRoutes:
    """Copies a running sandbox, either into new sandboxes or into a snapshot from which more can be created."""

    def __init__(self, engine: Engine, domain: str) -> None:
        self._engine = engine
        self._domain = domain

    async def fork(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, schemas.Fork)
        async with while_connected(request.receive):
            results = await self._engine.sandboxes.fork(
                team_id, request.path_params["id"], body.count, body.timeout, key_id=key_of(request).id
            )
        reply = []
        for result in results:
            if isinstance(result, Sandbox):
                reply.append({"sandbox": schemas.sandbox_connection(result, self._domain)})
            else:
                reply.append({"error": error_body(result)})
        return JSONResponse(reply, 201)

    async def create(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, schemas.NewSnapshot)
        sandbox_id = request.path_params["id"]
        with_memory = body.memory is not False
        try:
            snapshot = await self._engine.snapshots.create(
                team_id, sandbox_id, body.name, memory=with_memory, key_id=key_of(request).id
            )
        except SandboxPausedError as error:
            # E2B answers 404 here, though it answers 409 to a fork of a paused sandbox.
            raise NotFoundError(str(error)) from None
        return JSONResponse(_snapshot_json(snapshot), 201)

    async def list_page(self, request: Request, team_id: str) -> Response:
        query = read_query(request.query_params, _SnapshotListQuery)
        reference = TemplateReference.parse(query.name) if query.name else None
        snapshots = await self._engine.snapshots.find(team_id, query.to_page(UUID), query.sandbox_id, reference)
        builds, headers = query.cut_page([snapshot.build for snapshot in snapshots])
        return JSONResponse([_snapshot_json(snapshot) for snapshot in snapshots[: len(builds)]], headers=headers)


def _snapshot_json(snapshot: TaggedBuild) -> Json:
    template = snapshot.template
    if not template.name:
        return {"snapshotID": f"{template.id}:{snapshot.tag}", "names": []}
    full_name = f"{template.team_name}/{template.name}"
    return {"snapshotID": f"{full_name}:{snapshot.tag}", "names": [full_name]}
