"""Finds the sandbox that an envd request is for, and checks the request's access token or signed URL."""

import hmac
import time
from contextlib import suppress

from starlette.requests import Request

from hullbox.domain.errors import ForbiddenError, SandboxNotFoundError, UnauthenticatedError
from hullbox.domain.sandboxes.sandbox import SANDBOX_ID, Sandbox
from hullbox.e2b.envd.signed_urls import WRONG_SIGNATURE, SignedUrl, SignerSearch
from hullbox.engine.sandboxes.service import SandboxService

_WRONG_TOKEN = "X-Access-Token is missing or wrong"


async def authorise(
    sandboxes: SandboxService, signers: SignerSearch, sandbox_id: str | None, request: Request
) -> tuple[Sandbox, bool]:
    """Return the request's sandbox, and whether the caller is authenticated. Only for `/health` may that be false."""
    token = request.headers.get("x-access-token", "")
    # A signature counts only if there is no token, so it never makes up for a wrong one.
    signed_url = None if token else SignedUrl.from_request(request)
    if signed_url:
        return await _authorise_signed_url(sandboxes, signers, sandbox_id, signed_url), True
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


async def _authorise_signed_url(
    sandboxes: SandboxService, signers: SignerSearch, sandbox_id: str | None, signed_url: SignedUrl
) -> Sandbox:
    sandbox = None
    if sandbox_id:
        sandbox = await sandboxes.get_for_traffic(sandbox_id)
    # With one URL for all sandboxes, a signed link names none of them.
    elif signer_id := await signers.find(signed_url):
        with suppress(SandboxNotFoundError):
            sandbox = await sandboxes.get_for_traffic(signer_id)
    if sandbox is None or not signed_url.find_signer({sandbox.id: sandbox.access_token}):
        raise UnauthenticatedError(WRONG_SIGNATURE)
    if signed_url.expiry and int(signed_url.expiry) < int(time.time()):
        raise UnauthenticatedError("signature is already expired")
    return sandbox
