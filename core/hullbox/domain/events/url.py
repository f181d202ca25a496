"""Parses the URL of a webhook. Whether its address may be reached is for the gateway's rules to decide."""

from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network
from urllib.parse import quote, urlsplit

from hullbox.domain.errors import InvalidError
from hullbox.domain.network.destinations import parse_destination

MAX_URL_CHARACTERS = 2048
_DEFAULT_PORTS = {"http": 80, "https": 443}
# These characters have a meaning in a path or a query, so they are sent as they are.
_KEPT_IN_TARGET = "/?:@!$&'()*+,;=%[]"


@dataclass(frozen=True)
class WebhookUrl:
    """Holds the parts of a URL in the one form in which they are both checked and sent."""

    is_tls: bool
    host: str
    """This is a canonical host name, or an IPv4 address."""
    address: IPv4Address | None
    """This is set if the host is an address."""
    port: int
    target: str
    """This is the path and the query, in ASCII."""

    @property
    def authority(self) -> str:
        """Return the value of the Host header."""
        is_default_port = self.port == _DEFAULT_PORTS["https" if self.is_tls else "http"]
        return self.host if is_default_port else f"{self.host}:{self.port}"


def parse_webhook_url(text: str) -> WebhookUrl:
    """Parse a URL, or raise an InvalidError for the field `url`. It never quotes the URL, which may be secret."""
    if len(text) > MAX_URL_CHARACTERS:
        raise InvalidError(f"url: it has over {MAX_URL_CHARACTERS} characters")
    if not text.isprintable() or " " in text:
        raise InvalidError("url: it holds a space or a control character")
    try:
        parts = urlsplit(text)
        port = parts.port
    except ValueError:
        raise InvalidError("url: its host or its port is not valid") from None
    if parts.scheme not in _DEFAULT_PORTS or not parts.hostname:
        raise InvalidError("url: it must begin with https:// or http:// and a host")
    if "@" in parts.netloc:
        raise InvalidError("url: it may not hold a user name or a password. Have the receiver check the signature.")
    if "[" in parts.netloc:
        raise InvalidError("url: webhooks are not sent to IPv6 addresses")
    if port == 0:
        raise InvalidError("url: its port must be from 1 to 65535")
    host, address = _parse_host(parts.hostname)
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return WebhookUrl(
        is_tls=parts.scheme == "https",
        host=host,
        address=address,
        port=port or _DEFAULT_PORTS[parts.scheme],
        target=quote(target, safe=_KEPT_IN_TARGET),
    )


def _parse_host(text: str) -> tuple[str, IPv4Address | None]:
    invalid = InvalidError("url: its host is not a host name or an IPv4 address")
    try:
        destination = parse_destination(text)
    except InvalidError:
        raise invalid from None
    if isinstance(destination.network, IPv4Network):
        return str(destination), destination.network.network_address
    if destination.name is None or "*" in destination.name:
        raise invalid
    return destination.name, None
