"""The credential store's routes. No reply holds a value."""

from dataclasses import replace
from typing import Any, Literal

from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from hullbox.api.keys import key_of
from hullbox.domain.credential import VALUE_MARK, Credential, HeaderFormat, Terms
from hullbox.domain.egress import Binding, RateLimit, Scope
from hullbox.domain.errors import InvalidError
from hullbox.engine.credentials import CredentialRequest
from hullbox.engine.engine import Engine
from hullbox.web.bodies import Body, read_json, timestamp


class _Fields(Body):
    value: str | None = None
    hosts: list[str] = Field(default_factory=list)
    methods: list[str] = Field(default_factory=list)
    paths: list[str] = Field(default_factory=list)
    websocket: bool = False
    format: Literal["bearer", "basic", "custom"] | None = None
    username: str | None = None
    header: str | None = None
    template: str | None = None
    rate_limit: RateLimit | None = None
    metadata: dict[str, str] = Field(default_factory=dict)

    @classmethod
    def of(cls, credential: Credential) -> "_Fields":
        binding, form = credential.terms.binding or Binding(()), credential.terms.format
        return cls(
            hosts=list(binding.hosts),
            methods=list(binding.methods),
            paths=list(binding.paths),
            websocket=binding.websocket,
            format=form.kind if form else None,
            username=form.username if form and form.kind == "basic" else None,
            header=form.header if form and form.kind == "custom" else None,
            template=form.template if form and form.kind == "custom" else None,
            rate_limit=credential.terms.rate_limit,
            metadata=credential.metadata,
        )

    def terms(self) -> Terms:
        binding = Binding(tuple(self.hosts), tuple(self.methods), tuple(self.paths), self.websocket)
        return Terms(None if binding == Binding(()) else binding, self._format(), self.rate_limit)

    def amend(self, stored: Credential) -> Credential:
        """Only what was sent changes. The four fields of the format change together."""
        sent = self.model_fields_set | (_FORMAT_FIELDS if self.model_fields_set & _FORMAT_FIELDS else set())
        merged = _Fields.of(stored).model_copy(update={name: getattr(self, name) for name in sent})
        return replace(stored, terms=merged.terms(), metadata=merged.metadata)

    def _format(self) -> HeaderFormat | None:
        is_custom, is_basic = self.header is not None or self.template is not None, self.username is not None
        kind = self.format or ("custom" if is_custom else "basic" if is_basic else None)
        if (is_custom and kind != "custom") or (is_basic and kind != "basic"):
            raise InvalidError("username is only for the format basic, and header and template only for custom")
        if kind is None:
            return None
        return HeaderFormat(kind, self.header or "Authorization", self.username or "", self.template or VALUE_MARK)


_FORMAT_FIELDS = {"format", "username", "header", "template"}


class _New(_Fields):
    name: str
    scope: Scope | None = None
    sandbox_id: str | None = None


class CredentialRoutes:
    def __init__(self, engine: Engine) -> None:
        self._teams = engine.teams
        self._credentials = engine.credentials
        self.routes = [
            Route("/v1/credentials", self._list, methods=["GET"]),
            Route("/v1/credentials", self._create, methods=["POST"]),
            Route("/v1/credentials/rotate-key", self._rotate_key, methods=["POST"]),
            Route("/v1/credentials/{id}", self._get, methods=["GET"]),
            Route("/v1/credentials/{id}", self._update, methods=["PATCH"]),
            Route("/v1/credentials/{id}", self._revoke, methods=["DELETE"]),
        ]

    async def _list(self, request: Request) -> Response:
        found = await self._credentials.visible_to(await self._teams.authenticate(key_of(request)))
        return JSONResponse({"credentials": [_shown(credential) for credential in found]})

    async def _create(self, request: Request) -> Response:
        caller, body = await self._teams.caller(key_of(request)), await read_json(request, _New)
        scope = body.scope or (Scope.TEAM if body.sandbox_id is None else Scope.SANDBOX)
        asked = CredentialRequest(body.name, body.value, scope, body.sandbox_id, body.terms(), body.metadata)
        return JSONResponse(_shown(await self._credentials.create(caller, asked)), 201)

    async def _get(self, request: Request) -> Response:
        team_id = await self._teams.authenticate(key_of(request))
        return JSONResponse(_shown(await self._credentials.get(team_id, request.path_params["id"])))

    async def _update(self, request: Request) -> Response:
        caller, body = await self._teams.caller(key_of(request)), await read_json(request, _Fields)
        return JSONResponse(
            _shown(await self._credentials.update(caller, request.path_params["id"], body.value, body.amend))
        )

    async def _revoke(self, request: Request) -> Response:
        await self._credentials.revoke(await self._teams.caller(key_of(request)), request.path_params["id"])
        return Response(status_code=204)

    async def _rotate_key(self, request: Request) -> Response:
        await self._teams.require_admin(key_of(request))
        return JSONResponse({"resealed": await self._credentials.rotate_key()})


def _shown(credential: Credential) -> dict[str, Any]:
    return {
        "id": credential.id,
        "name": credential.name,
        "scope": credential.scope,
        "sandbox_id": credential.sandbox_id,
        "version": credential.version,
        **_Fields.of(credential).model_dump(mode="json", exclude={"value"}),
        "created_at": timestamp(credential.created_at),
        "updated_at": timestamp(credential.updated_at),
    }
