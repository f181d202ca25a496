"""Makes certificate authorities, and issues their certificates.

Hullbox has two. The server's certificate authority can vouch only for the server's names, so trusting it exposes no
other site. The gateway's can vouch for any name, and only guests trust it. Each is passed around as one PEM string,
which holds its key and its certificate.
"""

import hashlib
import ipaddress
import os
import ssl
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from hullbox.config.endpoint import is_ip_address
from hullbox.host import linux

_AUTHORITY_LIFETIME = timedelta(days=20 * 365)
# The server gets a new certificate at each start. Apple's systems refuse any that lasts over 825 days.
_LEAF_LIFETIME = timedelta(days=820)
_BACKDATING = timedelta(days=1)
_PEM = serialization.Encoding.PEM
_KEY_USES = (
    *("digital_signature", "content_commitment", "key_encipherment", "data_encipherment", "key_agreement"),
    *("key_cert_sign", "crl_sign", "encipher_only", "decipher_only"),
)


@dataclass(frozen=True)
class ServerNames:
    """Holds the names that the server's certificate must cover."""

    domain: str
    host: str
    """This is the name or address in the server's own URL."""

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(f"{self.domain} {self.host}".encode()).hexdigest()[:12]


def new_authority(names: ServerNames | None) -> str:
    """Return a new certificate authority as PEM. It can vouch only for those names, or with no names for any."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = _name(f"Hullbox {'CA' if names else 'egress CA'} {os.urandom(4).hex()}")
    certificate = _builder(subject, subject, key, _AUTHORITY_LIFETIME, "key_cert_sign", "crl_sign")
    certificate = certificate.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    if names:
        certificate = certificate.add_extension(_constraints(names), critical=True)
    return _pem(key, certificate.sign(key, hashes.SHA256()))


def _constraints(names: ServerNames) -> x509.NameConstraints:
    permitted: list[x509.GeneralName] = [x509.DNSName(names.domain)]
    excluded: list[x509.GeneralName] | None = None
    if is_ip_address(names.host):
        permitted.append(x509.IPAddress(ipaddress.ip_network(names.host)))
    else:
        if names.host != names.domain:
            permitted.append(x509.DNSName(names.host))
        excluded = [x509.IPAddress(ipaddress.ip_network(everything)) for everything in ("0.0.0.0/0", "::/0")]
    return x509.NameConstraints(permitted, excluded)


def issue(authority: str, names: ServerNames) -> str:
    """Return a key and a certificate, as PEM, for the host, the domain and every sandbox under it."""
    return issue_for(authority, [f"*.{names.domain}", names.domain, names.host], _LEAF_LIFETIME)


def issue_for(authority: str, hosts: Iterable[str], lifetime: timedelta) -> str:
    """Return a key and a certificate, as PEM, for those names or addresses."""
    issuer = x509.load_pem_x509_certificate(authority.encode())
    issuer_key = serialization.load_pem_private_key(authority.encode(), None)
    if not isinstance(issuer_key, ec.EllipticCurvePrivateKey):
        raise ValueError("the authority's key is of the wrong kind")
    key = ec.generate_private_key(ec.SECP256R1())
    covered = [
        x509.IPAddress(ipaddress.ip_address(name)) if is_ip_address(name) else x509.DNSName(name)
        for name in dict.fromkeys(hosts)
    ]
    certificate = (
        _builder(_name("Hullbox server"), issuer.subject, key, lifetime, "digital_signature")
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectAlternativeName(covered), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), critical=False)
    )
    return _pem(key, certificate.sign(issuer_key, hashes.SHA256()))


def certificate_of(pem: str) -> str:
    """Return only the certificate from PEM that also holds a key."""
    return x509.load_pem_x509_certificate(pem.encode()).public_bytes(_PEM).decode()


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, lifetime: timedelta, *uses: str
) -> x509.CertificateBuilder:
    start = datetime.now(UTC) - _BACKDATING
    return (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number(), start, start + lifetime)
        .add_extension(x509.KeyUsage(**{use: use in uses for use in _KEY_USES}), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _pem(key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> str:
    private = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (private + certificate.public_bytes(_PEM)).decode()


def expiry_of(pem: str) -> datetime | None:
    """Return when the first certificate expires, or None if it cannot be read. OpenSSL serves some such forms."""
    try:
        return x509.load_pem_x509_certificate(pem.encode()).not_valid_after_utc
    except (ValueError, x509.InvalidVersion):
        return None


def server_context(pem: str, protocol: str = "http/1.1") -> ssl.SSLContext:
    """Return a TLS context for a key and its chain. `ssl` reads only files, so they go through one in memory."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_alpn_protocols([protocol])
    with open(linux.memfd_create("tls"), "w") as file:
        file.write(pem)
        file.flush()
        context.load_cert_chain(Path(f"/proc/self/fd/{file.fileno()}"), password=b"")
    return context
