"""Measures several gateway processes against one, with no VM.

Like `gateway`, this runs as a child process with no route to any real network. It takes PROCESSES, ROUNDS and REQUESTS,
and prints the samples as JSON. The gateways are the real ones, and get their sandboxes and hand over their audit
records through the real calls. A sandbox is a network namespace, in which one of `clients` sends requests.
"""

import asyncio
import itertools
import json
import multiprocessing
import os
import socket
import sys
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from hullbox.bench.gateway import clients
from hullbox.bench.gateway.clients import Client
from hullbox.bench.gateway.throughput import ORIGIN_ADDRESS, ORIGIN_NAME, enter_outer_namespace, redirect_to_gateway
from hullbox.config.endpoint import Endpoint
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.network.credential import Binding, RateLimit, Scope
from hullbox.domain.network.egress import Grant, Injection, NetworkPolicy, ResolvedCredential
from hullbox.gateway import daemon
from hullbox.gateway.proxy.upstream import UpstreamDialer
from hullbox.host import certificates, linux
from hullbox.rpc import handoff
from hullbox.rpc.gateway import GatewayClient, local_gateway
from hullbox.rpc.gateway_group import process_for
from hullbox.worker.vm.network import Namespace

# A sandbox may make 1,000 requests a second, so it takes several to keep a process busy.
_SANDBOXES_PER_PROCESS = 6
_CONNECTIONS_PER_SANDBOX = 4
_FLOOD_CONNECTIONS = 64
_ROUND_SECONDS = 1.0
_POLICY = NetworkPolicy(internet=False, allow=(ORIGIN_NAME,))
_CREDENTIAL = ResolvedCredential(
    "id", "key", Scope.TEAM, 1, "bench-value", (Binding((ORIGIN_NAME,)),), {"id": RateLimit(10**9, 60)}
)
# A request with a credential is the worst case for the shared file: it is charged, and its records are never merged.
_GRANT = Grant("bench", _POLICY, credentials=(Injection("X-Key", _CREDENTIAL.value, (_CREDENTIAL,)),))


class _Machine:
    """Runs some gateway processes, and the sandboxes that they serve. Make it before this process uses gRPC."""

    def __init__(self, directory: Path, ca_pem: str, process_count: int, sandbox_ids: list[str]) -> None:
        roots = directory / "roots.pem"
        self._settings = Settings(
            data_dir=directory / str(process_count),
            gateway_processes=process_count,
            egress_deny=(),
            egress_allow_private=(ORIGIN_ADDRESS,),
            egress_tls_passthrough=(),
            egress_resolvers=(ORIGIN_ADDRESS,),
            egress_extra_roots_path=roots,
            egress_proxy=None,
        )
        self._layout = Layout(self._settings.data_dir)
        self._layout.gateway_state.mkdir(parents=True)
        self._layout.gateway_socket.parent.mkdir(parents=True)
        for number in range(process_count):
            clients.fork(_run_gateway, self._settings, ca_pem, number)
        self._listeners: dict[str, list[socket.socket]] = {}
        self.clients: list[Client] = []
        for sandbox_id in sandbox_ids:
            namespace = Namespace.create()
            self._listeners[sandbox_id] = namespace.take_listeners()
            with namespace.entered():
                redirect_to_gateway(self._listeners[sandbox_id][-1].getsockname()[1])
                self.clients.append(Client(roots))
        self._sandbox_ids = sandbox_ids

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Do what the worker and the engine do for gateways: hand over listeners, and collect audit records."""
        async with (
            handoff.serve(self._layout.listeners_socket, lambda sandbox_id: self._listeners.pop(sandbox_id, [])),
            local_gateway(self._settings) as gateway,
        ):
            for sandbox_id in self._sandbox_ids:
                await gateway.attach(sandbox_id, "", _GRANT)
            collecting = asyncio.create_task(_collect(gateway))
            yield
            if collecting.done():
                collecting.result()
            collecting.cancel()

    async def requests_per_second(self) -> float:
        """Have all the sandboxes send requests for one round."""
        for client in self.clients:
            client.start_load(_CONNECTIONS_PER_SANDBOX)
        for client in self.clients:
            await client.wait_until_connected()
        for client in self.clients:
            client.go()
        await asyncio.sleep(_ROUND_SECONDS)
        for client in self.clients:
            client.stop()
        results = [await client.load_result() for client in self.clients]
        return sum(count for count, _ in results) / max(seconds for _, seconds in results)


def main() -> None:
    process_count, rounds, requests = map(int, sys.argv[1:])
    ca_pem = certificates.new_authority(None)
    # The gateways' sockets go to a /run that only these processes see, and that ends with them.
    linux.unshare(linux.CLONE_NEWNS)
    linux.mount("none", "/", flags=linux.MS_REC | linux.MS_SLAVE)
    linux.mount("tmpfs", "/run", "tmpfs")
    with tempfile.TemporaryDirectory(prefix="hullbox-bench-", ignore_cleanup_errors=True) as name:
        directory = Path(name)
        clients.start_origin(enter_outer_namespace(directory, ca_pem), process_count)
        sandbox_ids = _evenly_divided_ids(process_count)
        machines = {
            "one": _Machine(directory, ca_pem, 1, sandbox_ids),
            "several": _Machine(directory, ca_pem, process_count, sandbox_ids),
        }
        samples = asyncio.run(_measure(machines, rounds, requests))
        for child in multiprocessing.active_children():
            child.kill()
    print(json.dumps(samples), flush=True)


def _evenly_divided_ids(process_count: int) -> list[str]:
    """Return ids for sandboxes that go to each process in turn."""
    ids = map(str, itertools.count())
    return [
        next(sandbox_id for sandbox_id in ids if process_for(sandbox_id, process_count) == index % process_count)
        for index in range(_SANDBOXES_PER_PROCESS * process_count)
    ]


def _run_gateway(settings: Settings, ca_pem: str, number: int) -> None:
    async def serve() -> None:
        endpoint = Endpoint(url="http://localhost:1", local_url="http://localhost:1", domain="localhost:1")
        dialer = UpstreamDialer(settings)
        async with daemon.running(settings, dialer, endpoint, 1, ca_pem, in_cluster=False, number=number):
            await asyncio.Future()

    linux.die_with_parent(os.getppid())
    asyncio.run(serve())


async def _collect(gateway: GatewayClient) -> None:
    async for _ in gateway.watch():
        _, through = await gateway.collect(0, with_summaries=False)
        while through:
            _, through = await gateway.collect(through, with_summaries=False)


async def _measure(machines: dict[str, _Machine], rounds: int, requests: int) -> dict[str, dict[str, list[float]]]:
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    async with AsyncExitStack() as undo:
        for machine in machines.values():
            await undo.enter_async_context(machine.running())
        for _, (size, machine) in itertools.product(range(rounds), machines.items()):
            samples["requests"][size].append(await machine.requests_per_second())
            flooder, neighbour = machine.clients[:2]
            samples["idle"][size] += await neighbour.time_requests(requests)
            flooder.start_load(_FLOOD_CONNECTIONS)
            await flooder.wait_until_connected()
            flooder.go()
            samples["flood"][size] += await neighbour.time_requests(requests)
            flooder.stop()
            await flooder.load_result()
    return samples


if __name__ == "__main__":
    main()
