"""E2B's secrets, which are the credentials of a team's own scope."""

import re
from dataclasses import replace
from typing import Annotated

from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from hullbox.domain.credential import Credential
from hullbox.domain.egress import Scope
from hullbox.domain.errors import NotFoundError
from hullbox.e2b.errors import refuse_unsupported
from hullbox.e2b.rest import listing
from hullbox.e2b.rest.network import placeholder
from hullbox.engine.egress.credentials import CredentialRequest
from hullbox.engine.engine import Engine
from hullbox.engine.teams import Caller
from hullbox.web.bodies import Body, read_json, read_query, timestamp

_ID = re.compile(r"sec_[0-9a-f]+")


class _Update(Body):
    value: str
    metadata: dict[str, str] | None = None


class _New(_Update):
    name: str
    randomized: Annotated[bool | None, Field(alias="randomizedPlaceholder")] = None


class Secrets:
    def __init__(self, engine: Engine) -> None:
        self._credentials = engine.credentials

    async def create(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, _New)
        refuse_unsupported({"randomizedPlaceholder": body.randomized})
        asked = CredentialRequest(body.name, body.value, metadata=body.metadata or {})
        return JSONResponse(_secret(await self._credentials.create(Caller(team_id, is_admin=False), asked)), 201)

    async def list(self, request: Request, team_id: str) -> Response:
        query = read_query(request.query_params, listing.Paged)
        found = [
            secret for secret in reversed(await self._credentials.visible_to(team_id)) if secret.scope == Scope.TEAM
        ]
        if query.next_token:
            after = listing.parse_token(query.next_token, _ID)
            found = [secret for secret in found if (secret.created_at, secret.id) < after]
        page, headers = query.cut(found)
        return JSONResponse([_secret(secret) for secret in page], headers=headers)

    async def get(self, request: Request, team_id: str) -> Response:
        return JSONResponse(_secret(await self._find(request, team_id)))

    async def update(self, request: Request, team_id: str) -> Response:
        body, secret = await read_json(request, _Update), await self._find(request, team_id)

        def amend(stored: Credential) -> Credential:
            return stored if body.metadata is None else replace(stored, metadata=body.metadata)

        caller = Caller(team_id, is_admin=False)
        return JSONResponse(_secret(await self._credentials.update(caller, secret.id, body.value, amend)))

    async def delete(self, request: Request, team_id: str) -> Response:
        await self._credentials.revoke(Caller(team_id, is_admin=False), (await self._find(request, team_id)).id)
        return Response(status_code=204)

    async def _find(self, request: Request, team_id: str) -> Credential:
        if (found := await self._credentials.get(team_id, request.path_params["id"])).scope != Scope.TEAM:
            raise NotFoundError(f"Secret {found.id!r} was not found")
        return found


def _secret(credential: Credential) -> dict[str, object]:
    return {
        "secretID": credential.id,
        "name": credential.name,
        "currentVersion": credential.version,
        "metadata": credential.metadata,
        "createdAt": timestamp(credential.created_at),
        "updatedAt": timestamp(credential.updated_at),
        "randomizedPlaceholder": False,
        "placeholder": placeholder(credential.name),
    }
