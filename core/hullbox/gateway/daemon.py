"""Runs the gateway, and takes the engine's orders over gRPC."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import replace
from typing import Any

import grpc
from pydantic import TypeAdapter

from hullbox.config.endpoint import Endpoint
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.destinations import canonical_name
from hullbox.domain.egress import Grant
from hullbox.domain.errors import HullboxError, SandboxNotFoundError
from hullbox.gateway.listeners import SandboxListeners
from hullbox.gateway.policy.enforcer import PolicyEnforcer, SharedServices
from hullbox.gateway.policy.rules import OperatorRules
from hullbox.gateway.proxy.leaf_certificates import LeafCertificateCache
from hullbox.gateway.proxy.upstream import UpstreamDialer
from hullbox.gateway.state import GatewayState
from hullbox.host.files import MIB
from hullbox.rpc import wire
from hullbox.rpc.cluster import ClusterClient
from hullbox.rpc.generated import gateway_pb2 as pb
from hullbox.rpc.generated import gateway_pb2_grpc
from hullbox.rpc.handoff import HandoffClient
from hullbox.tasks.background import BackgroundTasks
from hullbox.tasks.locks import KeyedLocks

Context = grpc.aio.ServicerContext[Any, Any]
_GRANT = TypeAdapter(Grant)
_NEWS_SECONDS = 0.25
_PURGE_SECONDS = 3600


class GatewayService(gateway_pb2_grpc.GatewayServicer):
    def __init__(self, commons: SharedServices, worker: HandoffClient) -> None:
        self._commons = commons
        self._worker = worker
        self._links: dict[str, SandboxListeners] = {}
        self._locks = KeyedLocks()
        self._tasks = BackgroundTasks()

    async def Attach(self, request: pb.AttachRequest, context: Context) -> pb.Empty:
        try:
            await self._tasks.finish(self._attach(request.sandbox_id, request.parent_id, request.grant))
        except HullboxError as error:
            await context.abort(wire.status_of(error), str(error))
        return pb.Empty()

    async def Detach(self, request: pb.DetachRequest, context: Context) -> pb.Empty:
        async def detach() -> None:
            async with self._locks[request.sandbox_id]:
                await self._detach(request.sandbox_id)

        await self._tasks.finish(detach())
        return pb.Empty()

    async def List(self, request: pb.Empty, context: Context) -> pb.ListReply:
        return pb.ListReply(sandbox_ids=self._links)

    async def Collect(self, request: pb.CollectRequest, context: Context) -> pb.CollectReply:
        for link in self._links.values() if request.with_summaries else ():
            link.checkpoint.auditor.flush()
        try:
            unsent = self._commons.ledger.unsent(request.received_through)
        except sqlite3.Error as error:
            await context.abort(grpc.StatusCode.OUT_OF_RANGE, f"The gateway cannot read its audit records: {error}")
        return pb.CollectReply(records=[record for _, record in unsent], through=unsent[-1][0] if unsent else 0)

    async def Watch(self, request: pb.Empty, context: Context) -> AsyncIterator[pb.Empty]:
        has_news = self._commons.ledger.has_news
        while True:
            has_news.clear()
            yield pb.Empty()
            await has_news.wait()
            await asyncio.sleep(_NEWS_SECONDS)

    async def close(self) -> None:
        await asyncio.gather(*map(self._detach, list(self._links)))

    async def _attach(self, sandbox_id: str, parent_id: str, encoded: bytes) -> None:
        async with self._locks[sandbox_id]:
            grant = _GRANT.validate_json(encoded)
            # First, since the worker may be slow to answer, or down.
            if link := self._links.get(sandbox_id):
                await link.adopt(grant)
            try:
                listeners = await self._worker.sockets(sandbox_id)
            except SandboxNotFoundError:
                await self._detach(sandbox_id)
                return
            # The worker has none to give while we hold those of the sandbox's present VM.
            if listeners:
                await self._detach(sandbox_id)
                self._links[sandbox_id] = SandboxListeners(
                    PolicyEnforcer(self._commons, sandbox_id, parent_id, grant), listeners
                )

    async def _detach(self, sandbox_id: str) -> None:
        if link := self._links.pop(sandbox_id, None):
            await link.close()


@asynccontextmanager
async def running(
    settings: Settings,
    outside: UpstreamDialer,
    endpoint: Endpoint,
    own_port: int,
    authority_pem: str,
    *,
    in_cluster: bool,
) -> AsyncIterator[None]:
    layout = Layout(settings.data_dir)
    names = filter(None, map(canonical_name, (endpoint.domain_name, endpoint.host)))
    own_names = [pattern for name in names for pattern in (name, f"*.{name}")]
    operator = OperatorRules(
        settings.egress_deny, settings.egress_allow_private, settings.egress_tls_passthrough, own_names, own_port
    )
    async with AsyncExitStack() as undo:
        ledger = undo.enter_context(closing(GatewayState(layout.gateway_ledger)))
        worker = undo.enter_context(closing(HandoffClient(layout.listeners_socket)))
        commons = SharedServices(
            operator, outside, LeafCertificateCache(authority_pem), ledger, settings.egress_mib_per_second * MIB
        )
        if in_cluster:
            relay = await undo.enter_async_context(wire.local_channel(layout.relay_socket))
            commons = replace(commons, cluster=ClusterClient(relay))
        service = GatewayService(commons, worker)
        undo.push_async_callback(service.close)
        undo.callback(asyncio.create_task(_purge_forever(ledger)).cancel)
        server = grpc.aio.server(options=wire.CHANNEL_OPTIONS)
        gateway_pb2_grpc.add_GatewayServicer_to_server(service, server)
        server.add_insecure_port(f"unix:{layout.gateway_socket}")
        layout.gateway_socket.chmod(0o660)
        await server.start()
        undo.push_async_callback(server.stop, None)
        yield


async def _purge_forever(ledger: GatewayState) -> None:
    while True:
        with suppress(sqlite3.Error):
            ledger.purge()
        await asyncio.sleep(_PURGE_SECONDS)
