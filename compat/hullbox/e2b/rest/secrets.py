"""Serves E2B's REST routes for secrets. A secret is a credential whose scope is a team."""

import re
from dataclasses import replace
from typing import Annotated

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from hullbox.domain.errors import NotFoundError
from hullbox.domain.network.credential import Credential, Scope
from hullbox.e2b.rest.listing import PageQuery
from hullbox.e2b.rest.models import Json, RequestBody
from hullbox.e2b.rest.network.policy import secret_placeholder
from hullbox.engine.credentials.service import CredentialRequest
from hullbox.engine.engine import Engine
from hullbox.engine.teams import Caller
from hullbox.web.bodies import read_json, read_query
from hullbox.web.timestamps import timestamp

_SECRET_ID = re.compile(r"sec_[0-9a-f]+")


class _SecretUpdate(RequestBody):
    value: str
    metadata: dict[str, str] | None = None


class _NewSecret(_SecretUpdate):
    name: str
    randomized: Annotated[bool | None, Field(alias="randomizedPlaceholder")] = None


class _SecretQuery(BaseModel):
    with_placeholder: Annotated[bool, Field(alias="includePlaceholder")] = True


class SecretRoutes:
    """Manages a team's secrets. Even an admin's key acts here only for its own team."""

    def __init__(self, engine: Engine) -> None:
        self._credentials = engine.credentials

    async def create(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, _NewSecret)
        credential_request = CredentialRequest(
            body.name, body.value, metadata=body.metadata or {}, with_alias=bool(body.randomized)
        )
        secret = await self._credentials.create(Caller(team_id, is_admin=False), credential_request)
        return JSONResponse(_secret_json(secret), 201)

    async def list_page(self, request: Request, team_id: str) -> Response:
        query = read_query(request.query_params, PageQuery)
        credentials = await self._credentials.visible_to(team_id)
        secrets = [credential for credential in reversed(credentials) if credential.scope == Scope.TEAM]
        if position := query.position(_SECRET_ID):
            secrets = [secret for secret in secrets if (secret.created_at, secret.id) < position]
        page, headers = query.cut_page(secrets)
        return JSONResponse([_secret_json(secret) for secret in page], headers=headers)

    async def get(self, request: Request, team_id: str) -> Response:
        query = read_query(request.query_params, _SecretQuery)
        secret = await self._find_secret(request, team_id)
        return JSONResponse(_secret_json(secret, with_placeholder=query.with_placeholder))

    async def update(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, _SecretUpdate)
        secret = await self._find_secret(request, team_id)

        def set_metadata(stored: Credential) -> Credential:
            return stored if body.metadata is None else replace(stored, metadata=body.metadata)

        secret = await self._credentials.update(Caller(team_id, is_admin=False), secret.id, body.value, set_metadata)
        # E2B leaves every placeholder out of this reply, but programs written for Hullbox may read an ordinary one.
        return JSONResponse(_secret_json(secret, with_placeholder=secret.alias is None))

    async def delete(self, request: Request, team_id: str) -> Response:
        secret = await self._find_secret(request, team_id)
        await self._credentials.revoke(Caller(team_id, is_admin=False), secret.id)
        return Response(status_code=204)

    async def _find_secret(self, request: Request, team_id: str) -> Credential:
        credential = await self._credentials.get(team_id, request.path_params["id"])
        if credential.scope != Scope.TEAM:
            raise NotFoundError(f"Secret {credential.id!r} was not found")
        return credential


def _secret_json(credential: Credential, *, with_placeholder: bool = True) -> Json:
    fields: Json = {
        "secretID": credential.id,
        "name": credential.name,
        "currentVersion": credential.version,
        "metadata": credential.metadata,
        "createdAt": timestamp(credential.created_at),
        "updatedAt": timestamp(credential.updated_at),
        "randomizedPlaceholder": credential.alias is not None,
    }
    if with_placeholder:
        fields["placeholder"] = secret_placeholder(credential.alias or credential.name)
    return fields
