"""Provides the certificate that the server shows to clients, and the certificate authority that its gateway uses."""

import os
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from cryptography import x509

from hullbox.config.endpoint import Endpoint
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError
from hullbox.host import certificates, files

_BUNDLE_NAME = "bundle.pem"
_SYSTEM_ROOTS = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem")
_MAX_PEM_FILE_BYTES = 1024 * 1024
_RENEW_BEFORE_EXPIRY = timedelta(days=90)

CertificateSource = Callable[[], str]
"""A source returns the private key and the chain that should be served now, or raises `HostError`. It may block."""


@dataclass(frozen=True)
class ServerCertificate:
    """Holds what the front end needs to serve TLS, and what its clients need to trust it."""

    pem: str = field(repr=False)
    """The private key and the certificate chain."""
    trust_bundle: Path | None
    """The file of roots that clients must trust. It is None if the operator supplied the certificate."""
    source: CertificateSource
    """This gives whatever replaces `pem` later."""


def server_certificate(settings: Settings, layout: Layout, endpoint: Endpoint) -> ServerCertificate:
    """Return the operator's certificate, or else issue one from the server's own certificate authority."""
    if settings.tls_cert_path or settings.tls_key_path:
        read_files = partial(_read_operator_certificate, settings)
        return ServerCertificate(pem=read_files(), trust_bundle=None, source=read_files)
    names = certificates.ServerNames(endpoint.domain_name, endpoint.host)
    layout.tls.mkdir(exist_ok=True)
    # Each set of names has its own certificate authority, so going back to an earlier public_url needs no new trust.
    ca_file = layout.tls / f"authority-v1-{names.fingerprint}.pem"
    if not ca_file.exists():
        files.write_atomically(ca_file, certificates.new_authority(names), mode=0o600)
    try:
        ca_pem = ca_file.read_text()
        own_certificate = _OwnCertificate(ca_pem, names)
        ca_certificate = certificates.certificate_of(ca_pem)
    except ValueError:
        raise HostError(
            f"The certificate authority in {ca_file} is damaged. Delete it, and give remote clients the new ca.pem."
        ) from None
    trust_bundle = layout.tls / _BUNDLE_NAME
    files.write_if_changed(layout.tls / "ca.pem", ca_certificate)
    files.write_if_changed(trust_bundle, f"{_read_host_roots()}\n{ca_certificate}")
    return ServerCertificate(pem=own_certificate.current(), trust_bundle=trust_bundle, source=own_certificate.current)


class _OwnCertificate:
    """Issues the server's certificate from its own certificate authority, and renews it well before it expires."""

    def __init__(self, ca_pem: str, names: certificates.ServerNames) -> None:
        self._issue = partial(certificates.issue, ca_pem, names)
        self._pem = self._issue()

    def current(self) -> str:
        certificate = x509.load_pem_x509_certificate(self._pem.encode())
        renew_at = certificate.not_valid_after_utc - _RENEW_BEFORE_EXPIRY
        # It is not valid yet if the host's date has been set back.
        if not certificate.not_valid_before_utc <= datetime.now(UTC) < renew_at:
            self._pem = self._issue()
        return self._pem


def egress_certificate_authority(layout: Layout) -> str:
    """Return the key and certificate with which the gateway terminates guests' TLS, creating them on first use."""
    layout.tls.mkdir(exist_ok=True)
    ca_file = layout.tls / "egress-authority-v1.pem"
    if not ca_file.exists():
        files.write_atomically(ca_file, certificates.new_authority(None), mode=0o600)
    try:
        ca_pem = ca_file.read_text()
        certificates.issue_for(ca_pem, ["trial"], timedelta(days=2))  # This only checks that it can sign.
    except ValueError:
        raise HostError(
            f"The certificate authority in {ca_file} is damaged. Delete it, and the server creates a new one, "
            "which each sandbox trusts from its next wake."
        ) from None
    return ca_pem


def _read_host_roots() -> str:
    """Return the roots that this host trusts. SSL_CERT_FILE replaces a client's roots, so our bundle includes them."""
    candidates = list(_SYSTEM_ROOTS)
    configured_path = os.environ.get("SSL_CERT_FILE", "")
    # After `hullbox env`, that variable names one of our own bundles.
    if not configured_path.endswith(f"/tls/{_BUNDLE_NAME}"):
        candidates.insert(0, configured_path)
    for path in candidates:
        if os.path.isfile(path):
            return Path(path).read_text(errors="ignore")
    return ""


def _read_operator_certificate(settings: Settings) -> str:
    if not (settings.tls_cert_path and settings.tls_key_path):
        raise HostError("Set both tls_cert_path and tls_key_path, or neither.")
    pem = "\n".join(_read_pem_file(path) for path in (settings.tls_cert_path, settings.tls_key_path))
    try:
        certificates.server_context(pem)
    except ssl.SSLError as error:
        cause = "Both must be PEM, and the key must have no passphrase."
        if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            cause = "The key belongs to another certificate."
        raise HostError(
            f"{settings.tls_cert_path} and {settings.tls_key_path} are not a certificate chain and its key. {cause}"
        ) from None
    return pem


def _read_pem_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_PEM_FILE_BYTES + 1)
    except OSError as error:
        raise HostError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > _MAX_PEM_FILE_BYTES:
        raise HostError(f"{path} is over 1 MiB, which is too large for a certificate chain or a key.")
    return content.replace(b"\0", b"").decode("ascii", errors="ignore")
