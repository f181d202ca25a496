"""Makes the TLS contexts with which Hullbox verifies servers, alike on every version of Python."""

import ssl
from pathlib import Path


def client_context(ca_path: Path | None = None) -> ssl.SSLContext:
    """Return a context that trusts the certificates in that file, or else the system's."""
    context = ssl.create_default_context(cafile=ca_path)
    # Python sets this from 3.13. It rejects many CAs of companies and of Kubernetes, which lack some extensions.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
