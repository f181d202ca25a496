"""Builds the pods' network inside the sealed one.

Its hub is the sealed host, which routes between the pods' namespaces.
"""

import os
import socket
import threading
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from hullbox.host import programs
from hullbox.worker.vm.network import Namespace
from tests.harness.sealed import web, world

HUB = "10.77.0.1"


def _ip(*commands):
    for command in commands:
        programs.run("ip", *command.split())


class PodNetwork:
    """Use it from within the hub."""

    def __init__(self, sealed):
        self._numbers = count(1)
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        _ip(f"address add {HUB}/32 dev lo")
        with sealed.outside.entered():
            _ip(f"route add 10.77.0.0/16 via {world.HOST}")

    def attach(self):
        """Returns a new namespace and its address."""
        number, descriptor = next(self._numbers), world.new_namespace()
        near, far, namespace = f"10.77.{number}.1", f"10.77.{number}.2", Namespace(descriptor)
        _ip(f"link add pod{number} type veth peer eth0 netns /proc/{os.getpid()}/fd/{descriptor}")
        _ip(f"address add {near}/24 dev pod{number}", f"link set pod{number} up")
        with namespace.entered():
            _ip(f"address add {far}/24 dev eth0", "link set eth0 up", "link set lo up")
            _ip(*(f"route add {others} via {near}" for others in ("10.77.0.0/16", "198.51.100.0/24")))
        return namespace, far

    @contextmanager
    def cut(self, *rules):
        """Applies nftables rules to all that comes to the hub, or leaves it."""
        chains = (f"chain {hook} {{ type filter hook {hook} priority 0; {'; '.join(rules)}; }};" for hook in _HOOKS)
        programs.run("nft", f"table ip cut {{ {' '.join(chains)} }}")
        try:
            yield
        finally:
            programs.run("nft", "delete table ip cut")


_HOOKS = ("input", "forward", "output")


class Balancer:
    """In the Ingress's place. Each connection goes to the next address that takes it."""

    def __init__(self, port, addresses):
        self._port, self._addresses, self._turns = port, addresses, count()
        self._listener = socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=1024)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                threading.Thread(target=self._serve, args=[client, next(self._turns)], daemon=True).start()

    def _serve(self, client, turn):
        addresses = self._addresses()
        with client:
            for address in (addresses[(turn + step) % len(addresses)] for step in range(len(addresses))):
                with socket.socket() as onward:
                    if onward.connect_ex((address, self._port)) == 0:
                        for one in (client, onward):
                            one.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                        return web.splice(client, onward)
        return None
