"""Finds the sandbox that an envd request is for, and checks the request's access token or signed URL."""

import asyncio
import base64
import hashlib
import hmac
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass

from starlette.requests import Request

from hullbox.domain.errors import ForbiddenError, SandboxNotFoundError, UnauthenticatedError
from hullbox.domain.sandbox import SANDBOX_ID, Sandbox
from hullbox.engine.sandboxes.service import SandboxService

_WRONG_TOKEN = "X-Access-Token is missing or wrong"
_WRONG_SIGNATURE = "invalid signature"


@dataclass(frozen=True)
class SignedUrl:
    """Holds the parts of a link that allows one file to be read or written without the access token."""

    signature: str
    path: str
    operation: str
    user: str
    expiry: str

    @classmethod
    def from_request(cls, request: Request) -> "SignedUrl | None":
        query = request.query_params
        if request.scope["path"] != "/files" or not query.get("signature"):
            return None
        expiry = query.get("signature_expiration", "")
        if expiry and not re.fullmatch(r"-?[0-9]{1,18}", expiry):
            raise UnauthenticatedError(_WRONG_SIGNATURE)
        return cls(
            signature=query["signature"],
            path=query.get("path", ""),
            operation="write" if request.method == "POST" else "read",
            user=query.get("username", ""),
            expiry=expiry,
        )

    def find_signer(self, tokens: Mapping[str, str]) -> str | None:
        """Return the id of the sandbox whose token made the signature. E2B's scheme is a plain hash, not an HMAC."""
        hashed_prefix = hashlib.sha256(f"{self.path}:{self.operation}:{self.user}:".encode())
        suffix = f":{self.expiry}" if self.expiry else ""
        signature = self.signature.encode()
        for sandbox_id, token in tokens.items():
            digest = hashed_prefix.copy()
            digest.update(f"{token}{suffix}".encode())
            expected = b"v1_" + base64.b64encode(digest.digest()).rstrip(b"=")
            if hmac.compare_digest(expected, signature):
                return sandbox_id
        return None


async def authorise(sandboxes: SandboxService, sandbox_id: str | None, request: Request) -> tuple[Sandbox, bool]:
    """Return the request's sandbox, and whether the caller is authenticated. Only for `/health` may that be false."""
    token = request.headers.get("x-access-token", "")
    # A signature counts only if there is no token, so it never makes up for a wrong one.
    signed_url = None if token else SignedUrl.from_request(request)
    if signed_url:
        return await _authorise_signed_url(sandboxes, sandbox_id, signed_url), True
    if sandbox_id is None:
        # A token begins with its sandbox's id, so a sandbox that is gone still gets its 502.
        sandbox_id = token.partition(".")[0]
        if not SANDBOX_ID.fullmatch(sandbox_id):
            raise UnauthenticatedError(_WRONG_TOKEN)
    sandbox = await sandboxes.get_for_traffic(sandbox_id)
    if hmac.compare_digest(token.encode(), sandbox.access_token.encode()):
        return sandbox, True
    if sandbox.owner_pause:
        if sandbox.wakes_on_use:
            raise ForbiddenError(_WRONG_TOKEN)
        raise SandboxNotFoundError(sandbox_id)
    if request.scope["path"] != "/health":
        raise UnauthenticatedError(_WRONG_TOKEN)
    return sandbox, False


async def _authorise_signed_url(sandboxes: SandboxService, sandbox_id: str | None, signed_url: SignedUrl) -> Sandbox:
    if sandbox_id is None:
        # With one URL for all sandboxes, a signed link names none of them.
        tokens = await sandboxes.access_tokens()
        sandbox_id = await asyncio.to_thread(signed_url.find_signer, tokens)
    sandbox = await sandboxes.get_for_traffic(sandbox_id) if sandbox_id else None
    if sandbox is None or not signed_url.find_signer({sandbox.id: sandbox.access_token}):
        raise UnauthenticatedError(_WRONG_SIGNATURE)
    if signed_url.expiry and int(signed_url.expiry) < int(time.time()):
        raise UnauthenticatedError("signature is already expired")
    return sandbox
