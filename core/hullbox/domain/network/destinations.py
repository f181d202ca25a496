"""Parses the destinations that egress rules name, and puts host names into their one canonical form."""

import ipaddress
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Network

import idna

from hullbox.domain.errors import InvalidError

WEB_PORTS = (80, 443)
_MAX_NAME_CHARACTERS = 253
_MAX_ENTRY_CHARACTERS = 2000
# The last label may not be a number, because some resolvers would then read the whole name as an address.
_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*(?![0-9]+$|0x[0-9a-f]*$)[a-z0-9_-]{1,63}")
# Text is taken for a URL if it has a scheme, a user's name, or a path after a host name.
_URL = re.compile(r"[\w+.-]+://|[^@]*@|(?=[\w.*-]+\.[^\W\d][\w-]*(?::\d+)?/)")
_URL_HOST = re.compile(r"(?:[\w+.-]+://)?(?:[^/?#]*@)?([\w.*-]+(?::\d{1,5})?)(?:[/?#][^@]*)?")
_HOST_WITH_PORT = re.compile(r"([^:]+):([0-9]{1,5})")


def canonical_name(text: str) -> str | None:
    """Return a host name in lower case and without a final dot, or None if the text is not a host name.

    This is for names that arrive in a sandbox's traffic, so it repairs nothing else.
    """
    name = text.lower().removesuffix(".")
    if text.isascii() and len(name) <= _MAX_NAME_CHARACTERS and _NAME.fullmatch(name):
        return name
    return None


@dataclass(frozen=True)
class Destination:
    """Holds one entry of an egress rule: an address, a range, a name, `*.name` or `*`, with an optional `:port`.

    Exactly one of `network` and `name` is set. `str` gives the canonical form, in which policies store it.
    """

    network: IPv4Network | IPv6Network | None
    name: str | None
    port: int | None

    def __str__(self) -> str:
        single_address_suffix = "/32" if isinstance(self.network, IPv4Network) else "/128"
        host = self.name or str(self.network).removesuffix(single_address_suffix)
        return f"{host}:{self.port}" if self.port else host

    def has_address(self, address: IPv4Address, port: int | None) -> bool:
        """Say whether this matches the address and the port. A destination without a port matches every port."""
        return self.network is not None and address in self.network and self.port in (None, port)

    def has_name(self, name: str) -> bool:
        """Say whether this matches the name, whatever the port.

        `*.example.com` matches subdomains of any depth, but not `example.com` itself.
        """
        if self.name is None:
            return False
        if self.name.startswith("*"):
            return name.endswith(self.name[1:])
        return name == self.name

    def serves(self, name: str, port: int) -> bool:
        """Say whether a rule that grants something applies here. Without a port, it applies only to HTTP and HTTPS."""
        ports = (self.port,) if self.port else WEB_PORTS
        return self.has_name(name) and port in ports

    def covers(self, other: "Destination") -> bool:
        """Say whether the other is this name or a narrower one, on the same port. A missing port counts as 443."""
        return other.name is not None and self.has_name(other.name) and (self.port or 443) == (other.port or 443)


@lru_cache(maxsize=4096)
def parse_destination(text: str) -> Destination:
    """Parse a destination that a person wrote. A mistake raises an InvalidError that says what to write instead."""
    host = text.strip()
    if len(host) > _MAX_ENTRY_CHARACTERS:
        raise InvalidError(f"It has over {_MAX_ENTRY_CHARACTERS} characters")
    if _URL.match(host):
        # The message quotes only what is certainly the host, since the rest may hold a password.
        url = _URL_HOST.fullmatch(host)
        example = url[1][:300] if url else "example.com"
        raise InvalidError(f"That is a URL. Write only its host, as {example!r}")

    port = None
    if match := _HOST_WITH_PORT.fullmatch(host):
        host = match[1]
        port = int(match[2])
        if not 0 < port < 65536:
            raise InvalidError(f"{text[:300]!r} has a port that is not from 1 to 65535")

    # `ipaddress` would accept any text at all after a percent sign, as an IPv6 zone.
    if "%" not in host:
        with suppress(ValueError):
            return Destination(network=ipaddress.ip_network(host, strict=False), name=None, port=port)

    name = _canonical_pattern(host)
    if name is None:
        raise InvalidError(
            f"{text[:300]!r} is not an address, a range or a host name. "
            "Write it as 192.0.2.7, 192.0.2.0/24, example.com, *.example.com or example.com:5432"
        )
    return Destination(network=None, name=name, port=port)


def normalised(
    texts: Sequence[str], where: str, limit: int, *, names: bool = True, addresses: bool = True
) -> tuple[str, ...]:
    """Return a list of destinations in their canonical form, without duplicates.

    `names` and `addresses` say which kinds are allowed. An error names the entry, and calls the list `where`.
    """
    if len(texts) > limit:
        raise InvalidError(f"{where} may have at most {limit} entries")
    canonical_texts = []
    for index, text in enumerate(texts):
        try:
            destination = parse_destination(text)
            is_allowed = names if destination.name else addresses
            if not is_allowed:
                expected = "an address or a range" if addresses else "a host name"
                raise InvalidError(f"{text[:300]!r} must be {expected}")
        except InvalidError as error:
            raise InvalidError(f"{where}[{index}]: {error}") from None
        canonical_texts.append(str(destination))
    return tuple(dict.fromkeys(canonical_texts))


def _canonical_pattern(host: str) -> str | None:
    """Return a name or a wildcard in its canonical form, with Unicode as Punycode, or None if it is neither."""
    if host == "*":
        return host
    domain = host.removeprefix("*.")
    if not domain.isascii():
        with suppress(UnicodeError):
            domain = idna.encode(domain, uts46=True).decode()
    name = canonical_name(domain)
    if name is None:
        return None
    return f"*.{name}" if host.startswith("*.") else name
