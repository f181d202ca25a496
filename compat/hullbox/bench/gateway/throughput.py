"""Measures the gateway's throughput, with no VM. The baseline is socat in the gateway's place.

The work needs network namespaces of its own, so this module runs as a child process, which takes MIB and ROUNDS and
prints the samples as JSON. That process has no route to any real network. In it, curl downloads by two paths:

    a sandbox's namespace:  curl -> the gateway's own code -> the origin server
    the outer namespace:    curl -> socat                  -> the origin server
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
from contextlib import closing, nullcontext, suppress
from datetime import timedelta
from pathlib import Path

import dns.message
import dns.rrset

from hullbox.bench.results import Measurement, SampleSizes
from hullbox.bench.subprocesses import run_module
from hullbox.bench.target import Target
from hullbox.config.settings import Settings
from hullbox.domain.network.egress import Grant, NetworkPolicy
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

ORIGIN_NAME = "bench.test"
ORIGIN_ADDRESS = "198.51.100.10"
# The gateway has two modes: it passes a stream through, or it terminates TLS.
_MODES = ("passthrough", "tls")
_ORIGIN_PORTS = {"passthrough": 9000, "tls": 443}
_SOCAT_PORTS = {"passthrough": 9001, "tls": 9443}
_SOCAT = ("setpriv", "--pdeathsig", "KILL", "socat", "-b", "262144")


def measure_gateway(target: Target, sizes: SampleSizes) -> Iterator[Measurement]:
    """Measure both of the gateway's modes, and then several processes against one.

    This runs the installed code, and does not call the target.
    """
    with run_module("gateway.throughput", str(4 * sizes.transfer_mib), str(sizes.slow_rounds)) as line:
        speeds = json.loads(line)
    for mode, title, baseline_title in (
        ("passthrough", "Gateway, passing a stream through", "socat relaying it"),
        ("tls", "Gateway, terminating TLS", "socat terminating it"),
    ):
        yield Measurement(
            f"gateway-{mode}", title, "MiB/s", speeds[mode]["gateway"], baseline_title, speeds[mode]["socat"]
        )
    count = max(2, target.settings.gateway_count if target.settings else 0)
    with run_module("gateway.processes", str(count), str(sizes.slow_rounds), str(sizes.rounds)) as line:
        samples = json.loads(line)
    for name, title, unit in (
        ("requests", f"Gateway with {count} processes, TLS requests with a credential", "requests/s"),
        ("flood", "Gateway, a request while a sandbox floods another process", "ms"),
    ):
        yield Measurement(f"gateway-{name}", title, unit, samples[name]["several"], "One process", samples[name]["one"])
    title = "Gateway, a request while a sandbox floods the same process"
    yield Measurement("gateway-shared", title, "ms", samples["flood"]["one"], "No flood", samples["idle"]["one"])


def main() -> None:
    mib, rounds = map(int, sys.argv[1:])
    ca_pem = certificates.new_authority(None)
    with tempfile.TemporaryDirectory(prefix="hullbox-bench-") as directory:
        _start_servers(Path(directory), enter_outer_namespace(Path(directory), ca_pem), mib)
        speeds = asyncio.run(_measure(Path(directory), ca_pem, Namespace.create(), mib, rounds))
    print(json.dumps(speeds), flush=True)


def enter_outer_namespace(directory: Path, ca_pem: str) -> str:
    """Move this process into a new network namespace, start a DNS server there, and return the origin's certificate."""
    linux.unshare(linux.CLONE_NEWNET)
    programs.run("sh", "-c", f"ip link set lo up && ip address add {ORIGIN_ADDRESS} dev lo")
    origin_pem = certificates.issue_for(ca_pem, [ORIGIN_NAME], timedelta(days=2))
    (directory / "roots.pem").write_text(certificates.certificate_of(ca_pem))
    (directory / "origin.pem").write_text(origin_pem)
    dns_socket = socket.socket(type=socket.SOCK_DGRAM)
    dns_socket.bind((ORIGIN_ADDRESS, 53))
    multiprocessing.get_context("fork").Process(target=_serve_dns, args=[dns_socket], daemon=True).start()
    return origin_pem


def _start_servers(directory: Path, origin_pem: str, mib: int) -> None:
    """Start the origin servers and socat."""
    forking = multiprocessing.get_context("fork")
    for mode in _MODES:
        tls_context = certificates.server_context(origin_pem) if mode == "tls" else None
        listener = socket.create_server((ORIGIN_ADDRESS, _ORIGIN_PORTS[mode]))
        forking.Process(target=_serve_downloads, args=[listener, tls_context, mib], daemon=True).start()
        protocol = "OPENSSL" if mode == "tls" else "TCP"
        tls_options = f",verify=0,cert={directory}/origin.pem" if mode == "tls" else ""
        listening_end = f"{protocol}-LISTEN:{_SOCAT_PORTS[mode]},fork,reuseaddr{tls_options}"
        connecting_end = f"{protocol}:{ORIGIN_ADDRESS}:{_ORIGIN_PORTS[mode]}{tls_options}"
        subprocess.Popen([*_SOCAT, listening_end, connecting_end], stderr=subprocess.DEVNULL)


