"""Binds the server's ports."""

import errno
import socket

from hullbox.config.address import Address
from hullbox.domain.errors import HostError

_BACKLOG = 2048


def bind(address: Address, named_by: str = "--listen HOST:PORT") -> list[socket.socket]:
    """`localhost` means IPv4 and IPv6 loopback, as far as the host has them. Port 0 picks a free one."""
    listeners: list[socket.socket] = []
    try:
        for family, host in _hosts(address):
            port = listeners[0].getsockname()[1] if listeners else address.port
            try:
                listeners.append(
                    socket.create_server((host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::")
                )
            except OSError as error:
                if not (listeners and error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)):
                    raise
    except (OSError, ValueError) as error:
        for listener in listeners:
            listener.close()
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            raise HostError(
                f"Port {address.port} is in use. Stop what listens on it (`sudo ss -ltnp sport = {address.port}` "
                f"names it), or choose another with {named_by}."
            ) from None
        raise HostError(f"Cannot listen on {address}: {error}. Give {named_by} an address of this machine.") from None
    return listeners


def _hosts(address: Address) -> list[tuple[socket.AddressFamily, str]]:
    if address.host == "localhost":
        return [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")]
    found = socket.getaddrinfo(address.host, None, type=socket.SOCK_STREAM)
    return sorted({(family, str(where[0])) for family, _, _, _, where in found})
