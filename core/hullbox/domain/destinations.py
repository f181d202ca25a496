"""Host names in their one canonical form, and the patterns that rules are written in. Free of I/O."""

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
# A last label that is a number would make some resolvers read the whole as an address.
_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*(?![0-9]+$|0x[0-9a-f]*$)[a-z0-9_-]{1,63}")
_MAX_ENTRY_CHARACTERS = 2000
_URL = re.compile(r"[\w+.-]+://|[^@]*@|(?=[\w.*-]+\.[^\W\d][\w-]*(?::\d+)?/)")
_URL_HOST = re.compile(r"(?:[\w+.-]+://)?(?:[^/?#]*@)?([\w.*-]+(?::\d{1,5})?)(?:[/?#][^@]*)?")
_WITH_PORT = re.compile(r"([^:]+):([0-9]{1,5})")


def canonical_name(text: str) -> str | None:
    """For a name from the wire: in lower case and without a final dot, or None if it is no host name."""
    name = text.lower().removesuffix(".")
    return name if text.isascii() and len(name) <= _MAX_NAME_CHARACTERS and _NAME.fullmatch(name) else None


@dataclass(frozen=True)
class Destination:
    """An address, a range, a name, `*.name` or `*`, with an optional `:port`."""

    network: IPv4Network | IPv6Network | None
    name: str | None
    port: int | None

    def __str__(self) -> str:
        host = self.name or str(self.network).removesuffix("/32" if isinstance(self.network, IPv4Network) else "/128")
        return f"{host}:{self.port}" if self.port else host

    def has_address(self, address: IPv4Address, port: int | None) -> bool:
        return self.network is not None and address in self.network and self.port in (None, port)

    def has_name(self, name: str) -> bool:
        """At whatever port. A wildcard has names of any depth, but not its own suffix."""
        if self.name is None:
            return False
        return name.endswith(self.name[1:]) if self.name.startswith("*") else name == self.name

    def serves(self, name: str, port: int) -> bool:
        """As a rule that grants something, which without a port is for HTTP and HTTPS alone."""
        return self.has_name(name) and port in ((self.port,) if self.port else WEB_PORTS)

    def covers(self, other: "Destination") -> bool:
        return other.name is not None and self.has_name(other.name) and (self.port or 443) == (other.port or 443)


@lru_cache(maxsize=4096)
def parse_destination(text: str) -> Destination:
    """For what a person wrote."""
    host, port = text.strip(), None
    if len(host) > _MAX_ENTRY_CHARACTERS:
        raise InvalidError(f"It has over {_MAX_ENTRY_CHARACTERS} characters")
    if _URL.match(host):
        # Only what is surely the host is quoted, since the rest may hold a password.
        example = url[1][:300] if (url := _URL_HOST.fullmatch(host)) else "example.com"
        raise InvalidError(f"That is a URL. Write only its host, as {example!r}")
    if match := _WITH_PORT.fullmatch(host):
        host, port = match[1], int(match[2])
        if not 0 < port < 65536:
            raise InvalidError(f"{text[:300]!r} has a port that is not from 1 to 65535")
    with suppress(ValueError):
        if "%" not in host:  # An IPv6 zone may be any text at all.
            return Destination(ipaddress.ip_network(host, strict=False), None, port)
    if host == "*":
        return Destination(None, host, port)
    bare = host.removeprefix("*.")
    with suppress(UnicodeError):
        bare = bare if bare.isascii() else idna.encode(bare, uts46=True).decode()
    if (name := canonical_name(bare)) is None:
        raise InvalidError(
            f"{text[:300]!r} is not an address, a range or a host name. "
            "Write it as 192.0.2.7, 192.0.2.0/24, example.com, *.example.com or example.com:5432"
        )
    return Destination(None, f"*.{name}" if host.startswith("*.") else name, port)


def normalised(
    texts: Sequence[str], where: str, limit: int, *, names: bool = True, addresses: bool = True
) -> tuple[str, ...]:
    """Each in its canonical form, once. An error names the list and the entry."""
    if len(texts) > limit:
        raise InvalidError(f"{where} may have at most {limit} entries")
    found = []
    for index, text in enumerate(texts):
        try:
            found.append(destination := parse_destination(text))
            if not (names if destination.name else addresses):
                raise InvalidError(f"{text[:300]!r} must be {'an address or a range' if addresses else 'a host name'}")
        except InvalidError as error:
            raise InvalidError(f"{where}[{index}]: {error}") from None
    return tuple(dict.fromkeys(map(str, found)))
