"""Wires the gateway process together, and serves the engine's calls over gRPC."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import replace
from typing import Any

import grpc

from hullbox.config.endpoint import Endpoint
from hullbox.config.layout import Layout
from hullbox.config.own_listeners import OwnListeners
from hullbox.config.settings import Settings
from hullbox.domain.errors import HullboxError, SandboxNotFoundError
from hullbox.domain.network.destinations import canonical_name
from hullbox.domain.network.egress import Grant, NetworkPolicy
from hullbox.gateway.listeners import SandboxListeners
from hullbox.gateway.policy.addresses import is_on_this_host
from hullbox.gateway.policy.enforcer import PolicyEnforcer, SharedServices
from hullbox.gateway.policy.rules import CompiledPolicy, OperatorRules
from hullbox.gateway.policy.services import operator_denial
from hullbox.gateway.proxy import socks
from hullbox.gateway.proxy.leaf_certificates import LeafCertificateCache
from hullbox.gateway.proxy.upstream import UpstreamDialer
from hullbox.gateway.state import GatewayState, StateError
from hullbox.host.files import MIB
from hullbox.rpc import grants, wire
from hullbox.rpc.cluster import ClusterClient
from hullbox.rpc.gateway_group import process_for
from hullbox.rpc.generated import gateway_pb2 as pb
from hullbox.rpc.generated import gateway_pb2_grpc
from hullbox.rpc.handoff import HandoffClient
from hullbox.tasks.background import BackgroundTasks
from hullbox.tasks.controllers import Controllers
from hullbox.tasks.locks import KeyedLocks

log = logging.getLogger(__name__)
Context = grpc.aio.ServicerContext[Any, Any]
_BATCHING_SECONDS = 0.25
_PURGE_SECONDS = 3600


class GatewayService(gateway_pb2_grpc.GatewayServicer):
    """Serves the engine's calls, which proto/gateway.proto describes, and holds each attached sandbox's listeners."""

    def __init__(self, services: SharedServices, worker: HandoffClient, number: int, process_count: int) -> None:
        self._number = number
        self._process_count = process_count
        self._services = services
        self._worker = worker
        self._sandboxes: dict[str, SandboxListeners] = {}
        self._locks = KeyedLocks()
        self._tasks = BackgroundTasks()

    async def Attach(self, request: pb.AttachRequest, context: Context) -> pb.AttachReply:
        if process_for(request.sandbox_id, self._process_count) != self._number:
            # Accepting it would tell the caller that a grant is in force while another process enforces an older one.
            log.error("A caller disagrees about the number of gateway processes. Restart the server.")
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "Another gateway process serves that sandbox")
        grant, reply = grants.read_request(request)
        try:
            await self._tasks.finish(self._attach(request.sandbox_id, request.parent_id, grant))
        except HullboxError as error:
            await context.abort(wire.status_of(error), str(error))
        return reply

    async def Detach(self, request: pb.DetachRequest, context: Context) -> pb.Empty:
        async def detach() -> None:
            async with self._locks[request.sandbox_id]:
                await self._detach(request.sandbox_id)

        await self._tasks.finish(detach())
        return pb.Empty()

    async def List(self, request: pb.Empty, context: Context) -> pb.ListReply:
        return pb.ListReply(sandbox_ids=self._sandboxes)

    async def CheckProxy(self, request: pb.CheckProxyRequest, context: Context) -> pb.CheckProxyReply:
        policy = CompiledPolicy(self._services.operator, Grant("", NetworkPolicy()))
        try:
            await socks.allowed_addresses(self._services.dialer, policy, request.host, request.port)
        except socks.ProxyError as error:
            return pb.CheckProxyReply(refusal=str(error))
        return pb.CheckProxyReply()

    async def CheckService(self, request: pb.CheckServiceRequest, context: Context) -> pb.CheckServiceReply:
        service = grants.SERVICE_TARGET.validate_json(request.service)
        denial = operator_denial(self._services.operator, service, is_on_this_host(service.address))
        return pb.CheckServiceReply(refusal=denial.reason if denial else "")

    async def Collect(self, request: pb.CollectRequest, context: Context) -> pb.CollectReply:
        if request.with_summaries:
            self._save_summaries()
        try:
            batch = self._services.state.next_records(request.received_through)
        except StateError as error:
            await context.abort(grpc.StatusCode.OUT_OF_RANGE, f"The gateway cannot read its audit records: {error}")
        last_number = batch[-1][0] if batch else 0
        return pb.CollectReply(records=[record for _, record in batch], through=last_number)

    async def CollectTraffic(self, request: pb.CollectTrafficRequest, context: Context) -> pb.CollectTrafficReply:
        if request.up_to_now:
            self._save_traffic()
        try:
            batch = self._services.state.next_traffic(request.received_through)
        except StateError as error:
            await context.abort(grpc.StatusCode.OUT_OF_RANGE, f"The gateway cannot read its traffic counts: {error}")
        return pb.CollectTrafficReply(counts=[count for _, count in batch], through=batch[-1][0] if batch else 0)

    async def Save(self, request: pb.SaveRequest, context: Context) -> pb.Empty:
        if request.summaries:
            self._save_summaries()
        if request.traffic:
            self._save_traffic()
        return pb.Empty()

    async def Watch(self, request: pb.Empty, context: Context) -> AsyncIterator[pb.Empty]:
        has_new_records = self._services.state.has_new_records
        while True:
            has_new_records.clear()
            yield pb.Empty()
            await has_new_records.wait()
            await asyncio.sleep(_BATCHING_SECONDS)

    async def close(self) -> None:
        await asyncio.gather(*map(self._detach, list(self._sandboxes)))

    def _save_summaries(self) -> None:
        for listeners in self._sandboxes.values():
            listeners.enforcer.auditor.flush()

    def _save_traffic(self) -> None:
        for listeners in self._sandboxes.values():
            listeners.enforcer.auditor.traffic.save()

    async def _attach(self, sandbox_id: str, parent_id: str, grant: Grant) -> None:
        async with self._locks[sandbox_id]:
            # The grant is applied first, since the worker may be slow to answer, or down.
            if sandbox_id in self._sandboxes:
                await self._sandboxes[sandbox_id].update_grant(grant)
            try:
                sockets = await self._worker.sockets(sandbox_id)
            except SandboxNotFoundError:
                await self._detach(sandbox_id)
                return
            # The worker sends no sockets while we already hold those of the sandbox's current VM.
            if sockets:
                await self._detach(sandbox_id)
                enforcer = PolicyEnforcer(self._services, sandbox_id, parent_id, grant)
                self._sandboxes[sandbox_id] = SandboxListeners(enforcer, sockets)

    async def _detach(self, sandbox_id: str) -> None:
        listeners = self._sandboxes.pop(sandbox_id, None)
        if listeners:
            await listeners.close()


@asynccontextmanager
async def running(
    settings: Settings,
    dialer: UpstreamDialer,
    endpoint: Endpoint,
    own_port: int,
    authority_pem: str,
    *,
    in_cluster: bool,
    number: int,
) -> AsyncIterator[None]:
    """Run the gateway process with that number until the context ends.

    `endpoint` and `own_port` are Hullbox's, which no guest may reach.
    """
    layout = Layout(settings.data_dir)
    process_count = settings.gateway_count
    socket_path = layout.socket_of_gateway(number)
    operator = _operator_rules(settings, endpoint, own_port, in_cluster)
    async with AsyncExitStack() as undo:
        state = undo.enter_context(closing(GatewayState(layout.gateway_database, is_shared=process_count > 1)))
        worker = undo.enter_context(closing(HandoffClient(layout.listeners_socket)))
        certificates = LeafCertificateCache(authority_pem)
        services = SharedServices(operator, dialer, certificates, state, settings.egress_mib_per_second * MIB)
        if in_cluster:
            relay = await undo.enter_async_context(wire.local_channel(layout.relay_socket))
            services = replace(services, cluster=ClusterClient(relay))
        service = GatewayService(services, worker, number, process_count)
        undo.push_async_callback(service.close)
        if number == 0:
            await undo.enter_async_context(purging(state))
        server = grpc.aio.server(options=wire.CHANNEL_OPTIONS)
        gateway_pb2_grpc.add_GatewayServicer_to_server(service, server)
        server.add_insecure_port(f"unix:{socket_path}")
        socket_path.chmod(0o660)
        await server.start()
        undo.push_async_callback(server.stop, None)
        yield


@asynccontextmanager
async def purging(state: GatewayState) -> AsyncIterator[None]:
    """Purge the state regularly until the context ends. A purge that fails is logged and tried again."""

    async def purge() -> None:
        state.purge()

    controllers = Controllers()
    controllers.repeat(_PURGE_SECONDS, "purge the gateway's state", purge)
    try:
        yield
    finally:
        await controllers.stop()


def _operator_rules(settings: Settings, endpoint: Endpoint, own_port: int, in_cluster: bool) -> OperatorRules:
    own_names = []
    for host in (endpoint.domain_name, endpoint.host):
        name = canonical_name(host)
        if name:
            own_names += [name, f"*.{name}"]
    return OperatorRules(
        settings.egress_deny,
        settings.egress_allow_private,
        settings.egress_tls_passthrough,
        own_names,
        own_port,
        OwnListeners.of(settings, endpoint, in_cluster=in_cluster),
    )
