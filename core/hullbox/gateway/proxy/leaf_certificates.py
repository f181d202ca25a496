"""Issues the certificates that the gateway shows to guests when it terminates TLS."""

import ssl
import time
from datetime import timedelta

from hullbox.gateway.token_bucket import TokenBucket
from hullbox.host import certificates

_LIFETIME = timedelta(days=30)
_RENEW_AFTER_SECONDS = 7 * 86400
_MAX_CACHED = 1024


class LeafCertificateCache:
    """Keeps the most recently used certificates. Each has one name, so no client reuses a connection for another."""

    def __init__(self, authority_pem: str) -> None:
        self._authority_pem = authority_pem
        self._cached: dict[tuple[str, str], tuple[float, ssl.SSLContext]] = {}

    async def context(self, host: str, protocol: str, issue_rate: TokenBucket) -> ssl.SSLContext:
        """Return a TLS context for the host that offers that protocol. A new certificate is charged to `issue_rate`."""
        issued_at, context = self._cached.pop((host, protocol), (0, None))
        if context is None or not 0 <= time.time() - issued_at < _RENEW_AFTER_SECONDS:
            await issue_rate.spend()
            pem = certificates.issue_for(self._authority_pem, [host], _LIFETIME)
            issued_at = time.time()
            context = certificates.server_context(pem, protocol)
        self._cached[host, protocol] = (issued_at, context)
        if len(self._cached) > _MAX_CACHED:
            least_recently_used = next(iter(self._cached))
            del self._cached[least_recently_used]
        return context
