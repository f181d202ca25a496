"""Which addresses are not the public internet."""

import socket
import struct
from ipaddress import IPv4Address, IPv6Address, ip_network

_SPECIAL = {
    ip_network(network): kind
    for kind, networks in {
        "an unspecified": "0.0.0.0/8",
        "a loopback": "127.0.0.0/8",
        "a private": "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10",
        "a link-local": "169.254.0.0/16",
        # Azure's host agent has an address in public space.
        "a cloud platform's": "168.63.129.16/32",
        "a multicast": "224.0.0.0/4",
        "a reserved": "192.0.0.0/24 192.88.99.0/24 198.18.0.0/15 240.0.0.0/4",
        "a documentation": "192.0.2.0/24 198.51.100.0/24 203.0.113.0/24",
    }.items()
    for network in networks.split()
}
_GET_ROUTE, _NEW_ROUTE, _REQUEST, _DESTINATION = 26, 24, 1, 1
_UNICAST = 1


def special_kind(address: IPv4Address | IPv6Address) -> str | None:
    """With its article, or None for a public one. No IPv6 address is, so none can smuggle an IPv4 one."""
    if isinstance(address, IPv6Address):
        return "an IPv6"
    return next((kind for network, kind in _SPECIAL.items() if address in network), None)


def is_on_this_host(address: IPv4Address) -> bool:
    """Asks the kernel each time, since a host gains addresses while it runs. It sends no packet.

    It runs for every connection, and pyroute2's blocking calls may not be made in an event loop.
    """
    route = struct.pack("BB10xHH4s", socket.AF_INET, 32, 8, _DESTINATION, address.packed)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as netlink:
        netlink.send(struct.pack("IHHII", 16 + len(route), _GET_ROUTE, _REQUEST, 1, 0) + route)
        kind, route_type = struct.unpack_from("4xH17xB", netlink.recv(4096))
    return bool(kind == _NEW_ROUTE and route_type != _UNICAST)
