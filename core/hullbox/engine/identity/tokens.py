"""Makes signing keys, and signs identity tokens with them as ES256 JWTs. It does no I/O."""

import base64
import json
import secrets
from datetime import datetime
from urllib.parse import urlsplit

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature

from hullbox.domain.sandboxes.sandbox import Sandbox

ALGORITHM = "ES256"
LIFETIME_SECONDS = 15 * 60
RENEWAL_SECONDS = 5 * 60
"""The gateway gets a new token this often, so the one that it sends always has most of its lifetime left."""
CLAIMS = ("iss", "sub", "aud", "iat", "nbf", "exp", "project_id", "sandbox_id", "execution_id", "template_id")
_KEY_ID_PREFIX = "hullbox-"
_NUMBER_BYTES = 32


def _base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def _json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def _header(key_id: str) -> bytes:
    return _json({"alg": ALGORITHM, "typ": "JWT", "kid": key_id})


# These bytes fill whole groups of base64, so the rest of a key's id changes none of their characters.
TOKEN_PREFIX = _base64url(_header(_KEY_ID_PREFIX).removesuffix(b'"}'))
"""Every token begins with this text, whichever key has signed it."""


def new_key_id() -> str:
    return _KEY_ID_PREFIX + secrets.token_hex(12)


def new_private_key() -> str:
    """Return a new key on the curve P-256, as its secret number in hexadecimal."""
    return f"{ec.generate_private_key(ec.SECP256R1()).private_numbers().private_value:x}"


def public_jwk(key_id: str, private_key: str) -> dict[str, str]:
    """Return the public half of the key as a JSON Web Key."""
    point = _load(private_key).public_key().public_numbers()
    return {
        "kty": "EC",
        "crv": "P-256",
        "x": _base64url(point.x.to_bytes(_NUMBER_BYTES)),
        "y": _base64url(point.y.to_bytes(_NUMBER_BYTES)),
        "kid": key_id,
        "alg": ALGORITHM,
        "use": "sig",
    }


def claims_for(issuer: str, sandbox: Sandbox, audience: str, now: datetime) -> dict[str, object]:
    """Return what a token says about the sandbox. Its subject is a SPIFFE ID."""
    issued_at = int(now.timestamp())
    return {
        "iss": issuer,
        "sub": f"spiffe://{urlsplit(issuer).hostname}/{sandbox.team_id}/{sandbox.id}/{sandbox.execution_id}",
        "aud": [audience],
        "iat": issued_at,
        "nbf": issued_at,
        "exp": issued_at + LIFETIME_SECONDS,
        "project_id": sandbox.team_id,
        "sandbox_id": sandbox.id,
        "execution_id": sandbox.execution_id,
        "template_id": sandbox.template_id,
    }


def sign(claims: dict[str, object], key_id: str, private_key: str) -> str:
    """Return a JWT with these claims."""
    signed_text = f"{_base64url(_header(key_id))}.{_base64url(_json(claims))}"
    r, s = decode_dss_signature(_load(private_key).sign(signed_text.encode(), ec.ECDSA(hashes.SHA256())))
    signature = r.to_bytes(_NUMBER_BYTES) + s.to_bytes(_NUMBER_BYTES)
    return f"{signed_text}.{_base64url(signature)}"


def _load(private_key: str) -> ec.EllipticCurvePrivateKey:
    return ec.derive_private_key(int(private_key, 16), ec.SECP256R1())
