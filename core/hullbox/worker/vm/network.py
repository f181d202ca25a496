"""Gives each VM a network namespace with a tap and loopback, and no way out but the gateway's listeners.

Every namespace uses the same addresses and the same nftables rules, so a snapshot can be restored in any of them.
"""

import errno
import fcntl
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hullbox.domain.errors import HostError
from hullbox.guest import protocol
from hullbox.host import linux, programs
from hullbox.worker.vm.interfaces import Interface

TAP_NAME = "tap0"
# The MAC addresses are fixed, so that a restored guest's ARP cache is right in any namespace.
TAP_MAC = "06:68:62:00:00:01"
GUEST_MAC = "06:68:62:00:00:02"

# The VMs' uids lie above the ranges that useradd, subordinate ids and systemd give out.
FIRST_VM_UID = 0x70000000
_VM_UID_COUNT = 0x0FFE0000
_FIRST_NAMESPACE_INODE = 0xF0000000

_OWN_NAMESPACE = "/proc/thread-self/ns/net"
_TUNSETIFF = 0x400454CA
_TUNSETPERSIST = 0x400454CB
_TUNSETOWNER = 0x400454CC
_TAP_FLAGS = 0x0002 | 0x1000 | 0x4000  # IFF_TAP, IFF_NO_PI, IFF_VNET_HDR

_DNS_PORT = 53
_PROXY_PORT = 15001
# These rules drop frames with a forged source, and divert the guest's DNS and TCP to the gateway's listeners. They
# never change, since policy lives in the gateway. What is neither TCP nor DNS is redirected too, since only then can it
# be rejected at once, which makes a client fall back from QUIC.
_RULESET = f"""
table netdev hullbox {{
    counter forged {{}}
    chain link {{
        type filter hook ingress device "{TAP_NAME}" priority 0; policy drop;
        ether type {{ 0x8100, 0x88a8 }} counter name forged drop
        ether saddr {GUEST_MAC} ip saddr {protocol.GUEST_ADDRESS} accept
        ether saddr {GUEST_MAC} arp saddr ip {protocol.GUEST_ADDRESS} accept
        counter name forged
    }}
}}
table ip hullbox {{
    counter unserved {{}}
    chain divert {{
        type nat hook prerouting priority -100;
        udp dport {_DNS_PORT} redirect to :{_DNS_PORT}
        tcp dport {_DNS_PORT} redirect to :{_DNS_PORT}
        meta l4proto tcp redirect to :{_PROXY_PORT}
        redirect
    }}
    chain admit {{
        type filter hook input priority 0; policy drop;
        ct state established,related accept
        iif lo accept
        ct state invalid meta l4proto tcp reject with tcp reset
        limit rate over 1000/second burst 2000 packets counter name unserved drop
        udp dport {_DNS_PORT} accept
        tcp dport {{ {_DNS_PORT}, {_PROXY_PORT} }} accept
        counter name unserved reject
    }}
}}
"""


@contextmanager
def _restore_namespace_afterwards() -> Iterator[None]:
    """After the block, put this thread back in the network namespace that it is in now."""
    original_namespace = os.open(_OWN_NAMESPACE, os.O_RDONLY)
    try:
        yield
    finally:
        linux.setns(original_namespace, linux.CLONE_NEWNET)
        os.close(original_namespace)


