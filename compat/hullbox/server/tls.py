"""Gets the certificate that the server shows, and the bundle that its clients trust."""

import os
import ssl
from datetime import timedelta
from pathlib import Path

from hullbox.config.endpoint import Endpoint
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError
from hullbox.host import certificates, files

_BUNDLE = "bundle.pem"
_SYSTEM_ROOTS = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem")


def prepare(settings: Settings, layout: Layout, endpoint: Endpoint) -> tuple[str, Path | None]:
    """Returns the key and chain in PEM, and the trust bundle if clients need one."""
    if settings.tls_cert_path or settings.tls_key_path:
        return _operators_certificate(settings), None
    names = certificates.Names(endpoint.domain_name, endpoint.host)
    layout.tls.mkdir(exist_ok=True)
    # One for each set of names, so that going back to an earlier public_url needs no new trust.
    stored = layout.tls / f"authority-v1-{names.fingerprint}.pem"
    if not stored.exists():
        files.write_atomically(stored, certificates.new_authority(names), mode=0o600)
    try:
        authority = stored.read_text()
        issued, public = certificates.issue(authority, names), certificates.certificate_of(authority)
    except ValueError:
        raise HostError(f"{stored} is damaged. Delete it, and give remote clients the new ca.pem.") from None
    files.write_if_changed(layout.tls / "ca.pem", public)
    files.write_if_changed(layout.tls / _BUNDLE, f"{_host_roots()}\n{public}")
    return issued, layout.tls / _BUNDLE


def egress_authority(layout: Layout) -> str:
    """The key and certificate with which the gateway terminates guests' TLS."""
    layout.tls.mkdir(exist_ok=True)
    if not (stored := layout.tls / "egress-authority-v1.pem").exists():
        files.write_atomically(stored, certificates.new_authority(None), mode=0o600)
    try:
        certificates.issue_for(authority := stored.read_text(), ["trial"], timedelta(days=2))
    except ValueError:
        raise HostError(f"{stored} is damaged. Delete it. Guests then trust a new one from their next wake.") from None
    return authority


def _host_roots() -> str:
    """SSL_CERT_FILE replaces a client's roots, so the bundle must bring them along."""
    chosen = os.environ.get("SSL_CERT_FILE", "")
    # After `hullbox env`, that variable names a bundle of ours.
    candidates = _SYSTEM_ROOTS if chosen.endswith(f"/tls/{_BUNDLE}") else (chosen, *_SYSTEM_ROOTS)
    return next((Path(path).read_text(errors="ignore") for path in candidates if os.path.isfile(path)), "")


def _operators_certificate(settings: Settings) -> str:
    if not (settings.tls_cert_path and settings.tls_key_path):
        raise HostError("Set both tls_cert_path and tls_key_path, or neither.")
    pem = "\n".join(path.read_text(errors="ignore") for path in (settings.tls_cert_path, settings.tls_key_path))
    try:
        certificates.server_context(pem)
    except ssl.SSLError:
        raise HostError(
            f"{settings.tls_cert_path} and {settings.tls_key_path} are not a certificate chain and its key. "
            "Both must be PEM, and the key must have no passphrase."
        ) from None
    return pem
