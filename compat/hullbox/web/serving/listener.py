"""Binds the server's ports, and explains a failure in terms that an operator can act on."""

import errno
import socket

from hullbox.config.address import Address
from hullbox.domain.errors import HostError

_BACKLOG = 2048


def bind(address: Address, named_by: str = "--listen HOST:PORT") -> list[socket.socket]:
    """Listen on every IP address that the host name stands for, all with the same port.

    `localhost` means IPv4 and IPv6 loopback, as far as the machine has them. Port 0 picks a free port.
    `named_by` is the flag or setting that an error tells the operator to change.
    """
    listeners: list[socket.socket] = []
    try:
        for family, host in _resolve(address):
            port = listeners[0].getsockname()[1] if listeners else address.port
            is_dual_stack = host == "::"
            try:
                listeners.append(
                    socket.create_server((host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=is_dual_stack)
                )
            except OSError as error:
                machine_lacks_address = error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)
                if not listeners or not machine_lacks_address:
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


def _resolve(address: Address) -> list[tuple[socket.AddressFamily, str]]:
    if address.host == "localhost":
        return [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")]
    results = socket.getaddrinfo(address.host, None, type=socket.SOCK_STREAM)
    return sorted({(family, str(socket_address[0])) for family, _, _, _, socket_address in results})
