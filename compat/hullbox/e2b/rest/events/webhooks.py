"""Serves E2B's REST routes that create, read, change and delete webhooks."""

from typing import Annotated

from pydantic import AfterValidator, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from hullbox.domain.access import withholding
from hullbox.domain.events.webhook import Webhook
from hullbox.e2b.rest.events.formats import TYPE_NAMES, NamedType
from hullbox.e2b.rest.models import Json, RequestBody
from hullbox.engine.engine import Engine
from hullbox.engine.webhooks.service import WebhookChanges, WebhookRequest
from hullbox.web.bodies import read_json
from hullbox.web.rights.checks import key_of
from hullbox.web.timestamps import timestamp


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("it holds a NUL character")
    return text


def _distinct_types(types: tuple[NamedType, ...]) -> tuple[NamedType, ...]:
    if not types:
        raise ValueError("a webhook needs at least one type of event")
    return tuple(dict.fromkeys(types))


_Name = Annotated[str, Field(min_length=1, max_length=256), AfterValidator(_without_nul)]
_Url = Annotated[str, AfterValidator(str.strip)]
_Secret = Annotated[str, Field(min_length=1, max_length=4096)]
_Types = Annotated[tuple[NamedType, ...], AfterValidator(_distinct_types)]


class _NewWebhook(RequestBody):
    name: _Name
    url: _Url
    events: _Types
    secret: Annotated[_Secret, Field(alias="signatureSecret")]
    enabled: bool | None = None


class _WebhookUpdate(RequestBody):
    name: _Name | None = None
    url: _Url | None = None
    events: _Types | None = None
    secret: Annotated[_Secret | None, Field(alias="signatureSecret")] = None
    enabled: bool | None = None


class WebhookRoutes:
    """Manages a team's webhooks. No reply holds a secret."""

    def __init__(self, engine: Engine) -> None:
        self._webhooks = engine.webhooks

    async def create(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, _NewWebhook)
        new = WebhookRequest(body.name, body.url, body.events, body.secret, is_enabled=body.enabled is not False)
        return JSONResponse(_webhook_json(request, await self._webhooks.create(team_id, new)), 201)

    async def list_all(self, request: Request, team_id: str) -> Response:
        return JSONResponse([_webhook_json(request, webhook) for webhook in await self._webhooks.of_team(team_id)])

    async def get(self, request: Request, team_id: str) -> Response:
        return JSONResponse(_webhook_json(request, await self._webhooks.get(team_id, request.path_params["webhook"])))

    async def update(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, _WebhookUpdate)
        changes = WebhookChanges(body.name, body.url, body.events, body.secret, body.enabled)
        webhook = await self._webhooks.update(team_id, request.path_params["webhook"], changes)
        return JSONResponse(_webhook_json(request, webhook))

    async def delete(self, request: Request, team_id: str) -> Response:
        await self._webhooks.delete(team_id, request.path_params["webhook"])
        return Response(status_code=200)


def _webhook_json(request: Request, webhook: Webhook) -> Json:
    if key_of(request).is_viewer:
        webhook = withholding.webhook_for_viewer(webhook)
    return {
        "id": webhook.id,
        "teamId": webhook.team_id,
        "name": webhook.name,
        "createdAt": timestamp(webhook.created_at),
        "url": webhook.url,
        "enabled": webhook.is_enabled,
        "events": [TYPE_NAMES[event_type] for event_type in webhook.event_types],
    }
