"""A sandbox's network policy."""

from dataclasses import replace
from typing import Literal

from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from hullbox.api.keys import key_of
from hullbox.domain.destinations import normalised
from hullbox.domain.egress import NetworkPolicy
from hullbox.domain.sandbox import Sandbox
from hullbox.engine.engine import Engine
from hullbox.engine.network_rules import MAX_ENTRIES, header_rules
from hullbox.web.bodies import Body, read_json


class _Policy(Body):
    default: Literal["allow", "deny"]
    """It has no default, so that a misspelt body opens nothing."""
    allow: list[str] = Field(default_factory=list)
    deny: list[str] = Field(default_factory=list)
    tls_passthrough: list[str] = Field(default_factory=list)
    headers: dict[str, dict[str, str]] = Field(default_factory=dict)

    def replacing(self, sandbox: Sandbox) -> NetworkPolicy:
        return replace(
            sandbox.network,
            internet=self.default == "allow",
            allow=normalised(self.allow, "allow", MAX_ENTRIES),
            deny=normalised(self.deny, "deny", MAX_ENTRIES),
            passthrough=normalised(self.tls_passthrough, "tls_passthrough", MAX_ENTRIES, addresses=False),
            headers=header_rules(self.headers, "headers"),
        )


class NetworkRoutes:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.routes = [Route("/v1/sandboxes/{id}/network", self._serve, methods=["GET", "PUT"])]

    async def _serve(self, request: Request) -> Response:
        target = await self._engine.teams.authenticate(key_of(request)), request.path_params["id"]
        if request.method == "PUT":
            policy = (
                await self._engine.sandboxes.set_network(*target, (await read_json(request, _Policy)).replacing)
            ).network
        else:
            policy = (await self._engine.sandboxes.get(*target)).network
        return JSONResponse(
            {
                "default": "allow" if policy.internet else "deny",
                "allow": policy.allow,
                "deny": policy.deny,
                "tls_passthrough": policy.passthrough,
                "headers": policy.headers,
                "version": policy.version,
            }
        )
