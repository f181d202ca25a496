"""Defines named services, through which an admin opens one port of the host, or of a private address, to some teams.

A sandbox knows a service only by a host name under `DOMAIN`, and by a virtual address that stands for that name. The
gateway connects to the real address, so a service on the host's loopback works, and no other port there is reachable.
"""

import hashlib
import re
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from ipaddress import IPv4Address, IPv4Network

from hullbox.domain.errors import InvalidError
from hullbox.domain.network.destinations import WEB_PORTS, Destination, parse_destination

DOMAIN = "hullbox.internal"
"""`internal` is reserved for private use, so no public host has a name under this."""
# This range is reserved, so no sandbox could reach it before. Guests keep these addresses, so it never changes.
_VIRTUAL_NETWORK = IPv4Network("250.0.0.0/8")
_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_DNS_PORT = 53
_KIND_BY_FORBIDDEN_NETWORK = {
    IPv4Network(network): kind
    for kind, networks in {
        # The last three are Azure's, Alibaba's and Oracle's. Sandboxes' own addresses are link-local too.
        "a link-local or cloud metadata": "169.254.0.0/16 168.63.129.16/32 100.100.100.200/32 192.0.0.192/32",
        "an unspecified": "0.0.0.0/8",
        "a multicast": "224.0.0.0/4",
        "a reserved": "240.0.0.0/4",
    }.items()
    for network in networks.split()
}


class ServiceProtocol(StrEnum):
    """Says what a service speaks. Processes of different releases exchange these values."""

    HTTP = "http"
    HTTPS = "https"
    TCP = "tcp"
    """The gateway passes the bytes untouched, so it adds no credential."""


@dataclass(frozen=True)
class ServiceTarget:
    """Says where a service's name leads. This is all that a gateway knows of a service."""

    name: str
    address: IPv4Address
    port: int
    protocol: ServiceProtocol = ServiceProtocol.HTTP

    @property
    def host(self) -> str:
        return f"{self.name}.{DOMAIN}"

    @property
    def guest_ports(self) -> tuple[int, ...]:
        """A sandbox may connect to these ports of the virtual address. They all lead to the service's one port."""
        return (self.port,) if self.protocol == ServiceProtocol.TCP else (*WEB_PORTS, self.port)

    def is_named_by(self, rule: Destination) -> bool:
        """Say whether a rule that grants something applies to this service.

        A wildcard such as `*` or `*.internal` was written for other hosts, so it does not.
        """
        return is_service_host(rule.name) and rule.has_name(self.host) and rule.port in (None, *self.guest_ports)


@dataclass(frozen=True)
class HostService:
    """Holds a service as it is stored."""

    target: ServiceTarget
    team_names_by_id: dict[str, str]
    """The service is granted to these teams."""
    created_at: datetime


def is_service_host(name: str | None) -> bool:
    """Say whether a name or a wildcard is under the services' domain, whether or not there is such a service."""
    return name is not None and name.endswith(f".{DOMAIN}")


def names_a_service(entry: str) -> bool:
    """Say whether an entry of an allowlist is for services."""
    return DOMAIN in entry and is_service_host(parse_destination(entry).name)


def virtual_address(host: str) -> IPv4Address:
    """Return the address that sandboxes get for a service's host name.

    It depends on the name alone, so an address that a guest has kept stays right on another worker or in a fork.
    """
    return _VIRTUAL_NETWORK[int.from_bytes(hashlib.sha256(host.encode()).digest()[:3])]


def why_forbidden(address: IPv4Address) -> str | None:
    """Return why no service may be at this address, or None if one may."""
    kind = next((kind for network, kind in _KIND_BY_FORBIDDEN_NETWORK.items() if address in network), None)
    return f"it is at {kind} address" if kind else None


def parse_target(name: str, address: str, port: int, protocol: ServiceProtocol) -> ServiceTarget:
    """Check a service as an admin wrote it, as far as that can be done without knowing the host."""
    if not _NAME.fullmatch(name):
        raise InvalidError(
            f"name: {name[:100]!r} is not up to 63 lowercase letters, digits and inner dashes. "
            f"Sandboxes will know the service as NAME.{DOMAIN}"
        )
    try:
        parsed_address = IPv4Address(address)
    except ValueError:
        raise InvalidError(f"address: {address[:100]!r} is not an IPv4 address, such as 127.0.0.1") from None
    if reason := why_forbidden(parsed_address):
        raise InvalidError(f"{address}:{port} cannot be a service, because {reason}")
    if port == _DNS_PORT and protocol == ServiceProtocol.TCP:
        raise InvalidError("port: the gateway itself answers all of a sandbox's connections to port 53")
    return ServiceTarget(name, parsed_address, port, protocol)
