"""Serves the documents from which a remote service learns to verify identity tokens. Neither of them takes a key."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router

from hullbox.engine.engine import Engine
from hullbox.engine.identity import tokens

_CONFIGURATION_PATH = "/.well-known/openid-configuration"
_KEYS_PATH = "/.well-known/jwks.json"
# A verifier that obeys this goes on trusting a revoked key for at most that long.
_CACHING = {"Cache-Control": "public, max-age=300"}


def discovery(engine: Engine) -> Router:
    """Return an application that serves the OpenID Connect discovery document, and the public keys that it names."""
    issuer = engine.identity

    async def configuration(request: Request) -> Response:
        document = {
            "issuer": issuer.url,
            "jwks_uri": issuer.url + _KEYS_PATH,
            "response_types_supported": ["id_token"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": [tokens.ALGORITHM],
            "claims_supported": tokens.CLAIMS,
        }
        return JSONResponse(document, headers=_CACHING)

    async def keys(request: Request) -> Response:
        return JSONResponse({"keys": await issuer.public_keys()}, headers=_CACHING)

    return Router([Route(_CONFIGURATION_PATH, configuration), Route(_KEYS_PATH, keys)], redirect_slashes=False)
