"""Tells the addresses of the public internet from all others."""

import socket
import struct
from ipaddress import IPv4Address, IPv6Address, ip_network

_KIND_BY_NETWORK = {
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
# These are from <linux/netlink.h> and <linux/rtnetlink.h>.
_RTM_NEWROUTE = 24
_RTM_GETROUTE = 26
_NLM_F_REQUEST = 1
_RTA_DST = 1
_RTN_UNICAST = 1


def special_kind(address: IPv4Address | IPv6Address) -> str | None:
    """Return the kind of address with its article, such as "a private", or None for a public address.

    No IPv6 address counts as public, so none can smuggle in an IPv4 address.
    """
    if isinstance(address, IPv6Address):
        return "an IPv6"
    return next((kind for network, kind in _KIND_BY_NETWORK.items() if address in network), None)


def is_on_this_host(address: IPv4Address) -> bool:
    """Ask the kernel whether the address is one of the host's, which can change at any time. No packet is sent.

    This speaks netlink itself, because it runs for every connection and pyroute2 may not block in an event loop.
    """
    route = struct.pack("BB10xHH4s", socket.AF_INET, 32, 8, _RTA_DST, address.packed)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as netlink:
        netlink.send(struct.pack("IHHII", 16 + len(route), _RTM_GETROUTE, _NLM_F_REQUEST, 1, 0) + route)
        reply_type, route_type = struct.unpack_from("4xH17xB", netlink.recv(4096))
    return bool(reply_type == _RTM_NEWROUTE and route_type != _RTN_UNICAST)
