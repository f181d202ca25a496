"""Finds the address that a request has come from, also behind the proxies that the operator trusts."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

from starlette.datastructures import Headers
from starlette.types import Scope

_MAX_PROXIES = 20


def source_address(scope: Scope, trusted_proxies: Sequence[IPv4Network | IPv6Network]) -> str | None:
    """Return the nearest address that is not a trusted proxy's.

    Each proxy appends its peer to X-Forwarded-For. Whatever stands before the entry that the first trusted proxy wrote
    is the client's own text, so the header is read from its end.
    """
    address = parse_address(scope["client"][0]) if scope.get("client") else None
    if address is None:
        return None
    forwarded = ",".join(Headers(scope=scope).getlist("x-forwarded-for")) if trusted_proxies else ""
    for entry in reversed(forwarded.split(",")[-_MAX_PROXIES:]):
        if not any(address in network for network in trusted_proxies):
            break
        previous = parse_address(_without_port(entry.strip()))
        if previous is None:
            break
        address = previous
    return str(address)


def parse_address(text: str) -> IPv4Address | IPv6Address | None:
    """Parse an address into its one usual form, or return None. An IPv6 zone, which can be any text, is dropped."""
    try:
        address = ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def _without_port(entry: str) -> str:
    if entry.startswith("["):
        return entry[1:].partition("]")[0]
    return entry.partition(":")[0] if entry.count(":") == 1 else entry
