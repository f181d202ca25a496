"""Checks the signature of a link to a sandbox's file, and finds the sandbox if the link names none."""

import asyncio
import base64
import hashlib
import hmac
import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass

from starlette.requests import Request

from hullbox.domain.errors import NoCapacityError, UnauthenticatedError
from hullbox.engine.sandboxes.service import SandboxService

WRONG_SIGNATURE = "invalid signature"
MAX_SEARCHED_SANDBOXES = 10_000
MAX_WAITING_SEARCHES = 256
_RELOAD_INTERVAL_SECONDS = 0.25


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
            raise UnauthenticatedError(WRONG_SIGNATURE)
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


class SignerSearch:
    """Finds the sandbox whose token made a signature. That takes trying each token, and anyone can ask for it.

    So all searches share one list of a bounded number of tokens, and run one at a time.
    """

    def __init__(self, sandboxes: SandboxService) -> None:
        self._sandboxes = sandboxes
        self._tokens: Mapping[str, str] = {}
        self._loaded_at = -math.inf
        self._load_lock = asyncio.Lock()
        self._search_lock = asyncio.Lock()
        self._waiting = 0

    async def find(self, signed_url: SignedUrl) -> str | None:
        """Return the sandbox's id, or None. The sandbox may have been deleted since its token was loaded."""
        if self._waiting >= MAX_WAITING_SEARCHES:
            raise NoCapacityError("Too many signed URLs that name no sandbox are being checked. Try again.")
        self._waiting += 1
        try:
            asked_at = time.monotonic()
            if sandbox_id := await self._search(signed_url):
                return sandbox_id
            await self._load_unless_loaded_since(asked_at)
            return await self._search(signed_url)
        finally:
            self._waiting -= 1

    async def _search(self, signed_url: SignedUrl) -> str | None:
        async with self._search_lock:
            return await asyncio.to_thread(signed_url.find_signer, self._tokens)

    async def _load_unless_loaded_since(self, moment: float) -> None:
        async with self._load_lock:
            if self._loaded_at < moment:
                await asyncio.sleep(max(self._loaded_at + _RELOAD_INTERVAL_SECONDS - time.monotonic(), 0))
                started_at = time.monotonic()
                self._tokens = await self._sandboxes.access_tokens(MAX_SEARCHED_SANDBOXES)
                self._loaded_at = started_at
