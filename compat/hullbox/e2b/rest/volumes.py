"""Serves E2B's REST routes that manage volumes. `volume_content` has the routes for the files in one."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from hullbox.domain.volume import Volume
from hullbox.e2b.rest.models import Json, RequestBody
from hullbox.engine.actions.notes import note
from hullbox.engine.engine import Engine
from hullbox.web.bodies import read_json
from hullbox.web.rights.checks import key_of


class _NewVolume(RequestBody):
    name: str


class VolumeRoutes:
    """Creates, lists, shows and deletes a team's volumes."""

    def __init__(self, engine: Engine) -> None:
        self._volumes = engine.volumes

    async def create(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, _NewVolume)
        volume = await self._volumes.create(team_id, body.name)
        return JSONResponse(_volume_details(volume), 201)

    async def list_all(self, request: Request, team_id: str) -> Response:
        volumes = await self._volumes.find(team_id)
        return JSONResponse([_volume_summary(volume) for volume in volumes])

    async def get(self, request: Request, team_id: str) -> Response:
        volume = await self._volumes.get(team_id, request.path_params["id"])
        return JSONResponse(_volume_summary(volume) if key_of(request).is_viewer else _volume_details(volume))

    async def delete(self, request: Request, team_id: str) -> Response:
        volume = await self._volumes.get(team_id, request.path_params["id"])
        note("volume", name=volume.name)
        await self._volumes.delete(volume)
        return Response(status_code=204)


def _volume_summary(volume: Volume) -> Json:
    return {"volumeID": volume.id, "name": volume.name}


def _volume_details(volume: Volume) -> Json:
    return _volume_summary(volume) | {"token": volume.token}
