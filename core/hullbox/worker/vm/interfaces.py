"""Configures a network interface with the ioctls of netdevice(7) and arp(7).

Every new VM waits for this, and a netlink library takes milliseconds of CPU time for the same few settings.
"""

import fcntl
import ipaddress
import socket
import struct

_SIOCGIFFLAGS = 0x8913
_SIOCSIFFLAGS = 0x8914
_SIOCSIFADDR = 0x8916
_SIOCSIFNETMASK = 0x891C
_SIOCSIFHWADDR = 0x8924
_SIOCSARP = 0x8955
_IFF_UP = 0x1
_ARPHRD_ETHER = 1
_ATF_COMPLETE_AND_PERMANENT = 0x2 | 0x4
_IFREQ = struct.Struct("16s24s")
_ARPREQ = struct.Struct("16s16si16s16s")


class Interface:
    """Changes one interface, in the network namespace that the IPv4 socket `control` belongs to."""

    def __init__(self, control: socket.socket, name: str) -> None:
        self._control = control
        self._name = name.encode()

    def set_mac(self, mac: str) -> None:
        self._request(_SIOCSIFHWADDR, _mac_sockaddr(mac))

    def set_address(self, address: str, prefix_length: int) -> None:
        """Call this before `bring_up`, since the address has the prefix of its class for a moment."""
        self._request(_SIOCSIFADDR, _ip_sockaddr(address))
        self._request(_SIOCSIFNETMASK, _ip_sockaddr(str(ipaddress.IPv4Network((0, prefix_length)).netmask)))

    def bring_up(self) -> None:
        (flags,) = struct.unpack_from("H", self._request(_SIOCGIFFLAGS))
        self._request(_SIOCSIFFLAGS, struct.pack("H", flags | _IFF_UP))

    def add_permanent_neighbour(self, address: str, mac: str) -> None:
        entry = _ARPREQ.pack(_ip_sockaddr(address), _mac_sockaddr(mac), _ATF_COMPLETE_AND_PERMANENT, b"", self._name)
        fcntl.ioctl(self._control, _SIOCSARP, entry)

    def _request(self, number: int, value: bytes = b"") -> bytes:
        """Make an ioctl that takes the interface's name and a value, and return the value that it leaves."""
        return bytes(_IFREQ.unpack(fcntl.ioctl(self._control, number, _IFREQ.pack(self._name, value)))[1])


def _ip_sockaddr(address: str) -> bytes:
    return struct.pack("HH4s", socket.AF_INET, 0, socket.inet_aton(address))


def _mac_sockaddr(mac: str) -> bytes:
    return struct.pack("H6s", _ARPHRD_ETHER, bytes.fromhex(mac.replace(":", "")))
