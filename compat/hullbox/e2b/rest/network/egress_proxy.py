"""Translates between E2B's option `network.egressProxy` and a sandbox's egress proxy."""

from ipaddress import IPv4Network
from typing import Annotated

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from pydantic import Field

from hullbox.domain.errors import InvalidError
from hullbox.domain.network.destinations import Destination, parse_destination
from hullbox.domain.network.egress import EgressProxy, ProxyTls
from hullbox.e2b.rest.models import Json, RequestBody

_FIELD = "network.egressProxy"
_MAX_LOGIN_BYTES = 255
_MAX_CA_BYTES = 8192


class ProxyTlsOptions(RequestBody):
    """Says whether the connection to the proxy has TLS, and how the proxy's certificate is verified."""

    enabled: bool
    server_name: Annotated[str | None, Field(alias="serverName")] = None
    ca_cert: Annotated[str | None, Field(alias="caCert")] = None

    def to_tls(self) -> ProxyTls | None:
        if not self.enabled:
            if self.server_name or self.ca_cert:
                raise InvalidError(f"{_FIELD}.tls: serverName and caCert are allowed only when enabled is true")
            return None
        server_name = ""
        if self.server_name:
            server = _single_host(self.server_name)
            if server is None or server.port:
                raise InvalidError(f"{_FIELD}.tls.serverName: expected a host name, as in proxy.example.com")
            server_name = str(server)
        return ProxyTls(server_name, _certificates(self.ca_cert) if self.ca_cert else "")


class ProxyOptions(RequestBody):
    """Names the SOCKS5 proxy through which all of a sandbox's connections go."""

    address: str
    username: str | None = None
    # A hash of the request is stored with its Idempotency-Key, and a password could be guessed from that.
    password: Annotated[str | None, Field(exclude=True, repr=False)] = None
    tls: ProxyTlsOptions | None = None

    def to_proxy(self) -> EgressProxy:
        destination = _single_host(self.address)
        if destination is None or destination.port is None:
            # The text is not quoted, since a URL may hold a password.
            raise InvalidError(
                f"{_FIELD}.address: expected a host name or an IPv4 address with a port, as in proxy.example.com:1080"
            )
        if self.password and not self.username:
            raise InvalidError(f"{_FIELD}.password: a password needs a username")
        for name, value in (("username", self.username), ("password", self.password)):
            if value and len(value.encode()) > _MAX_LOGIN_BYTES:
                raise InvalidError(f"{_FIELD}.{name}: it may have at most {_MAX_LOGIN_BYTES} bytes")
        return EgressProxy(
            host=str(destination).rpartition(":")[0],
            port=destination.port,
            username=self.username or "",
            password=self.password or "",
            tls=self.tls.to_tls() if self.tls else None,
        )


def proxy_fields(proxy: EgressProxy) -> Json:
    """Describe a proxy as E2B's option, without its password and its certificates."""
    fields: Json = {"address": proxy.address}
    if proxy.username:
        fields["username"] = proxy.username
    if proxy.tls:
        fields["tls"] = {"enabled": True}
        if proxy.tls.server_name:
            fields["tls"]["serverName"] = proxy.tls.server_name
    return fields


def _single_host(text: str) -> Destination | None:
    """Parse one name or one IPv4 address, with an optional port. Return None for anything else."""
    if "*" in text or "/" in text:
        return None
    try:
        destination = parse_destination(text)
    except InvalidError:
        return None
    return destination if destination.name or isinstance(destination.network, IPv4Network) else None


def _certificates(pem: str) -> str:
    """Return only the certificates that the text holds, in their canonical form."""
    if len(pem.encode()) > _MAX_CA_BYTES:
        raise InvalidError(f"{_FIELD}.tls.caCert: it may have at most {_MAX_CA_BYTES} bytes")
    try:
        certificates = x509.load_pem_x509_certificates(pem.encode())
    except (ValueError, x509.InvalidVersion):
        raise InvalidError(f"{_FIELD}.tls.caCert: expected one or more certificates in PEM") from None
    return "".join(certificate.public_bytes(Encoding.PEM).decode() for certificate in certificates)
