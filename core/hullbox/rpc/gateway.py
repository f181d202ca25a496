"""Lets the engine call a gateway. `proto/gateway.proto` defines the calls."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from enum import Enum, auto

import grpc
from pydantic import TypeAdapter

from hullbox.config.settings import Settings
from hullbox.domain.errors import HullboxError, UnavailableError
from hullbox.domain.metering.traffic import TrafficCount
from hullbox.domain.network.egress import AuditRecord, Grant
from hullbox.domain.network.host_service import ServiceTarget
from hullbox.rpc import grants, wire
from hullbox.rpc.gateway_group import GatewayGroup, local_channels
from hullbox.rpc.generated import gateway_pb2 as pb
from hullbox.rpc.generated import gateway_pb2_grpc

# This is long enough for a gateway that has died to be started again.
_TIMEOUT_SECONDS = 60
_AUDIT_RECORD = TypeAdapter(AuditRecord)
_TRAFFIC_COUNT = TypeAdapter(TrafficCount)


class Attachment(Enum):
    """Says how much of a grant a gateway enforces, which is less than all of it if the gateway is too old."""

    COMPLETE = auto()
    WITHOUT_SERVICES = auto()
    CLOSED = auto()
    """The gateway has closed the sandbox's network instead."""


class GatewayClient:
    """Calls one worker's gateway. Every call may be repeated, and one that fails raises `UnavailableError`.

    It takes a channel to each of the gateway's processes, or one to a relay.
    `is_local` is false if the channel leads to a relay, which then does the waiting for a gateway that is restarting.
    """

    def __init__(self, *channels: grpc.aio.Channel, is_local: bool = True) -> None:
        self._stub = GatewayGroup(channels) if len(channels) > 1 else gateway_pb2_grpc.GatewayStub(channels[0])
        self._is_local = is_local

    async def attach(self, sandbox_id: str, parent_id: str, grant: Grant) -> Attachment:
        """Serve the sandbox's egress under this grant. Return when every connection that it forbids is closed.

        `parent_id` is empty, or names the sandbox whose memory, and so whose DNS answers, this one started with.
        """
        request = grants.attach_request(sandbox_id, parent_id, grant)
        with wire.translate_errors(_gateway_error):
            reply = await self._stub.Attach(request, timeout=_TIMEOUT_SECONDS, wait_for_ready=self._is_local)
        if request.features and not reply.used_extended_grant:
            return Attachment.CLOSED
        return Attachment.WITHOUT_SERVICES if grant.services and not reply.knows_services else Attachment.COMPLETE

    async def check_proxy(self, host: str, port: int) -> str:
        """Return why sandboxes may not use an egress proxy at that host and port, or an empty string if they may."""
        request = pb.CheckProxyRequest(host=host, port=port)
        with wire.translate_errors(_gateway_error):
            reply = await self._stub.CheckProxy(request, timeout=_TIMEOUT_SECONDS, wait_for_ready=self._is_local)
        return reply.refusal

    async def check_service(self, service: ServiceTarget) -> str:
        """Return why there may be no such service, or an empty string if there may."""
        request = pb.CheckServiceRequest(service=grants.SERVICE_TARGET.dump_json(service))
        with wire.translate_errors(_gateway_error):
            reply = await self._stub.CheckService(request, timeout=_TIMEOUT_SECONDS, wait_for_ready=self._is_local)
        return reply.refusal

    async def detach(self, sandbox_id: str) -> None:
        """Stop serving the sandbox's egress."""
        with wire.translate_errors(_gateway_error):
            await self._stub.Detach(pb.DetachRequest(sandbox_id=sandbox_id), timeout=_TIMEOUT_SECONDS)

    async def sandbox_ids(self) -> set[str]:
        """Return the sandboxes that are attached."""
        with wire.translate_errors(_gateway_error):
            reply = await self._stub.List(pb.Empty(), timeout=_TIMEOUT_SECONDS)
        return set(reply.sandbox_ids)

    async def collect(self, received_through: int, with_summaries: bool) -> tuple[list[AuditRecord], int]:
        """Confirm the audit records up to `received_through`, and return the oldest that remain.

        The second result is the number with which to confirm those. With `with_summaries`, the gateway also closes the
        summaries of floods that it is still counting.
        """
        request = pb.CollectRequest(received_through=received_through, with_summaries=with_summaries)
        with wire.translate_errors(_gateway_error):
            reply = await self._stub.Collect(request, timeout=_TIMEOUT_SECONDS)
        return [_AUDIT_RECORD.validate_json(record) for record in reply.records], reply.through

    async def collect_traffic(self, received_through: int, *, up_to_now: bool) -> tuple[list[TrafficCount], int]:
        """Do for the counts of traffic what `collect` does for audit records. An earlier release's gateway has none."""
        request = pb.CollectTrafficRequest(received_through=received_through, up_to_now=up_to_now)
        with wire.translate_errors(_gateway_error):
            try:
                reply = await self._stub.CollectTraffic(request, timeout=_TIMEOUT_SECONDS)
            except grpc.aio.AioRpcError as failure:
                if failure.code() != grpc.StatusCode.UNIMPLEMENTED:
                    raise
                return [], 0
        return [_TRAFFIC_COUNT.validate_json(count) for count in reply.counts], reply.through

    async def watch(self) -> AsyncIterator[None]:
        """Yield when the gateway is up, and then whenever it has new audit records. Raise when it goes down."""
        with wire.translate_errors(_gateway_error):
            if isinstance(self._stub, GatewayGroup):
                notifications = self._stub.notifications()
            else:
                notifications = wire.stream_replies(self._stub.Watch(pb.Empty(), wait_for_ready=True))
            async with aclosing(notifications):
                async for _ in notifications:
                    yield


@asynccontextmanager
async def local_gateway(settings: Settings) -> AsyncIterator[GatewayClient]:
    """Yield a client for the gateway of this machine."""
    async with local_channels(settings) as channels:
        yield GatewayClient(*channels)


def _gateway_error(failure: grpc.aio.AioRpcError) -> HullboxError:
    if failure.code() == grpc.StatusCode.UNIMPLEMENTED:
        return UnavailableError("A worker's gateway is too old for this. Try again when the upgrade has finished.")
    return UnavailableError("The gateway is not answering. Try again shortly.")