def _serve_dns(dns_socket: socket.socket) -> None:
    """Answer every query with the origin's address."""
    linux.die_with_parent(os.getppid())
    while True:
        query, sender = dns_socket.recvfrom(512)
        reply = dns.message.make_response(dns.message.from_wire(query))
        reply.answer.append(dns.rrset.from_text(f"{ORIGIN_NAME}.", 3600, "IN", "A", ORIGIN_ADDRESS))
        dns_socket.sendto(reply.to_wire(), sender)


def _serve_downloads(listener: socket.socket, tls_context: ssl.SSLContext | None, mib: int) -> None:
    """Answer every request with this many MiB of random bytes."""
    linux.die_with_parent(os.getppid())
    block = os.urandom(MIB)
    while True:
        with (
            suppress(OSError),
            listener.accept()[0] as connection,
            tls_context.wrap_socket(connection, server_side=True) if tls_context else connection as client,
        ):
            client.recv(65536)
            client.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % (mib * MIB))
            for _ in range(mib):
                client.sendall(block)


async def _measure(
    directory: Path, ca_pem: str, namespace: Namespace, mib: int, rounds: int
) -> dict[str, dict[str, list[float]]]:
    """Run the gateway for a sandbox's namespace, and return the speeds of each mode through it and through socat."""
    settings = Settings(
        egress_resolvers=(ORIGIN_ADDRESS,), egress_extra_roots_path=directory / "roots.pem", egress_proxy=None
    )
    listeners = namespace.take_listeners()
    with namespace.entered():
        redirect_to_gateway(listeners[-1].getsockname()[1])
        dns_client = socket.socket(type=socket.SOCK_DGRAM)
    with closing(GatewayState(directory / "gateway.db")) as state, dns_client:
        services = SharedServices(
            OperatorRules(allow_private=[ORIGIN_ADDRESS]),
            UpstreamDialer(settings),
            LeafCertificateCache(ca_pem),
            state,
            settings.egress_mib_per_second * MIB,
        )
        policy = NetworkPolicy(internet=False, allow=(ORIGIN_NAME, f"{ORIGIN_NAME}:{_ORIGIN_PORTS['passthrough']}"))
        gateway = SandboxListeners(PolicyEnforcer(services, "bench", "", Grant("bench", policy)), listeners)
        # The gateway allows an address only once the sandbox has looked up an allowed name that leads to it.
        dns_client.settimeout(30)
        dns_client.sendto(dns.message.make_query(ORIGIN_NAME, "A").to_wire(), (HOST_ADDRESS, 53))
        await asyncio.to_thread(dns_client.recv, 512)

        speeds: dict[str, dict[str, list[float]]] = {mode: {"gateway": [], "socat": []} for mode in _MODES}
        for _ in range(rounds):
            for mode in _MODES:
                speeds[mode]["gateway"].append(await _download(directory, namespace, mode, mib))
                speeds[mode]["socat"].append(await _download(directory, None, mode, mib))
        await gateway.close()
    return speeds


def redirect_to_gateway(gateway_port: int) -> None:
    """Send this namespace's own connections to the origin through the gateway, as it does those of a guest."""
    programs.run("ip", "route", "add", ORIGIN_ADDRESS, "dev", TAP_NAME)
    rule = f"ip daddr {ORIGIN_ADDRESS} meta l4proto tcp dnat to {HOST_ADDRESS}:{gateway_port}"
    programs.run("nft", f"table ip bench {{ chain out {{ type nat hook output priority -100; {rule}; }}; }}")


async def _download(directory: Path, namespace: Namespace | None, mode: str, mib: int) -> float:
    """Download once, from the sandbox's namespace or else through socat, and return curl's speed in MiB/s."""
    port = _ORIGIN_PORTS[mode] if namespace else _SOCAT_PORTS[mode]
    scheme = "https" if mode == "tls" else "http"
    command = ["curl", "--silent", "--show-error", "--fail", "--noproxy", "*", "--retry", "3", "--retry-connrefused"]
    command += ["--output", "/dev/null", "--write-out", "%{size_download} %{speed_download}"]
    command += ["--cacert", f"{directory}/roots.pem", "--resolve", f"{ORIGIN_NAME}:{port}:{ORIGIN_ADDRESS}"]
    command.append(f"{scheme}://{ORIGIN_NAME}:{port}/")
    with namespace.entered() if namespace else nullcontext():
        curl = subprocess.Popen(command, stdout=subprocess.PIPE)  # noqa: ASYNC220
    output, _ = await asyncio.to_thread(curl.communicate)
    size_bytes, bytes_per_second = map(float, output.split())
    if size_bytes != mib * MIB:
        sys.exit(f"A download had {size_bytes:.0f} bytes instead of {mib * MIB}.")
    return bytes_per_second / MIB


if __name__ == "__main__":
    main()
