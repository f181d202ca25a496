"""Runs the relay, and drains the worker when it is told to stop."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress

import grpc

from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import HullboxError
from hullbox.host.lease import LeaseFile
from hullbox.relay.kubernetes import KubernetesNode
from hullbox.relay.lease import LeaseRenewer
from hullbox.relay.service import LeaseGuard, RelayService, RpcForwarder
from hullbox.rpc import mutual_tls, wire
from hullbox.rpc.cluster import ClusterClient
from hullbox.rpc.gateway import GatewayClient
from hullbox.rpc.generated import cluster_pb2_grpc
from hullbox.rpc.handoff import HandoffClient
from hullbox.rpc.worker import WorkerClient

log = logging.getLogger(__name__)
_AUDIT_SECONDS = 10


@asynccontextmanager
async def running(
    settings: Settings, papers: mutual_tls.TlsCredentials, number: int, lease: LeaseFile, node: KubernetesNode | None
) -> AsyncIterator[LeaseRenewer]:
    assert settings.api_address
    layout, door = Layout(settings.data_dir), LeaseGuard(number, lease)
    async with AsyncExitStack() as undo:
        to_worker = await undo.enter_async_context(wire.local_channel(layout.worker_socket))
        to_gateway = await undo.enter_async_context(wire.local_channel(layout.gateway_socket))
        to_api = await undo.enter_async_context(papers.channel(settings.api_address, mutual_tls.API))
        handoff = undo.enter_context(closing(HandoffClient(layout.handoff_socket)))
        worker, cluster = WorkerClient(to_worker), ClusterClient(to_api)

        outer = papers.server(settings.cluster_listen)
        cluster_pb2_grpc.add_RelayServicer_to_server(RelayService(handoff, door), outer)
        passed = {"/hullbox.worker.v1.Worker/": to_worker, "/hullbox.gateway.v1.Gateway/": to_gateway}
        outer.add_generic_rpc_handlers([RpcForwarder(passed, door)])
        inner = grpc.aio.server(handlers=[RpcForwarder({"/hullbox.cluster.v1.Cluster/Charge": to_api}, None)])
        inner.add_insecure_port(f"unix:{layout.relay_socket}")
        layout.relay_socket.chmod(0o660)
        for server in (outer, inner):
            await server.start()
            undo.push_async_callback(server.stop, None)

        renewing = LeaseRenewer(number, lease, cluster, worker)
        undo.callback((renewals := asyncio.create_task(renewing.run())).cancel)
        if node:
            undo.callback(asyncio.create_task(node.follow(renewing.set_cordoned)).cancel)
        try:
            yield renewing
        finally:
            if await _drained(renewing, GatewayClient(to_gateway), settings.drain_timeout_seconds):
                renewals.cancel()
                await outer.stop(None)
                with suppress(HullboxError):  # Then the lease runs out.
                    if not lease.is_revoked and not await worker.states():
                        lease.end()
                        await cluster.leave(number)


async def _drained(renewing: LeaseRenewer, gateway: GatewayClient, seconds: int) -> bool:
    try:
        await asyncio.wait_for(renewing.drain(), seconds)
    except TimeoutError:
        log.error("Sandboxes are still here after %d s. They are frozen, and lost unless this worker returns.", seconds)
        return False
    with suppress(HullboxError, TimeoutError):
        async with asyncio.timeout(_AUDIT_SECONDS):
            while (await gateway.collect(0, with_summaries=True))[0]:  # noqa: ASYNC110
                await asyncio.sleep(0.1)
    return True
