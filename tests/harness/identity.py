"""Asks for an identity token, and verifies one as a remote service would, with the independent library PyJWT."""

import jwt

AUDIENCE = "sts.test"


def token_options(*hosts):
    """Return the fields of a create whose requests to those hosts carry a token."""
    rule = [{"transform": {"headers": {"Authorization": "Bearer ${e2b.identity.tokens.main}"}}}]
    return {
        "iam": {"tokens": {"main": {"audience": AUDIENCE, "tokenType": "JWT-SVID"}}},
        "network": {"rules": dict.fromkeys(hosts, rule)},
    }


def last_token(world):
    (header,) = world.requests[-1]["authorization"]
    return header.removeprefix("Bearer ")


def verified(server, token):
    """Return the token's claims. Raise KeyError if the server does not publish its key."""
    configuration = server.request("GET", "/.well-known/openid-configuration", key=False).json()
    keys_path = configuration["jwks_uri"].removeprefix(configuration["issuer"])
    keys = jwt.PyJWKSet.from_dict(server.request("GET", keys_path, key=False).json())
    key = keys[jwt.get_unverified_header(token)["kid"]]
    return jwt.decode(token, key, ["ES256"], audience=AUDIENCE, issuer=configuration["issuer"])
