"""The gateway's throughput, apart from any VM. As a program it takes MiB and rounds, and prints samples in JSON.

It runs the gateway's own code in a network namespace with no way out, between curl on a sandbox's link and a
server of its own.
"""

import asyncio
import json
import multiprocessing
import os
import socket
import ssl
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from datetime import timedelta
from pathlib import Path

import dns.message
import dns.rrset

from hullbox.bench.results import Effort, Measurement
from hullbox.bench.target import Target, helper
from hullbox.config.settings import Settings
from hullbox.domain.egress import Grant, NetworkPolicy
from hullbox.gateway.listeners import SandboxListeners
from hullbox.gateway.policy.enforcer import PolicyEnforcer, SharedServices
from hullbox.gateway.policy.rules import OperatorRules
from hullbox.gateway.proxy.leaf_certificates import LeafCertificateCache
from hullbox.gateway.proxy.upstream import UpstreamDialer
from hullbox.gateway.state import GatewayState
from hullbox.guest.protocol import HOST_ADDRESS
from hullbox.host import certificates, linux, programs
from hullbox.host.files import MIB
from hullbox.worker.vm.network import TAP_NAME, Namespace

_NAME, _ADDRESS = "bench.test", "198.51.100.10"
_PORTS = {"passthrough": (9000, 9001), "tls": (443, 9443)}
"""Of the server, and of socat in front of it."""
_SOCAT = ("setpriv", "--pdeathsig", "KILL", "socat", "-b", "262144")


def gateway(target: Target, effort: Effort) -> Iterator[Measurement]:
    with helper("gateway", str(4 * effort.transfer_mib), str(effort.slow_rounds)) as line:
        found = json.loads(line)
    for kind, title, baseline in (
        ("passthrough", "Gateway, passing a stream through", "socat relaying it"),
        ("tls", "Gateway, terminating TLS", "socat terminating it"),
    ):
        yield Measurement(f"gateway-{kind}", title, "MiB/s", found[kind][0], baseline, found[kind][1])


def _serve(listener: socket.socket, tls: ssl.SSLContext | None, mib: int) -> None:
    linux.die_with_parent(os.getppid())
    block = os.urandom(MIB)
    while True:
        with suppress(OSError), listener.accept()[0] as raw, tls.wrap_socket(raw, True) if tls else raw as client:
            client.recv(65536)
            client.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % (mib * MIB))
            for _ in range(mib):
                client.sendall(block)


def _resolve(server: socket.socket) -> None:
    linux.die_with_parent(os.getppid())
    while True:
        wire, sender = server.recvfrom(512)
        reply = dns.message.make_response(dns.message.from_wire(wire))
        reply.answer.append(dns.rrset.from_text(f"{_NAME}.", 3600, "IN", "A", _ADDRESS))
        server.sendto(reply.to_wire(), sender)


def _start_outside(scratch: Path, authority: str, mib: int) -> None:
    linux.unshare(linux.CLONE_NEWNET)
    programs.run("sh", "-c", f"ip link set lo up && ip address add {_ADDRESS} dev lo")
    (scratch / "roots.pem").write_text(certificates.certificate_of(authority))
    (scratch / "own.pem").write_text(pem := certificates.issue_for(authority, [_NAME], timedelta(days=2)))
    (resolver := socket.socket(type=socket.SOCK_DGRAM)).bind((_ADDRESS, 53))
    start = multiprocessing.get_context("fork").Process
    start(target=_resolve, args=[resolver], daemon=True).start()
    for kind, (port, relayed) in _PORTS.items():
        tls = certificates.server_context(pem) if kind == "tls" else None
        start(target=_serve, args=[socket.create_server((_ADDRESS, port)), tls, mib], daemon=True).start()
        family, options = ("OPENSSL", f",verify=0,cert={scratch}/own.pem") if tls else ("TCP", "")
        ends = f"{family}-LISTEN:{relayed},fork,reuseaddr{options}", f"{family}:{_ADDRESS}:{port}{options}"
        subprocess.Popen([*_SOCAT, *ends], stderr=subprocess.DEVNULL)


async def _download(scratch: Path, namespace: Namespace | None, kind: str, mib: int) -> float:
    port = _PORTS[kind][namespace is None]
    command = [
        *("curl", "--silent", "--show-error", "--fail", "--noproxy", "*", "--retry", "3", "--retry-connrefused"),
        *(
            "--output",
            "/dev/null",
            "--write-out",
            "%{size_download} %{speed_download}",
            "--cacert",
            f"{scratch}/roots.pem",
        ),
        *("--resolve", f"{_NAME}:{port}:{_ADDRESS}", f"{'https' if kind == 'tls' else 'http'}://{_NAME}:{port}/"),
    ]
    with ExitStack() as inside:
        if namespace:
            inside.enter_context(namespace.entered())
        curl = subprocess.Popen(command, stdout=subprocess.PIPE)  # noqa: ASYNC220
    size, speed = map(float, (await asyncio.to_thread(curl.communicate))[0].split())
    if size != mib * MIB:
        sys.exit(f"A download had {size:.0f} bytes instead of {mib * MIB}.")
    return speed / MIB


async def _measure(scratch: Path, authority: str, link: Namespace, mib: int, rounds: int) -> object:
    settings = Settings(egress_resolvers=(_ADDRESS,), egress_extra_roots_path=scratch / "roots.pem", egress_proxy=None)
    listeners, limit = link.take_listeners(), settings.egress_mib_per_second * MIB
    with link.entered():
        programs.run("ip", "route", "add", _ADDRESS, "dev", TAP_NAME)
        diverting = f"ip daddr {_ADDRESS} meta l4proto tcp dnat to {HOST_ADDRESS}:{listeners[-1].getsockname()[1]}"
        programs.run("nft", f"table ip bench {{ chain out {{ type nat hook output priority -100; {diverting}; }}; }}")
        asking = socket.socket(type=socket.SOCK_DGRAM)
    with closing(GatewayState(scratch / "ledger.db")) as ledger, asking:
        commons = SharedServices(
            OperatorRules(allow_private=[_ADDRESS]),
            UpstreamDialer(settings),
            LeafCertificateCache(authority),
            ledger,
            limit,
        )
        policy = NetworkPolicy(internet=False, allow=(_NAME, f"{_NAME}:{_PORTS['passthrough'][0]}"))
        served = SandboxListeners(PolicyEnforcer(commons, "bench", "", Grant("bench", policy)), listeners)
        asking.settimeout(30)
        asking.sendto(dns.message.make_query(_NAME, "A").to_wire(), (HOST_ADDRESS, 53))
        await asyncio.to_thread(asking.recv, 512)
        found: dict[str, tuple[list[float], list[float]]] = {kind: ([], []) for kind in _PORTS}
        for kind in [*_PORTS] * rounds:
            for samples, namespace in zip(found[kind], (link, None), strict=True):
                samples.append(await _download(scratch, namespace, kind, mib))
        await served.close()
    return found


def main() -> None:
    (mib, rounds), authority = map(int, sys.argv[1:]), certificates.new_authority(None)
    with tempfile.TemporaryDirectory(prefix="hullbox-bench-") as scratch:
        _start_outside(Path(scratch), authority, mib)
        found = asyncio.run(_measure(Path(scratch), authority, Namespace.create(), mib, rounds))
    print(json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
