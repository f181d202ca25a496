"""The certificates that guests are shown: one name each, so that no client reuses a connection for another."""

import ssl
import time
from datetime import timedelta

from hullbox.gateway.token_bucket import TokenBucket
from hullbox.host import certificates

_LIFETIME = timedelta(days=30)
_RENEW_AFTER_SECONDS = 7 * 86400
_MAX_KEPT = 1024


class LeafCertificateCache:
    def __init__(self, authority_pem: str) -> None:
        self._authority = authority_pem
        self._kept: dict[tuple[str, str], tuple[float, ssl.SSLContext]] = {}

    async def context(self, host: str, protocol: str, minting: TokenBucket) -> ssl.SSLContext:
        made_at, context = self._kept.pop((host, protocol), (0, None))
        if context is None or not 0 <= time.time() - made_at < _RENEW_AFTER_SECONDS:
            await minting.spend()
            pem = certificates.issue_for(self._authority, [host], _LIFETIME)
            made_at, context = time.time(), certificates.server_context(pem, protocol)
        self._kept[host, protocol] = made_at, context
        if len(self._kept) > _MAX_KEPT:
            del self._kept[next(iter(self._kept))]
        return context
