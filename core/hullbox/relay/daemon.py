"""Runs the relay, and drains the worker when it is told to stop."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from functools import partial

import grpc

from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import HullboxError
from hullbox.host.lease import LeaseFile
from hullbox.relay.forwarding import RpcForwarder
from hullbox.relay.gateways import GatewayGroupService
from hullbox.relay.kubernetes import KubernetesNode
from hullbox.relay.lease import LeaseRenewer
from hullbox.relay.lease_guard import LeaseGuard
from hullbox.relay.service import RelayService
from hullbox.rpc import mutual_tls, wire
from hullbox.rpc.cluster import ClusterClient
from hullbox.rpc.gateway import GatewayClient
from hullbox.rpc.gateway_group import GatewayGroup, local_channels
from hullbox.rpc.generated import cluster_pb2_grpc, gateway_pb2_grpc
from hullbox.rpc.handoff import HandoffClient
from hullbox.rpc.worker import WorkerClient
from hullbox.tasks.controllers import Controllers

log = logging.getLogger(__name__)
_AUDIT_COLLECTION_TIMEOUT_SECONDS = 10


@asynccontextmanager
async def running(
    settings: Settings,
    credentials: mutual_tls.TlsCredentials,
    lease_number: int,
    lease_file: LeaseFile,
    node: KubernetesNode | None,
) -> AsyncIterator[LeaseRenewer]:
    """Serve the replicas and renew the lease until the context ends. Then drain the worker, and leave the cluster."""
    assert settings.api_address
    layout = Layout(settings.data_dir)
    lease_guard = LeaseGuard(lease_number, lease_file)
    async with AsyncExitStack() as undo:
        worker_channel = await undo.enter_async_context(wire.local_channel(layout.worker_socket))
        gateway_channels = await undo.enter_async_context(local_channels(settings))
        replica_channel = await undo.enter_async_context(credentials.channel(settings.api_address, mutual_tls.API))
        handoff = undo.enter_context(closing(HandoffClient(layout.handoff_socket)))
        worker = WorkerClient(worker_channel)
        cluster = ClusterClient(replica_channel)

        server_for_replicas = credentials.server(settings.cluster_listen)
        cluster_pb2_grpc.add_RelayServicer_to_server(RelayService(handoff, lease_guard), server_for_replicas)
        inward_routes = {"/hullbox.worker.v1.Worker/": worker_channel}
        if len(gateway_channels) == 1:
            inward_routes["/hullbox.gateway.v1.Gateway/"] = gateway_channels[0]
        else:
            gateways = GatewayGroupService(GatewayGroup(gateway_channels), lease_guard)
            gateway_pb2_grpc.add_GatewayServicer_to_server(gateways, server_for_replicas)
        server_for_replicas.add_generic_rpc_handlers([RpcForwarder(inward_routes, lease_guard)])

        # The gateway has no credentials for the cluster, and may make this one call through ours.
        outward_routes = {"/hullbox.cluster.v1.Cluster/Charge": replica_channel}
        server_for_gateway = grpc.aio.server(handlers=[RpcForwarder(outward_routes, lease_guard=None)])
        server_for_gateway.add_insecure_port(f"unix:{layout.relay_socket}")
        layout.relay_socket.chmod(0o660)

        for server in (server_for_replicas, server_for_gateway):
            await server.start()
            undo.push_async_callback(server.stop, None)

        renewer = LeaseRenewer(lease_number, lease_file, cluster, worker)
        controllers = start_controllers(renewer, node)
        undo.push_async_callback(controllers.stop)
        try:
            yield renewer
        finally:
            if await _drain(renewer, settings.drain_timeout_seconds):
                await _wait_for_audit_collection(GatewayClient(*gateway_channels))
                await controllers.stop()
                await server_for_replicas.stop(None)
                with suppress(HullboxError):  # If the lease cannot be given up, it runs out.
                    if not lease_file.is_revoked and not await worker.states():
                        lease_file.end()
                        await cluster.leave(lease_number)


def start_controllers(renewer: LeaseRenewer, node: KubernetesNode | None) -> Controllers:
    """Start the relay's loops. Each is restarted if it fails, since a lease that runs out loses the sandboxes."""
    controllers = Controllers()
    controllers.run_until_done("renew the lease", renewer.run)
    if node:
        controllers.run_until_done("watch the Kubernetes node", partial(node.watch, renewer.set_cordoned))
    return controllers


async def _drain(renewer: LeaseRenewer, timeout_seconds: int) -> bool:
    """Have the replicas suspend the worker's sandboxes, and return whether they finished in time."""
    try:
        await asyncio.wait_for(renewer.drain(), timeout_seconds)
    except TimeoutError:
        log.error(
            "Sandboxes are still here after %d s. They are frozen, and lost unless this worker returns.",
            timeout_seconds,
        )
        return False
    return True


async def _wait_for_audit_collection(gateway: GatewayClient) -> None:
    """Give the replicas a little time to collect the gateway's last audit records."""
    with suppress(HullboxError, TimeoutError):
        async with asyncio.timeout(_AUDIT_COLLECTION_TIMEOUT_SECONDS):
            while True:
                uncollected_records, _ = await gateway.collect(received_through=0, with_summaries=True)
                if not uncollected_records:
                    return
                await asyncio.sleep(0.1)