class Namespace:
    """Holds one network namespace open through a descriptor.

    The namespace has no name and no mount, so it cannot leak: it ends with this descriptor and the VMM inside it.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._listeners: list[socket.socket] = []

    @classmethod
    def create(cls) -> "Namespace":
        """Create a namespace with its tap, rules and listeners. This blocks, and needs a thread with no event loop."""
        with _restore_namespace_afterwards():
            linux.unshare(linux.CLONE_NEWNET)
            namespace = cls(os.open(_OWN_NAMESPACE, os.O_RDONLY))
            try:
                _configure_current_namespace(namespace.uid)
                # Listen now, so that what a guest sends before the gateway has its policy waits, and is not refused.
                namespace._listeners = _create_listeners()
            except BaseException:
                namespace.close()
                raise
        return namespace

    @classmethod
    def of_process(cls, pid: int) -> "Namespace":
        """Open the namespace that a process is in."""
        return cls(os.open(f"/proc/{pid}/ns/net", os.O_RDONLY))

    @property
    def uid(self) -> int:
        """Return the uid of this namespace's VM.

        The kernel gives each live namespace an inode number of its own. So this is unique among all
        servers on the host, with no record to keep, and a crash frees it.
        """
        number = os.fstat(self._descriptor).st_ino - _FIRST_NAMESPACE_INODE
        if not 0 <= number < _VM_UID_COUNT:
            raise HostError("This kernel numbers its namespaces in a way that Hullbox does not know.")
        return FIRST_VM_UID + number

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Move this thread into the namespace, so that the sockets and processes made in the block belong to it.

        Never await in the block, or other tasks would run in the namespace too.
        """
        with _restore_namespace_afterwards():
            linux.setns(self._descriptor, linux.CLONE_NEWNET)
            yield

    def tcp_socket(self) -> socket.socket:
        with self.entered():
            return socket.socket()

    def take_listeners(self) -> list[socket.socket]:
        """Hand over the listeners for DNS over UDP, DNS over TCP, and all other TCP, in that order.

        Later calls make new ones. The list is empty while an earlier caller still has its listeners open.
        """
        listeners = self._listeners
        self._listeners = []
        try:
            with self.entered():
                return listeners or _create_listeners()
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return []

    @contextmanager
    def tap(self) -> Iterator[int]:
        """Yield a descriptor of the tap, for a VMM that may not open /dev/net/tun. Never await in the block."""
        with self.entered(), _open_tap() as descriptor:
            yield descriptor

    def close(self) -> None:
        while self._listeners:
            self._listeners.pop().close()
        descriptor = self._descriptor
        self._descriptor = -1
        if descriptor >= 0:
            os.close(descriptor)


def _create_listeners() -> list[socket.socket]:
    with ExitStack() as undo:
        dns_over_udp = undo.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        dns_over_udp.bind((protocol.HOST_ADDRESS, _DNS_PORT))
        dns_over_tcp = undo.enter_context(socket.create_server((protocol.HOST_ADDRESS, _DNS_PORT), backlog=512))
        other_tcp = undo.enter_context(socket.create_server((protocol.HOST_ADDRESS, _PROXY_PORT), backlog=512))
        undo.pop_all()
    return [dns_over_udp, dns_over_tcp, other_tcp]


@contextmanager
def _open_tap() -> Iterator[int]:
    with open("/dev/net/tun", "r+b", buffering=0) as tun:
        fcntl.ioctl(tun, _TUNSETIFF, struct.pack("16sH22x", TAP_NAME.encode(), _TAP_FLAGS))
        yield tun.fileno()


def _configure_current_namespace(uid: int) -> None:
    """Set up the tap, which belongs to that uid, and the addresses and rules."""
    # A new namespace would otherwise inherit these settings from the host.
    Path("/proc/sys/net/ipv4/ip_forward").write_text("0")
    Path("/proc/sys/net/ipv4/icmp_ratelimit").write_text("0")
    disable_ipv6 = Path("/proc/sys/net/ipv6/conf/default/disable_ipv6")
    if disable_ipv6.exists():
        disable_ipv6.write_text("1")
    with _open_tap() as tun:
        fcntl.ioctl(tun, _TUNSETOWNER, uid)
        fcntl.ioctl(tun, _TUNSETPERSIST, 1)
    with socket.socket(type=socket.SOCK_DGRAM) as control:
        Interface(control, "lo").bring_up()
        tap = Interface(control, TAP_NAME)
        tap.set_mac(TAP_MAC)
        tap.set_address(protocol.HOST_ADDRESS, protocol.PREFIX_LENGTH)
        tap.bring_up()
        tap.add_permanent_neighbour(protocol.GUEST_ADDRESS, GUEST_MAC)
    # Its library would save CPU time, but uses select(), and so aborts a process that has over 1,024 open files.
    programs.run("nft", _RULESET)
