"""Which sandbox an envd request is for, and whether it may use it."""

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
    signature: str
    path: str
    operation: str
    user: str
    expiry: str

    @classmethod
    def of(cls, request: Request) -> "SignedUrl | None":
        query = request.query_params
        if request.scope["path"] != "/files" or not query.get("signature"):
            return None
        operation = "write" if request.method == "POST" else "read"
        expiry = query.get("signature_expiration", "")
        if expiry and not re.fullmatch(r"-?[0-9]{1,18}", expiry):
            raise UnauthenticatedError(_WRONG_SIGNATURE)
        return cls(query["signature"], query.get("path", ""), operation, query.get("username", ""), expiry)

    def signer_among(self, tokens: Mapping[str, str]) -> str | None:
        """The id of the sandbox whose token made the signature. E2B's scheme is a plain hash, not an HMAC."""
        start = hashlib.sha256(f"{self.path}:{self.operation}:{self.user}:".encode())
        end, signature = f":{self.expiry}" if self.expiry else "", self.signature.encode()
        for sandbox_id, token in tokens.items():
            digest = start.copy()
            digest.update(f"{token}{end}".encode())
            if hmac.compare_digest(b"v1_" + base64.b64encode(digest.digest()).rstrip(b"="), signature):
                return sandbox_id
        return None


async def authorise(sandboxes: SandboxService, sandbox_id: str | None, request: Request) -> tuple[Sandbox, bool]:
    """Also returns whether the caller has proved its right. Only `/health` needs no proof."""
    token = request.headers.get("x-access-token", "")
    # A wrong token is never rescued by a signature.
    if not token and (signed := SignedUrl.of(request)):
        return await _by_signature(sandboxes, sandbox_id, signed), True
    if sandbox_id is None:
        # A token begins with its sandbox's id, so a dead sandbox still gets its 502.
        sandbox_id = token.partition(".")[0]
        if not SANDBOX_ID.fullmatch(sandbox_id):
            raise UnauthenticatedError(_WRONG_TOKEN)
    sandbox = await sandboxes.for_use(sandbox_id)
    if hmac.compare_digest(token.encode(), sandbox.access_token.encode()):
        return sandbox, True
    if sandbox.owner_pause:
        raise ForbiddenError(_WRONG_TOKEN) if sandbox.wakes_on_use else SandboxNotFoundError(sandbox_id)
    if request.scope["path"] != "/health":
        raise UnauthenticatedError(_WRONG_TOKEN)
    return sandbox, False


async def _by_signature(sandboxes: SandboxService, sandbox_id: str | None, signed: SignedUrl) -> Sandbox:
    if sandbox_id is None:
        # With one URL for all sandboxes, a signed link names none of them.
        sandbox_id = await asyncio.to_thread(signed.signer_among, await sandboxes.access_tokens())
    sandbox = await sandboxes.for_use(sandbox_id) if sandbox_id else None
    if sandbox is None or not signed.signer_among({sandbox.id: sandbox.access_token}):
        raise UnauthenticatedError(_WRONG_SIGNATURE)
    if signed.expiry and int(signed.expiry) < int(time.time()):
        raise UnauthenticatedError("signature is already expired")
    return sandbox
